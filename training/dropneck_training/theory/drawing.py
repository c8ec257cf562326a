"""A curve as a picture."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from dropneck_training.theory.curve import Curve

_MAX_TITLE = 76


def save_plot(curve: Curve, title: str, path: Path) -> None:
    """Write the curve as a PNG. The title is drawn as plain text, so it may hold users' column names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # it is drawn as a box
        _figure(curve, title).savefig(path, format="png")


def _figure(curve: Curve, title: str) -> Figure:
    figure = Figure(figsize=(6.4, 4.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    information, end = curve.information, max(curve.rate[-1], curve.information) or 1
    axes.fill_between(curve.rate, curve.relevance, alpha=0.1, label="Within reach")
    axes.plot(curve.rate, curve.relevance, linewidth=2, label="Best code")
    axes.plot(
        [0, information, end],
        [0, information, information],
        color="0.3",
        linestyle="--",
        linewidth=1,
        label=f"Bound: min(rate, I(X;Y) = {information:.4g})",
    )
    axes.set(xlabel="Rate I(U;X), bits", ylabel="Relevance I(U;Y), bits", xlim=(0, end))
    axes.set_ylim(0, 1.08 * information or 1)
    shown = title if len(title) <= _MAX_TITLE else f"{title[:_MAX_TITLE]}…"
    axes.set_title(shown, parse_math=False, fontsize=10)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    return figure
