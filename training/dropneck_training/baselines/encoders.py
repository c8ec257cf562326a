"""What smaller and larger integer encoders would score."""

from functools import partial
from typing import NamedTuple

import torch

from dropneck.evaluation.metrics import Estimate, mean_score
from dropneck.model.manifest import IntegerEncoder
from dropneck_training.compute import in_parallel
from dropneck_training.data import Split
from dropneck_training.search.compressor import Compressor
from dropneck_training.search.small_encoder import Design, Search, SmallEncoder

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)


class EncoderScore(NamedTuple):
    shape: IntegerEncoder
    columns: int
    estimate: Estimate


def encoder_sizes(encoder: SmallEncoder, test: Split) -> list[EncoderScore]:
    """Pilot runs with this encoder's ranking of the features, and in its proportions; the smallest first."""
    search = encoder.search
    designs = filter(search.fits, (search.scaled(encoder.design, share) for share in _SHARES))
    distinct = {(each.features, search.units(each)): each for each in designs}
    return in_parallel(
        [partial(_score, search, each, test) for each in distinct.values()], search.data.device
    )


def _score(search: Search, design: Design, test: Split) -> EncoderScore:
    pilot = SmallEncoder(search, design)
    pilot.rehearse()
    return EncoderScore(pilot.shape, pilot.data.columns, score_in_floats(pilot, test))


@torch.no_grad()
def score_in_floats(compressor: Compressor, test: Split) -> Estimate:
    """From its quantised code, but with its weights not yet rounded."""
    data = compressor.data
    codes = compressor.bottleneck(compressor(data.through(compressor.extractor.front, test)))
    outputs = [head(codes).cpu().numpy() for head in data.labels.served(compressor.network)]
    return mean_score(data.heads, outputs, test.y, test.groups, test.weights)
