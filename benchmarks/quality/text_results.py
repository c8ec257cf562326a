"""Training and scoring dropneck's text models and their peers, with each step recorded in the ledger."""

import re
import sys
import warnings
from argparse import Namespace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.quality.frame import Figures, Ledger
from benchmarks.quality.peer_classifiers import PEERS, Classifier, Embed, embed_once
from benchmarks.quality.text_models import SEEDS, VARIANTS, Run
from benchmarks.quality.text_sets import TextSet
from dropneck import Model

OFF_TOPIC_TEXTS = 500


def recorded(where: Namespace) -> Ledger:
    """The ledger with all that --out holds, whether or not this run resumes."""
    return Ledger(where.out / "text.jsonl", resume=True)


def answers_file(where: Namespace, texts: TextSet, method: str, seed: int) -> Path:
    return where.out / "text-answers" / f"{texts.name}-{method}-{seed}.npy"


def save_answers(path: Path, texts: TextSet, classes: np.ndarray, class_scores: np.ndarray) -> float:
    """Keep the answers to the test rows, which the standard errors need, and return their score."""
    answers = texts.answers(classes, class_scores)
    path.parent.mkdir(exist_ok=True)
    np.save(path, answers)
    return texts.score(texts.test.label.to_numpy(), answers)


def predict_and_mark(model: Model, texts: list[str]) -> tuple[np.ndarray, Figures]:
    """The probabilities, and the shares of the texts that get `unsure` and `unfamiliar_row`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = model.predict(texts)
    counts = [re.match(r"unfamiliar_row: .*?(\d+) of the rows", str(each.message)) for each in caught]
    unfamiliar = sum(int(count[1]) for count in counts if count)
    return found.probabilities, {"unsure": float(found.unsure.mean()), "unfamiliar": unfamiliar / len(texts)}


def of_model(where: Namespace, ledger: Ledger, texts: TextSet, run: Run) -> Figures:
    """A kept model's score and marks. The ledger's key holds its id, so a new model is scored afresh."""
    model = Model.load(run.folder)

    def job() -> Figures:
        probabilities, ordinary = predict_and_mark(model, texts.test.text.tolist())
        _, off_topic = predict_and_mark(model, texts.off_topic[:OFF_TOPIC_TEXTS])
        path = answers_file(where, texts, run.variant, run.seed)
        score = save_answers(path, texts, np.array(model.classes), probabilities)
        return {
            "score": score,
            **ordinary,
            **{f"off-topic {name}": share for name, share in off_topic.items()},
        }

    return ledger.run(("test", texts.name, run.variant, run.seed, model.model_id), job)


def training(where: Namespace, ledger: Ledger, texts: TextSet, run: Run) -> Figures:
    job = partial(run.train, texts, with_report=not where.no_report)
    return ledger.run(("training", texts.name, run.variant, run.seed), job)


def peer_setting(ledger: Ledger, texts: TextSet, name: str, embed: Embed) -> Figures:
    return ledger.run(("tuning", texts.name, name), partial(PEERS[name].tune, texts, embed))


def fitted_peer(where: Namespace, texts: TextSet, name: str, embed: Embed, seed: int) -> Classifier:
    return PEERS[name].fit(texts.train, embed, peer_setting(recorded(where), texts, name, embed), seed)


def of_peer(where: Namespace, ledger: Ledger, texts: TextSet, name: str, seed: int) -> Figures:
    def job() -> Figures:
        embed = embed_once(texts, where.out)
        class_scores = fitted_peer(where, texts, name, embed, seed)(texts.test.text, embed)
        path = answers_file(where, texts, name, seed)
        return {"score": save_answers(path, texts, np.unique(texts.train.label), class_scores)}

    return ledger.run(("test", texts.name, name, seed), job)


def run_selected(where: Namespace, ledger: Ledger, sets: list[TextSet]) -> None:
    """dropneck's models are trained one seed after another, so a run that is cut short covers every set."""
    for texts, name in product(sets, where.methods):
        if name in PEERS:
            peer_setting(ledger, texts, name, embed_once(texts, where.out))
            for seed in where.seeds if PEERS[name].is_random else SEEDS[:1]:
                print(texts.name, name, seed, of_peer(where, ledger, texts, name, seed), file=sys.stderr)
    for seed, texts, name in product(where.seeds, sets, where.methods):
        if name in VARIANTS[texts.name]:
            run = Run(where.out, texts.name, name, seed)
            figures = training(where, ledger, texts, run), of_model(where, ledger, texts, run)
            print(texts.name, name, seed, *figures, file=sys.stderr)
