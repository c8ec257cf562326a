"""--speedup, on a small embedder with random weights. tests/system/test_cuts.py cuts real ones."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

from dropneck import Model
from dropneck.errors import OptionError
from dropneck_training import train
from dropneck_training.embedders.architectures import as_transformer
from dropneck_training.embedders.padding import Padded
from dropneck_training.embedders.transformer import Masks
from dropneck_training.progress import watching
from dropneck_training.pruning.cost import token_cost
from dropneck_training.pruning.simple import first_layers
from tests.texts import CUTTABLE, features, tickets, write_embedder

NEW = tickets(120, seed=1)
TEXTS = NEW.body.tolist()
PADDED = Padded.of([np.arange(2, 2 + length, dtype=np.int32) for length in (3, 9, 20)], 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_embedder(tmp_path_factory.mktemp("embedders") / "larger", **CUTTABLE)


@pytest.fixture(scope="module")
def whole(folder):
    return as_transformer(SentenceTransformer(str(folder)), 24)


@pytest.fixture(scope="module")
def stages():
    return {}


@pytest.fixture(scope="module")
def cut(folder, tmp_path_factory, stages):
    """The folder of a model with two targets, and its report."""
    rows, out = tickets(), tmp_path_factory.mktemp("models") / "cut"
    rows["urgency"] = rows.body.str.lower().str.count("please")
    options = {"target": ["queue", "urgency"], "bytes": 4, "abstain": 0.1, "speedup": 2}
    with watching(lambda stage, done: stages.setdefault(stage, []).append(done)):
        train(rows, text="body", embedder=str(folder), kind={"urgency": "number"}, out=out, **options)
    return out


@pytest.fixture(scope="module")
def model(cut):
    return Model.load(cut)


def test_three_cuts_compete_and_the_winner_answers_both_targets(model):
    trials = model.manifest.training.embedders
    assert [each.name for each in trials] == ["whole", "gates", "first layers", "no transformer"]
    assert sum(each.is_chosen for each in trials[1:]) == 1
    assert min(each.test_score for each in trials) > 0.7
    answers = model.predict(TEXTS).targets
    assert (answers["queue"].predictions == NEW.queue).mean() > 0.9
    assert np.corrcoef(answers["urgency"].predictions, NEW.body.str.lower().str.count("please"))[0, 1] > 0.8
    assert answers["queue"].unsure.mean() < 0.3


def test_what_is_dropped_is_gone_from_the_graph(model, whole):
    graph = onnx.load_from_string(model.files["embedder.onnx"]).graph
    stored = sum(np.prod(each.dims) for each in graph.initializer)
    assert stored < sum(each.numel() for each in whole.parameters()) / 2


@settings(max_examples=15)
@given(st.lists(st.sampled_from(TEXTS) | st.text(max_size=200), min_size=2, max_size=60))
def test_a_text_has_the_same_features_bit_for_bit_in_any_batch(model, texts):
    np.testing.assert_array_equal(features(model, texts), [features(model, [each])[0] for each in texts])


def test_the_summary_and_the_report_set_it_beside_the_whole_embedder(cli, cut):
    said, report = cli("inspect", cut), (cut / "report.html").read_text()
    for part in ("the folder takes", "times the whole embedder's", "no code: whole"):
        assert part in said
    for part in ("TF-IDF with a linear model", "the whole embedder with a linear model", "first layers"):
        assert part in report


def test_cutting_reports_steady_progress(cut, stages):
    shares = stages["Cutting the embedder"]
    assert shares == sorted(shares)
    assert shares[0] < 0.1 < 0.9 < shares[-1] <= 1


@settings(max_examples=10)
@given(st.integers(0, 2**31))
@torch.no_grad()
def test_a_cut_computes_what_its_closed_gates_did(whole, seed):
    random = torch.Generator().manual_seed(seed)
    parts = [torch.randperm(layer.parts, generator=random) < layer.parts // 2 for layer in whole.layers]
    dims = torch.ones(whole.dims, dtype=torch.bool)
    gated = whole.copy()(*PADDED, Masks([own[None].float() for own in parts], dims[None].float()))
    torch.testing.assert_close(whole.cut(Masks(parts, dims))(*PADDED), gated, atol=1e-5, rtol=0)


@torch.no_grad()
def test_the_served_form_keeps_the_angles_between_texts(whole):
    smaller = first_layers(whole, 10, 50_000, 16).with_offsets(torch.arange(5))
    smaller.offsets.values[1:].normal_()
    before, after = smaller(*PADDED), smaller.served()(*PADDED)
    assert after.shape[1] == 16
    torch.testing.assert_close(after @ after.T, before @ before.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize("cost", [60_000, 150_000, 300_000])
def test_the_simple_cut_fills_its_budget(whole, cost):
    assert 0.6 * cost < token_cost(first_layers(whole, 10, cost, 96), 10) <= cost


def test_a_sweep_plots_score_against_speed_and_an_impossible_speed_is_reported(cli, embedder):
    tickets(150).to_csv("tickets.csv", index=False)
    task = "tickets.csv", "--text", "body", "--target", "queue", "--embedder", embedder
    assert "texts a second" in cli("sweep", *task, "--speedup", "1,500", "--bytes", 1, "--out", "s")
    table = pd.read_csv("s/sweep.csv")
    assert table.texts_a_second.min() > 0
    assert table.accuracy.min() > 0.8
    assert "Score against texts a second" in Path("s/report.html").read_text()
    exact, quick = (Model.load(f"s/speedup-{each}") for each in (1, 500))
    assert exact.manifest.training.contests["text"].chosen.name == "whole"
    assert "speedup_missed" in {each.code for each in quick.info.findings}
    assert "one value of --bytes" in cli(
        "sweep", *task, "--speedup", "1,5", "--bytes", "1,2", "--out", "t", code=2
    )


def test_like_needs_the_original_of_a_cut_embedder(cut):
    with pytest.raises(OptionError, match="name that folder with --embedder"):
        train(NEW.assign(urgency=1.5), like=cut)


def test_another_architecture_is_refused_before_anything_is_embedded(tmp_path):
    other, seen = write_embedder(tmp_path, "modernbert"), []
    with watching(lambda stage, _: seen.append(stage)), pytest.raises(OptionError, match="is modernbert"):
        train(NEW, text="body", target="queue", embedder=str(other), speedup=5)
    assert seen[-1] == "Loading the embedder"
