"""Ensembles of trees for one head. They win where a target has sharp edges or many interactions.

Both kinds map features to the outputs that a network would give. The features must be the same to the bit in
every runtime, or a row could fall on the other side of a split. That is why trees get no sines of a date.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeRegressor
from torch import Tensor, nn

from dropneck.arrays import Values
from dropneck_training.graphs.builder import ML_DOMAIN
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import Graph
from dropneck_training.training_data import Columns, TrainingData

_MAX_ROUNDS, _QUICK_ROUNDS = 500, 60
_VALIDATION = "X_val", "y_val", "sample_weight_val"
_COARSE_STEPS = 8

_FOREST_TREES, _QUICK_FOREST_TREES = 64, 24
_MIN_LEAF_ROWS = 3  # so that no leaf holds one row's label
_MAX_LEAVES = 512  # of one tree; it keeps a forest's file near two megabytes
_LEAST_SHARE = 0.01  # added to each class's share of the votes, so that a forest is never certain


def tree_features(data: TrainingData, columns: Columns) -> tuple[FeatureEncoder, Tensor]:
    """The trees' features. A coarsely read column is rounded to a few steps, which limits the splits."""
    encoder, features = data.encoded(columns, None, "trees")
    for values in (features[:, at] for at in encoder.coarse):
        low, step = values.min(), (values.max() - values.min()).clamp(min=1e-6) / _COARSE_STEPS
        values.copy_(low + step * (((values - low) / step).floor().clamp(max=_COARSE_STEPS - 1) + 0.5))
    return encoder, features


class _Tree(NamedTuple):
    """Each array has one entry a node. A leaf's `values` add to the outputs from `first_output` on."""

    is_leaf: Values
    feature: Values
    threshold: Values
    left: Values
    right: Values
    values: Values
    first_output: int = 0


class BoostedTrees(nn.Module):
    """scikit-learn's boosting on the `rows` of a mask. It stops early by the rows of `stops_by`, if given."""

    def __init__(
        self,
        data: TrainingData,
        features: Tensor,
        rows: Tensor,
        stops_by: Tensor | None = None,
        rounds: int = _MAX_ROUNDS,
        is_quick: bool = False,
    ) -> None:
        super().__init__()
        self.shift, self.width, self.classifies = 0.0, data.labels.width, bool(data.heads[0].classes)
        self.model = (HistGradientBoostingClassifier if self.classifies else HistGradientBoostingRegressor)(
            learning_rate=0.25 if is_quick else 0.1,
            max_iter=_QUICK_ROUNDS if is_quick else rounds,
            max_leaf_nodes=int(np.clip(data.rows / 400, 6, 48)),
            min_samples_leaf=int(np.clip(data.rows / 100, 8, 20)),
            l2_regularization=1.0,
            max_features=0.5,
            early_stopping=stops_by is not None,
            n_iter_no_change=5 if is_quick else 15,
            tol=1e-4,
            random_state=data.seed,
        )
        arrays = features, data.labels.targets[0], data.labels.weights[0]
        rows, validation = rows & (arrays[2] > 0), {}
        if stops_by is not None:
            validation = {
                name: each[stops_by].cpu().numpy() for name, each in zip(_VALIDATION, arrays, strict=True)
            }
        X, y, weights = (each[rows].cpu().numpy() for each in arrays)
        # Bins take much longer to find with weights, even equal ones.
        self.model.fit(X, y, sample_weight=weights if np.ptp(weights) else None, **validation)
        # The trees are a private attribute, but the export is checked against scikit-learn's predictions.
        if stops_by is not None:  # drop the rounds that came after the best one
            del self.model._predictors[max(1, int(np.argmax(self.model.validation_score_))) :]
        self.rounds = len(self.model._predictors)
        self._nodes = [tree.nodes for each in self.model._predictors for tree in each]
        for nodes in self._nodes:
            _round_up(nodes["num_threshold"])
        if not self.classifies:
            # Under a log link, squared error on the logarithms predicts less than the mean. A shift corrects
            # that.
            some = rows.nonzero()[:: 1 + len(X) // 2000, 0]
            outputs = self(features[some])[None]
            self.shift = float(
                minimize_scalar(
                    lambda shift: float(data.labels.row_losses(outputs + shift, some).mean()), bounds=(-1, 1)
                ).x
            )

    def forward(self, features: Tensor) -> Tensor:
        predict = self.model.decision_function if self.classifies else self.model.predict
        outputs = features.new_tensor(predict(features.cpu().numpy()) + self.shift).view(len(features), -1)
        # Two classes get one score, which becomes the second logit beside a first of zero.
        return nn.functional.pad(outputs, (self.width - outputs.shape[1], 0))

    def emit(self, graph: Graph, x: str) -> str:
        base = np.ravel(self.model._baseline_prediction) + self.shift
        trees = [
            _Tree(
                nodes["is_leaf"] == 1,
                nodes["feature_idx"],
                nodes["num_threshold"],
                nodes["left"],
                nodes["right"],
                values=nodes["value"][:, None],
                first_output=at % len(base) + self.width - len(base),
            )
            for at, nodes in enumerate(self._nodes)
        ]
        return _write(graph, x, trees, np.pad(base, (self.width - len(base), 0)))


class Forest(nn.Module):
    """Extremely randomised trees (Geurts et al., 2006). A leaf holds class shares, or a mean."""

    rounds = 1

    def __init__(self, data: TrainingData, features: Tensor, rows: Tensor, is_quick: bool = False) -> None:
        super().__init__()
        self.width, self.classifies = data.labels.width, bool(data.heads[0].classes)
        arrays = features, data.labels.targets[0], data.labels.weights[0]
        X, y, weights = (each[rows & (arrays[2] > 0)].cpu().numpy() for each in arrays)
        X = np.asfortranarray(X)
        y = np.eye(self.width)[y.astype(int)] if self.classifies else y[:, None]
        seeds = np.random.default_rng(data.seed).integers(2**31, size=_FOREST_TREES)
        self._models = [
            ExtraTreeRegressor(
                min_samples_leaf=_MIN_LEAF_ROWS,
                max_leaf_nodes=_MAX_LEAVES,
                max_features=max(round(X.shape[1] ** 0.5), X.shape[1] // 2, min(X.shape[1], 4)),
                random_state=seed,
            ).fit(X, y, weights, check_input=False)
            for seed in seeds[: _QUICK_FOREST_TREES if is_quick else None]
        ]
        for model in self._models:
            _round_up(model.tree_.threshold)

    def forward(self, features: Tensor) -> Tensor:
        X = np.ascontiguousarray(features.cpu().numpy())
        mean = features.new_tensor(np.mean([model.tree_.predict(X) for model in self._models], axis=0))
        mean = mean.view(len(X), -1)
        return (mean + _LEAST_SHARE).log() if self.classifies else mean

    def emit(self, graph: Graph, x: str) -> str:
        trees = [
            _Tree(
                each.children_left < 0,
                each.feature.clip(0),
                each.threshold,
                each.children_left.clip(0),
                each.children_right.clip(0),
                each.value[..., 0] / len(self._models),
            )
            for each in (model.tree_ for model in self._models)
        ]
        mean = _write(graph, x, trees, np.full(self.width, _LEAST_SHARE if self.classifies else 0.0))
        return graph.op("Log", mean) if self.classifies else mean


def forest_answers(data: TrainingData, features: Tensor, queries: Tensor) -> list[Values]:
    """Each head's answers for the `queries`, by a forest on the `features` of all the training rows."""
    every_row = torch.ones_like(data.validates)
    outputs = [Forest(data.for_head(at), features, every_row)(queries) for at in range(len(data.heads))]
    return data.labels.answers(torch.cat(outputs, dim=1))


def _round_up(thresholds: Values) -> None:
    """Raise thresholds slightly and round them to float32, in place.

    A threshold often equals a value of the data, and that value's last bit may differ between runtimes.
    """
    thresholds[:] = (thresholds + 1e-6 * abs(thresholds)).astype(np.float32)


def _write(graph: Graph, x: str, trees: list[_Tree], base: Values) -> str:
    """Add a node that sums `base` and the outputs of all the trees."""
    is_leaf, feature, threshold, left, right, values = map(
        np.concatenate, list(zip(*trees, strict=True))[:-1]
    )
    sizes = [len(each.is_leaf) for each in trees]
    tree, number = np.repeat(np.arange(len(trees)), sizes), np.concatenate(list(map(np.arange, sizes)))
    leaf, output = np.nonzero(is_leaf[:, None] & (values != 0))
    attributes: dict[str, Any] = {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_featureids": feature,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": threshold,
        "nodes_truenodeids": left,
        "nodes_falsenodeids": right,
        "target_treeids": tree[leaf],
        "target_nodeids": number[leaf],
        "target_ids": output + np.array([each.first_output for each in trees])[tree[leaf]],
        "target_weights": values[leaf, output],
    }
    lists = {name: each.tolist() for name, each in attributes.items()}
    total = graph.op("TreeEnsembleRegressor", x, domain=ML_DOMAIN, n_targets=len(base), **lists)
    # onnxruntime leaves `base_values` out of an output to which none of a row's leaves adds.
    return graph.op("Add", total, base.astype(np.float32))
