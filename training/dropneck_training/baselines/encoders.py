"""What smaller and larger integer encoders would score."""

from functools import partial
from typing import NamedTuple

from dropneck.evaluation.metrics import Estimate, mean_score
from dropneck.model.manifest import IntegerEncoder
from dropneck_training.codes.small_encoder import Design, Search, SmallEncoder
from dropneck_training.compute import in_parallel
from dropneck_training.data import Split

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
    estimate = mean_score(search.data.heads, pilot.outputs(test), test.y, test.groups, test.weights)
    return EncoderScore(pilot.shape, pilot.data.columns, estimate)
