"""dropneck's 8-byte text models: trained by the real command, and kept for several benchmarks to use."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.quality.frame import Figures
from benchmarks.quality.text_sets import BANKING, CLOTHING, TextSet
from benchmarks.quality.training_time import timed_training

SEEDS = (0, 1, 2)
OPTIONS = {"default": (), "speedup-10": ("--speedup", 10), "speedup-20": ("--speedup", 20)}
VARIANTS = {BANKING: ("default", "speedup-10", "speedup-20"), CLOTHING: ("default", "speedup-10")}
WHOLE_OPTIONS = ("--speedup", 1, "--no-report")
_WHOLE_ROWS = 600


@dataclass(frozen=True)
class Run:
    """One training. Its model folder lies under `out`, which is the benchmark's `--out`."""

    out: Path
    set_name: str
    variant: str
    seed: int

    @property
    def folder(self) -> Path:
        return self.out.absolute() / "text-models" / f"{self.set_name}-{self.variant}-{self.seed}"

    @property
    def megabytes(self) -> float:
        """Of the whole folder, the report included."""
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file()) / 1e6

    @property
    def has_report(self) -> bool:
        return (self.folder / "report.html").exists()

    def train(self, texts: TextSet, with_report: bool) -> Figures:
        """With `--test`, training learns from all training rows, and the test rows only give its scores."""
        report = () if with_report else ("--no-report",)
        options = *OPTIONS[self.variant], "--abstain", 0.05, "--seed", self.seed, *report
        return {"seconds": _train(texts.train, texts.test, options, self.folder)}


def trained_runs(out: Path, set_name: str) -> list[Run]:
    runs = [Run(out, set_name, variant, seed) for variant in VARIANTS[set_name] for seed in SEEDS]
    return [run for run in runs if run.folder.exists()]


def train_whole(texts: TextSet, folder: Path) -> Figures:
    """A model with the whole embedder in float32. Only its speed matters, so it learns from few rows."""
    each_class = _WHOLE_ROWS // texts.train.label.nunique()
    train, test = texts.train.groupby("label").head(each_class), texts.test.groupby("label").head(2)
    return {"seconds": _train(train, test, WHOLE_OPTIONS, folder)}


def _train(train: pd.DataFrame, test: pd.DataFrame, options: tuple[object, ...], folder: Path) -> float:
    """Return the wall seconds of the whole command."""
    folder.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        train_file, test_file = Path(scratch, "train.csv"), Path(scratch, "test.csv")
        train.to_csv(train_file, index=False)
        test.to_csv(test_file, index=False)
        task = "--text", "text", "--target", "label", "--bytes", 8, "--test", test_file
        return timed_training(train_file, *task, *options, "--force", out=folder).seconds
