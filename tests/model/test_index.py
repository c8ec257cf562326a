import sys

import faiss
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from torch import nn

from dropneck import Index, Model
from dropneck.errors import MissingExtraError, OptionError, RowError, WrongModelError
from dropneck.model.codes import Quantiser, ScalarCode
from dropneck_training import train
from dropneck_training.bottlenecks.base import UniformQuantiser
from dropneck_training.export.model import export
from dropneck_training.nn.graph import Networks
from tests.blocks import array_of
from tests.samples import clusters

ROWS, QUERIES = clusters(700, seed=1)[0], clusters(20, seed=2)[0]
DISTANCES = {
    "cosine": lambda a, b: cdist(a, b, "cosine"),
    "dot": lambda a, b: -a @ b.T,
    "l2": cdist,
    "hamming": lambda a, b: (a[:, None] != b).sum(axis=2),
}


def rounding(bits, metric):
    """A scalar model whose encoder only rounds each of the 24 values."""
    inputs, quantiser = array_of(24, low=-5, high=5), UniformQuantiser(bits, 3)
    levels = Quantiser(low=-3, step=quantiser.step)
    code = ScalarCode(
        dims=24, bits=bits, bytes=3 * bits, widths=(2 * bits, 3 * bits), quantiser=levels, metric=metric
    )
    return export(Networks(inputs, code, nn.Sequential(), quantiser), ROWS)


@pytest.fixture(
    scope="module", params=["cosine", "dot", "l2", "2 l2", "3 l2", "4 l2", "1 hamming", "4 hamming"]
)
def model(request):
    bits, _, metric = request.param.rpartition(" ")
    if bits:
        return rounding(int(bits), metric)
    return train(clusters()[0], task="similarity", distance=metric, bytes=8)


@pytest.mark.parametrize("lists", [None, 8])
@pytest.mark.parametrize("width", [-2, -1], ids=["prefix", "whole"])
def test_it_finds_what_an_exact_search_of_the_float_codes_finds(model, width, lists):
    size, packed = model.code.widths[width], model.encode(ROWS, format="packed")
    index = Index(model, bytes=size, lists=lists)
    index.add(packed[:500])
    index.add([bytes(code) for code in packed[500:]])
    distances, ids = index.search(QUERIES, 5, probes=lists)
    exact = DISTANCES[model.code.metric](model.queries(QUERIES, bytes=size), model.encode(ROWS, bytes=size))
    np.testing.assert_allclose(distances, np.sort(exact)[:, :5], atol=1e-4)
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, 1), atol=1e-4)
    assert len(index) == 700
    assert size <= index.faiss.code_size <= size + 4


@pytest.mark.parametrize("lists", [None, 8])
def test_a_saved_index_answers_the_same_and_takes_more_codes(model, lists):
    index, packed = Index(model, lists=lists), model.encode(ROWS, format="packed")
    index.add(packed[:300])
    again = Index(model, saved=faiss.deserialize_index(faiss.serialize_index(index.faiss)))
    for each in (index, again):
        each.add(packed[300:])
    np.testing.assert_array_equal(again.search(QUERIES), index.search(QUERIES))
    with pytest.raises(WrongModelError, match="saved index"):
        Index(model, bytes=model.code.widths[0], saved=index.faiss)


def test_neighbours_that_do_not_exist_are_marked(model):
    index = Index(model)
    assert (index.search(QUERIES, 3).ids == -1).all()
    index.add(model.encode(ROWS[:2], format="packed"))
    distances, ids = index.search(QUERIES[:1], 3)
    assert (sorted(ids[0, :2]), ids[0, 2], distances[0, 2]) == ([0, 1], -1, np.inf)


def test_mistakes_are_refused_with_the_cause(neighbours, demos, monkeypatch):
    model, digits = Model.load(neighbours), Model.load(demos / "digits")
    packed = model.encode(ROWS[:5], format="packed")
    for error, cause, attempt in [
        (RowError, "format='packed'", lambda: Index(model).add(model.encode(ROWS))),
        (RowError, "8 bytes, got 4", lambda: Index(model).add(packed[:, :4])),
        (WrongModelError, "model_id", lambda: Index(digits).add(packed)),
        (OptionError, "there are only 5", lambda: Index(model, lists=8).add(packed)),
        (OptionError, "index with `lists`", lambda: Index(model).search(QUERIES, probes=2)),
        (OptionError, "at least 1", lambda: Index(model).search(QUERIES, 0)),
        (OptionError, "no packed form", lambda: Index(Model.load(demos / "wine"))),
    ]:
        with pytest.raises(error, match=cause):
            attempt()
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(MissingExtraError, match="search"):
        Index(model)
