"""From checked rows to the encoder's input: each block's own steps, and the test for unfamiliar rows."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.model.folder import ModelFiles
from dropneck.model.inputs import Array, Drift, Inputs, Notice, joined, parts_of
from dropneck.model.inputs.batches import batches
from dropneck.model.inputs.block import Preparer
from dropneck.model.routing import Router
from dropneck.model.session import Session

Familiar = NDArray[np.bool_] | None
"""For each row, whether it looks like the training rows. `None` if all do, or if the model cannot tell."""

_PIECE_ROWS = 1024
_UNFAMILIAR = "the row is unlike those that the model was trained on, so its answer may be wrong"


class Preprocessor:
    """`measure` takes what `Inputs.read` gave, and the other methods take what `measure` gave."""

    def __init__(
        self, inputs: Inputs, files: ModelFiles, device: str, threads: int, detector: Session | None
    ) -> None:
        preparers = [block.open(files, device, threads) for block in inputs.blocks]
        self.inputs, self._preparers = inputs, preparers
        self._summaries = {
            at: block.summary.open(files, block.width)
            for at, block in enumerate(inputs.blocks)
            if block.summary
        }
        self._routers = [Router(each) for each in preparers]
        self.detector = Router(detector) if detector else None
        self.has_costs = any(each.has_costs for each in preparers)
        """Whether rows are slow to prepare, as texts are. If not, `measure` does nothing, and all cost 0."""

    @property
    def stages(self) -> dict[str, Router[Any] | None]:
        """Each block's preparer and the detector, under names for the log."""
        labels = (f"input {block.name}" for block in self.inputs.blocks)
        return {**dict(zip(labels, self._routers, strict=True)), "detector": self.detector}

    def with_gpu(self, on_gpu: "Preprocessor", most_rows: int) -> Self:
        """A copy that gives each stage of `on_gpu` the batches that it runs faster."""
        routed = copy(self)
        parts = zip(self._routers, on_gpu._parts(self.example()), strict=True)
        routed._routers = [_with_gpu(router, gpu, row, most_rows) for router, (gpu, row) in parts]
        if self.detector and on_gpu.detector:
            row = self.example_features()
            routed.detector = self.detector.with_gpu(on_gpu.detector.default, _detect, row, most_rows)
        return routed

    def measure(self, array: NDArray[Any], is_query: bool = False) -> NDArray[Any]:
        """Do what it takes to know each row's cost, such as tokenising its text."""
        if not self.has_costs:
            return array
        return joined([preparer.measure(part, is_query) for preparer, part in self._parts(array)])

    def cost(self, array: NDArray[Any]) -> int:
        """The work of preparing all the rows, in tokens or in steps that take about as long."""
        return sum([_cost(preparer, part) for preparer, part in self._parts(array) if preparer.has_costs])

    def batches(self, array: NDArray[Any], most_rows: int, most_cost: int) -> Iterator[slice]:
        """Runs of rows that each take a bounded time to prepare."""
        costs = sum(preparer.costs(part) for preparer, part in self._parts(array))
        return batches(np.asarray(costs), most_rows, most_cost)

    def prepare(self, array: NDArray[Any], is_query: bool = False) -> tuple[Array, Familiar]:
        """The encoder's input, and which rows are familiar. A query is never called unfamiliar."""
        parts = zip(self._routers, parts_of(array, len(self._routers)), strict=True)
        prepared = [_for_part(router, part).prepare(part, is_query) for router, part in parts]
        for at, summary in self._summaries.items():
            prepared[at] = summary(prepared[at])
        values = np.asarray(prepared[0] if len(prepared) == 1 else np.hstack(prepared), self.inputs.dtype)
        if self.detector is None or is_query:
            return values, None
        passed = _detect(self.detector.for_size(len(values)), values)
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
        """Measure and prepare any number of rows. After the last piece, it adds to `notices`.

        A piece is large enough to fill a GPU. On the CPU, an embedder cuts it into smaller runs itself.
        """
        measured, familiar = self.measure(array, is_query), None
        for start in range(0, len(array), _PIECE_ROWS):
            rows = slice(start, start + _PIECE_ROWS)
            try:
                piece, own = self.prepare(measured[rows], is_query)
            except RowError as error:
                raise error.after(start) from None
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


def _with_gpu(router: Router[Preparer], gpu: Preparer, row: NDArray[Any], most_rows: int) -> Router[Preparer]:
    """Only a slow preparer, such as an embedder, can gain from a GPU. Its batches are sized by their cost."""
    if not gpu.has_costs:
        return router
    cost = _cost(gpu, row)
    return router.with_gpu(gpu, lambda preparer, part: preparer.prepare(part, False), row, most_rows, cost)


def _for_part(router: Router[Preparer], part: NDArray[Any]) -> Preparer:
    return router.for_size(_cost(router.default, part)) if router.gpu else router.default


def _cost(preparer: Preparer, part: NDArray[Any]) -> int:
    return int(sum(preparer.costs(part).tolist()))  # for a few rows, numpy's own sum takes longer


def _detect(detector: Session, values: Array) -> NDArray[np.bool_]:
    return detector.run(["passed"], values)[0]


def with_part(whole: Familiar, size: int, rows: slice, part: Familiar) -> Familiar:
    """Write `part`, which describes `rows`, into `whole`, which describes all `size` rows."""
    if part is not None:
        whole = np.ones(size, bool) if whole is None else whole
        whole[rows] = part
    return whole
