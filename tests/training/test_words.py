"""Word scores, and int8 products: what a text model may use with no --speedup."""

import io
import math
from collections import Counter
from itertools import pairwise

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import ModelError
from dropneck.model.inputs.text import Embedding
from dropneck.model.words import Terms, WordScores, table_type
from dropneck_training import train
from dropneck_training.features import texts as text_features
from tests.texts import FILLERS, MAX_TOKENS, features, tickets

TOKEN_LISTS = st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=12), min_size=1, max_size=8)


def as_ids(texts):
    return np.fromiter((np.array(text, np.int32) for text in texts), object, len(texts))


@given(TOKEN_LISTS)
def test_a_texts_terms_are_its_tokens_and_its_pairs_of_tokens(texts):
    found = Terms.of(as_ids(texts))
    for at, text in enumerate(texts):
        expected = Counter([*text, *pairwise(text)])
        assert sorted(found.counts[found.texts == at]) == sorted(expected.values())


@given(TOKEN_LISTS)
def test_scores_are_a_linear_map_of_tf_idf_in_any_batch(texts):
    known = np.unique(Terms.of(as_ids([[0, 1, 2, 3, 2, 1, 1]])).terms)
    table = np.empty(len(known), table_type(2))
    table["term"], table["idf"] = known, np.arange(1, 1 + len(known))
    table["weights"] = np.random.default_rng(0).normal(size=(len(known), 2))
    rows, words = {int(row["term"]): row for row in table}, WordScores(table)
    for text, scores in zip(texts, words(as_ids(texts)), strict=True):
        _, terms, counts = Terms.of(as_ids([text]))
        pairs = [(rows[term], count) for term, count in zip(terms, counts, strict=True) if term in rows]
        values = np.array([(1 + math.log(count)) * float(row["idf"]) for row, count in pairs])
        weights = np.array([row["weights"] for row, _ in pairs], float).reshape(-1, 2)
        np.testing.assert_allclose(scores, values @ weights / (np.linalg.norm(values) or 1), atol=1e-5)
        np.testing.assert_array_equal(scores, words(as_ids([text]))[0])


@pytest.mark.parametrize("content", [b"", b"not an array"])
def test_a_broken_table_is_named(content):
    with pytest.raises(ModelError, match=r"words\.npy cannot be read"):
        WordScores.read(content)


def reviews(rows, seed):
    """The label is in the order of the last two words, which lie past what the embedder reads."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    bodies = [
        " ".join([*random.choice(FILLERS, MAX_TOKENS), "late refund" if label else "refund late"])
        for label in labels
    ]
    return pd.DataFrame({"body": bodies, "label": labels})


@pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning")
def test_word_scores_find_what_the_embedder_misses_and_store_no_word(embedder, tmp_path):
    train(reviews(300, 0), text="body", target="label", embedder=str(embedder), bytes=1, out=tmp_path / "m")
    model, new = Model.load(tmp_path / "m"), reviews(100, 1)
    assert (model.predict(new.body).predictions == new.label).all()
    assert model.manifest.training.contests["text"].chosen.has_words
    assert np.load(io.BytesIO(model.files["words.npy"])).dtype == table_type(1)
    assert "TF-IDF with a linear model" in (tmp_path / "m/report.html").read_text()


def test_empty_texts_are_no_copies_of_one_another(queues):
    rows = tickets(200)
    rows = rows[~rows.body.duplicated()].assign(body=lambda own: own.body.where(own.number >= 8, ""))
    assert "Copies" not in train(rows, like=queues, bytes=1).manifest.training.split


@pytest.fixture(scope="module")
def rounded(embedder):
    """int8 is slower for so small an embedder, so the bar for its speed is taken away."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_features, "_WORTH_ROUNDING", 0)
        return train(tickets(), text="body", target="queue", embedder=str(embedder), bytes=1)


def test_int8_products_stay_near_the_exact_vectors_in_any_batch(rounded, queues):
    texts = [*tickets(40, seed=1).body, "late " * 20]
    assert rounded.inputs.text_embedder.products == "int8"
    graph = onnx.load_from_string(rounded.files["embedder.onnx"]).graph
    assert any(each.data_type == onnx.TensorProto.INT8 for each in graph.initializer)
    found, exact = features(rounded, texts), features(Model.load(queues), texts)
    assert (found[:, :24] * exact[:, :24]).sum(axis=1).min() > 0.999
    np.testing.assert_array_equal(found, [features(rounded, [each])[0] for each in texts])


def test_the_path_for_a_gpu_gives_the_same_vectors_in_one_run(rounded, monkeypatch):
    """It runs on the CPU here, in a session that claims to be on a GPU."""
    record, texts = rounded.inputs.text_embedder, rounded.inputs.read(["late", "late parcel " * 10, "refund"])
    on_cpu = Embedding("body", record, rounded.files, "cpu", 1)
    expected, session, runs = on_cpu.prepare(on_cpu.measure(texts)), on_cpu._session, []
    real = session.run
    monkeypatch.setattr(session, "is_gpu", True)
    monkeypatch.setattr(session, "run", lambda *some, **named: runs.append(named) or real(*some, **named))
    as_gpu = Embedding("body", record, rounded.files, "cpu", 1)
    np.testing.assert_allclose(as_gpu.prepare(as_gpu.measure(texts)), expected, atol=0.01)
    assert [bool(named["on_gpu"]) for named in runs] == [True]


def test_int8_is_not_used_where_validation_shows_a_loss(embedder, monkeypatch):
    from dropneck_training.embedders import int8

    monkeypatch.setattr(text_features, "_WORTH_ROUNDING", 0)
    monkeypatch.setattr(int8, "_WEIGHT_LEVELS", 1)
    model = train(tickets().body, task="similarity", embedder=str(embedder), bytes=1)
    assert model.inputs.text_embedder.products == "float32"
