"""What selecting and compressing share."""

from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dropneck_training import network_sizes, train
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.learners import candidates
from dropneck_training.nn.fitting import Settings
from dropneck_training.plan import make_plan
from dropneck_training.progress import watching
from dropneck_training.smallest import doubling, smallest_enough
from dropneck_training.training_data import TrainingData

X = np.random.default_rng(0).normal(size=(400, 10)).astype(np.float32)


@given(st.integers(1, 5), st.integers(5, 300), st.integers(1, 400))
def test_the_size_search_finds_the_smallest_that_is_enough(smallest, largest, needed):
    found = smallest_enough(doubling(smallest, largest), lambda size: size >= needed, 0)
    assert found == min(max(smallest, needed), largest)


def test_columns_are_selected_and_then_packed_in_one_model():
    model = train(X, np.digitize(X[:, 2] + X[:, 7], [-0.7, 0.7]), keep=2, bytes=1)
    assert model.kept_columns == ["x2", "x7"]
    packed = model.encode(X[:, [2, 7]], columns=["x2", "x7"], format="packed")
    assert packed.shape == (400, 1)
    assert model.info.scores["accuracy"] > 0.9


def test_mixup_never_trains_a_member_on_a_row_that_it_holds_out():
    data = TrainingData.of(load_dataset(X, make_plan(y=X[:, 0] > 0)), 0, CPU)
    trains_on = data.folds(3).trains
    batch = next(data.labels.batches(data.scaled, trains_on, Settings(1, 0.1, mixup=0.5)))
    outputs = torch.zeros(3, len(batch.rows), 2, requires_grad=True)
    batch.loss(outputs).sum().backward()
    own, partner = trains_on[:, batch.rows], trains_on[:, batch.rows.roll(1)]
    assert (own & ~partner).any()
    assert torch.equal(outputs.grad.any(dim=2), own & partner)


def test_no_setting_jumps_with_the_number_of_rows():
    def at(rows):
        data = SimpleNamespace(rows=rows, columns=50, losses=[], labels=SimpleNamespace(width=3))
        both = network_sizes.for_gates(data, 1), network_sizes.for_heads(data, 50, 5)
        return np.array(
            [(each.steps, each.batch, each.hidden[0], each.learning_rate, each.weight_decay) for each in both]
        )

    steps = np.array([at(int(rows)) for rows in np.geomspace(2000, 200_000, 100)])
    assert np.abs(np.log(steps[1:] / steps[:-1])).max() < 0.25
    assert (steps[-1][:, :3] > steps[0][:, :3]).all()


def test_many_rows_take_a_shortlist_one_long_run_and_mixup(monkeypatch):
    """The settings for 48,000 rows, cut to a tenth of their steps."""
    monkeypatch.setattr(network_sizes, "_MAX_PRODUCTS", 1.5e10)
    monkeypatch.setattr(candidates, "suits_boosting", lambda *_: False)  # slow, and tested apart
    random, stages = np.random.default_rng(0), []
    rows = random.normal(size=(60_000, 40)).astype(np.float32)
    y = np.digitize(rows[:, 3] - rows[:, 21] + np.abs(rows[:, 30]), [0, 1.5])
    with watching(lambda stage, done: done == 1 and stages.append(stage)):
        model = train(rows, y, keep=3)
    assert stages.count("Choosing columns") == 2
    assert model.kept_columns == ["x3", "x21", "x30"]
    assert model.info.scores["accuracy"] > 0.95
