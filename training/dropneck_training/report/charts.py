"""Charts as SVG data URIs. Inside an `img`, an SVG runs no script, whatever a class is called."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter
from numpy.typing import NDArray

ACCENT = "#0b7569"
WIDE, HALF = (7.2, 3.4), (4.4, 3.4)
_OTHERS = ("#d98324", "#5b7db1", "#8a9794", "#a15c9e")
_MAX_LABEL = 18
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so every script has its letters
    "svg.hashsalt": "dropneck",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa8a5",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] | None = None
    marker: str = "o"
    labels: Sequence[str] = ()


def chart(draw: Callable[[Axes], None], size: tuple[float, float] = WIDE) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, layout="constrained")
        draw(axes := figure.add_subplot())
        if axes.get_legend_handles_labels()[0]:  # outside, where its markers cannot pass for points
            figure.legend(loc="outside lower center", ncols=2)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def plot(axes: Axes, series: Sequence[Line], x_name: str, y_name: str) -> None:
    """The first line is ours. A band is two standard errors each way."""
    for at, line in enumerate(series):
        colour = _OTHERS[(at - 1) % len(_OTHERS)] if at else ACCENT
        size, layer = (13, 30) if line.marker == "*" else (4 if at else 6, 20 - at)
        axes.plot(line.x, line.y, color=colour, marker=line.marker, ms=size, zorder=layer, label=line.name)
        if line.error is not None:
            y, margin = np.array(line.y), 2 * np.array(line.error)
            axes.fill_between(line.x, y - margin, y + margin, color=colour, alpha=0.14, lw=0)
        for label, place in zip(line.labels, zip(line.x, line.y, strict=True), strict=False):
            axes.annotate(label, place, xytext=(5, -11), textcoords="offset points", color=colour, size=8)
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.grid(axis="y", color="#eef1f0")


def lines(series: Sequence[Line], x_name: str, y_name: str, size: tuple[float, float] = WIDE) -> str:
    """A chart whose x axis doubles at each tick."""

    def draw(axes: Axes) -> None:
        plot(axes, series, x_name, y_name)
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_locator=LogLocator(2, numticks=14), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))

    return chart(draw, size)


def residuals(predictions: NDArray[Any], y: NDArray[Any], is_outside: NDArray[Any]) -> str:
    def draw(axes: Axes) -> None:
        colours = np.where(is_outside, _OTHERS[0], ACCENT)
        axes.scatter(predictions, y - predictions, s=12, c=colours, alpha=0.5, linewidths=0)
        axes.axhline(0, color="#5a6865", linewidth=1)
        axes.set(xlabel="predicted", ylabel="actual − predicted")

    return chart(draw)


def shares(series: Sequence[Line], x_name: str, y_name: str, reference: Line) -> str:
    """Both axes start at 0. The `reference` is dashed."""

    def draw(axes: Axes) -> None:
        plot(axes, series, x_name, y_name)
        axes.plot(reference.x, reference.y, "--", color="#8a9794", linewidth=1, label=reference.name)
        axes.set(xlim=(-0.02, None), ylim=(-0.02, min(1.03, axes.get_ylim()[1])))

    return chart(draw, HALF)


def confusion(counts: NDArray[Any], totals: NDArray[Any], classes: Sequence[object]) -> str:
    shares, names = counts / totals.clip(1)[:, None], list(map(_label, classes))
    slanted, side = max(map(len, names)) > 3, min(7.5, 2.6 + 0.28 * len(names))

    def draw(axes: Axes) -> None:
        axes.imshow(shares, cmap=_shades(ACCENT), vmin=0, vmax=1, interpolation="none")
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "#17211f"
            axes.text(
                column,
                row,
                str(counts[row, column]),
                ha="center",
                va="center",
                color=colour,
                size=8,
                in_layout=False,
            )
        axes.set_xticks(range(len(names)), names, rotation=45 * slanted, ha="right" if slanted else "center")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="actual")
        axes.spines[:].set_visible(False)

    return chart(draw, (side + 0.4, side))


def marked_image(image: NDArray[Any], marked: NDArray[Any]) -> str:
    def draw(axes: Axes) -> None:
        axes.imshow(image, cmap=_shades("#aab5b2"), interpolation="none")
        rows, columns = np.nonzero(marked)
        axes.scatter(
            columns, rows, marker="s", s=max(4, (230 / max(image.shape)) ** 2), color=ACCENT, linewidths=0
        )
        axes.set_axis_off()

    return chart(draw, (3.8, 3.8))


def _shades(darkest: str) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("", ["#f5f7f6", darkest])


def _label(value: object) -> str:
    text = "".join(
        char if char.isprintable() else " " for char in str(value)
    )  # XML has no control characters
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"
