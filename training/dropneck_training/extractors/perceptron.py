"""The default extractor: a linear map beside one hidden layer."""

import torch
from torch import nn

from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.extractors.extractor import Extractor
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.basis import Basis
from dropneck_training.networks.layers import Widen
from dropneck_training.networks.scaler import Scaler


def perceptron(front: nn.Module, rows: Raw, dropout: float) -> Extractor:
    features = in_chunks(front, torch.from_numpy(rows[:1])).shape[1]
    hidden = 512 if len(rows) >= 4000 and features >= 64 else 128
    return Extractor(front, lambda: Widen(features, hidden, dropout), features + hidden, takes_noise=True)


def standardised(inputs: Inputs, rows: Raw) -> nn.Module:
    scaler = Scaler.by_column(inputs, rows)
    if inputs.source == "array":
        return scaler
    codes = in_chunks(scaler, torch.from_numpy(rows))
    return nn.Sequential(scaler, Basis(scaler, codes, bins=min(8, 400 // len(inputs.kept))))
