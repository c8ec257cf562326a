"""New classes from stored codes: train on 67 of banking77's intents, and extend to all 77 from the codes."""

import time
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from benchmarks.quality.frame import OURS, Figures, Ledger, run_parts, show_table
from benchmarks.quality.sets import Split, banking77, withheld_intents
from dropneck_training import train

BYTES, NEW_INTENTS, SEEDS, PENALTIES = 16, 10, range(5), (0.03, 0.1, 0.3, 1, 3, 10)
EXTENDED, LOGISTIC, RETRAINED = f"{OURS} --extend", "logistic regression", f"{OURS}, from the vectors"


def compared(split: Split, seed: int) -> Figures:
    """The seed also draws the intents that the old model never saw."""
    known, new = withheld_intents(split, NEW_INTENTS, seed)
    options = {"task": "classify", "seed": seed}
    old = train(known.X, known.y, bytes=BYTES, **options)
    stored, tested = (old.encode(rows, format="packed") for rows in (split.X, split.X_test))

    def extended() -> np.ndarray:
        return train(stored, split.y, extend=old, **options).decode(tested).predictions

    def logistic() -> np.ndarray:
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": PENALTIES}, cv=folds)
        return search.fit(old.code.unpack(stored), split.y).predict(old.code.unpack(tested))

    def retrained() -> np.ndarray:
        return train(split.X, split.y, bytes=BYTES, **options).predict(split.X_test).predictions

    figures = {}
    for name, predict in {EXTENDED: extended, LOGISTIC: logistic, RETRAINED: retrained}.items():
        start, is_right = time.process_time(), predict() == split.y_test
        figures[f"{name}: seconds"] = time.process_time() - start
        figures[f"{name}: all"] = is_right.mean()
        figures[f"{name}: new"] = is_right[np.isin(split.y_test, new.y)].mean()
    return figures


def new_intents(where: Namespace, ledger: Ledger) -> None:
    split = banking77(where.data)
    runs = pd.DataFrame(ledger.run(["intents", seed], partial(compared, split, seed)) for seed in SEEDS)
    rows = []
    for name in (EXTENDED, LOGISTIC, RETRAINED):
        lead = runs[f"{EXTENDED}: all"] - runs[f"{name}: all"]
        means = [runs[f"{name}: {part}"].mean() for part in ("all", "new")]
        spread = f"{lead.mean():+.4f} ({lead.min():+.4f} to {lead.max():+.4f})"
        rows.append([name, *means, spread, round(runs[f"{name}: seconds"].mean())])
    show_table(["", "All 77 intents", "The 10 new ones", "Lead of --extend (range)", "CPU s"], rows)


if __name__ == "__main__":
    run_parts(__doc__, "extension", {"intents": new_intents})
