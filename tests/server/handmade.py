"""Real ONNX models with random weights, for shapes that would take long to train."""

import numpy as np
import torch
from torch import nn

from dropneck.model.codes import FloatCode
from dropneck.model.heads import ClassificationHead
from dropneck_training.export.folder import save
from dropneck_training.export.model import export
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.scaler import Scaler


def write_classifier(folder, inputs, classes=3, pooled=False, embedder=None):
    """The code is the scaled features, or if `pooled`, four sums of them."""
    torch.manual_seed(0)
    low, high = np.array([(getattr(each, "low", 0), getattr(each, "high", 1)) for each in inputs.features]).T
    rows = np.random.default_rng(0).uniform(low, high, (50, inputs.width)).astype(inputs.dtype)
    encoder, dims = Scaler.by_column(inputs, rows), 4 if pooled else inputs.width
    if pooled:
        encoder = nn.Sequential(encoder, nn.Linear(inputs.width, dims))
    head = ClassificationHead(name="label", classes=tuple(range(classes)))
    network = nn.Sequential(nn.Linear(dims, classes), nn.Softmax(dim=1))
    networks = Networks(inputs, FloatCode.of(dims), encoder, heads={head: network})
    return save(export(networks, rows, files=embedder and embedder.files), folder)
