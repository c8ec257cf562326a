import numpy as np
import pytest
from sklearn.preprocessing import normalize

from dropneck_training.data.near_copies import near_copies


def vectors(spread):
    """Three classes, whose members lie `spread` apart."""
    random = np.random.default_rng(0)
    return random.normal(size=(3, 64)).repeat(100, axis=0) + spread * random.normal(size=(300, 64))


@pytest.mark.parametrize("spread", [0.05, 1])
def test_a_copy_is_near_beside_its_neighbours_however_alike_all_pictures_are(spread):
    distinct = vectors(spread)
    assert near_copies(normalize(distinct)) is None
    retouched = distinct[[7, 7, 250]] + 0.3 * spread * np.random.default_rng(1).normal(size=(3, 64))
    assert near_copies(normalize(np.vstack([distinct, retouched]))).tolist() == [*range(300), 7, 7, 250]


def test_pictures_that_vary_in_one_way_do_not_all_become_one_group():
    angles = np.random.default_rng(0).uniform(0, 6, 500)
    groups = near_copies(np.column_stack([np.sin(angles), np.cos(angles)]))
    assert 2 <= np.bincount(groups).max() <= 24


def test_any_number_of_equal_pictures_are_copies_but_missing_ones_are_not():
    rows = normalize(vectors(1)[[*range(300), *[5] * 60]])
    assert set(near_copies(rows)[300:]) == {5}
    assert near_copies(rows, ["a.png"] * 300 + [None] * 60) is None
