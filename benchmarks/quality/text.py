"""Text classifiers beside their peers: scores, the gates against simple cuts, speed, and marked texts.

The part `scores` trains the models and keeps them under --out, where the other parts find them.
--sets, --methods and --seeds narrow what is trained. The tables show all that --out holds.
One of the peers needs `pip install fasttext`.
"""

import time
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_classifiers import PEERS, embed_afresh, embed_once
from benchmarks.quality.text_models import OPTIONS, SEEDS, Run, train_whole, trained_runs
from benchmarks.quality.text_results import (
    answers_file,
    fitted_peer,
    of_model,
    of_peer,
    recorded,
    run_selected,
    training,
)
from benchmarks.quality.text_sets import SETS, TextSet
from benchmarks.quality.text_speed import MODES, speeds
from dropneck import Model
from dropneck.errors import DataWarning
from dropneck.train_options import EMBEDDER

EMBEDDERS = {
    EMBEDDER: None,
    "ibm-granite/granite-embedding-30m-english": None,
    "sentence-transformers/all-MiniLM-L12-v2": None,
    "intfloat/e5-small-v2": "query: ",
}
ROWS_COMPARED = 2310  # thirty for each intent


def selected_sets(where: Namespace) -> list[TextSet]:
    return [SETS[name](where.data) for name in where.sets]


def title(method: str) -> str:
    return PEERS[method].title if method in PEERS else " ".join(map(str, (OURS, *OPTIONS[method])))


def listed(values: Iterable[float], spec: str) -> str:
    return " / ".join("–" if np.isnan(value) else format(value, spec) for value in values)


def show_scores(where: Namespace, texts: TextSet) -> None:
    """A standard error is that of the mean over seeds, as the test rows are resampled."""
    kept, own = recorded(where), defaultdict(dict)
    megabytes, seconds = defaultdict(list), defaultdict(list)
    for run in trained_runs(where.out, texts.name):
        if kept.has(("training", texts.name, run.variant, run.seed)):
            own[run.variant][run.seed] = of_model(where, kept, texts, run)["score"]
            megabytes[run.variant].append(run.megabytes)
            took = training(where, kept, texts, run)["seconds"]
            seconds[run.variant].append(f"{took:.0f}" if run.has_report else f"{took:.0f} (no report)")
    for name in PEERS:
        for seed in SEEDS:
            if kept.has(("test", texts.name, name, seed)):
                own[name][seed] = of_peer(where, kept, texts, name, seed)["score"]
    means = {name: np.mean(list(by_seed.values())) for name, by_seed in own.items()}
    resampled = {
        name: np.mean(
            [texts.resampled_scores(np.load(answers_file(where, texts, name, seed))) for seed in by_seed], 0
        )
        for name, by_seed in own.items()
    }
    rival, rows = max((name for name in own if name in PEERS), key=means.get, default=None), []
    for name, by_seed in own.items():
        lead = ""
        if rival not in (None, name):
            lead = f"{means[name] - means[rival]:+.3f} ± {np.std(resampled[name] - resampled[rival]):.3f}"
        score = f"{means[name]:.4f} ± {np.std(resampled[name]):.3f}"
        costs = listed(megabytes[name], ".1f"), " / ".join(seconds[name])
        rows.append((title(name), score, listed(by_seed.values(), ".4f"), lead, *costs))
    headings = "Mean ± standard error", "By seed", "Lead over the best peer", "MB", "Training, wall seconds"
    show_table((f"{texts.name}, {texts.metric}", *headings), rows)


def scores(where: Namespace, ledger: Ledger) -> None:
    sets = selected_sets(where)
    run_selected(where, ledger, sets)
    for texts in sets:
        show_scores(where, texts)


def cuts(where: Namespace, ledger: Ledger) -> None:
    """The embedders that competed in each training, from its manifest. A cell has a figure for each seed."""
    formats = {
        "Validation": ".4f",
        "Test": ".4f",
        "Gates' lead, validation": "+.4f",
        "Gates' lead, test": "+.4f",
        "Texts a second": ",.0f",
    }
    for set_name in where.sets:
        figures, wins, methods = defaultdict(list), defaultdict(list), []
        for run in trained_runs(where.out, set_name):
            summary = Model.load(run.folder).manifest.training
            methods.append((title(run.variant), run.seed, summary.method))
            own = {each.name: np.array([each.score, each.test_score], float) for each in summary.embedders}
            for each in summary.embedders:
                key, leads = (title(run.variant), each.name), own.get("gates", np.nan) - own[each.name]
                figures[key].append((*own[each.name], *leads, each.per_second or np.nan))
                wins[key].append(each.is_chosen)
        rows = [
            (*key, f"{sum(wins[key])} of {len(seeds)}", *map(listed, np.transpose(seeds), formats.values()))
            for key, seeds in figures.items()
        ]
        show_table((set_name, "Embedder", "Chosen", *formats), rows)
        show_table((set_name, "Seed", "Method"), methods)


def marks(where: Namespace, ledger: Ledger) -> None:
    """All models were trained with `--abstain 0.05`. Each cell has a figure for each seed."""
    columns = {
        "unsure": "Test texts: `unsure`",
        "unfamiliar": "`unfamiliar_row`",
        "off-topic unsure": "Off-topic texts: `unsure`",
        "off-topic unfamiliar": "`unfamiliar_row`",
    }
    for texts in selected_sets(where):
        found = defaultdict(list)
        for run in trained_runs(where.out, texts.name):
            found[run.variant].append(of_model(where, recorded(where), texts, run))
        rows = [
            (title(variant), *(listed((each[key] for each in seeds), ".1%") for key in columns))
            for variant, seeds in found.items()
        ]
        show_table((texts.name, *columns.values()), rows)


def show_speeds(where: Namespace, ledger: Ledger, texts: TextSet) -> None:
    whole = Run(where.out, texts.name, "whole", 0).folder
    ledger.run(("training", texts.name, "whole"), partial(train_whole, texts, whole))
    models = {"The whole embedder in float32": Model.load(whole)}
    for run in trained_runs(where.out, texts.name):
        if run.variant in where.methods and run.seed in where.seeds:
            models[f"{title(run.variant)}, seed {run.seed}"] = Model.load(run.folder)
    peers = {title(name): name for name in where.methods if name in PEERS}

    def job() -> Figures:
        contenders = {name: model.predict for name, model in models.items()}
        embed = embed_once(texts, where.out)
        for heading, name in peers.items():
            contenders[heading] = partial(fitted_peer(where, texts, name, embed, 0), embed=embed_afresh)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return speeds(contenders, texts.test.text.tolist(), where.rounds)

    ids = [model.model_id for model in models.values()]
    found = ledger.run(("speed", texts.name, where.rounds, *ids, *peers.values()), job)
    rows = [
        (
            name,
            *(f"{found[f'{name}, {mode}']:,.0f} ({found[f'{name}, {mode}, ratio']:.1f}×)" for mode in MODES),
        )
        for name in (*models, *peers)
    ]
    show_table((f"{texts.name}, texts a second on one core", *map(str.capitalize, MODES)), rows)


def speed(where: Namespace, ledger: Ledger) -> None:
    for texts in selected_sets(where):
        show_speeds(where, ledger, texts)


def of_embedder(name: str, rows: pd.DataFrame) -> Figures:
    """Logistic regression in three folds, on vectors that are centred and of one scale."""
    embedder = SentenceTransformer(name, device="cpu").float()
    start = time.process_time()
    X = embedder.encode(rows.text.tolist(), prompt=EMBEDDERS[name])
    texts_a_second = len(X) / (time.process_time() - start)
    X = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    accuracy = cross_val_score(LogisticRegression(C=30, max_iter=300), X, rows.category, cv=3).mean()
    megabytes = sum(weights.nbytes for weights in embedder.parameters()) / 1e6
    return {"accuracy": accuracy, "speed": texts_a_second, "megabytes": megabytes}


def embedders(where: Namespace, ledger: Ledger) -> None:
    rows = pd.read_csv(where.data / "banking77-train.csv").sample(ROWS_COMPARED, random_state=0)
    runs = {name: ledger.run(("embedder", name), partial(of_embedder, name, rows)) for name in EMBEDDERS}
    show_table(
        ("Embedder", "Accuracy", "Texts a CPU second", "MB"),
        ((name, run["accuracy"], round(run["speed"]), round(run["megabytes"])) for name, run in runs.items()),
    )


PARTS = {"scores": scores, "cuts": cuts, "marks": marks, "speed": speed, "embedders": embedders}


def main() -> None:
    methods = [*OPTIONS, *PEERS]
    where = arguments(
        __doc__,
        list(PARTS),
        sets={"nargs": "+", "choices": list(SETS), "default": list(SETS)},
        methods={
            "nargs": "*",
            "choices": methods,
            "default": methods,
            "help": "with none, nothing is trained",
        },
        seeds={"nargs": "+", "type": int, "choices": SEEDS, "default": SEEDS},
        rounds={"type": int, "default": 5, "help": "timed turns for each contender; the median counts"},
        **{"no-report": {"action": "store_true", "help": "train without the report, which is quicker"}},
    )
    ledger = Ledger(where.out / "text.jsonl", where.resume)
    for part in where.only:
        PARTS[part](where, ledger)


if __name__ == "__main__":
    main()
