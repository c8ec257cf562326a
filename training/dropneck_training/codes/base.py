"""What every way to fit a code provides: a `CodeMethod`, and the `FittedCode` that it returns.

A method for a target usually follows these steps, as `network.py` and `compressor.py` do:

- Train on `data.features[~data.validates]`, and start the encoder with `data.extractor.front`, which makes
  those features from a raw row.
- For a scalar code, take its layout from `Budget.code` and its rounding from `UniformQuantiser`.
- End each head with its module from `data.labels.links()`.
- Fill `Networks.held_out` with `data.answers` for the validation rows. Calibration, thresholds and intervals
  come from those.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from dropneck.errors import OptionError
from dropneck.evaluation.metrics import Estimate
from dropneck.model.integer_encoders import IntegerShape
from dropneck.model.manifest import KB
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks import Budget
from dropneck_training.data import Split
from dropneck_training.nn.graph import Networks
from dropneck_training.smallest import smallest_enough
from dropneck_training.training_data import TrainingData

_SIZE_PRECISION = 1 / 4  # each size that is tried costs a training run, so the bisection stops early


class EncoderScore(NamedTuple):
    """One point of the report's plot of the score against the encoder's size."""

    shape: IntegerShape
    columns: int
    estimate: Estimate


class FittedCode(ABC):
    """A trained encoder, its code and its heads, ready to export."""

    data: TrainingData
    """The rows that it was fitted on, with only the columns that it reads."""
    name: ClassVar[str] = ""
    """What the summary calls its encoder, if it is one of several that may compete."""

    @abstractmethod
    def networks(self) -> Networks:
        """The modules to export, with each head's answers for rows that it did not train on."""

    def bounds(self, test: Split) -> dict[str, float]:
        """`rate_bits`, an upper bound, and `relevance_bits`, a lower one; or nothing if it cannot tell."""
        return {}

    def other_encoders(self, test: Split) -> list[EncoderScore]:
        """The scores of smaller and larger encoders, if the encoder's size was part of the budget."""
        return []


@dataclass(frozen=True)
class SizeSearch:
    """How to judge a code of each size on validation rows, when the user names no size."""

    sizes: list[int]
    """The sizes in bytes to try, rising. Sizes between two of them are tried by bisection."""
    score: Callable[[int], float]
    """The validation score at one size. Higher is better."""
    reference_score: float
    """The score with no compression."""
    reference_name: str
    """What has that score, for the note: "the full rows", for example."""
    describe: Callable[[float], str] | None = None
    """Puts a score into words for the note. By default, the note gives it beside the reference score."""

    def fewest_bytes(self, tolerance: float) -> tuple[int, str]:
        """The smallest size within `tolerance` of the reference, or else the largest; and a note on it."""
        score, goal = cache(self.score), self.reference_score - tolerance
        size = smallest_enough(self.sizes, lambda size: score(size) >= goal, _SIZE_PRECISION)
        if score(size) >= goal:
            outcome = f"Chose {size} as the fewest bytes"
        else:
            outcome = f"No size up to {size} bytes came"
        describe = self.describe or self._against_reference
        return size, f"{outcome} within {tolerance:g} of {self.reference_name}: {describe(score(size))}."

    def _against_reference(self, score: float) -> str:
        return f"{score:.3f} against {self.reference_score:.3f} on validation rows"


class CodeMethod(ABC):
    """One way to fit a code. An instance serves one fit, so `fit` may reuse what the size search learned."""

    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        self.data, self.options = data, options

    @staticmethod
    @abstractmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        """Whether it makes the code that the options ask for, as `--encoder-kb` asks for a small encoder."""

    @abstractmethod
    def fit(self, widths: tuple[int, ...]) -> FittedCode:
        """Train a code that can be served at each of these rising sizes in bytes.

        `widths` is empty only if the user named no size and `size_search` returned `None`.
        """

    def size_search(self) -> SizeSearch | None:
        """How to find a size when the user names none. `None` means that `fit` finds the size itself."""
        return None


def check_encoder_size(size: int, least: int, budget: Budget, inputs: str) -> None:
    """Refuse `size` bytes if the smallest encoder takes more. `inputs` says what that one reads."""
    if size < least:
        raise OptionError(
            f"--encoder-kb is too small for a {budget.widths[-1]}-byte code from {inputs}; "
            f"the least that would do is {math.ceil(100 * least / KB) / 100:g}"
        )
