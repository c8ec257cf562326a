"""The parts of a report, and their HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropneck.model.info import score_text

_SCORE_NAMES = {
    "r2": "R²",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "coverage_90": "coverage of the 90% intervals",
    "width_90": "their mean width",
    "f1": "F1",
    "answered": "share answered",
    "accuracy_answered": "accuracy of those answered",
    "d2_mae": "D² of MAE",
    "d2_": "D² of ",
}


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
    charts: Sequence[str] = ()
    """Data URIs."""
    table: Table | None = None


def score_name(key: str) -> str:
    """`roc_auc_from_4_bytes` as `ROC AUC from 4 bytes`."""
    target, _, score = key.rpartition(".")
    named = re.sub("^(" + "|".join(_SCORE_NAMES) + ")", lambda match: _SCORE_NAMES[match[1]], score)
    return f"{target}: " * bool(target) + named.replace("_at_", "@").replace("_", " ")


def render(
    title: str,
    subtitle: str,
    figures: Sequence[tuple[str, str]],
    notes: Sequence[object],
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
        title=title, subtitle=subtitle, figures=figures, notes=notes, sections=sections
    )
