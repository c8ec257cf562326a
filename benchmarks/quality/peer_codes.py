"""The peers among quantisers. Each is fitted on rows and labels, and maps rows to their decoded codes."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dropneck_training.baselines.codes import PrincipalCodes, quantised
from dropneck_training.bottlenecks import Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.compressor import Compressor
from dropneck_training.compute import CPU, computing
from dropneck_training.data import load_dataset
from dropneck_training.export.model import export
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData

Array = NDArray[Any]
Coder = Callable[[Array], Array]
FAISS_ROWS = 20_000


def pca(X: Array, y: Array, size: int) -> Coder:
    codes = PrincipalCodes(X, size)
    return lambda rows: codes.scalar(rows, size)


def sign_bits(X: Array, y: Array, size: int) -> Coder:
    codes = PrincipalCodes(X, size)
    return lambda rows: codes.signs(rows, size)


def lda(X: Array, y: Array, size: int) -> Coder:
    """4 bits a value, or 8 where there are too few classes to fill the bytes."""
    bits = 4 if 2 * size < len(np.unique(y)) else 8
    model = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.05).fit(X, y)
    axes, centre = model.scalings_[:, : size * 8 // bits], X.mean(axis=0)
    spread = ((X - centre) @ axes).std(axis=0)
    return lambda rows: quantised((rows - centre) @ axes, spread, bits)


def _faiss(recipe: str, X: Array) -> Coder:
    index = faiss.index_factory(X.shape[1], recipe)
    index.train(X[:: 1 + len(X) // FAISS_ROWS])
    return lambda rows: index.sa_decode(index.sa_encode(rows))


def pq(X: Array, y: Array, size: int) -> Coder:
    return _faiss(f"PQ{size}np", X)


def opq(X: Array, y: Array, size: int) -> Coder:
    return _faiss(f"OPQ{size},PQ{size}np", X)


def narrow_layer(X: Array, y: Array, seed: int, size: int) -> Coder:
    """dropneck's own network, loss and schedule at 4 bits a value, with no gates and no pilot runs."""
    dataset = load_dataset(X, make_plan(y=y, test=(X[:10], y[:10]), task="classify"))
    with computing(seed, CPU):
        data = TrainingData.of(dataset, seed, CPU)
        layer = Compressor.of(data, ScalarBottleneck(Budget(4, (size,))), regularised=True).learn("")
        return export(layer.networks(), X[:10]).encode
