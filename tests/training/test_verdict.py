"""The sentence that a report opens with."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.evaluation.metrics import Estimate
from dropneck.model.findings import Finding
from dropneck_training import train
from dropneck_training.baselines.full import Shortfall
from dropneck_training.report.verdict import UNJUDGED, verdict
from tests.samples import clusters


def opening(folder):
    page = (folder / "report.html").read_text()
    return html.unescape(re.sub("<.*?>", "", re.search('<p class="verdict.*', page)[0]))


def sums(rows=1200):
    """The target is the sum of `a`, `b` and `c`."""
    values = np.random.default_rng(0).normal(size=(rows, 5))
    return pd.DataFrame(values, columns=[*"abcde"]).assign(y=values[:, :3].sum(axis=1))


@pytest.mark.parametrize(
    ("keep", "headline"),
    [
        (1, "A budget of 1 column was not enough."),
        (3, "A budget of 3 columns was enough."),
        (5, "The model reads every column"),
    ],
)
def test_columns_are_judged_against_a_model_with_all(tmp_path, keep, headline):
    train(sums(), target="y", keep=keep, out=tmp_path / "m")
    assert opening(tmp_path / "m").startswith(headline)
    assert "a linear model with all 5 columns" in opening(tmp_path / "m")


def test_a_code_is_judged_against_a_network_with_no_bottleneck(tmp_path):
    X, y = clusters(600)
    train(X, y, bytes=(1, 2), out=tmp_path / "m")
    assert re.match(
        "A budget of 2 bytes was enough.*no bottleneck.*first byte would do", opening(tmp_path / "m")
    )


def test_noise_gets_no_verdict(tmp_path):
    train(sums(300).assign(y=np.arange(300) % 2), target="y", keep=2, out=tmp_path / "m")
    assert opening(tmp_path / "m").startswith("The budget cannot be judged.")


@pytest.mark.parametrize(("guessed", "is_judged"), [(["churn"], True), (["churn", "spend"], False)])
def test_the_verdict_goes_by_the_codes_of_the_findings_for_every_target(both, guessed, is_judged):
    manifest = Model.load(both).manifest
    findings = [Finding.warning("no_signal", "Any words.", target=name) for name in guessed]
    training = manifest.training.model_copy(update={"findings": findings})
    found = verdict(manifest.model_copy(update={"training": training}), None, {}, 6)
    assert (found.headline != UNJUDGED) == is_judged


def test_a_sweep_names_the_least_budget_that_was_enough(cli, tmp_path):
    sums(300).to_csv("sums.csv", index=False)
    cli("sweep", "sums.csv", "--target", "y", "--keep", "1,3,4", "--resamples", 0, "--out", "sweep")
    assert opening(tmp_path / "sweep").startswith("Of these budgets, keep-3 was enough.")


@pytest.mark.parametrize(
    ("lost", "error", "is_enough"),
    [(0.05, 0.01, False), (0.05, 0.04, None), (0.005, 0.001, True), (0.0, 0.04, None), (-0.03, 0.01, True)],
)
def test_a_loss_counts_beyond_the_tolerance_and_the_noise(churn, lost, error, is_enough):
    manifest, curve = Model.load(churn).manifest, {4: Estimate(0.9, 0.01), 6: Estimate(0.9, 0.01)}
    assert verdict(manifest, Shortfall("a peer", 0.9, Estimate(lost, error)), curve, 6).is_enough is is_enough


def test_a_weak_peer_does_not_hide_that_more_columns_would_help(churn):
    manifest = Model.load(churn).manifest
    training = manifest.training.model_copy(update={"intervals": {"roc_auc": (0.65, 0.75)}})
    weak = manifest.model_copy(update={"scores": {"roc_auc": 0.7}, "training": training})
    curve = {4: Estimate(0.7, 0.01), 5: Estimate(0.9, 0.01), 6: Estimate(0.6, 0.01)}
    found = verdict(weak, Shortfall("a peer", 0.6, Estimate(-0.1, 0.01)), curve, 6)
    assert found.is_enough is False
    assert "gains 0.200 by going to 5 columns" in found.evidence


@pytest.mark.parametrize(
    ("recall", "reranked", "is_enough"), [(0.95, 1, True), (0.7, 0.97, None), (0.4, 0.8, False)]
)
def test_a_search_code_is_judged_by_its_recall(neighbours, recall, reranked, is_enough):
    scores = {"recall_at_10": recall, "recall_at_10_in_50": reranked}
    assert (
        verdict(Model.load(neighbours).manifest.model_copy(update={"scores": scores}), None, {}, 24).is_enough
        is is_enough
    )


@pytest.mark.parametrize("budget", [{"max_cost": 0.5}, {"keep": 2}])
def test_free_columns_are_charted_and_do_not_pass_for_all(tmp_path, budget):
    train(sums(400), target="y", cost=dict.fromkeys("ade", 0), **budget, out=tmp_path / "m")
    assert "was not enough" in opening(tmp_path / "m")


def test_a_threshold_for_recall_is_not_held_against_the_budget(tmp_path):
    table = sums(600).assign(y=lambda rows: rows.a + 0.5 * rows.e > 0).drop(columns="e")
    train(table, target="y", keep=1, metric="accuracy", min_recall=0.99, out=tmp_path / "m")
    assert re.match(
        "A budget of 1 column (was|may have been) enough. At the best threshold", opening(tmp_path / "m")
    )


def test_a_sweep_of_noise_gets_no_verdict(cli, tmp_path):
    sums(300).assign(y=np.arange(300) % 2).to_csv("noise.csv", index=False)
    cli("sweep", "noise.csv", "--target", "y", "--keep", "1,2", "--resamples", 0, "--out", "sweep")
    assert opening(tmp_path / "sweep").startswith("The budget cannot be judged.")
