"""The report of a sweep."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean
from typing import Any

from matplotlib.axes import Axes

from dropneck import Model
from dropneck.io import counted
from dropneck.model.findings import Finding
from dropneck.model.info import score_name
from dropneck_training.plan import Plan
from dropneck_training.report.charts import Line, chart, lines, plot
from dropneck_training.report.heads import purpose
from dropneck_training.report.page import Bar, Section, Table, Verdict, render
from dropneck_training.report.verdict import UNJUDGED, lacks_signal

_MAX_COLUMNS_LISTED = 60


@dataclass(frozen=True)
class Run:
    name: str
    plan: Plan
    model: Model
    error: float
    """The main score's standard error, or 0 for recall."""
    choices: Sequence[frozenset[str]]
    """For a select model, the columns that each resample of the rows chose."""
    by_speed: bool = False
    """Whether the sweep's models differ in --speedup."""

    @property
    def score(self) -> float:
        return next(iter(self.model.manifest.scores.values()))

    @property
    def speed(self) -> float:
        """How many rows a second pass through all of the model's embedders."""
        speeds = [each.chosen.per_second or 0 for each in self.model.manifest.training.contests.values()]
        return harmonic_mean(speeds) / len(speeds) if speeds else 0

    @property
    def unit(self) -> str:
        if self.by_speed:
            return "pictures a second" if self.plan.picture else "texts a second"
        if self.plan.makes_code:
            return "bytes"
        return "cost" if self.plan.max_cost else "columns"

    @property
    def size(self) -> float:
        """How much of the swept budget the model uses. Less is better."""
        if self.by_speed:
            return 1 / (self.plan.speedup or 1)
        code, cost = self.model.code, self.model.manifest.training.cost
        return {"bytes": code.bytes, "cost": cost or 0, "columns": len(self.model.kept_columns)}[self.unit]

    @property
    def shown(self) -> float:
        """The model's size or speed as the report shows it, in `unit`."""
        return self.speed if self.by_speed else self.size

    @property
    def bounds(self) -> dict[str, float]:
        return self.model.manifest.training.bounds

    @property
    def stability(self) -> float:
        """The mean share of the model's columns that a resample chose too."""
        kept = set(self.model.kept_columns)
        return fmean(len(kept & choice) / len(kept) for choice in self.choices)


def sweep_findings(runs: Sequence[Run]) -> list[Finding]:
    """The findings that all runs share, and then each run's own, with its name before the message."""
    found = {run.name: run.model.info.findings for run in runs}
    shared = [each for each in found[runs[0].name] if all(each in own for own in found.values())]
    return shared + [
        each.model_copy(update={"message": f"{name}: {each.message}"})
        for name, own in found.items()
        for each in own
        if each not in shared
    ]


def sweep_report(runs: Sequence[Run], entropy: float) -> str:
    """`entropy` is that of the test labels in bits, or infinity for a regression."""
    main = score_name(next(iter(runs[0].model.manifest.scores)))
    least = _least_enough(runs)
    sections = [_scores(runs, main, least)]
    if runs[0].choices:
        sections.append(_stability(runs))
    if len(runs) > 1 and "relevance_bits" in runs[0].bounds and not runs[0].by_speed:
        text = (
            "Each point is a trained bottleneck on the test rows. Its true rate I(U;X) is at most the one "
            "shown, and its true relevance I(U;Y) at least; up and to the left is better. The curve command "
            "gives the exact frontier for discrete or Gaussian data."
        )
        sections.append(
            Section("The information plane", text, [chart(lambda axes: _plane(axes, runs, entropy))])
        )
    subject = purpose(runs[0].model.manifest)
    verdict = _verdict(runs, least, main)
    return render(
        f"Budgets {subject}", f"A sweep of {len(runs)} models", verdict, [], sweep_findings(runs), sections
    )


def _least_enough(runs: Sequence[Run]) -> Run:
    """The smallest model that is within the tolerance of the best."""
    goal = max(run.score for run in runs) - runs[0].plan.tolerance
    return min((run for run in runs if run.score >= goal), key=lambda run: (run.size, -run.score))


def _verdict(runs: Sequence[Run], least: Run, main: str) -> Verdict:
    facts, tolerance = f"Its {main} is {least.score:.3f}", least.plan.tolerance
    if all(lacks_signal(run.model.manifest) for run in runs):
        return Verdict(None, UNJUDGED, "No model is clearly better than guessing.")
    if least.size == max(run.size for run in runs):
        rival = max((run for run in runs if run.size < least.size), key=lambda run: run.score, default=None)
        if rival is None:
            return Verdict(
                None, UNJUDGED, f"All the models have one size. The best is {least.name}. {facts}."
            )
        facts += f", against {rival.score:.3f} for {rival.name}"
        if least.score - rival.score < 2 * least.error:
            return Verdict(
                None,
                f"Of these budgets, {rival.name} may have been enough.",
                f"The best is {least.name}. {facts}, which is within the noise.",
            )
        if least.by_speed:
            return Verdict(None, f"The slowest model, {least.name}, did best.", f"{facts}.")
        return Verdict(
            None, f"The largest model, {least.name}, did best.", f"{facts}. Try larger budgets too."
        )
    best = max(run.score for run in runs)
    return Verdict(
        True,
        f"Of these budgets, {least.name} was enough.",
        f"{facts}. It is the {'fastest' if least.by_speed else 'smallest'} within {tolerance:g} of the best, "
        f"which gets {best:.3f}.",
    )


def _by_bottleneck(runs: Sequence[Run]) -> dict[str, list[Run]]:
    kinds = dict.fromkeys(run.plan.bottleneck for run in runs)
    return {kind: [run for run in runs if run.plan.bottleneck == kind] for kind in kinds}


def _scores(runs: Sequence[Run], main: str, least: Run) -> Section:
    unit, series, groups = runs[0].unit, [], _by_bottleneck(runs)
    for kind, group in groups.items():
        group.sort(key=lambda run: run.shown)
        errors = [run.error for run in group]
        name = kind if len(groups) > 1 else ""  # a lone line needs no legend
        series.append(Line(name, [run.shown for run in group], [run.score for run in group], errors))
    table = Table(
        ("Model", unit.capitalize(), main), [(run.name, f"{run.shown:g}", run.score) for run in runs]
    )
    split = runs[0].model.manifest.training.split
    text = f"All models are scored on the same test rows. A band is two standard errors each way. {split}"
    return Section(
        f"Score against {'size' if unit in ('bytes', 'columns') else unit}",
        text,
        lines(series, unit, main, (least.shown, least.name)),
        table,
    )


def _stability(runs: Sequence[Run]) -> Section:
    tries = len(runs[0].choices) + 1
    counts = [
        Counter(name for choice in (run.model.kept_columns, *run.choices) for name in sorted(choice))
        for run in runs
    ]
    names = [name for name, _ in sum(counts, Counter[str]()).most_common(_MAX_COLUMNS_LISTED)]
    rows: list[Sequence[Any]] = [("Kept columns chosen again", *(f"{run.stability:.0%}" for run in runs))]
    for name in names:
        bars = [
            Bar(count[name] / tries, f"{count[name]}/{tries}", name in run.model.kept_columns)
            for run, count in zip(runs, counts, strict=True)
        ]
        rows.append((name, *bars))
    text = (
        f"How often each column was chosen, by the model and by {counted(tries - 1, 'resample')}. A resample "
        "leaves out a fifth of the training rows. Green marks the model's own columns. Columns that replace "
        "one another between resamples usually carry the same signal."
    )
    return Section(
        "How stable the choice is", text, table=Table(("Column", *(run.name for run in runs)), rows)
    )


def _plane(axes: Axes, runs: Sequence[Run], entropy: float) -> None:
    series = []
    for kind, group in _by_bottleneck(runs).items():
        group.sort(key=lambda run: run.bounds["rate_bits"])
        rates, relevances = ([run.bounds[name] for run in group] for name in ("rate_bits", "relevance_bits"))
        labels = [
            f"β {run.plan.beta:g}" if run.plan.beta is not None else f"{run.model.manifest.code.bytes} B"
            for run in group
        ]
        series.append(Line(kind, rates, relevances, labels=labels))
    plot(axes, series, "rate I(U;X), bits", "relevance I(U;Y), bits")
    right, top = axes.get_xlim()[1], axes.get_ylim()[1]
    if not math.isinf(entropy):
        top = entropy
    corner = min(entropy, right)
    axes.plot([0, corner, right], [0, corner, corner], ":", color="#5a6865", label="no code can pass this")
    axes.set(xlim=(0, right), ylim=(0, 1.08 * top))
