"""Boosted trees for one head, which win where a target turns on sharp edges, as a price does on a map."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor, nn

from dropneck_training.nn.graph import ML_DOMAIN, Graph
from dropneck_training.search.training_data import TrainingData

_MIN_ROWS = 1000
_MAX_WIDTH = 64  # columns × trees a round; where either is many, networks win, and trees are slow
_MAX_ROUNDS, _QUICK_ROUNDS = 500, 60
_VALIDATION = "X_val", "y_val", "sample_weight_val"


def suits_trees(data: TrainingData, held_out: Tensor, max_width: int = _MAX_WIDTH) -> bool:
    """For data with one head. Each fold must leave every class to learn from, and labels to stop by."""
    labelled, width = data.labels.weights[0] > 0, data.labels.width
    if labelled.sum() < _MIN_ROWS or data.columns * max(1, width - 1) > max_width:
        return False
    classes = [torch.unique(data.labels.targets[0][labelled & ~mask]) for mask in held_out]
    return min(map(len, classes)) >= width and bool((held_out & labelled).any(dim=1).all())


class Trees(nn.Module):
    """From features to one head's outputs, as a network would give them.

    The features must be the same to the bit in every runtime, as sines are not, or a row could change sides.
    """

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
            max_leaf_nodes=int(np.clip(data.rows / 400, 8, 48)),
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
        # scikit-learn keeps its trees private, but the export is checked against its predictions.
        self._trees = [tree.nodes for each in self.model._predictors for tree in each]
        # A threshold is often a value of the data, whose last bit varies by runtime.
        for nodes in self._trees:
            thresholds = nodes["num_threshold"]
            thresholds[:] = (thresholds + 1e-6 * abs(thresholds)).astype(np.float32)
        self.rounds: int = self.model.n_iter_
        if not self.classifies:  # squared error on logarithms gives less than the mean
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
        return nn.functional.pad(outputs, (self.width - outputs.shape[1], 0))  # two classes have one score

    def emit(self, graph: Graph, x: str) -> str:
        nodes, sizes = np.concatenate(self._trees), list(map(len, self._trees))
        base = np.ravel(self.model._baseline_prediction) + self.shift
        tree, leaf = np.repeat(np.arange(len(sizes)), sizes), nodes["is_leaf"] == 1
        number = np.concatenate(list(map(np.arange, sizes)))
        attributes: dict[str, Any] = {
            "nodes_treeids": tree,
            "nodes_nodeids": number,
            "nodes_featureids": nodes["feature_idx"],
            "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
            "nodes_values": nodes["num_threshold"],
            "nodes_truenodeids": nodes["left"],
            "nodes_falsenodeids": nodes["right"],
            "target_treeids": tree[leaf],
            "target_nodeids": number[leaf],
            "target_ids": tree[leaf] % len(base) + self.width - len(base),
            "target_weights": nodes["value"][leaf],
            "base_values": np.pad(base, (self.width - len(base), 0)),
        }
        lists = {name: values.tolist() for name, values in attributes.items()}
        return graph.op("TreeEnsembleRegressor", x, domain=ML_DOMAIN, n_targets=self.width, **lists)
