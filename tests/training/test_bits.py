import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from dropneck import Index
from dropneck.errors import OptionError, RowError
from dropneck.evaluation.recall import nearest, overlap, unit
from dropneck_training import train
from tests.samples import clusters, customers

pytestmark = pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning")

KNOWN, NEW = clusters(400)[0], clusters(200, seed=1)[0]


def test_at_one_bit_the_bytes_are_a_bit_vector():
    model = train(KNOWN, task="similarity", bits=1, bytes=(2, 4))
    packed, index = model.encode(NEW, format="packed"), Index(model)
    index.add(packed)
    apart = np.unpackbits(packed[:5, None] ^ packed, axis=2).sum(axis=2)
    assert (model.code.dims, model.code.metric) == (32, "hamming")
    np.testing.assert_array_equal(index.search(NEW[:5], 10).distances, np.sort(apart)[:, :10])


@pytest.mark.parametrize(
    "options", [{"task": "similarity"}, {"y": clusters(400)[1]}], ids=["search", "labels"]
)
def test_at_eight_bits_the_bytes_are_an_int8_vector(options):
    model = train(KNOWN, bits=8, bytes=6, **options)
    packed, codes = model.encode(NEW, format="packed"), model.encode(NEW)
    small = packed.view(np.int8).astype(float)
    np.testing.assert_allclose(
        model.code.quantiser.step * cdist(small, small), cdist(codes, codes), atol=1e-4
    )
    np.testing.assert_array_equal(model.code.unpack(packed), codes)
    np.testing.assert_array_equal(model.code.read(packed.view(np.int8)), codes)
    for ambiguous in (small.astype(int), small.astype(int).tolist()):
        with pytest.raises(RowError, match="as int8, or as bytes"):
            model.code.read(ambiguous)


def test_on_a_new_subject_it_keeps_as_many_neighbours_as_principal_components():
    random = np.random.default_rng(0)
    spreads = np.geomspace(1, 0.2, 32)
    known, new = (
        unit(
            (random.normal(size=(20, 32))[random.integers(20, size=800)] + random.normal(size=(800, 32)))
            * spreads
        )
        for _ in range(2)
    )
    model, pca = train(known, task="similarity", bottleneck="drop", bytes=8), PCA(8).fit(known)
    index, truth = Index(model), nearest(new[:200], new[200:], 10)
    index.add(model.encode(new[200:], format="packed"))
    linear = nearest(pca.transform(new[:200]), pca.transform(new[200:]), 10)
    assert overlap(index.search(new[:200]).ids, truth) > overlap(linear, truth)


def test_with_no_budget_a_table_gets_the_fewest_bytes_at_that_depth():
    model = train(customers(400), task="similarity", bits=3, tolerance=0.4)
    assert model.code.bits == 3
    assert f"Chose {model.code.bytes} as the fewest bytes" in " ".join(model.info.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bits": 9}, "--bits: Input should be less"),
        ({"bits": 1, "bottleneck": "codebook"}, "needs --bottleneck drop"),
        ({"bits": 1, "task": None, "keep": 3}, "--keep selects columns, and --bits compresses"),
    ],
)
def test_a_depth_that_cannot_apply_is_refused(options, cause):
    with pytest.raises(OptionError, match=cause):
        train(KNOWN, **{"task": "similarity", **options})
