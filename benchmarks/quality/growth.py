"""Time and memory of `dropneck train` on 10,000 × 100, and at ten times the rows or the columns."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.quality.end_to_end import timed_training
from benchmarks.quality.frame import show_table

SHAPES = ((10_000, 100), (100_000, 100), (10_000, 1000))


def main() -> None:
    found = []
    for rows, columns in SHAPES:
        X, y = make_classification(rows, columns, n_informative=8, n_redundant=4, random_state=0)
        with TemporaryDirectory() as scratch:
            pd.DataFrame(X.round(4)).add_prefix("sensor_").assign(fault=y).to_csv(
                Path(scratch, "table.csv"), index=False
            )
            found.append(timed_training(Path(scratch), "table.csv", "--target", "fault"))
    show_table(
        ("Rows", "Columns", "Seconds", "GB", "Time ÷ the first", "Memory ÷ the first"),
        [
            (*shape, round(seconds), size, seconds / found[0][0], size / found[0][1])
            for shape, (seconds, size) in zip(SHAPES, found, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
