import re

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from dropneck import Model
from dropneck.errors import OptionError
from dropneck_training import train
from dropneck_training.nn.integer_layers import integer_layers
from tests.samples import clusters, customers


@pytest.fixture(scope="module")
def folder(trained):
    options = {"target": ["churn", "spend"], "bytes": (1, 2), "encoder_kb": 0.25, "require": "colour"}
    return trained("small", customers(250), **options)


def test_the_tables_in_the_file_fit_the_budget(folder):
    shape = Model.load(folder).manifest.encoder.integer
    constants = onnx.load(folder / "encoder.onnx").graph.initializer
    tables = {
        each.name: onnx.numpy_helper.to_array(each) for each in constants if "constant" not in each.name
    }
    assert (
        0.8 * 0.25 * 1024
        < sum(each.nbytes for each in tables.values() if each.ndim)
        == shape.bytes
        <= 0.25 * 1024
    )
    assert tables["hidden_weights"].shape == (shape.units, shape.features)
    assert tables["hidden_weights"].dtype == tables["code_weights"].dtype == np.int8


def test_it_reads_what_the_targets_need_and_what_is_required(folder):
    model, fresh = Model.load(folder), customers(seed=1)
    assert set(model.kept_columns) == {"income", "plan", "active", "joined", "colour"}
    found = model.predict(fresh.drop(columns="noise"))
    assert np.mean(found.targets["churn"].predictions == fresh["churn"]) > 0.85
    assert np.corrcoef(found.targets["spend"].predictions, fresh["spend"])[0, 1] > 0.9


def test_too_small_a_budget_is_refused_with_the_least_that_works():
    X, y = clusters(60, columns=12)
    options = {"keep": 6, "bytes": 2}
    with pytest.raises(OptionError, match="the least that would do") as refusal:
        train(X, y, encoder_kb=0.01, **options)
    least = float(re.findall(r"[\d.]+$", str(refusal.value))[0])
    model = train(X, y, encoder_kb=least, **options)
    assert len(model.kept_columns) == 6
    assert model.manifest.encoder.integer.bytes <= least * 1024


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs --bytes"),
        ({"bytes": 2, "task": "similarity"}, "similarity has none"),
        ({"bytes": 2, "bottleneck": "gaussian"}, "--bottleneck drop"),
        ({"bytes": 2, "extractor": nn.Identity()}, "takes no `extractor`"),
    ],
)
def test_what_it_cannot_go_with_is_refused(options, cause):
    with pytest.raises(OptionError, match=cause):
        train(*clusters(), encoder_kb=2, **options)


def test_rounding_to_integers_moves_a_level_by_at_most_one():
    torch.manual_seed(0)
    sample = torch.randint(256, (500, 40), dtype=torch.uint8)
    first, last = nn.Linear(40, 16), nn.Linear(16, 6)
    with torch.no_grad():
        first.weight[0], first.bias[0] = 0, -1  # a dead unit
        last.weight /= 10
        last.bias += 8
        exact = last(first(sample.float()).relu()).round().clamp(0, 15)
    errors = nn.Sequential(*integer_layers(first, last, sample, 4))(sample) - exact
    assert errors.abs().max() <= 1
    assert errors.abs().mean() < 0.05
