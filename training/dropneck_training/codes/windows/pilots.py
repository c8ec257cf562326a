"""Short training runs that compare designs, and that find the mirror images of a window.

A mirror image is a window with some channels negated and the same label. A watch that is worn on the other
wrist gives one, for example. The data does not say which channels those are. So a pilot is scored on its
validation windows with each set of channels negated in turn, and a set that hardly raises its loss counts as
a mirror.
"""

from itertools import compress, product
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from dropneck.arrays import Values
from dropneck_training.codes.windows.encoder import PILOT_EFFORT, Design, Encoder, Windows
from dropneck_training.compute import Remembered
from dropneck_training.heads.base import Validation
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.nn.layers import in_chunks
from dropneck_training.nn.window_layers import mirrored

_FOLDS = 3
_CONFIRMING_EFFORT = 2 * PILOT_EFFORT  # shorter runs favour statistics, which are learned sooner
_MARGIN = 0.02  # nats a window
_HARMLESS = 0.25  # the share by which a mirror may raise a pilot's loss
_MAX_MIRRORS = 3  # further ones tend to hide signs that a full training would learn to use
_MAX_MIRRORED_ROWS, _MAX_MIRRORED_CELLS = 400, 40_000_000


class _Fold(NamedTuple):
    """What a run hands back from another process."""

    outputs: Values
    rows: Values
    mirror_losses: dict[frozenset[str], float]


class Pilots:
    def __init__(self, windows: Windows) -> None:
        self._data = data = windows.data
        self._folds = list(map(windows.validated_on, data.random_folds(_FOLDS).validates))
        self.quick = Remembered[Design, Validation](
            lambda design: Encoder(self._folds[0], design).short_run(), data.device
        )
        """Gives each design's result on one fold."""
        self._runs = Remembered[tuple[Design, int], _Fold](lambda key: self._run(*key), data.device)

    def beats(self, design: Design, other: Design, errors: float) -> bool:
        """Whether `design` cross-validates with a higher score, and a loss `errors` standard errors lower."""
        if design == other:
            return False
        self._runs(*product([design, other], range(_FOLDS)))
        own, others = self.out_of_fold(design), self.out_of_fold(other)
        return own.beats(others, self._data, errors, _MARGIN) and own.lead(others, self._data).score > 0

    def with_mirrors(self, design: Design) -> Design:
        """The design with the mirrors that its pilots find, unless training on them is clearly worse."""
        if not _mirrored_rows(self._folds[0]):
            return design
        folds = [each.mirror_losses for each in self._by_fold(design)]
        losses = {names: fmean(own[names] for own in folds) for names in folds[0]}
        limit = losses.pop(frozenset()) + _HARMLESS
        best = sorted(losses, key=losses.__getitem__)[:_MAX_MIRRORS]
        other = design._replace(mirrors=tuple(names for names in best if losses[names] < limit))
        return design if self.beats(design, other, errors=1) else other

    def _by_fold(self, design: Design) -> list[_Fold]:
        return self._runs(*product([design], range(_FOLDS)))

    def out_of_fold(self, design: Design) -> OutOfFold:
        outputs, rows, _ = zip(*self._by_fold(design), strict=True)
        return OutOfFold(
            *(torch.from_numpy(np.concatenate(each)).to(self._data.device) for each in (outputs, rows))
        )

    def _run(self, design: Design, fold: int) -> _Fold:
        pilot = Encoder(self._folds[fold], design)
        pilot.pilot(
            "Trying mirror images" if design.mirrors else f"Comparing {pilot.shape.layout}",
            _CONFIRMING_EFFORT,
        )
        rows = pilot.data.validates.nonzero()[:, 0]
        outputs = _outputs(pilot, pilot.features[rows])
        return _Fold(
            outputs.cpu().numpy(), rows.cpu().numpy(), {} if design.mirrors else _mirror_losses(pilot, rows)
        )


def _mirrored_rows(windows: Windows) -> int:
    """How many windows there is time to try every set of channels on, or 0 if too few to judge by."""
    rows = min(_MAX_MIRRORED_ROWS, _MAX_MIRRORED_CELLS // windows.data.columns >> windows.channels)
    return rows if rows >= _MAX_MIRRORED_ROWS / 20 else 0


def _mirror_losses(pilot: Encoder, rows: torch.Tensor) -> dict[frozenset[str], float]:
    data, windows, losses = pilot.data, pilot.windows, dict[frozenset[str], float]()
    if not (most := _mirrored_rows(windows)):
        return losses
    rows = rows[:: 1 + (len(rows) - 1) // most]
    samples, zero = windows.features[rows].view(len(rows), -1, windows.channels), windows.zero.to(data.device)
    for marks in product([False, True], repeat=windows.channels):
        outputs = _outputs(pilot, mirrored(samples, torch.tensor(marks, device=data.device), zero).flatten(1))
        losses[frozenset(compress(data.inputs.kept_names, marks))] = data.labels.log_of_loss(
            outputs[None], rows
        )
    return losses


@torch.no_grad()
def _outputs(pilot: Encoder, features: torch.Tensor) -> torch.Tensor:
    return pilot.data.labels.outputs(pilot.network, pilot.bottleneck(in_chunks(pilot, features)))
