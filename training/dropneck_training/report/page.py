"""The parts of a report, and their HTML."""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropneck.model.findings import Finding
from dropneck.model.info import score_text
from dropneck_training.report.charts import Chart


@dataclass(frozen=True)
class Bar:
    """A table cell that shows `text` beside a bar of the length `share`, from 0 to 1."""

    share: float
    text: str
    ours: bool = True


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str | float | Bar]]


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    charts: Sequence[Chart] = ()
    table: Table | None = None


@dataclass(frozen=True)
class Verdict:
    is_enough: bool | None
    """`None` if the evidence does not decide it."""
    headline: str
    evidence: str


def render(
    title: str,
    subtitle: str,
    verdict: Verdict,
    figures: Sequence[tuple[str, str]],
    findings: Sequence[Finding],
    sections: Sequence[Section],
) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["score"] = score_text
    return pages.get_template("page.html").render(
        title=title, subtitle=subtitle, verdict=verdict, figures=figures, findings=findings, sections=sections
    )
