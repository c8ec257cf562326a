import json

import numpy as np
import onnxruntime as ort
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from dropneck import Model
from dropneck.errors import ModelError, OptionError, RowError
from dropneck.evaluation.recall import unit
from dropneck.model.runtime import as_near
from dropneck_training import train
from dropneck_training.bottlenecks.codebook import BeamSearch, Block, Grid, Lookup, cosine_tilts
from dropneck_training.bottlenecks.codebook_fitting import _centroids, blocks
from dropneck_training.compute import CPU, computing
from dropneck_training.graphs.builder import port
from dropneck_training.nn.graph import Graph
from dropneck_training.plan import make_plan
from tests.samples import clusters, customers

pytestmark = pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning")


def serialised(module, input_type, output_type):
    graph, source = Graph(), port("x", input_type, "any")
    outputs = [(graph.module(module, "x"), port("y", output_type, "some"))]
    return graph.finish("test", source, outputs).SerializeToString()


def through_onnx(module, array, dtype):
    return ort.InferenceSession(serialised(module, array.dtype, dtype)).run(None, {"x": array})[0]


def whole_numbers(seed, reach, *shape):
    return torch.tensor(np.random.default_rng(seed).integers(-reach, reach + 1, shape), dtype=torch.float32)


@settings(max_examples=20)
@given(st.integers(1, 19), st.integers(1, 9), st.sampled_from([1, 40, 127, 128, 300]), st.integers(0, 99))
def test_onnx_and_torch_agree_exactly_even_on_ties(size, dims, reach, seed):
    books, rows = whole_numbers(seed, reach, size, 256, dims), whole_numbers(seed + 1, 2 * reach, 11, dims)
    search = BeamSearch([Block(part) for part in books.split(3)])
    lookup = Lookup(books, Grid(torch.ones(dims), 0.5), torch.arange(size) / 16)
    packed = search(rows)
    np.testing.assert_array_equal(through_onnx(search, rows.numpy(), np.uint8), packed)
    for prefix in (packed[:, :1].contiguous(), packed):
        np.testing.assert_array_equal(through_onnx(lookup, prefix.numpy(), np.float32), lookup(prefix))


@pytest.mark.parametrize(("reach", "bytes_a_value"), [(100, 1), (300, 2)])
def test_each_graph_stores_an_entry_once_in_the_smallest_type(reach, bytes_a_value):
    books = whole_numbers(0, reach, 16, 256, 200)
    search = BeamSearch([Block(part) for part in books.split(8)])
    for module in (search, Lookup(books, Grid(torch.zeros(200), 1.0))):
        size = len(serialised(module, np.float32, np.float32))
        assert size / books.numel() == pytest.approx(bytes_a_value, abs=0.1)


def test_the_tilt_adds_little_error_even_to_a_code_that_is_nearly_exact():
    known, unseen = whole_numbers(0, 3000, 2, 3000, 40)
    with computing(0, CPU):
        fitted = list(blocks(known.clone(), 16))
    books, grid = torch.cat([block.books for block in fitted]), Grid(torch.zeros(40), 1.0)
    packed, tilts = BeamSearch(fitted)(unseen), cosine_tilts(fitted, known[:500])
    for width in (8, 16):
        plain, tilted = (
            (unseen - Lookup(books, grid, each)(packed[:, :width])).square().mean() for each in (None, tilts)
        )
        assert 0 < abs(tilted / plain - 1) < 0.2


def test_the_beam_beats_taking_the_nearest_entry_each_time():
    books, rows = whole_numbers(0, 100, 4, 256, 16), whole_numbers(1, 300, 200, 16)
    greedy = rows.clone()
    for book in books:
        greedy -= book[torch.cdist(greedy, book).argmin(dim=1)]
    beam = rows - Lookup(books, Grid(torch.zeros(16), 1.0))(BeamSearch([Block(books)])(rows))
    assert beam.square().mean() < 0.97 * greedy.square().mean()


@pytest.mark.parametrize("rows", [2000, 4000], ids=["k-means alone", "trained"])
def test_a_training_rows_residual_is_nearly_as_large_as_an_unseen_rows(rows):
    known, unseen = whole_numbers(0, 300, 2, rows, 48)
    with computing(0, CPU):
        (block,) = blocks(known, 3)
    unseen -= block.sums(block.search(unseen))
    assert float(known.square().mean() / unseen.square().mean()) > 0.85


def test_an_outliers_error_does_not_grow_from_block_to_block():
    rows = whole_numbers(0, 300, 2600, 100)
    rows[:30] *= 4
    longest = rows.norm(dim=1).max()
    with computing(0, CPU):
        list(blocks(rows, 16))  # this leaves the errors in `rows`
    assert rows.norm(dim=1).max() < longest


def test_training_a_block_finds_parts_that_k_means_mixes_up():
    parts, random = whole_numbers(0, 100, 3, 200, 40), np.random.default_rng(0)
    known, unseen = sum(part[random.integers(200, size=(2, 9000))] for part in parts)
    with computing(0, CPU):
        errors = [
            (unseen - block.sums(block.search(unseen))).square().mean()
            for block in (
                Block(torch.stack([_centroids(rows, 6) for rows in [known.clone()] * 3])),
                *blocks(known, 3),
            )
        ]
    assert errors[1] < 0.8 * errors[0]


def test_no_entry_is_a_row_of_the_data_however_often_it_is_copied():
    X = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32)
    X[0] *= 3
    model = train(np.concatenate([X, X[[0] * 50]]), task="similarity", distance="l2", bytes=1, test=-X[:9])
    entries = model.decode(np.arange(256, dtype=np.uint8)[:, None]).predictions
    assert (unit(entries) @ unit(X).T).max() < 0.85


def test_every_prefix_is_a_code_and_each_byte_brings_it_nearer(neighbours):
    model, X = Model.load(neighbours), clusters(200, seed=2)[0]
    packed, errors = model.encode(X, format="packed"), []
    for size in range(1, 9):
        np.testing.assert_array_equal(model.encode(X, format="packed", bytes=size), packed[:, :size])
        rebuilt = model.decode(packed[:, :size]).predictions
        for same in (model.encode(X, bytes=size), model.predict(X, bytes=size).predictions):
            np.testing.assert_array_equal(same, rebuilt)
        np.testing.assert_array_equal(model.decode(rebuilt).predictions, rebuilt)
        np.testing.assert_allclose(np.linalg.norm(rebuilt, axis=1), 1, atol=1e-6)
        errors.append(np.square(rebuilt - unit(X)).sum(axis=1).mean())
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 8
    with pytest.raises(RowError, match="1 to 8 bytes, got 9"):
        model.decode(np.zeros((1, 9), np.uint8))


def test_a_row_gets_the_same_bytes_alone_and_in_any_batch(neighbours):
    model, X = Model.load(neighbours), clusters(1500, seed=2)[0]
    packed = model.encode(X, format="packed")
    for size in (1, 7):
        pieces = [model.encode(X[at : at + size], format="packed") for at in range(0, len(X), size)]
        np.testing.assert_array_equal(np.concatenate(pieces), packed)


@pytest.mark.parametrize(("distance", "scale", "offset"), [("dot", 1, 0), ("l2", 1e-3, 1), ("l2", 1e25, 0)])
def test_other_distances_rebuild_rows_in_their_own_unit(distance, scale, offset):
    X, new = (scale * clusters(rows, seed=rows)[0] + offset for rows in (600, 100))
    X[:, 3] = new[:, 3] = 0
    model = train(X, task="similarity", distance=distance, bytes=8)
    assert model.code.metric == distance
    assert np.square((model.encode(new) - new) / scale).mean() < 0.03
    assert model.info.scores["recall_at_10"] > 0.7


def test_an_outlier_does_not_coarsen_the_code_of_the_other_rows():
    X, new = clusters(300)[0], clusters(100, seed=1)[0]
    X[7] *= 1e6
    model = train(X, task="similarity", distance="l2", bytes=8, test=new)
    assert np.square(model.encode(new) - new).mean() < 0.05


def test_few_rows_and_zero_vectors_still_give_a_code_that_searches():
    X, new = clusters(30)[0], clusters(300, seed=1)[0]
    X[:3] = 0
    model = train(X, task="similarity", bytes=16, test=new)
    assert model.info.scores["recall_at_10"] > 0.7
    assert np.isfinite(model.encode(X[:3])).all()


def test_a_table_is_rebuilt_as_its_scaled_columns():
    model, rows = train(customers(600), task="similarity", bytes=6), customers(50, seed=1)
    assert (model.code.metric, model.info.target, model.info.task) == ("l2", None, "similarity")
    assert np.square(model.encode(rows) - model.queries(rows)).mean() < 0.02
    assert model.info.scores["recall_at_10"] > 0.8


def test_with_no_budget_it_stops_at_the_fewest_bytes_within_the_tolerance():
    model = train(clusters(800)[0], task="similarity", tolerance=0.3, test=clusters(160, seed=1)[0])
    assert f"Chose {model.code.bytes} as the fewest bytes" in model.info.notes[-1]
    assert 0.65 < model.info.scores["recall_at_10"] < 0.85


def test_the_same_seed_gives_the_same_model(neighbours):
    assert train(clusters()[0], task="similarity", bytes=(4, 8)).model_id == Model.load(neighbours).model_id


def test_the_self_test_takes_another_code_that_is_as_near_and_no_worse_one(neighbours):
    rows, errors = np.random.default_rng(0).normal(size=(2, 3, 24))
    assert as_near(rows - 0.3 * errors, rows + 0.3 * errors, rows)
    assert not as_near(rows + 0.5 * errors, rows + 0.3 * errors, rows)
    files = dict(Model.load(neighbours).files)
    manifest = json.loads(files["manifest.json"])
    manifest["self_test"]["codes"][0][0] = (manifest["self_test"]["codes"][0][0] + 1) % 256
    with pytest.raises(ModelError, match="self-test"):
        Model("altered", files | {"manifest.json": json.dumps(manifest).encode()})


@pytest.mark.parametrize(
    ("given", "bottleneck"),
    [({}, "codebook"), ({"bytes": 8}, "codebook"), ({"beta": 0.1}, "drop"), ({"bottleneck": "drop"}, "drop")],
)
def test_similarity_takes_codebooks_unless_something_asks_for_a_network(given, bottleneck):
    assert make_plan(task="similarity", **given).bottleneck == bottleneck


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (clusters(50)[0], {"task": None, "bottleneck": "codebook"}, "needs --task similarity"),
        (clusters(50)[0], {"bottleneck": "codebook", "beta": 0.1}, "not --beta"),
        (clusters(50)[0], {"bottleneck": "codebook", "extractor": nn.Identity()}, "no `extractor`"),
        (clusters(50)[0], {"bottleneck": "drop", "distance": "dot"}, "--distance is for"),
        (clusters(50, 1024)[0], {"bytes": 257}, "beyond 256 bytes"),
        (customers(50), {"distance": "cosine"}, "a table's rows are compared by l2"),
    ],
)
def test_what_codebooks_cannot_do_is_refused_with_the_cause(data, options, cause):
    with pytest.raises(OptionError, match=cause):
        train(data, **{"task": "similarity", **options})


def test_the_report_sets_opq_beside_it_on_rows_that_neither_saw(tmp_path):
    model = train(clusters(700)[0], task="similarity", bytes=(2, 4), out=tmp_path / "model")
    page, searched = model.files["report.html"].decode(), model.manifest.training.searched
    assert page.count(">OPQ<") == 2
    assert searched < 140
    assert f"among {searched} other rows" in page
