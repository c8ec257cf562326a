"""A head whose answer is a set of labels, such as a ticket's tags."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from dropneck.model.answers import Answer, AnswerOptions, Label, label_array, ranked
from dropneck.model.columns import category_key, positions_among
from dropneck.model.record import Record

SetMetric = Literal["micro_f1", "macro_f1", "exact_match"]


class SetNumbers:
    """Numbers the sets of labels that have been read, so that a row's target is one number as any other is.

    It is no part of a head's identity, and is not stored. A head's copies share it.
    """

    def __init__(self) -> None:
        self.numbers: dict[tuple[frozenset[int], int], int] = {}
        """By the positions of a set's known labels, and the count of its other ones."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SetNumbers)

    def __hash__(self) -> int:
        return 0


class MultilabelHead(Record):
    """Its output is (rows, labels): each label's own probability."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    dtype: ClassVar[str] = "float32"
    takes_threshold: ClassVar[bool] = True

    kind: Literal["multilabel"] = "multilabel"
    name: str
    output: str = "probabilities"
    classes: tuple[Label, ...]
    metric: SetMetric | None = None
    thresholds: tuple[float, ...] | None = None
    """The probability from which each label is predicted. Until training has set them, it is 0.5."""
    separator: str | None = None
    """What stood between the labels in the training data's cells, if those were text."""
    sets: SetNumbers = Field(default_factory=SetNumbers, exclude=True, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.thresholds is not None and len(self.thresholds) != self.width:
            raise ValueError("each label needs one threshold")
        return self

    @property
    def width(self) -> int:
        return len(self.classes)

    def at(self, threshold: float | None) -> Self:
        """With this threshold for every label, in place of the stored ones."""
        return (
            self if threshold is None else self.model_copy(update={"thresholds": (threshold,) * self.width})
        )

    def answer(self, outputs: NDArray[Any], options: AnswerOptions) -> Answer:
        labels = self._labels
        # The metadata lets a file give the column its type, even if every list is empty.
        lists = np.empty(len(outputs), np.dtype(object, metadata={"labels": self.classes}))
        for row, is_chosen in enumerate(self.at(options.threshold).choices(outputs)):
            lists[row] = labels[is_chosen].tolist()
        return {"predictions": lists, **ranked(labels, outputs, options.top_k)}

    @cached_property
    def _labels(self) -> NDArray[Any]:
        return label_array(self.classes)

    def choices(self, outputs: NDArray[Any]) -> NDArray[np.bool_]:
        """(rows, labels): which are predicted."""
        return np.asarray(outputs >= np.array(self.thresholds or 0.5, np.float32))

    def positions(self, cells: Sequence[Iterable[Label] | None]) -> NDArray[np.float64]:
        """A number for each row's set, and NaN for `None`. `indicators` turns them back."""
        labels = list({label for cell in cells for label in cell or ()})
        known = dict(zip(labels, positions_among(labels, self.classes).tolist(), strict=True))
        numbers = self.sets.numbers

        def number(cell: Iterable[Label]) -> int:
            others = {category_key(label) for label in cell if known[label] < 0}
            own = frozenset(known[label] for label in cell) - {-1}
            return numbers.setdefault((own, len(others)), len(numbers))

        return np.array([np.nan if cell is None else number(cell) for cell in cells], np.float64)

    def indicators(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        """(rows, labels), from the numbers of `positions`. A row without a number has no label."""
        table = np.zeros((len(self.sets.numbers) + 1, self.width), bool)
        for (own, _), number in self.sets.numbers.items():
            table[number, list(own)] = True
        return np.asarray(table[np.nan_to_num(y, nan=-1).astype(np.intp)])

    def unknown_counts(self, y: NDArray[Any]) -> NDArray[np.intp]:
        """How many labels each row has that the head lacks."""
        return np.array([others for _, others in self.sets.numbers], np.intp)[y.astype(np.intp)]
