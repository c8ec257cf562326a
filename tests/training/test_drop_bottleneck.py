import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dropneck_training import DropBottleneck
from dropneck_training.bottlenecks.drop import entropies
from dropneck_training.theory import mutual_information


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def gate_with(*p):
    gate = DropBottleneck(len(p))
    gate.logits.data = torch.tensor(p, dtype=torch.float).logit()
    return gate


def bound_in_bits(rows, p):
    return gate_with(*p).rate(torch.tensor(rows, dtype=torch.float)).item() / math.log(2)


def exact_information(rows, p):
    """I(Z;X) for equally likely rows, by listing every pattern of drops."""
    kinds, outputs, cells = sorted(set(rows)), {}, []
    for row, mask in itertools.product(rows, itertools.product([0, 1], repeat=len(p))):
        z = tuple(value * keep for value, keep in zip(row, mask, strict=True))
        chance = math.prod(1 - drop if keep else drop for drop, keep in zip(p, mask, strict=True))
        cells.append((kinds.index(row), outputs.setdefault(z, len(outputs)), chance / len(rows)))
    joint = np.zeros((len(kinds), len(outputs)))
    for x, z, chance in cells:
        joint[x, z] += chance
    return mutual_information(joint)


def test_the_reference_values_of_the_bound():
    independent, copied = list(itertools.product([-1, 1], repeat=2)), [(-1, -1), (1, 1)]
    assert exact_information(independent, (0.25, 0.5)) == pytest.approx(1.25, abs=1e-8)
    assert exact_information(copied, (0.25, 0.5)) == pytest.approx(0.875, abs=1e-8)
    assert bound_in_bits(independent, (0.25, 0.5)) == pytest.approx(1.25)
    assert bound_in_bits(copied, (0.25, 0.5)) == pytest.approx(1.25)


probabilities = st.tuples(*[st.floats(0.02, 0.98)] * 3)


@given(st.lists(st.tuples(*[st.integers(-2, 2)] * 3), min_size=1, max_size=8), probabilities)
def test_the_bound_holds_for_any_features(rows, p):
    assert exact_information(rows, p) <= bound_in_bits(rows, p) + 1e-5


@given(
    st.lists(st.lists(st.sampled_from([-2, -1, 1, 3]), min_size=1, max_size=3), min_size=3, max_size=3),
    probabilities,
)
def test_the_bound_is_tight_for_independent_features_that_are_never_zero(values, p):
    rows = list(itertools.product(*values))
    assert exact_information(rows, p) == pytest.approx(bound_in_bits(rows, p), abs=1e-5)


def test_entropy_comes_from_32_bins_and_passes_no_gradient_to_the_features():
    x = torch.stack([torch.arange(64.0), torch.ones(64)], dim=1).requires_grad_()
    assert entropies(x).tolist() == pytest.approx([math.log(32), 0])
    gate = gate_with(0.5, 0.5)
    gate.rate(x).backward()
    assert x.grad is None
    assert gate.logits.grad.tolist() == pytest.approx([-math.log(32) / 4, 0])


def test_both_stochastic_forms_keep_a_feature_with_probability_one_minus_p_and_scale_by_b():
    gate, x = gate_with(0.1, 0.5, 0.9), torch.ones(40_000, 3)
    for z in (gate(x), gate.sample(x)):
        assert (z > 1).float().mean(dim=0).tolist() == pytest.approx([0.9, 0.5, 0.1], abs=0.01)
        assert z.max().item() == pytest.approx(3 / (3 - 1.5))


def test_the_deterministic_mode_keeps_p_below_a_half_and_at_least_one():
    assert gate_with(0.1, 0.6, 0.4).eval()(torch.ones(1, 3)).tolist() == [[1.5, 0, 1.5]]
    assert gate_with(0.9, 0.6, 0.7).eval()(torch.ones(1, 3)).tolist() == [[0, 3, 0]]


@given(st.integers(2, 300), st.floats(0.01, 1))
def test_a_budget_fixes_the_expected_count_and_leaves_no_gradient_along_it(features, share):
    gate, count = DropBottleneck(features), max(1, round(share * features))
    gate.set_budget(count)
    assert (1 - gate.drop_probabilities).sum().item() == pytest.approx(count, rel=0.01)
    assert gate.kept.sum() == count
    gate(torch.randn(16, features)).square().mean().backward()
    assert abs(gate.logits.grad.sum()) <= 1e-3 * gate.logits.grad.abs().sum() + 1e-6


def test_a_saved_gate_keeps_its_budget_and_its_order():
    gate, loaded = DropBottleneck(10), DropBottleneck(10)
    gate.set_budget(3)
    loaded.load_state_dict(gate.state_dict())
    assert torch.equal(loaded.kept, gate.kept)
    assert torch.equal(loaded.order, gate.order)


def test_it_finds_the_useful_features_inside_a_users_network():
    x, gate, head = torch.randn(512, 10), DropBottleneck(10), nn.Linear(10, 1)
    optimiser = torch.optim.Adam([*gate.parameters(), *head.parameters()], 0.05)
    for _ in range(250):
        optimiser.zero_grad()
        ((head(gate(x))[:, 0] - x[:, 2] + x[:, 7]).square().mean() + 0.02 * gate.rate(x)).backward()
        optimiser.step()
    assert gate.kept.nonzero().flatten().tolist() == [2, 7]


def test_a_priced_budget_buys_the_cheaper_of_two_equal_features():
    x = torch.randn(256, 4)[:, [0, 0, 1, 1, 2, 3]]
    y, gate, head = x[:, 0] + x[:, 2], DropBottleneck(6, 0.3), torch.nn.Linear(6, 1)
    gate.prices = torch.tensor([1.0, 5, 5, 1, 1, 1])
    optimiser = torch.optim.Adam([*gate.parameters(), *head.parameters()], lr=0.05)
    for step in range(150):
        gate.set_budget(max(2, 7 - step / 20))
        assert torch.isclose(gate.prices @ (1 - gate.drop_probabilities), gate.budget, rtol=0.01)
        optimiser.zero_grad()
        (head(gate(x))[:, 0] - y).square().mean().backward()
        optimiser.step()
    assert gate.kept.tolist() == [True, False, False, True, False, False]
