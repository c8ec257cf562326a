from itertools import product

import numpy as np
import pytest
from scipy.stats import entropy

from dropneck.errors import DataError
from dropneck_training.theory import BinarySource, blahut_arimoto, discrete_curve, mutual_information


def random_joint(seed):
    """Rarely square, with zeros, and at times a row or column of nothing else."""
    random = np.random.default_rng(seed)
    shape = random.integers(2, 9, size=2)
    weights = random.exponential(size=shape) ** 2 * (random.random(shape) < 0.6)
    weights[0, 0] += 0.1
    return weights / weights.sum()


def place_of(encoder, joint):
    return mutual_information(joint.sum(axis=1)[:, None] * encoder), mutual_information(encoder.T @ joint)


@pytest.mark.parametrize("crossover", [0.02, 0.1, 0.3, 0.85])
@pytest.mark.parametrize("share_of_critical", [0.001, 0.3, 0.78125, 0.95, 1.2])
def test_blahut_arimoto_equals_the_binary_closed_form(crossover, share_of_critical):
    source = BinarySource(crossover)
    beta = share_of_critical * source.critical_beta
    found, exact = blahut_arimoto(source.joint, beta), source.solve(beta)
    assert found.converged
    assert (found.rate, found.relevance) == pytest.approx((exact.rate, exact.relevance), rel=0, abs=1e-8)


def test_the_binary_curve_equals_the_closed_form_at_its_points_and_nearly_between():
    source = BinarySource(0.1)
    curve = discrete_curve(source.joint)
    assert curve.relevance == pytest.approx(source.relevance_at(curve.rate), rel=0, abs=1e-8)
    rates = np.linspace(0, 1.2, 200)
    assert curve.relevance_at(rates) == pytest.approx(source.relevance_at(rates), rel=0, abs=5e-5)


@pytest.mark.parametrize("seed", range(20))
def test_curves_are_concave_and_under_both_bounds(seed):
    joint = random_joint(seed)
    curve = discrete_curve(joint, resolution=1e-3)
    information = mutual_information(joint)
    slopes = np.diff(curve.relevance) / np.diff(curve.rate)
    assert curve.converged
    assert (np.diff(slopes) <= 1e-12).all()
    assert (slopes >= -1e-12).all()
    assert (curve.relevance <= np.minimum(curve.rate, information) + 1e-12).all()
    assert (curve.rate[0], curve.relevance[0]) == (0, 0)
    assert (curve.rate[-1], curve.relevance[-1]) == pytest.approx(
        (entropy(joint.sum(axis=1), base=2), information)
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_hard_clustering_and_no_single_solve_beats_the_curve(seed):
    joint = np.random.default_rng(seed).dirichlet(np.full(15, 0.4)).reshape(5, 3)
    curve = discrete_curve(joint)
    encoders = [np.eye(3)[list(labels)] for labels in product(range(3), repeat=5)]
    encoders += [blahut_arimoto(joint, beta, restarts=1).encoder for beta in (0.05, 0.2, 0.4)]
    rates, relevances = np.transpose([place_of(encoder, joint) for encoder in encoders])
    assert (relevances <= curve.relevance_at(rates) + 1e-4 * curve.information).all()


def test_a_solution_is_the_place_of_its_encoder_on_every_value_of_x():
    joint = np.array([[0.3, 0, 0.1, 0], [0, 0, 0, 0], [0, 0.2, 0.1, 0], [0.05, 0.25, 0, 0]])
    found = blahut_arimoto(joint, beta=0.3)
    assert found.encoder.sum(axis=1) == pytest.approx(np.ones(4))
    assert (found.rate, found.relevance) == pytest.approx(place_of(found.encoder, joint))
    assert found.relevance > 0.3


def test_a_tiny_beta_keeps_everything_without_overflow():
    joint = random_joint(0)
    assert blahut_arimoto(joint, beta=1e-12).relevance == pytest.approx(mutual_information(joint))


def test_running_out_of_rounds_is_flagged():
    assert not blahut_arimoto(random_joint(0), beta=0.3, rounds=1).converged
    assert not discrete_curve(random_joint(0), resolution=0.01, rounds=1).converged


def test_a_function_of_x_gives_two_straight_lines():
    curve = discrete_curve(np.eye(2)[[0, 1, 0, 1, 0, 1, 0, 1]] / 8)
    assert curve.deterministic
    assert curve.rate == pytest.approx([0, 1, 3])
    assert curve.relevance_at([0.3, 1, 2]) == pytest.approx([0.3, 1, 1])
    assert not discrete_curve(BinarySource(0.001).joint, resolution=0.1).deterministic


def test_an_erasure_channel_gives_its_straight_line():
    curve = discrete_curve([[0.35, 0.15, 0], [0, 0.15, 0.35]])
    assert curve.relevance_at([0.25, 0.5, 1]) == pytest.approx([0.175, 0.35, 0.7])


def test_independent_variables_give_a_level_curve():
    curve = discrete_curve(np.outer([0.5, 0.25, 0.25], [0.1, 0.9]))
    assert curve.rate == pytest.approx([0, 1.5])
    assert curve.relevance == pytest.approx([0, 0])


@pytest.mark.parametrize(
    ("joint", "cause"),
    [
        ([[0.9, 0.1], [0.2, 0.8]], "sums to 2, not 1"),
        ([[0.6, -0.1], [0.25, 0.25]], "-0.1 in row 0, column 1"),
        ([[0.5, 0.5], [np.nan, 0]], "nan in row 1, column 0"),
        ([0.5, 0.5], "matrix"),
        ([["a", "b"]], "matrix"),
        (np.full((257, 2), 1 / 514), "limit is 256 × 256"),
    ],
)
def test_a_joint_that_is_no_distribution_is_refused(joint, cause):
    with pytest.raises(DataError, match=cause):
        discrete_curve(joint)
