"""The last stage: what a model can tell from a code. Each head has a name and one output of the decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dropneck.model.columns import positions_among
from dropneck.model.record import Record

Label = bool | int | float | str


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    predictions: NDArray[Any]
    """(rows,): labels in their own type and spelling, or numbers. Or (rows, dims) rebuilt rows."""
    classes: tuple[Label, ...] | None = None
    probabilities: NDArray[np.float32] | None = None
    """(rows, classes)."""


class ClassificationHead(Record):
    """Its output is (rows, classes) probabilities."""

    dtype: ClassVar[str] = "float32"

    kind: Literal["classify"] = "classify"
    name: str
    output: str = "probabilities"
    classes: tuple[Label, ...]
    positive: int | None = None
    """Of two classes, the position of the one that was rarer in training, which PR AUC is about."""

    @property
    def width(self) -> int:
        return len(self.classes)

    def predictions(self, outputs: NDArray[Any]) -> Predictions:
        return Predictions(self._labels[outputs.argmax(axis=1)], self.classes, outputs)

    def positions(self, labels: Sequence[Label | None]) -> NDArray[np.float64]:
        """Each label's position in `classes`, with −1 for another class and NaN for `None`."""
        return np.where([label is None for label in labels], np.nan, positions_among(labels, self.classes))

    @cached_property
    def _labels(self) -> NDArray[Any]:
        """numpy would turn a mix of types into the widest of them, and round integers beyond 64 bits."""
        plain = np.array(self.classes)
        exact = all(type(a) is type(b) and a == b for a, b in zip(plain.tolist(), self.classes, strict=True))
        return plain if exact else np.array(self.classes, dtype=object)


class RegressionHead(Record):
    """Its output is (rows, 1), in float64 so that a large target keeps its small differences."""

    dtype: ClassVar[str] = "float64"
    width: ClassVar[int] = 1
    classes: ClassVar[None] = None

    kind: Literal["regress"] = "regress"
    name: str
    output: str = "prediction"

    def predictions(self, outputs: NDArray[Any]) -> Predictions:
        return Predictions(outputs[:, 0])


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

    def predictions(self, outputs: NDArray[Any]) -> Predictions:
        return Predictions(outputs)


Head = ClassificationHead | RegressionHead
"""One that is learned from a target's labels."""
AnyHead = Annotated[Head | ReconstructionHead, Field(discriminator="kind")]
