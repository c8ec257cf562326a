"""Charts as SVG data URIs. Inside an `img`, an SVG runs no script, whatever a class is called."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

ACCENT = "#0b7569"
WIDE, HALF = (7.2, 3.4), (4.4, 3.4)
_OTHERS = ("#d98324", "#5b7db1", "#8a9794", "#a15c9e")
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
        draw(figure.add_subplot())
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
    axes.legend()


def lines(series: Sequence[Line], x_name: str, y_name: str, size: tuple[float, float] = WIDE) -> str:
    """A chart whose x axis doubles at each tick."""

    def draw(axes: Axes) -> None:
        plot(axes, series, x_name, y_name)
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_locator=LogLocator(2, numticks=14), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))

    return chart(draw, size)
