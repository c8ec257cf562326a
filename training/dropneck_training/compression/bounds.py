"""Where a trained channel stands on the information plane."""

import math

import numpy as np
import torch
from pydantic import JsonValue

from dropneck_training.compression.compressor import Compressor
from dropneck_training.data import Dataset
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.scaler import rows_that_fit
from dropneck_training.objectives.predict import Predict

_MOST_ROWS = 20_000


@torch.no_grad()
def bounds(compressor: Compressor, dataset: Dataset, seed: int) -> dict[str, JsonValue]:
    """On the test rows, in bits: I(U;X) is at most `rate_bits`, and I(U;Y) at least `relevance_bits`.

    U is the channel's sample, which for a Gaussian or categorical bottleneck is noisier than the served code.
    """
    part = dataset.test.sample(min(_MOST_ROWS, rows_that_fit(dataset.inputs)), seed)
    if dataset.task == "classify":
        part = part.take(np.flatnonzero(np.asarray(part.y) >= 0))
    if not len(part):
        return {}
    features = in_chunks(compressor.extractor.front, torch.from_numpy(part.tensor())).to(compressor.device)
    values = in_chunks(compressor, features)
    nats = {"rate_bits": float(compressor.channel.rate(values))}
    if isinstance(compressor.goal, Predict):
        nats["relevance_bits"] = max(
            0.0, compressor.goal.relevance(compressor.channel(values), np.asarray(part.y))
        )
    return {name: value / math.log(2) for name, value in nats.items()}
