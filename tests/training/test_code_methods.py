"""The protocol behind the ways to fit a code."""

from dataclasses import dataclass

import pytest
from torch import nn

from dropneck_training import codes, train
from dropneck_training.bottlenecks.base import Budget, UniformQuantiser
from dropneck_training.codes.base import CodeMethod, FittedCode, SizeSearch
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import Slice
from dropneck_training.training_data import TrainingData
from tests.samples import clusters


@dataclass
class FirstValues(FittedCode):
    data: TrainingData
    budget: Budget

    def networks(self):
        dims, quantiser = self.budget.dims[-1], UniformQuantiser(self.budget.bits, 4.0)
        code = self.budget.code(dims, quantiser.levels, "l2")
        return Networks(self.data.inputs, code, nn.Sequential(self.data.scaler, Slice(0, dims)), quantiser)


class FirstValuesMethod(CodeMethod):
    """A byte for each of a row's first values. It claims that each byte scores a tenth."""

    @staticmethod
    def suits(data, options):
        return not data.heads

    def fit(self, widths):
        return FirstValues(self.data, Budget(8, widths))

    def size_search(self):
        return SizeSearch([1, 2, 4, 8], lambda size: size / 10, 1.0, "the whole row", "{:.1f}".format)


@pytest.mark.parametrize(
    ("options", "size", "notes"),
    [
        ({"bytes": 5}, 5, []),
        ({"tolerance": 0.75}, 3, ["Chose 3 as the fewest bytes within 0.75 of the whole row: 0.3."]),
        ({"tolerance": 0.1}, 8, ["No size up to 8 bytes came within 0.1 of the whole row: 0.8."]),
    ],
)
def test_a_new_method_needs_only_to_be_listed(monkeypatch, options, size, notes):
    monkeypatch.setattr(codes, "METHODS", [FirstValuesMethod, *codes.METHODS])
    X = clusters(600)[0]
    model = train(X, task="similarity", bottleneck="drop", **options)
    assert model.encode(X, format="packed").shape == (600, size)
    assert model.code.dims == size
    assert [note for note in model.info.notes if "the whole row" in note] == notes
