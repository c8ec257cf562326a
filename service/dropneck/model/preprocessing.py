"""From checked rows to the encoder's input: each block's own steps, and the test for unfamiliar rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.model.inputs import Array, Drift, Inputs, Notice, joined, parts_of
from dropneck.model.inputs.batches import BATCH_COST, batches
from dropneck.model.inputs.block import Preparer
from dropneck.model.session import Session

Familiar = NDArray[np.bool_] | None
"""For each row, whether it looks like the training rows. `None` if all do, or if the model cannot tell."""

_PIECE_ROWS = 1024
_MEASURED_ROWS = 16  # between two calls of `admit`
_UNFAMILIAR = "the row is unlike those that the model was trained on, so its answer may be wrong"


class Preprocessor:
    """`measure` takes what `Inputs.read` gave, and the other methods take what `measure` gave."""

    def __init__(self, inputs: Inputs, preparers: Sequence[Preparer], detector: Session | None) -> None:
        self.inputs, self.detector, self._preparers = inputs, detector, preparers
        self.has_costs = any(each.has_costs for each in preparers)
        """Whether rows are slow to prepare, as texts are. If not, `measure` does nothing, and all cost 0."""

    def measure(
        self, array: NDArray[Any], is_query: bool = False, admit: Callable[[int], None] | None = None
    ) -> NDArray[Any]:
        """`admit` is told the cost so far, every few rows, and may raise to stop the work."""
        if not self.has_costs:
            return array
        pieces, total, step = [], 0, _MEASURED_ROWS if admit else len(array)
        for start in range(0, len(array), step):
            try:
                parts = self._parts(array[start : start + step])
                pieces.append(joined([preparer.measure(part, is_query) for preparer, part in parts]))
            except RowError as error:
                raise error.after(start) from None
            if admit:
                admit(total := total + self.cost(pieces[-1]))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def cost(self, array: NDArray[Any]) -> int:
        """Of preparing all the rows, in tokens or in steps that take about as long."""
        return int(self._costs(array).sum()) if self.has_costs else 0

    def batches(self, array: NDArray[Any], most_rows: int, most_cost: int = BATCH_COST) -> Iterator[slice]:
        """Runs of rows that each take a bounded time to prepare."""
        return batches(self._costs(array), most_rows, most_cost)

    def prepare(self, array: NDArray[Any], is_query: bool = False) -> tuple[Array, Familiar]:
        """The encoder's input, and which rows are familiar. A query is never called unfamiliar."""
        prepared = [preparer.prepare(part, is_query) for preparer, part in self._parts(array)]
        values = np.asarray(prepared[0] if len(prepared) == 1 else np.hstack(prepared), self.inputs.dtype)
        if self.detector is None or is_query:
            return values, None
        (passed,) = self.detector.run(["passed"], values)
        if b"\0" not in passed.tobytes():  # `passed.all()`, at a tenth of its fixed cost
            return values, None
        exempt = [preparer.is_exempt(part) for preparer, part in self._parts(array)]
        return values, np.asarray(np.any([passed.all(axis=1), *exempt], axis=0))

    def notices(self, array: NDArray[Any], familiar: Familiar, is_usual: bool = False) -> list[Notice]:
        """`is_usual` is what `Inputs.is_usual` said of the array."""
        parts = () if is_usual else self._parts(array)
        notices = [notice for preparer, part in parts for notice in preparer.notices(part)]
        if familiar is not None:
            first, *others = self.inputs.blocks
            column = "" if others else first.name or ""
            notices += Notice.about(~familiar, "unfamiliar_row", _UNFAMILIAR, column)
        return notices

    def drift(self, array: NDArray[Any]) -> Drift:
        return Drift.total(preparer.drift(part) for preparer, part in self._parts(array))

    def pieces(self, array: NDArray[Any], notices: list[Notice], is_query: bool = False) -> Iterator[Array]:
        """Measure and prepare any number of rows. After the last piece, it adds to `notices`."""
        measured, familiar = self.measure(array, is_query), None
        for rows in self.batches(measured, _PIECE_ROWS):
            piece, own = self.prepare(measured[rows], is_query)
            familiar = with_part(familiar, len(array), rows, own)
            yield piece
        notices += self.notices(measured, familiar)

    def example(self) -> NDArray[Any]:
        """One synthetic row, for `prepare`."""
        return self.measure(self.inputs.read([self.inputs.example()]))

    def example_features(self) -> Array:
        """The same row as the encoder takes it."""
        return self.prepare(self.example())[0]

    def _parts(self, array: NDArray[Any]) -> Iterator[tuple[Preparer, NDArray[Any]]]:
        return zip(self._preparers, parts_of(array, len(self._preparers)), strict=True)

    def _costs(self, array: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(sum(preparer.costs(part) for preparer, part in self._parts(array)))


def with_part(whole: Familiar, size: int, rows: slice, part: Familiar) -> Familiar:
    """`whole`, which is about `size` rows, with what was found of some of them."""
    if part is not None:
        whole = np.ones(size, bool) if whole is None else whole
        whole[rows] = part
    return whole
