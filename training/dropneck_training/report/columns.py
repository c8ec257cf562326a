"""The evidence for a select model."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from dropneck.model import Model
from dropneck.model.inputs import Inputs
from dropneck_training.data import Dataset
from dropneck_training.extractors.convolution import channel_axis
from dropneck_training.report.charts import ACCENT, Line, chart, lines
from dropneck_training.report.page import Bar, Section, Table, score_name
from dropneck_training.scoring.columns import column_peers, importances, stand_ins
from dropneck_training.selection.select import Selection
from dropneck_training.selection.sizes import SizeCurve


def column_sections(model: Model, dataset: Dataset, selection: Selection) -> list[Section]:
    main, value = next(iter(model.manifest.scores.items()))
    worth = importances(model, dataset, selection.columns)
    sections = [_ranking(model, selection, worth, score_name(main))]
    if len(dataset.inputs.shape or ()) in (2, 3):
        picture = chart(lambda axes: _pixels(axes, dataset.inputs, model.manifest.inputs), (3.8, 3.8))
        sections.insert(0, Section("Where the kept values lie", "Marked on the typical picture.", [picture]))
    return [
        *sections,
        _curve(selection, score_name(main), value),
        _peers(model, dataset, selection, score_name(main)),
    ]


def _ranking(model: Model, selection: Selection, worth: list[float], main: str) -> Section:
    kept, others = model.manifest.inputs.kept, stand_ins(selection.problem, selection.columns)
    rows = [
        (
            kept[at].name,
            kept[at].kind,
            Bar(worth[at] / max(*worth, 1e-9), f"{worth[at]:.3f}"),
            ", ".join(f"{name} ({share:.0%})" for name, share in others[at]) or "none",
        )
        for at in np.argsort(np.negative(worth), kind="stable")
    ]
    text = (
        f"Ranked by the {main} that the model loses on test rows when one column is shuffled. A stand-in is "
        "a dropped column that explains the given share of a kept one: it may serve as well, and cost you "
        "less."
    )
    return Section(
        "What was kept", text, table=Table(("Column", "Kind", "Loss when shuffled", "Stand-ins"), rows)
    )


def _pixels(axes: Axes, everything: Inputs, kept: Inputs) -> None:
    shape, size = everything.shape or (), len(everything.names)
    typical, chosen = np.zeros(size), np.zeros(size, bool)
    typical[everything.kept_positions] = [getattr(column, "typical", 0) for column in everything.kept]
    chosen[kept.kept_positions] = True
    channels = () if len(shape) == 2 else (channel_axis(shape),)
    shades = LinearSegmentedColormap.from_list("", ["#f5f7f6", "#aab5b2"])
    picture = typical.reshape(shape).mean(axis=channels)
    axes.imshow(picture, cmap=shades, interpolation="none")
    rows, columns = np.nonzero(chosen.reshape(shape).any(axis=channels))
    axes.scatter(
        columns, rows, marker="s", s=max(4, (230 / max(picture.shape)) ** 2), color=ACCENT, linewidths=0
    )
    axes.set_axis_off()


def _curve(selection: Selection, main: str, exported: float) -> Section:
    curve = selection.curve or SizeCurve(selection.problem)
    curve.at(len(selection.columns))
    sizes, scores, errors = zip(*curve.points(), strict=True)
    series = [
        Line("quick model, cross-validated", sizes, scores, errors),
        Line("this model, on test rows", [len(selection.columns)], [exported], marker="*"),
    ]
    text = (
        f"Three folds of {curve.problem.rows:,} training rows each rank the columns afresh and fit a small, "
        "quick network, so the line tends to lie below a finished model. The band is two standard errors "
        "each way."
    )
    return Section("Score against the number of columns", text, [lines(series, "columns", main)])


def _peers(model: Model, dataset: Dataset, selection: Selection, main: str) -> Section:
    results = column_peers(model, dataset, selection)
    best = max(1e-9, *(result.score for result in results))
    rows = [
        (
            each.columns,
            each.learner,
            Bar(each.score / best, f"{each.score:.3f} ± {2 * each.error:.3f}", each.ours),
        )
        for each in results
    ]
    text = (
        "All on the same test rows, ± two standard errors. The three quick networks are alike but for their "
        "columns, so they compare the choices; boosting shows what all the columns are worth."
    )
    return Section("Other ways to spend the budget", text, table=Table(("Columns", "Model", main), rows))
