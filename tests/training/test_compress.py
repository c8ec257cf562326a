import faiss
import numpy as np
import pytest

from dropneck import Model
from dropneck.errors import DataWarning
from dropneck_training import train
from dropneck_training.theory import BinarySource, GaussianSource
from tests.samples import clusters, customers


@pytest.mark.parametrize("bottleneck", ["drop", "gaussian", "categorical"])
def test_every_bottleneck_packs_into_exactly_the_bytes_and_predicts_from_them(bottleneck):
    model, (X, y) = train(*clusters(200), bytes=(1, 3), bottleneck=bottleneck), clusters(100, seed=1)
    for size in (1, 3):
        packed = model.encode(X, format="packed", bytes=size)
        assert (packed.shape, packed.dtype) == ((100, size), np.uint8)
        np.testing.assert_array_equal(model.manifest.code.unpack(packed), model.encode(X, bytes=size))
        np.testing.assert_array_equal(
            model.decode(packed).probabilities, model.predict(X, bytes=size).probabilities
        )
        assert np.mean(model.decode(packed).predictions == y) > 0.9
    bounds = model.manifest.training.bounds
    assert 1.5 < bounds["relevance_bits"] <= min(2, bounds["rate_bits"])


def test_a_mixed_table_compresses_for_regression(spend):
    model, rows = Model.load(spend), customers(200, seed=3)
    answer = model.decode(model.encode(rows, format="packed"))
    assert answer.classes is None
    assert np.corrcoef(answer.predictions, rows.spend)[0, 1] > 0.9


def test_a_shorter_scalar_code_is_a_prefix_and_keeps_fewer_neighbours():
    model, X = (
        train(clusters()[0], task="similarity", bottleneck="drop", bytes=(4, 8)),
        clusters(50, seed=2)[0],
    )
    assert (model.code.kind, model.code.widths, model.heads) == ("scalar", (4, 8), ())
    np.testing.assert_array_equal(
        model.encode(X, format="packed", bytes=4), model.encode(X, format="packed")[:, :4]
    )
    scores = model.info.scores
    assert scores["recall_at_10"] > scores["recall_at_10_from_4_bytes"] > 0.3


def test_a_similarity_code_ignores_a_vectors_length(neighbours):
    model, X = Model.load(neighbours), clusters(50, seed=2)[0]
    with pytest.warns(DataWarning, match="out_of_range"):
        np.testing.assert_array_equal(model.encode(1024 * X), model.encode(X))


def test_faiss_reads_the_packed_codes_as_they_are(headless):
    model, X = Model.load(headless), np.random.default_rng(0).normal(size=(50, 6))
    code = model.manifest.code
    quantiser = faiss.ProductQuantizer(code.dims, code.dims, code.bits)
    levels = code.quantiser.low + code.quantiser.step * np.arange(2**code.bits, dtype=np.float32)
    faiss.copy_array_to_vector(np.tile(levels, code.dims), quantiser.centroids)
    np.testing.assert_allclose(quantiser.decode(model.encode(X, format="packed")), model.encode(X), atol=1e-6)


def test_beta_finds_the_width():
    model = train(*clusters(), beta=0.05)
    assert 1 <= model.manifest.code.dims <= 8
    assert model.info.scores["accuracy"] > 0.9


def test_with_no_budget_it_finds_the_fewest_bytes():
    model = train(*clusters(200))
    assert model.manifest.code.bytes == 1
    assert "fewest bytes" in model.info.notes[0]


def test_a_memory_mapped_array_is_sampled_rather_than_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("dropneck_training.training_data._MAX_CELLS", 1)
    X, y = clusters(3000)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    model = train(tmp_path / "X.npy", labels=tmp_path / "y.npy", beta=0.01)
    assert "1,000 of the training rows" in model.info.notes[-1]
    assert model.info.scores["accuracy"] > 0.9


def gaussian_source(rows, random):
    x = random.normal(size=(rows, 1))
    return x, 3**0.5 * x[:, 0] + random.normal(size=rows)


def binary_source(rows, random):
    x = random.integers(2, size=(rows, 1))
    return x, x[:, 0] ^ (random.random(rows) < 0.1)


@pytest.mark.parametrize(
    ("bottleneck", "draw", "exact", "beta"),
    [
        ("gaussian", gaussian_source, GaussianSource.scalar(snr=3), 0.3),
        ("categorical", binary_source, BinarySource(0.1), 0.3),
    ],
)
def test_a_trained_channel_comes_near_the_exact_curve_and_not_beyond(bottleneck, draw, exact, beta):
    random = np.random.default_rng(0)
    model = train(*draw(8000, random), test=draw(20_000, random), bottleneck=bottleneck, beta=beta)
    rate, relevance = model.manifest.training.bounds.values()
    assert rate > 0.3
    assert -0.03 < relevance - exact.relevance_at(rate) < 0.015  # two standard errors on 20,000 rows
