"""The benchmark's two models. Their weights are random, since speed does not depend on them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.codes import FloatCode, Quantiser, ScalarCode
from dropneck.model.inputs import Inputs, Ranges, VectorBlock
from dropneck_training.detector import Detector, Measures
from dropneck_training.export.folder import save
from dropneck_training.export.model import export
from dropneck_training.nn.graph import Graph, Networks
from dropneck_training.nn.scaler import Scaler

ROWS = np.random.default_rng(0).standard_normal((1280, 784), np.float32)
"""Requests take these in turn: five different batches of 256, or one row at a time."""

_LOW, _STEP, _TOP_LEVEL = -1.0, 1 / 128, 255.0


class _Levels(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return ((values - _LOW) / _STEP).round().clamp(0, _TOP_LEVEL)

    def emit(self, graph: Graph, x: str) -> str:
        levels = graph.op("Round", graph.op("Div", graph.op("Sub", x, _LOW), _STEP))
        return graph.op("Clip", levels, 0.0, _TOP_LEVEL)


def write_compress_model(folder: Path, checks_rows: bool = True) -> Path:
    """A perceptron of 784 → 256 → 32, with 8 bits a value, and a detector as large as a trained one."""
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 32))
    quantiser = Quantiser(low=_LOW, step=_STEP)
    code = ScalarCode(dims=32, bits=8, bytes=32, widths=(32,), quantiser=quantiser, metric="l2")
    measures = Measures(torch.randn(784, 16).numpy(), np.zeros(16), np.ones((16, 2)))
    detector = Detector(None, measures, np.full(2, 1e30)) if checks_rows else None
    save(export(Networks(_inputs(range(784)), code, encoder, _Levels(), detector=detector), ROWS), folder)
    return folder


def write_select_model(folder: Path) -> Path:
    """50 of the 784 columns."""
    inputs = _inputs(range(15, 765, 15))
    rows = ROWS[:, inputs.kept_positions]
    networks = Networks(inputs, FloatCode.of(50), Scaler.by_column(inputs, rows))
    save(export(networks, rows), folder)
    return folder


def _inputs(kept: range) -> Inputs:
    whole = VectorBlock(shape=(784,), ranges=Ranges(low=(-4,), high=(4,), typical=(0,)))
    return Inputs(blocks=(whole.keeping(kept),))
