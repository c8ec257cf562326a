"""The last stage: what a model can tell from a code, and how a head's outputs become a user's answer."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dropneck.model.answers import Answer, AnswerOptions, Label, label_array, ranked
from dropneck.model.columns import positions_among
from dropneck.model.label_sets import MultilabelHead
from dropneck.model.record import Record, is_none

ClassMetric = Literal["roc_auc", "pr_auc", "accuracy", "balanced_accuracy", "f1", "log_loss"]
RegressionMetric = Literal["r2", "rmse", "mae"]


class ClassificationHead(Record):
    """Its output is (rows, classes) probabilities."""

    dtype: ClassVar[str] = "float32"

    kind: Literal["classify"] = "classify"
    name: str
    output: str = "probabilities"
    classes: tuple[Label, ...]
    metric: ClassMetric | None = None
    positive: Literal[0, 1] | None = None
    """Of two classes, the position of the one that precision, recall and the threshold are about."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The probability from which the positive class is predicted. Without one, the likeliest class is."""
    unsure_below: float | None = Field(None, ge=0, le=1, exclude_if=is_none)
    """The `confidence` below which a row is marked as unsure."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.threshold is not None and (self.positive is None or self.width != 2):
            raise ValueError("a threshold needs two classes, of which one is positive")
        return self

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def takes_threshold(self) -> bool:
        return self.width == 2

    def at(self, threshold: float | None) -> Self:
        """With this threshold in place of the stored one, if it has two classes."""
        if threshold is None or not self.takes_threshold:
            return self
        return self.model_copy(update={"threshold": threshold, "positive": self.positive_position})

    def explained(self, outputs: NDArray[Any]) -> NDArray[np.intp]:
        """The class that each row's explanation is about: of two the positive, or else the predicted."""
        return np.full(len(outputs), self.positive_position) if self.width == 2 else self.choices(outputs)

    @property
    def positive_position(self) -> int:
        """The same as `positive`, but the second class for a model that stores none."""
        return 1 if self.positive is None else self.positive

    def answer(self, outputs: NDArray[Any], options: AnswerOptions) -> Answer:
        decider = self.at(options.threshold)
        answer = {
            "predictions": self._labels[decider.choices(outputs)],
            **ranked(self._labels, outputs, options.top_k),
        }
        if self.unsure_below is not None:
            answer["unsure"] = decider.is_unsure(outputs)
        return answer

    def is_unsure(self, outputs: NDArray[Any]) -> NDArray[np.bool_]:
        return self.confidence(outputs) < (self.unsure_below or 0)

    def confidence(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """The predicted class's probability. Odds are rescaled so that a row at the threshold gets 0.5."""
        if self.threshold is None or self.positive is None:
            return np.asarray(outputs.max(axis=1), np.float64)
        chance = outputs[:, self.positive].astype(np.float64)
        yes, no = chance * (1 - self.threshold) + 1e-30, (1 - chance) * self.threshold + 1e-30
        return np.asarray(np.maximum(yes, no) / (yes + no))

    def choices(self, outputs: NDArray[Any]) -> NDArray[np.intp]:
        """The position of each row's predicted class."""
        if self.threshold is None or self.positive is None:
            return np.asarray(outputs.argmax(axis=1))
        return np.where(outputs[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)

    def positions(self, labels: Sequence[Label | None]) -> NDArray[np.float64]:
        """Each label's position in `classes`, with −1 for another class and NaN for `None`."""
        return np.where([label is None for label in labels], np.nan, positions_among(labels, self.classes))

    @cached_property
    def _labels(self) -> NDArray[Any]:
        return label_array(self.classes)


class Intervals(Record):
    """Conformal intervals: each end is the prediction ± its predicted spread × the level's factor."""

    factors: tuple[tuple[float, float], ...] = Field(min_length=1)
    """Pairs of a level and its factor, rising. Those between are interpolated."""
    lowest: float | None = None
    highest: float | None = None
    """Values that the target is known not to pass, such as 0."""

    @property
    def max_level(self) -> float:
        return self.factors[-1][0]

    def ends(self, outputs: NDArray[Any], level: float) -> Answer:
        prediction, below, above = outputs.T
        factor = np.interp(level, *np.array(self.factors).T)
        lowest = -math.inf if self.lowest is None else self.lowest
        highest = math.inf if self.highest is None else self.highest
        return {
            "lower": np.minimum(prediction, np.maximum(prediction - factor * below, lowest)),
            "upper": np.maximum(prediction, np.minimum(prediction + factor * above, highest)),
        }


class RegressionHead(Record):
    """Its output is (rows, 1), in float64 so that a large target keeps its small differences.

    When an interval is asked for, its spreads below and above follow as two more columns.
    """

    dtype: ClassVar[str] = "float64"
    width: ClassVar[int] = 1
    takes_threshold: ClassVar[bool] = False
    classes: ClassVar[None] = None

    kind: Literal["regress"] = "regress"
    name: str
    output: str = "prediction"
    metric: RegressionMetric | None = None
    range: tuple[float, float] | None = None
    """The lowest and highest training labels, rounded outward."""
    intervals: Intervals | None = None

    def at(self, threshold: float | None) -> Self:
        return self

    def explained(self, outputs: NDArray[Any]) -> NDArray[np.intp]:
        return np.zeros(len(outputs), np.intp)

    def answer(self, outputs: NDArray[Any], options: AnswerOptions) -> Answer:
        answer = {"predictions": np.ascontiguousarray(outputs[:, 0])}
        if options.interval is not None and self.intervals:
            answer |= self.intervals.ends(outputs, options.interval)
        return answer


class ReconstructionHead(Record):
    """Its output is (rows, dims): the rebuilt rows, in the space where they are compared."""

    dtype: ClassVar[str] = "float32"
    classes: ClassVar[None] = None

    kind: Literal["reconstruct"] = "reconstruct"
    name: str = "row"
    output: str = "vectors"
    dims: int = Field(gt=0)

    @property
    def width(self) -> int:
        return self.dims

    def answer(self, outputs: NDArray[Any], options: AnswerOptions) -> Answer:
        return {"predictions": outputs}


Head = ClassificationHead | MultilabelHead | RegressionHead
"""A head that is learned from a target's labels."""
AnyHead = Annotated[Head | ReconstructionHead, Field(discriminator="kind")]


def as_matrix(answers: Sequence[Answer]) -> NDArray[Any]:
    """The heads' fields side by side, without those that hold labels, for a format such as .npy."""
    parts = [
        array.reshape(len(array), -1)
        for answer in answers
        for name, array in answer.items()
        if name in ("probabilities", "contributions", "baseline") or "probabilities" not in answer
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)
