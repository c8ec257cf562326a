"""Does a model say when it does not know? `unsure` on new intents, and `unfamiliar_row` on bad vectors."""

import time
import timeit
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from benchmarks.quality.frame import OURS, Figures, Ledger, run_parts, show_table
from benchmarks.quality.peer_codes import Array
from benchmarks.quality.sets import Split, banking77, fashion_mnist, withheld_intents
from dropneck import Model
from dropneck_training import train
from dropneck_training.embedders.text import export_embedder

SHARE, SEEDS, PENALTIES = 0.05, (0, 1, 2), (1, 3, 10, 30, 100, 300)
OTHER_EMBEDDERS = {"e5": "intfloat/e5-small-v2", "MiniLM-L12": "sentence-transformers/all-MiniLM-L12-v2"}


def found(known: Array, new: Array, least: float) -> Figures:
    """From the confidence in rows of known and of new intents."""
    is_new = np.arange(len(known) + len(new)) >= len(known)
    return {
        "ROC AUC": roc_auc_score(is_new, -np.concatenate([known, new])),
        "new, marked": float(np.mean(new < least)),
        "known, marked": float(np.mean(known < least)),
        "new, when 5% of known are": float(np.mean(new < np.quantile(known, SHARE))),
    }


def ours(known: Split, new: Split, seed: int) -> Figures:
    model = train(
        known.X,
        known.y,
        task="classify",
        bytes=8,
        abstain=SHARE,
        seed=seed,
        test=(known.X_test, known.y_test),
    )
    (head,), plan = model.heads, model.plan(predicts=True)
    confidences = (head.confidence(model.run_all(plan, rows)[0]) for rows in (known.X_test, new.X_test))
    return found(*confidences, head.unsure_below)


def logistic(known: Split, new: Split, seed: int) -> Figures:
    """A tenth of the rows choose its penalty and its threshold, and then it is fitted on all."""
    X, X_held, y, y_held = train_test_split(known.X, known.y, test_size=0.1, random_state=seed)
    fits = [LogisticRegression(C=each, max_iter=500).fit(X, y) for each in PENALTIES]
    best = max(fits, key=lambda fit: fit.score(X_held, y_held))
    least = np.quantile(best.predict_proba(X_held).max(axis=1), SHARE)
    best.fit(known.X, known.y)
    return found(*(best.predict_proba(rows).max(axis=1) for rows in (known.X_test, new.X_test)), least)


def logistic_at_best(known: Split, new: Split, seed: int) -> Figures:
    """With the penalty that finds these very intents best, which no user could know."""
    fits = (LogisticRegression(C=each, max_iter=500).fit(known.X, known.y) for each in PENALTIES)
    pairs = ([fit.predict_proba(rows).max(axis=1) for rows in (known.X_test, new.X_test)] for fit in fits)
    runs = [found(old, others, np.quantile(old, SHARE)) for old, others in pairs]
    return max(runs, key=lambda figures: figures["ROC AUC"])


def unsure(where: Namespace, ledger: Ledger) -> None:
    """Each seed withholds other intents."""
    split, rows = banking77(where.data), []
    for name, method in {
        OURS: ours,
        "logistic regression": logistic,
        "with hindsight": logistic_at_best,
    }.items():
        jobs = {seed: partial(method, *withheld_intents(split, seed=seed), seed) for seed in SEEDS}
        runs = pd.DataFrame(ledger.run(("unsure", name, seed), job) for seed, job in jobs.items())
        runs = runs.drop(columns="seconds")
        rows.append((name, *(" ".join(f"{each:.3f}" for each in runs[key]) for key in runs)))
    show_table(("By seed", *runs), rows)


def slowdown(model: Model, rows: Array) -> float:
    """The share of `encode`'s speed that the check takes, from the best of alternating turns."""
    preprocessor, turns = model.preprocessor, {}
    detector, repeats = preprocessor.detector, 1 + 200 // len(rows)
    for preprocessor.detector in (None, detector) * 25:
        seconds = timeit.timeit(lambda: model.encode(rows), timer=time.process_time, number=repeats)
        turns.setdefault(preprocessor.detector, []).append(seconds)
    return 1 - min(turns[None]) / min(turns[detector])


def flagged(model: Model, rows: Array, swapped: dict[str, Array]) -> Figures:
    random = np.random.default_rng(0)
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    kinds = {
        "ordinary": rows,
        "zeros": np.zeros_like(rows),
        "random": normalize(random.normal(size=rows.shape)) * length,
        "columns shuffled": rows[:, random.permutation(rows.shape[1])],
        **swapped,
    }
    marks = {name: model.preprocessor.prepare(model.inputs.read(each))[1] for name, each in kinds.items()}
    usual = rows if marks["ordinary"] is None else rows[marks["ordinary"]]
    return {name: 0.0 if each is None else float(np.mean(~each)) for name, each in marks.items()} | {
        f"speed lost at {size}": slowdown(model, usual[:size]) for size in (256, 1)
    }


def unfamiliar(where: Namespace, ledger: Ledger) -> None:
    texts = pd.read_csv(where.data / "banking77-test.csv").text.to_numpy(object)[::5, None]
    swapped = {
        name: export_embedder(each, "text", None, False).embed(texts, name)[0]
        for name, each in OTHER_EMBEDDERS.items()
    }
    bank, fashion = banking77(where.data), fashion_mnist(where.fashion)
    words, other_words = (np.load(where.data / f"wordnet-{part}.npy") for part in ("train", "queries"))
    search = {"task": "similarity", "bytes": 8}
    models = {
        "banking77": (partial(train, bank.X, bank.y, bytes=8), bank.X_test, swapped),
        "banking77, 600 rows": (partial(train, bank.X[::16][:600], **search), bank.X_test, swapped),
        "banking77, 200 rows": (partial(train, bank.X[::50][:200], **search), bank.X_test, swapped),
        "WordNet": (partial(train, words, **search), other_words, swapped),
        "Fashion-MNIST": (
            partial(train, fashion.X[:10_000], fashion.y[:10_000], bytes=4),
            fashion.X_test,
            {},
        ),
    }
    runs = pd.DataFrame(
        ledger.run(("unfamiliar", name), partial(_of_trained, fit, rows.astype(np.float32), others))
        for name, (fit, rows, others) in models.items()
    ).drop(columns="seconds")
    show_table(("Share flagged", *runs), zip(models, *(runs[key] for key in runs), strict=True))


def _of_trained(fit: partial[Model], rows: Array, swapped: dict[str, Array]) -> Figures:
    return flagged(fit(), rows, swapped)


if __name__ == "__main__":
    run_parts(__doc__, "unknown", {"unsure": unsure, "unfamiliar": unfamiliar})
