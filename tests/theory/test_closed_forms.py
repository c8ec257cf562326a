import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import block_diag

from dropneck.errors import DataError, OptionError
from dropneck_training.theory import BinarySource, GaussianSource


def exactly(expected):
    return pytest.approx(expected, rel=0, abs=1e-8)


def two_pairs():
    """Σ(X|Y)·Σ(X)⁻¹ has the eigenvalues 0.25 and 0.5."""
    cross = np.diag(np.sqrt([0.75, 0.5]))
    return np.block([[np.eye(2), cross], [cross, np.eye(2)]])


def random_covariance(seed, size, is_complex):
    random = np.random.default_rng(seed)
    root = random.normal(size=(size, size + 2))
    if is_complex:
        root = root + 1j * random.normal(size=root.shape)
    return root @ root.conj().T


def log2_det(matrix):
    return np.linalg.slogdet(matrix).logabsdet / np.log(2)


def test_importing_the_solvers_leaves_torch_out():
    code = "import sys, dropneck_training.theory; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_binary_reference_values():
    source = BinarySource(0.1)
    point = source.solve(beta=1 / 2)
    assert (point.rate, point.relevance) == exactly((0.6964327290, 0.4072338336))
    assert source.relevance_at(0.5310044064) == exactly(0.3199229543)
    assert source.relevance_at([0, 1, 5]) == exactly([0, 0.5310044064, 0.5310044064])


def test_binary_code_keeps_nothing_from_the_critical_beta_up():
    source = BinarySource(0.1)
    assert source.critical_beta == exactly(0.64)
    assert source.solve(0.641).rate == exactly(0)
    assert source.solve(0.639).rate > 1e-3


@pytest.mark.parametrize(("crossover", "expected"), [(0, (1, 1)), (1, (1, 1)), (0.5, (0, 0))])
def test_binary_source_at_its_extremes(crossover, expected):
    point = BinarySource(crossover).solve(0.5)
    assert (point.rate, point.relevance) == exactly(expected)


@pytest.mark.parametrize(("is_complex", "expected"), [(False, 0.5963225390), (True, 0.6780719051)])
def test_scalar_gaussian_reference_values(is_complex, expected):
    assert GaussianSource.scalar(3, is_complex=is_complex).relevance_at(1) == exactly(expected)


def test_vector_gaussian_reference_values_hold_in_any_basis():
    mixing = block_diag([[2e4, 1], [-1e4, 3]], [[1, 0.5], [0, 1e-3]])
    source = GaussianSource(mixing @ two_pairs() @ mixing.T, x_dims=2)
    point = source.solve(beta=1 / 3)
    assert (point.rate, point.relevance) == exactly((1.7924812504, 0.9150374993))
    assert source.relevance_at(1.7924812504) == exactly(0.9150374993)


def test_gaussian_code_gains_a_dimension_at_each_critical_point():
    source = GaussianSource(two_pairs(), x_dims=2)
    assert [point.beta for point in source.critical_points] == exactly([0.75, 0.5])
    assert [point.rate for point in source.critical_points] == exactly([0, np.log2(3) / 2])
    assert [len(source.projection(beta)) for beta in (2, 0.76, 0.74, 0.51, 0.49)] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("x_dims", "y_dims"), [(1, 3), (3, 3), (5, 2)])
def test_gaussian_projection_achieves_the_curve(x_dims, y_dims, is_complex):
    covariance = random_covariance(x_dims, x_dims + y_dims, is_complex)
    source = GaussianSource(covariance, x_dims)
    xx, xy, yy = covariance[:x_dims, :x_dims], covariance[:x_dims, x_dims:], covariance[x_dims:, x_dims:]
    x_given_y = xx - xy @ np.linalg.solve(yy, xy.conj().T)
    half = 1 if is_complex else 0.5
    assert source.information == exactly(half * (log2_det(xx) - log2_det(x_given_y)))
    for beta in (0.01, 0.2, 0.6):
        a = source.projection(beta)
        rate, wasted = (half * log2_det(a @ each @ a.conj().T + np.eye(len(a))) for each in (xx, x_given_y))
        point = source.solve(beta)
        assert (point.rate, point.relevance) == exactly((rate, rate - wasted))
        assert source.relevance_at(point.rate) == exactly(point.relevance)


@pytest.mark.parametrize("seed", range(8))
def test_gaussian_curves_are_concave_and_bounded(seed):
    source = GaussianSource(random_covariance(seed, 6, is_complex=seed % 2), x_dims=1 + seed % 5)
    curve = source.curve()
    slopes = np.diff(curve.relevance) / np.diff(curve.rate)
    assert (curve.rate[0], curve.relevance[0]) == exactly((0, 0))
    assert (curve.beta[:-1] >= slopes).all()
    assert (slopes >= curve.beta[1:]).all()
    assert (curve.relevance <= np.minimum(curve.rate, source.information) + 1e-12).all()
    assert curve.relevance[-1] >= 0.999 * source.information - 1e-9


def test_unrelated_gaussians_have_a_level_curve():
    source = GaussianSource.scalar(0)
    assert source.information == source.curve().relevance_at(3) == source.solve(0.1).rate == 0


def test_samples_give_the_source_that_they_came_from():
    rows = np.random.default_rng(0).multivariate_normal(np.full(4, 1e6), two_pairs(), size=50_000)
    source = GaussianSource.from_samples(rows[:, :2], rows[:, 2:])
    assert source.critical_betas == pytest.approx([0.75, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows * [1, 0, 1, 1] + 0.1, "singular: column 'b' is constant"),
        (lambda rows: rows[:, [0, 1, 0, 3]] * [1, 1, 7, 1], "singular: column 'a', column 'c' are linearly"),
        (lambda rows: rows[:, [0, 1, 2, 1]], "singular: column 'b', column 'y' are linearly"),
        (lambda rows: rows[:4], "singular: 4 columns need at least 5 rows"),
        (lambda rows: rows[:0], "singular: 4 columns need at least 5 rows"),
        (lambda rows: rows * [1, 1, np.inf, 1], "column 'c' has the variance nan"),
    ],
)
def test_unusable_samples_are_refused_with_the_cause(spoil, cause):
    rows = spoil(np.random.default_rng(0).normal(size=(30, 4)))
    with pytest.raises(DataError, match=cause):
        GaussianSource.from_samples(rows[:, :3], rows[:, 3], names=["a", "b", "c", "y"])


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 2], [2, 1]], "negative variance"),
        ([[1, 0.5], [0.1, 1]], "symmetric"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
        (np.broadcast_to(1.0, (2049, 2049)), "limit is 2,048"),
    ],
)
def test_a_matrix_that_is_no_covariance_is_refused(matrix, cause):
    with pytest.raises(DataError, match=cause):
        GaussianSource(matrix, x_dims=1)


@pytest.mark.parametrize("source", [BinarySource(0.1), GaussianSource.scalar(3)])
def test_a_negative_rate_or_beta_is_refused(source):
    with pytest.raises(OptionError, match="rate"):
        source.relevance_at(-1)
    with pytest.raises(OptionError, match="beta"):
        source.solve(-1)
