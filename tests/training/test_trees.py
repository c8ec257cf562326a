"""Boosted trees and extra trees as heads."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from dropneck.model.codes import FloatCode
from dropneck_training import train
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.export.model import export
from dropneck_training.learners.trees import BoostedTrees, Forest, tree_features
from dropneck_training.nn.graph import Networks
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData
from tests.samples import customers


def test_trees_ship_where_a_target_turns_on_sharp_edges():
    random = np.random.default_rng(0)
    X = random.random((1500, 3))
    y = random.normal(size=20)[(X[:, 1] * 20).astype(int)] + 0.05 * random.normal(size=1500)
    model = train(np.floor(X * 200), y, keep=1)
    assert model.kept_columns == ["x1"]
    assert "trees" in model.manifest.training.method.partition(";")[2]
    assert model.info.scores["r2"] > 0.99
    onnx.checker.check_model(model.files["decoder.onnx"], full_check=True)


@pytest.mark.parametrize("target", ["churn", "plan", "spend"])
@pytest.mark.parametrize("grow", [partial(BoostedTrees, rounds=10), Forest], ids=["boosted", "forest"])
def test_exported_trees_agree_with_scikit_learn_on_ties_gaps_categories_and_seasons(target, grow):
    data = TrainingData.of(load_dataset(customers(), make_plan(target=target)), 0, CPU)
    encoder, features = tree_features(data, tuple(range(data.columns)))
    trees = grow(data, features, torch.ones(data.rows, dtype=bool))
    heads = {data.heads[0]: nn.Sequential(encoder, trees, data.losses[0].link())}
    model = export(Networks(data.inputs, FloatCode.of(data.columns), data.scaler, heads=heads), data.raw())
    (found,) = model.run_all(model.plan(predicts=True), data.raw())
    assert found == pytest.approx(heads[data.heads[0]](data.scaled).numpy(), rel=1e-4, abs=1e-5)


def test_no_leaf_of_a_forest_holds_one_rows_label():
    data = TrainingData.of(load_dataset(customers(), make_plan(target="spend")), 0, CPU)
    forest = Forest(data, tree_features(data, (0, 1))[1], torch.ones(data.rows, dtype=bool))
    assert min(model.tree_.n_node_samples.min() for model in forest._models) == 3


def test_a_forest_exports_a_class_that_no_leaf_of_a_row_votes_for():
    X = np.arange(200.0)[:, None] % 2
    data = TrainingData.of(load_dataset(X, make_plan(y=X[:, 0] > 0, keep=1)), 0, CPU)
    encoder, features = tree_features(data, (0,))
    head = nn.Sequential(encoder, Forest(data, features, torch.ones(200, dtype=bool)), data.losses[0].link())
    model = export(
        Networks(data.inputs, FloatCode.of(1), data.scaler, heads={data.heads[0]: head}), data.raw()
    )
    assert model.predict(X).probabilities.min() == pytest.approx(0.01 / 1.02, abs=1e-5)
