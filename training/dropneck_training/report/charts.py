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
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    LogLocator,
    MaxNLocator,
    NullLocator,
    ScalarFormatter,
    StrMethodFormatter,
)
from numpy.typing import NDArray

ACCENT = "#0b7569"
_WIDE, _HALF, _PHONE = (7.2, 3.4), (3.9, 3.4), (3.5, 3.4)  # inches, which are 96 pixels on a page
_SMALL = 2.7, 2.0
_MIN_SCALE = 0.85  # a chart that is shrunk further has text too small to read
_OTHERS = ("#d98324", "#5b7db1", "#8a9794", "#a15c9e")
_MAX_LABEL = 18
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so every script has its letters
    "svg.hashsalt": "dropneck",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa8a5",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    picture: str
    """A data URI."""
    min_width: int
    """In pixels. On a narrower screen, it scrolls."""
    for_phones: str | None = None


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] | None = None
    marker: str = "o"
    labels: Sequence[str] = ()


def chart(draw: Callable[[Axes], None], size: tuple[float, float] = _WIDE) -> Chart:
    """A wide chart is also drawn in a narrow form, for phones."""
    for_phones = _svg(draw, _PHONE) if size == _WIDE else None
    return Chart(_svg(draw, size), round(96 * _MIN_SCALE * (_PHONE if for_phones else size)[0]), for_phones)


def _svg(draw: Callable[[Axes], None], size: tuple[float, float]) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, layout="constrained")
        draw(axes := figure.add_subplot())
        if axes.get_legend_handles_labels()[0]:  # outside the axes, so its markers are not taken for points
            figure.legend(loc="outside lower center", ncols=2 if size == _WIDE else 1)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def plot(axes: Axes, series: Sequence[Line], x_name: str, y_name: str) -> None:
    """The first line is the model's own, in the accent colour. A band is two standard errors each way."""
    for at, line in enumerate(series):
        colour = _OTHERS[(at - 1) % len(_OTHERS)] if at else ACCENT
        size, layer = (13, 30) if line.marker == "*" else (4 if at else 6, 20 - at)
        style = {"color": colour, "marker": line.marker, "ms": size, "zorder": layer, "clip_on": False}
        axes.plot(line.x, line.y, label=line.name, **style)  # type: ignore[arg-type]
        if line.error is not None:
            y, margin = np.array(line.y), 2 * np.array(line.error)
            axes.fill_between(line.x, y - margin, y + margin, color=colour, alpha=0.14, lw=0)
        for label, point in zip(line.labels, zip(line.x, line.y, strict=True), strict=False):
            axes.annotate(label, point, xytext=(5, -11), textcoords="offset points", color=colour, size=9)
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.grid(axis="y", color="#eef1f0")


def _plot_scores(axes: Axes, series: Sequence[Line], x_name: str, y_name: str) -> None:
    """No main score and no share is above 1, so the y axis ends there at the latest."""
    plot(axes, series, x_name, y_name)
    axes.set_ylim(top=min(1, axes.get_ylim()[1]))


def lines(
    series: Sequence[Line], x_name: str, y_name: str, chosen: tuple[float, str], is_half: bool = False
) -> list[Chart]:
    """A chart of scores whose x axis doubles at each tick, or none if there is only one size to show.

    `chosen` is a size to mark, with its label.
    """
    if len({x for line in series for x in line.x}) < 2:
        return []

    def draw(axes: Axes) -> None:
        _plot_scores(axes, series, x_name, y_name)
        if min(x for line in series for x in line.x) > 0:  # a cost may be 0
            ticks = round(2 * axes.figure.bbox.width / axes.figure.dpi)
            axes.set_xscale("log", base=2)
            axes.xaxis.set(major_locator=LogLocator(2, numticks=ticks), minor_locator=NullLocator())
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        size, label = chosen
        axes.axvline(size, color="#5a6865", linestyle=":", linewidth=1)
        axes.autoscale_view()
        across = (axes.transScale + axes.transLimits).transform((size, 0))[0]
        side = "left" if across < 1 / 3 else "right" if across > 2 / 3 else "center"
        axes.text(size, 1.02, label, transform=axes.get_xaxis_transform(), ha=side, weight="bold")

    return [chart(draw, _HALF if is_half else _WIDE)]


def effect(series: Sequence[Line], title: str, categories: Sequence[str], ends: tuple[float, float]) -> Chart:
    """A small chart of predictions between the `ends`: lines along a number, or dots for `categories`."""

    def draw(axes: Axes) -> None:
        for line, colour in zip(series, (ACCENT, *_OTHERS), strict=False):
            style = {"color": colour, "label": _label(line.name).lstrip("_") if len(series) > 1 else None}
            if categories:
                axes.plot(line.y, range(len(categories)), "o", clip_on=False, **style)  # type: ignore[arg-type]
            else:
                axes.plot(line.x, line.y, clip_on=False, **style)  # type: ignore[arg-type]
        predictions, values = (axes.xaxis, axes.yaxis) if categories else (axes.yaxis, axes.xaxis)
        axes.set(**{"xlim" if categories else "ylim": ends})
        _few_ticks(predictions, ends)
        predictions.grid(color="#eef1f0")
        if categories:
            values.set_ticks(range(len(categories)), list(map(_label, categories)))
            axes.set_ylim(len(categories) - 0.5, -0.5)
        elif isinstance(series[0].x[0], float):
            _few_ticks(values, series[0].x)
        else:
            values.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=4))
            values.set_major_formatter(ConciseDateFormatter(dates))
        axes.set_title(_label(title, 2 * _MAX_LABEL - 8), loc="left", size=10, weight="bold")

    legend_height = 0.22 * len(series) if len(series) > 1 else 0
    return chart(draw, (_SMALL[0], _SMALL[1] + legend_height))


def _few_ticks(axis: Axis, values: Any) -> None:
    """Large numbers are written as 20k, unless they lie so close that all would look alike."""
    spread = np.ptp(values)
    is_large = spread >= 5000 and np.abs(values).max() < 100 * spread
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(EngFormatter(sep="") if is_large else ScalarFormatter())


def residuals(predictions: NDArray[Any], y: NDArray[Any], is_outside: NDArray[Any]) -> Chart:
    def draw(axes: Axes) -> None:
        colours = np.where(is_outside, _OTHERS[0], ACCENT)
        axes.scatter(predictions, y - predictions, s=12, c=colours, alpha=0.5, linewidths=0)
        axes.axhline(0, color="#5a6865", linewidth=1)
        axes.set(xlabel="predicted", ylabel="actual − predicted")
        for axis in (axes.xaxis, axes.yaxis):
            _few_ticks(axis, y)

    return chart(draw)


def shares(series: Sequence[Line], x_name: str, y_name: str, reference: Line | None = None) -> Chart:
    """Both axes stay between 0 and 1. With a `reference`, which is dashed, they start at 0."""

    def draw(axes: Axes) -> None:
        if reference:
            axes.plot(reference.x, reference.y, "--", color="#8a9794", linewidth=1, label=reference.name)
        _plot_scores(axes, series, x_name, y_name)
        axes.set(xlim=(0, min(1, axes.get_xlim()[1])))
        axes.set_ylim(bottom=0 if reference else max(0, axes.get_ylim()[0]))

    return chart(draw, _HALF if reference else _WIDE)


def confusion(counts: NDArray[Any], totals: NDArray[Any], classes: Sequence[object]) -> Chart:
    shares, names = counts / totals.clip(1)[:, None], list(map(_label, classes))
    slanted, side = max(map(len, names)) > 3, max(3.2, 1.0 + 0.26 * len(names))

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
                size=9 if counts.max() < 1000 else 8,
                in_layout=False,
            )
        axes.set_xticks(
            range(len(names)), names, rotation=45 if slanted else 0, ha="right" if slanted else "center"
        )
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="actual")
        axes.spines[:].set_visible(False)

    return chart(draw, (side + 0.08 * max(map(len, names)), side + 0.05 * max(map(len, names))))


def marked_image(image: NDArray[Any], marked: NDArray[Any]) -> Chart:
    def draw(axes: Axes) -> None:
        axes.imshow(image, cmap=_shades("#aab5b2"), interpolation="none")
        rows, columns = np.nonzero(marked)
        axes.scatter(
            columns, rows, marker="s", s=max(4, (210 / max(image.shape)) ** 2), color=ACCENT, linewidths=0
        )
        axes.set_axis_off()

    return chart(draw, (3.5, 3.5))


def _shades(darkest: str) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("", ["#f5f7f6", darkest])


def _label(value: object, most: int = _MAX_LABEL) -> str:
    """A short label without control characters, which XML does not allow."""
    text = "".join(char if char.isprintable() else " " for char in str(value))
    return text if len(text) <= most else text[: most - 1] + "…"
