"""The first stage, once rows are read: embedding text, and noticing rows unlike those of training."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.model.inputs import Array, Inputs, Notice
from dropneck.model.session import Session
from dropneck.model.text import Embedding, batches

Familiar = NDArray[np.bool_] | None
"""For each row, whether it looks like the training rows. `None` if all do, or if the model cannot tell."""

_PIECE_ROWS = 1024
_UNFAMILIAR = "the row is unlike those that the model was trained on, so its answer may be wrong"


class Preprocessor:
    """From what `inputs.read` gives to what `Runtime.run` takes: `tokenise`, and then `prepare`.

    For a model of numbers, both pass the array on as it is.
    """

    def __init__(self, inputs: Inputs, embedding: Embedding | None, detector: Session | None) -> None:
        self.inputs, self.embedding, self.detector = inputs, embedding, detector

    def tokenise(
        self, array: Array, is_query: bool = False, admit: Callable[[int], None] | None = None
    ) -> NDArray[Any]:
        return self.embedding.tokenise(array, is_query, admit) if self.embedding else array

    def prepare(self, array: NDArray[Any], is_query: bool = False) -> tuple[Array, Familiar]:
        """Some rows are not checked, since they may well differ from the training rows.

        Those are queries, rows with a missing value, and the example text, which every model shares.
        """
        values = self.embedding.embed(array, is_query) if self.embedding else array
        if self.detector is None or is_query:
            return values, None
        (passed,) = self.detector.run(["passed"], values)
        if b"\0" not in passed.tobytes():  # at a tenth of the fixed cost of `all`
            return values, None
        is_exempt = array["is_example"] if self.embedding else np.isnan(array)
        return values, np.asarray(passed.all(axis=1) | is_exempt.any(axis=1))

    def notices(self, array: NDArray[Any], familiar: Familiar, is_usual: bool = False) -> list[Notice]:
        """For the array that `prepare` was given, or a part of it. `is_usual` is from `Inputs.is_usual`."""
        notices = [] if is_usual else (self.embedding or self.inputs).notices(array)
        if familiar is not None:
            column = self.inputs.names[0] if self.embedding else self.inputs.vector or ""
            notices += Notice.about(~familiar, "unfamiliar_row", _UNFAMILIAR, column)
        return notices

    def pieces(self, array: Array, notices: list[Notice], is_query: bool = False) -> Iterator[Array]:
        """Both steps, for any number of rows. After the last piece, their notices are added to `notices`."""
        tokens, familiar = self.tokenise(array, is_query), None
        for rows in batches(tokens, _PIECE_ROWS):
            piece, own = self.prepare(tokens[rows], is_query)
            familiar = with_part(familiar, len(array), rows, own)
            yield piece
        notices += self.notices(tokens, familiar)

    def example(self) -> NDArray[Any]:
        """One synthetic row, for `prepare`."""
        return self.tokenise(self.inputs.read([self.inputs.example()]))


def with_part(whole: Familiar, size: int, rows: slice, part: Familiar) -> Familiar:
    """`whole`, which is about `size` rows, with what was found of some of them."""
    if part is not None:
        whole = np.ones(size, bool) if whole is None else whole
        whole[rows] = part
    return whole
