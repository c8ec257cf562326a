"""What else fits a few kilobytes. Each gives its accuracy on the test rows, and its size in bytes."""

import warnings
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from torch import Tensor, nn

from benchmarks.quality.frame import Figures
from benchmarks.quality.sets import Split
from dropneck.evaluation.metrics import mean_score
from dropneck.model.integer_encoders import UNIT_BYTES
from dropneck_training.bottlenecks import Budget
from dropneck_training.bottlenecks.drop import falling_budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.compressor import Compressor
from dropneck_training.codes.small_encoder import (
    Design,
    Search,
    SmallEncoder,
    for_encoder,
    for_pruning,
    usual_noise,
)
from dropneck_training.compute import CPU, computing
from dropneck_training.data import load_dataset
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.fitting import Learner, fit
from dropneck_training.nn.layers import Affine
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData

BUDGET = Budget(4, (4,))
_DIMS = BUDGET.dims[-1]
_FOREST_INPUTS, _NODE_BYTES = 127, 8  # emlearn's limit, and its size of a decision


class Torch:
    """Peers that get dropneck's features, noise, optimiser and head. Their weights are not rounded."""

    def __init__(self, split: Split, size: int, seed: int) -> None:
        dataset = load_dataset(split.X, make_plan(y=split.y, test=split[2:], task="classify", seed=seed))
        self.data, self.test = TrainingData.of(dataset, seed, CPU), dataset.test
        self.search, self.size = Search(self.data, ()), size
        self.noise = usual_noise(size, self.data.rows)

    def linear(self) -> Figures:
        """On every input if they fit, and otherwise on those that pruning by weight size leaves."""
        count = min(self.data.columns, self.size // _DIMS - UNIT_BYTES)
        with computing(self.data.seed, CPU):
            kept = sorted(_Pruning(self, 0, count).survivors())
            data, front = self._on(kept)
            extractor = Extractor(front, nn.Sequential, count)
            features, settings = self.search.features[:, kept], for_encoder(self.data, self.noise)
            encoder = _on_every_row(Compressor(data, ScalarBottleneck(BUDGET), extractor, features, settings))
        return {"accuracy": self._accuracy(encoder), "bytes": _DIMS * (count + UNIT_BYTES)}

    def by_weight_size(self, count: int) -> Figures:
        """An encoder of dropneck's shape, on the `count` inputs that pruning by weight size leaves."""
        with computing(self.data.seed, CPU):
            ranking = tuple(_Pruning(self, round(1.2 * self.size**0.5), count).survivors())
            design = Design(self.size, BUDGET, self.noise, ranking, count)
            encoder = _on_every_row(SmallEncoder(self.search, design))
        return {"accuracy": self._accuracy(encoder), "bytes": encoder.shape.bytes}

    def classifier(self, kept: list[int]) -> Figures:
        """A whole network of a byte a weight, on the inputs that dropneck's gates chose."""
        classes = self.data.labels.width
        unit_bytes = len(kept) + classes + UNIT_BYTES
        units = (self.size - classes * UNIT_BYTES) // unit_bytes
        with computing(self.data.seed, CPU):
            classifier = _Classifier(self, kept, units)
            fit(classifier, classifier.settings, "")
        data, front = self._on(kept)
        guesses = classifier.network(data.through(front, self.test)).argmax(dim=1).numpy()
        accuracy = float(np.mean(guesses == self.test.y[:, 0]))
        return {"accuracy": accuracy, "bytes": units * unit_bytes + classes * UNIT_BYTES}

    def _accuracy(self, encoder: Compressor) -> float:
        return mean_score(self.data.heads, encoder.outputs(self.test), self.test.y).score

    def _on(self, kept: list[int]) -> tuple[TrainingData, nn.Module]:
        """The data with only these inputs, and what makes their features."""
        features, columns = self.search.candidates.only(kept)
        scaling = Affine(self.search.scale[kept], self.search.shift[kept])
        return self.data.only(columns), nn.Sequential(features, scaling)


def _on_every_row(compressor: Compressor) -> Compressor:
    """Accuracy needs no calibration, so no rows are held back."""
    every_row = torch.ones_like(compressor.data.validates)[None]
    compressor._batches = compressor.objective.batches(compressor.features, every_row, compressor.settings)
    compressor._validates = False
    compressor.fit_bottleneck("")
    return compressor


class _Pruning(Compressor):
    """The inputs whose weights have the least norm are cut a few at a time, as training goes on."""

    def __init__(self, peers: Torch, units: int, goal: int) -> None:
        features, inputs = peers.search.features, peers.data.columns
        body = nn.Sequential(nn.Linear(inputs, units), nn.ReLU()) if units else nn.Sequential()
        extractor = Extractor(nn.Identity(), lambda: body, units or inputs)
        settings = for_pruning(peers.data, peers.noise, inputs)
        super().__init__(peers.data, ScalarBottleneck(BUDGET), extractor, features, settings)
        self.first, self.goal, self.alive = body[0] if units else self.projection, goal, torch.ones(inputs)

    def validation_loss(self) -> None:
        return None

    def loss(self, progress: float) -> Tensor:
        with torch.no_grad():
            count = falling_budget(2 * len(self.alive), self.goal, max(0, progress - 0.1) / 0.8)
            norms = self.first.weight.norm(dim=0) * self.alive
            self.alive[norms.argsort(descending=True)[round(count) :]] = 0
            self.first.weight.mul_(self.alive)
        return super().loss(progress)

    def survivors(self) -> list[int]:
        if self.goal < len(self.alive):
            self.fit_bottleneck("")
        return self.alive.nonzero()[:, 0].tolist()


class _Classifier(Learner):
    def __init__(self, peers: Torch, kept: list[int], units: int) -> None:
        super().__init__()
        data, self.settings = peers.data, for_encoder(peers.data, peers.noise)
        self.network = nn.Sequential(
            nn.Linear(len(kept), units), nn.ReLU(), nn.Linear(units, data.labels.width)
        )
        every_row = torch.ones(1, data.rows, dtype=torch.bool)
        self._batches = data.labels.batches(peers.search.features[:, kept], every_row, self.settings)

    def loss(self, progress: float) -> Tensor:
        batch = next(self._batches)
        return batch.loss(self.network(batch.features)[None]).mean()


class Emlearn:
    """A large forest ranks the inputs, a tenth of the rows choose the shape, and emlearn's C predicts."""

    def __init__(self, split: Split, size: int, seed: int) -> None:
        self.split, self.size, self.seed = split, size, seed
        every = 1 + len(split.X) // 10_000
        forest = ExtraTreesClassifier(50, random_state=seed).fit(split.X[::every], split.y[::every])
        self.ranking = np.argsort(-forest.feature_importances_)
        self.classes = len(np.unique(split.y))

    def forest(self) -> Figures:
        from emlearn.evaluate.trees import model_size_bytes

        def of(trees: int) -> tuple[Any, int]:
            leaves = self.size // _NODE_BYTES // trees
            forest = RandomForestClassifier(
                trees, max_leaf_nodes=leaves, max_features=0.25, random_state=self.seed
            )
            return forest, _FOREST_INPUTS

        scale = 32767 // np.abs(self.split.X).max().astype(float)
        accuracy, best = self._best([of(1), of(4), of(12)], lambda X: (X * scale).astype(np.int16))
        return {"accuracy": accuracy, "bytes": model_size_bytes(best)}

    def network(self) -> Figures:
        """emlearn stores a weight in four bytes."""

        def of(units: int) -> tuple[Any, int]:
            inputs = (self.size // 4 - self.classes) // units - self.classes - 1
            passes = min(200, 1_500_000 // len(self.split.X))
            options = {
                "alpha": 1e-2,
                "learning_rate_init": 3e-3,
                "max_iter": passes,
                "random_state": self.seed,
            }
            return MLPClassifier((units,), **options), inputs

        centre, spread = self.split.X.mean(axis=0), self.split.X.std()
        shapes = [of(round(share * self.size**0.5)) for share in (0.15, 0.25)]
        accuracy, best = self._best(shapes, lambda X: ((X - centre) / spread).astype(np.float32))
        return {"accuracy": accuracy, "bytes": 4 * sum(each.size for each in best.coefs_ + best.intercepts_)}

    def _best(self, candidates: list[tuple[Any, int]], prepare: Any) -> tuple[float, Any]:
        import emlearn

        y = np.unique(self.split.y, return_inverse=True)[1]
        X, X_held, y, y_held = train_test_split(
            prepare(self.split.X), y, test_size=0.1, random_state=self.seed
        )
        with warnings.catch_warnings(action="ignore"):
            fitted = [
                (model.fit(X[:, self.ranking[:count]], y), self.ranking[:count])
                for model, count in candidates
            ]
        best, kept = max(fitted, key=lambda each: each[0].score(X_held[:, each[1]], y_held))
        with TemporaryDirectory() as folder, chdir(folder):  # it compiles in the working folder
            guesses = emlearn.convert(best, method="loadable").predict(prepare(self.split.X_test)[:, kept])
        return float(np.mean(np.unique(self.split.y)[guesses] == self.split.y_test)), best
