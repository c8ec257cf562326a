"""What the answers of all kinds of head have in common."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Label = bool | int | float | str

Answer = dict[str, NDArray[Any]]
"""A head's fields by name, each with one entry a row. HTTP, Python and files all pass these on."""


class AnswerOptions(NamedTuple):
    """What a caller asks for beside the prediction. Each applies to the heads that it suits."""

    interval: float | None = None
    top_k: int | None = None
    threshold: float | None = None
    explain: bool = False

    @property
    def needs_labels(self) -> str | None:
        """The name of an option that changes only labels, and so does nothing for a matrix of numbers."""
        return "top_k" if self.top_k else None if self.threshold is None else "threshold"


def label_array(classes: tuple[Label, ...]) -> NDArray[Any]:
    """The classes as an array. Its dtype is `object` if numpy would change a type or round an integer."""
    plain = np.array(classes)
    exact = all(type(a) is type(b) and a == b for a, b in zip(plain.tolist(), classes, strict=True))
    return plain if exact else np.array(classes, dtype=object)


def ranked(labels: NDArray[Any], probabilities: NDArray[Any], top_k: int | None) -> Answer:
    """All the probabilities, or else the likeliest labels with theirs."""
    if top_k is None:
        return {"probabilities": probabilities}
    top = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    return {"top_classes": labels[top], "top_probabilities": np.take_along_axis(probabilities, top, axis=1)}
