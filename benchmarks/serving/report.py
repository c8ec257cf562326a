"""The comparison as Markdown tables and as a chart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.serving.contenders import DROPNECK, TEXTBOOK, TUNED
from benchmarks.serving.load import WORKLOADS, Timing


@dataclass(frozen=True)
class Measure:
    workload: str
    unit: str
    read: Callable[[Timing], float]
    is_time: bool = False

    def values(self, timings: "Timings") -> dict[str, float]:
        return {
            name: self.read(found[self.workload]) for name, found in timings.items() if self.workload in found
        }

    def show(self, value: float) -> str:
        return f"{value:.2f}" if self.is_time else f"{value:,.0f}"


Timings = Mapping[str, Mapping[str, Timing]]

_P99 = Measure("B", "p99 ms", lambda best: best.p99_ms, is_time=True)
_MEASURES = [
    Measure("A", "median ms", lambda best: best.p50_ms, is_time=True),
    Measure("B", "requests/s", lambda best: best.rows_per_second),
    _P99,
    Measure("C", "rows/s", lambda best: best.rows_per_second),
    Measure("D", "rows/s", lambda best: best.rows_per_second),
]


def print_comparison(timings: Timings, in_process: float) -> None:
    columns = [(measure, measure.values(timings)) for measure in _MEASURES]
    _print_header(["Server", *(f"{measure.workload}: {measure.unit}" for measure in _MEASURES), "Failed"])
    for name, found in timings.items():
        cells = [measure.show(values[name]) if name in values else "" for measure, values in columns]
        _print_row([name, *cells, str(sum(best.failed for best in found.values()))])
    _print_row(["onnxruntime in process", "", "", "", "", f"{in_process:,.0f}", ""])
    peers = timings.keys() - {DROPNECK, TEXTBOOK}
    groups = {"the best peer": peers, "the best stock peer": peers - {TUNED}, "the textbook app": {TEXTBOOK}}
    for title, others in groups.items():
        _print_row([f"dropneck ÷ {title}", *(_ratio(*column, others) for column in columns), ""])
    share = timings[DROPNECK]["D"].rows_per_second / in_process
    _print_row(["dropneck ÷ onnxruntime", "", "", "", "", f"{share:.2f}", ""])


def print_row_forms(timings: Mapping[str, Timing]) -> None:
    _print_header(["Rows as", "All 784 columns: rows/s", "The kept 50: rows/s", "Ratio", "Failed"])
    for form in ("lists", "objects"):
        full, kept = timings[f"{form}, full"], timings[f"{form}, kept"]
        speeds = [f"{each.rows_per_second:,.0f}" for each in (full, kept)]
        ratio = kept.rows_per_second / full.rows_per_second
        _print_row([form, *speeds, f"{ratio:.2f}", str(full.failed + kept.failed)])


def draw(timings: Timings, path: Path) -> None:
    figure = Figure(figsize=(12, 3.1), layout="constrained")
    measures = [measure for measure in _MEASURES if measure is not _P99]
    for axes, measure in zip(figure.subplots(1, len(measures), sharey=True), measures, strict=True):
        values = measure.values(timings)
        colours = ["#1f6feb" if name == DROPNECK else "#b6bec8" for name in timings]
        bars = axes.barh(list(timings), [values.get(name, 0) for name in timings], color=colours)
        labels = [measure.show(values[name]) if name in values else "not measured" for name in timings]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set_title(WORKLOADS[measure.workload].title, loc="left", fontsize=11, fontweight="bold")
        axes.set_xlabel(f"{measure.unit}, {'less' if measure.is_time else 'more'} is better", loc="left")
        axes.set(xticks=[], xlim=(0, 1.3 * max(values.values())), ylim=(len(timings) - 0.4, -0.6))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)


def _ratio(measure: Measure, values: Mapping[str, float], others: set[str]) -> str:
    theirs = [value for name, value in values.items() if name in others]
    return f"{values[DROPNECK] / (min if measure.is_time else max)(theirs):.2f}" if theirs else ""


def _print_header(cells: list[str]) -> None:
    print()
    _print_row(cells)
    _print_row(["---", *["---:"] * (len(cells) - 1)])


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |")
