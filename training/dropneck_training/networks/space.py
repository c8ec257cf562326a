"""The space in which rows are near or far: what a similarity code keeps, and what recall is measured in."""

import torch
from torch import nn

from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.basis import Basis
from dropneck_training.networks.layers import UnitLength
from dropneck_training.networks.scaler import Scaler


def search_space(inputs: Inputs, rows: Raw) -> nn.Module:
    """Raw rows to centred vectors of about unit variance, to be compared by Euclidean distance.

    For an array that order is the order by cosine. A table's columns have no common unit, so each is scaled.
    """
    raw = torch.from_numpy(rows)
    if inputs.source == "table":
        scaler = Scaler.by_column(inputs, rows)
        return nn.Sequential(scaler, Basis(scaler, in_chunks(scaler, raw), bins=0))
    unit = UnitLength(inputs.dtype)
    return nn.Sequential(
        unit, Scaler.as_a_whole(inputs, in_chunks(unit, raw[:: 1 + len(raw) // 8192]).numpy())
    )
