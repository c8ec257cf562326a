"""Where the exported model goes wrong on the test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import NDArray

from dropneck.model import Model
from dropneck_training.data import Dataset
from dropneck_training.report.charts import ACCENT, chart
from dropneck_training.report.page import Section
from dropneck_training.scoring.exported import answers_on

_MOST_CLASSES = 26
_MOST_POINTS = 1000
_LONGEST_LABEL = 18


def mistakes_section(model: Model, dataset: Dataset) -> Section:
    outputs, y = answers_on(model, dataset), np.asarray(dataset.test.y)
    if model.classes is None:
        every = 1 + len(y) // _MOST_POINTS
        picture = chart(lambda axes: _residuals(axes, outputs[::every, 0], y[::every]))
        return Section(
            "Residuals", "Each point is a test row. Above the line, the model guessed too low.", [picture]
        )
    known = y >= 0
    truth, guess = y[known], outputs.argmax(axis=1)[known]
    mistakes = np.bincount(
        np.concatenate([truth, guess])[np.tile(truth != guess, 2)], minlength=len(model.classes)
    )
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = np.array([np.bincount(guess[truth == each], minlength=len(model.classes)) for each in shown])
    names = [_label(model.classes[each]) for each in shown]
    side = min(7.5, 2.6 + 0.28 * len(shown))
    text = "Test rows by their class and the class that was predicted; the shade is the share of the row."
    if len(shown) < len(model.classes):
        text += f" Only the {len(shown)} classes with the most mistakes are shown."
    picture = chart(
        lambda axes: _matrix(axes, counts[:, shown], counts.sum(axis=1), names), (side + 0.4, side)
    )
    return Section("Confusion matrix", text, [picture])


def _label(value: object) -> str:
    text = "".join(
        char if char.isprintable() else " " for char in str(value)
    )  # XML has no control characters
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _residuals(axes: Axes, guess: NDArray[Any], y: NDArray[Any]) -> None:
    axes.scatter(guess, y - guess, s=12, color=ACCENT, alpha=0.45, linewidths=0)
    axes.axhline(0, color="#5a6865", linewidth=1)
    axes.set(xlabel="predicted", ylabel="actual − predicted")


def _matrix(axes: Axes, counts: NDArray[Any], totals: NDArray[Any], names: Sequence[str]) -> None:
    shares = counts / totals.clip(1)[:, None]
    axes.imshow(
        shares,
        cmap=LinearSegmentedColormap.from_list("", ["#f5f7f6", ACCENT]),
        vmin=0,
        vmax=1,
        interpolation="none",
    )
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "#17211f"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    slanted = max(map(len, names)) > 3
    axes.set_xticks(range(len(names)), names, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="actual")
    axes.spines[:].set_visible(False)
