"""What the quality benchmarks share: arguments, a record of finished runs, tables and charts."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

Figures = dict[str, float]

OURS = "dropneck"
ACCENT = "#0b7569"


def parser_for(description: str, parts: Sequence[str], has_data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if has_data:
        parser.add_argument("data", type=Path, help="the folder of data sets")
        parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser


def arguments(
    description: str, parts: Sequence[str], has_data: bool = True, **own: dict[str, Any]
) -> argparse.Namespace:
    """`own` are a benchmark's further options, each with the keywords of `add_argument`."""
    parser = parser_for(description, parts, has_data)
    for name, keywords in own.items():
        parser.add_argument(f"--{name}", **keywords)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="for results and charts")
    parser.add_argument("--resume", action="store_true", help="keep the runs that --out already records")
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    return parsed


class Ledger:
    """Runs each job on one thread, counts its CPU seconds, and records it so that a run can resume."""

    def __init__(self, path: Path, resume: bool) -> None:
        self._path, self._resume = path, resume
        torch.set_num_threads(1)
        threadpool_limits(1)

    def has(self, key: Sequence[object]) -> bool:
        return " / ".join(map(str, key)) in self._recorded()

    def _recorded(self) -> dict[str, Figures]:
        is_kept = self._resume and self._path.exists()
        return dict(map(json.loads, self._path.read_text().splitlines())) if is_kept else {}

    def run(self, key: Sequence[object], job: Callable[[], Figures]) -> Figures:
        if (name := " / ".join(map(str, key))) in (done := self._recorded()):
            return done[name]
        start = time.process_time()
        figures = job()
        figures.setdefault("seconds", time.process_time() - start)
        with self._path.open("a") as file:
            print(json.dumps([name, figures]), file=file)
        return figures


def run_parts(
    description: str, name: str, parts: dict[str, Callable[[argparse.Namespace, Ledger], None]]
) -> None:
    """Those that the command line asks for, with one ledger under `name`."""
    where = arguments(description, list(parts))
    ledger = Ledger(where.out / f"{name}.jsonl", where.resume)
    for part in where.only:
        parts[part](where, ledger)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(
            "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)


def save_chart(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130, metadata={"Software": None})
