import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from dropneck import Model
from dropneck.errors import OptionError, TrainingWarning
from dropneck.evaluation.scores import evaluate
from dropneck.model.heads import ClassificationHead
from dropneck_training import train
from dropneck_training.baselines.codes import code_peers
from dropneck_training.compute import CPU, computing
from dropneck_training.data import load_dataset
from dropneck_training.heads.threshold import Thresholds
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData

HEAD = ClassificationHead(name="y", classes=(0, 1), positive=1)


def calibrated(random, rows):
    chances = random.beta(0.5, 3, rows).astype(np.float32)
    return np.column_stack([1 - chances, chances]), random.random(rows) < chances


def payments(rows, seed=0):
    """About 4% are fraud, which sorts before the other class."""
    random = np.random.default_rng(seed)
    risk = random.normal(size=rows)
    return pd.DataFrame(
        {"risk": risk, "kind": np.where(random.logistic(size=rows) < 1.5 * risk - 4, "fraud", "ok")}
    )


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from(["accuracy", "balanced_accuracy", "f1"]))
def test_no_other_threshold_scores_better(seed, name):
    random = np.random.default_rng(seed)
    y, chances = np.arange(30) % 2, random.integers(1, 6, 30) / 7 + np.arange(30) % 2 / 7
    weights, metric = random.uniform(0.5, 2, 30), getattr(metrics, f"{name}_score")
    threshold = Thresholds(HEAD, np.column_stack([1 - chances, chances]), y, weights).for_metric(name)
    ours, *others = (metric(y, chances >= each, sample_weight=weights) for each in [threshold, *set(chances)])
    assert ours == pytest.approx(max(others))


def test_an_asked_recall_or_precision_holds_on_average_although_positives_are_few():
    random, recalls, precisions = np.random.default_rng(0), [], []
    new, truth = calibrated(random, 20_000)
    for _ in range(300):
        thresholds = Thresholds(HEAD, *calibrated(random, 150), np.ones(150))
        recalls.append(np.mean(new[truth, 1] >= thresholds.for_recall(0.8)[0]))
        precisions.append(truth[new[:, 1] >= thresholds.for_precision(0.3)[0]].mean())
    assert 0.8 <= np.mean(recalls) < 0.84
    assert 0.3 <= np.mean(precisions) < 0.35


def test_a_stored_threshold_decides_and_leaves_the_probabilities_calibrated(trained, cli):
    folder = trained("fraud", payments(4000), target="kind", keep=1, min_recall=0.8)
    model, new = Model.load(folder), payments(20_000, seed=1)
    (target,), found = model.info.targets, model.predict(new)
    chances, is_fraud = found.probabilities[:, 0], new.kind == "fraud"
    assert target.positive == "fraud"
    assert ((found.predictions == "fraud") == (chances >= target.threshold)).all()
    assert chances.mean() == pytest.approx(is_fraud.mean(), rel=0.2)
    scores = evaluate(model, new).scores
    assert next(iter(scores)) == "d2_log_loss"
    assert scores["recall"] == pytest.approx(np.mean(found.predictions[is_fraud] == "fraud"))
    assert scores["recall"] == pytest.approx(0.8, abs=0.1)
    assert f"'fraud' from a probability of {target.threshold}; base_rate 0.0" in cli("inspect", folder)


def test_by_default_the_likelier_class_is_predicted_and_a_note_says_what_that_misses():
    model = train(payments(1200), target="kind", keep=1)
    assert model.info.targets[0].threshold is None
    assert "--min-recall" in model.info.notes[0]


def test_a_precision_beyond_reach_is_a_warning():
    with pytest.warns(TrainingWarning, match="No threshold can promise a precision of 0.99 for 'fraud'"):
        train(payments(1200), target="kind", keep=1, min_precision=0.99)


def test_weights_count_in_the_probabilities_the_threshold_and_the_scores():
    table = payments(15_000)
    sample = table[(table.kind == "fraud") | (table.index % 20 == 0)]
    sample = sample.assign(stands_for=np.where(sample.kind == "ok", 20, 1))
    model = train(sample, target="kind", keep=1, weight="stands_for", positive="fraud", metric="f1")
    assert model.kept_columns == ["risk"]
    rate = np.mean(table.kind == "fraud")
    assert model.predict(table).probabilities[:, 0].mean() == pytest.approx(rate, rel=0.25)
    assert model.info.scores["base_rate"] == pytest.approx(rate, rel=0.25)
    assert 0.08 < model.info.targets[0].threshold < 0.35
    weighted, plain = evaluate(model, sample), evaluate(model, table)
    assert weighted.scores["f1"] == pytest.approx(plain.scores["f1"], abs=0.05)
    assert (weighted.warnings, "no weight 'stands_for'" in plain.warnings[-1]) == ([], True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"target": "kind", "min_precision": 0.5}, "give one"), ({"target": "risk"}, "for two classes")],
)
def test_a_threshold_that_cannot_apply_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        train(payments(300), min_recall=0.8, **options)


def test_the_codes_that_a_report_compares_with_get_a_threshold_too():
    """The sign of `risk` is all that these codes hold, so fraud is never the likelier class."""
    dataset = load_dataset(payments(3000), make_plan(target="kind", bytes=1, metric="f1"))
    with computing(0, CPU):
        peers = code_peers(TrainingData.of(dataset, 0, CPU), dataset.test, (1,))
    assert peers.curves["sign bits after PCA"][0].score > 0.1
