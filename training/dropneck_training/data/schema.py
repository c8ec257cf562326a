"""Describing a model's inputs. A column's kind is inferred from all rows, and the rest from training rows."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import Chunk, Features, Origin, ReadOptions, Source, rows_for
from dropneck.io.field import Field
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array, ColumnsBlock, Inputs, Ranges, Rows, VectorBlock
from dropneck_training.data.association import input_evidence
from dropneck_training.data.copies import find_copies
from dropneck_training.data.description import VisibleRows, describe_column, summary_findings
from dropneck_training.data.ranges import alike_rows, needs_float64, rounded_range, thinned
from dropneck_training.data.splits import Split
from dropneck_training.data.table_column import Reason, TableColumn

_MIN_REPEATED_SHARE = 0.03  # of the rows; if fewer repeat an identifier, they hardly move a score
_PIECE_CELLS = 1_000_000  # of an array at a time, since it may be larger than memory


class RowReader(Protocol):
    """The interface that `Features` and `CodedRows` share."""

    source: Source
    names: list[str]

    def rows(self, chunk: Chunk) -> Rows: ...


class Schema(ABC):
    """Inputs of one form, such as a table or an array, before the rows are split.

    Training learns from features, and never calls a block's `prepare`. So where a block needs that step, as a
    text does, its schema takes it for all the rows.
    """

    shows_copies = True
    """Whether equal features mean that one row copies another."""

    @property
    @abstractmethod
    def values(self) -> NDArray[Any]:
        """The (rows, columns) of numbers that are compared to find copies. Identifiers are left out."""

    @abstractmethod
    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        """Describe the inputs from the `train` rows. Also return every row's features, and any notes."""

    def copies(self, rows: Split) -> Positions | None:
        """For each of the `rows` of `values`, the first that it copies; `None` if there are no copies."""
        return find_copies([rows], list(self.stamps.values()))

    def open_test(self, data: Any, inputs: Inputs, options: ReadOptions) -> RowReader:
        return Features.open(data, inputs, options)

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        """The features of other rows, such as those of --test, for the `inputs` that `describe` gave."""
        with origin.located():
            return inputs.read(rows)

    @property
    def cells(self) -> Mapping[str, NDArray[Any]]:
        """The raw texts and pictures by kind, for `Split.cells`."""
        return {}

    @property
    def stamps(self) -> Mapping[str, int]:
        """The columns of `values`, by name, in which copies may differ: counters, times, batches."""
        return {}

    def identifier(self, rows: Positions, targets: Floats) -> Field | None:
        """A column that names what several of the `rows` belong to, such as a customer."""
        return None

    def date(self, rows: Positions, y: Floats) -> tuple[str, Floats] | None:
        """The name of an input that says when each of the `rows` arose, and its values."""
        return None


@dataclass(frozen=True, eq=False)
class ArraySchema(Schema):
    array: NDArray[Any]
    origin: Origin
    _: KW_ONLY
    candidates: Sequence[str] | None = None
    """The values that a model may read, such as `x3`. `None` is all of them."""
    vector: str | None = None
    """The table's column that held the array, if one did."""

    @cached_property
    def values(self) -> NDArray[Any]:
        return _flat(Inputs(blocks=(self._blank,)), self.array)

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        return Inputs(blocks=(self.block(train.rows),)), self.values, []

    def block(self, train: Positions) -> VectorBlock:
        """The block, with the precision and ranges of the `train` rows. This also validates every row."""
        sample = self.values[thinned(np.sort(train))].T
        is_narrow = np.can_cast(self.array.dtype, np.float32) or not any(map(needs_float64, sample))
        block = self._blank.changed(dtype="float32" if is_narrow else "float64")
        trains = np.zeros(len(self.array), bool)
        trains[train] = True
        lows, highs = np.full(len(sample), np.inf), np.full(len(sample), -np.inf)
        for rows, piece in _pieces(Inputs(blocks=(block,)), self.array, self.origin):
            seen = piece[trains[rows]]
            lows = np.minimum(lows, seen.min(axis=0, initial=np.inf))
            highs = np.maximum(highs, seen.max(axis=0, initial=-np.inf))
        rounded = list(map(rounded_range, lows, highs, sample, alike_rows(sample.T).T))
        ranges = Ranges(**{field: tuple(each[field] for each in rounded) for field in Ranges.model_fields})
        return block.changed(ranges=ranges)

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        """An array is checked piece by piece and not copied, since it may be larger than memory."""
        if not isinstance(rows, np.ndarray):
            return super().read_test(inputs, rows, origin, findings)
        for _ in _pieces(inputs, rows, origin):
            pass
        return _flat(inputs, rows)

    @cached_property
    def _blank(self) -> VectorBlock:
        """The block before its ranges are known."""
        unknown = Ranges(low=(0,), high=(0,), typical=(0,))
        whole = VectorBlock(name=self.vector, shape=self.array.shape[1:], ranges=unknown)
        if self.candidates is None:
            return whole
        positions = {name: at for at, name in enumerate(whole.names)}
        return whole.keeping([positions[name] for name in self.candidates])


def vector_block(train: Array) -> VectorBlock:
    """Describe an array of training vectors as an input block."""
    return ArraySchema(train, Origin(None, "row", range(len(train)))).block(np.arange(len(train)))


def _flat(inputs: Inputs, array: NDArray[Any]) -> NDArray[Any]:
    """A view of the array, unless columns are left out."""
    flat = array.reshape(len(array), -1)
    return flat if inputs.keeps_all else flat[:, inputs.kept_positions]


def _pieces(inputs: Inputs, array: NDArray[Any], origin: Origin) -> Iterator[tuple[slice, Array]]:
    step = rows_for(_PIECE_CELLS, array[0].size)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        with replace(origin, numbers=origin.numbers[rows]).located():
            piece = inputs.read(array[rows])
        yield rows, piece


class TableSchema(Schema):
    def __init__(self, columns: Sequence[TableColumn], names: tuple[str, ...], origin: Origin) -> None:
        self._names, self._origin, self._all = names, origin, columns
        self._columns = [column for column in columns if not column.role.is_ignored]
        self._telling = [column for column in self._columns if column.tells_rows_apart()]

    @cached_property
    def values(self) -> NDArray[Any]:
        return np.array([each.numbers for each in self._telling]).reshape(-1, len(self._origin.numbers)).T

    @cached_property
    def stamps(self) -> Mapping[str, int]:
        return {column.name: at for at, column in enumerate(self._telling) if column.is_stamp()}

    def identifier(self, rows: Positions, targets: Floats) -> Field | None:
        candidates = [column for column in self._all if column.repeated_share >= _MIN_REPEATED_SHARE]
        if not candidates:
            return None
        some, inputs = input_evidence(self._attributes(candidates), rows)
        targets = targets[rows.searchsorted(some)]
        merits = {each: merit for each in candidates if (merit := each.merit_as_group(some, inputs, targets))}
        return max(merits, key=merits.__getitem__).as_groups() if merits else None

    def _attributes(self, candidates: Sequence[TableColumn]) -> NDArray[Any]:
        """The `values` that may be the same in all the rows of one identifier."""
        steady = [
            at for at, each in enumerate(self._telling) if each.name not in self.stamps or each in candidates
        ]
        return self.values[:, steady]

    def date(self, rows: Positions, y: Floats) -> tuple[str, Floats] | None:
        """Of several dates, choose the one along which the targets change least, since it leaks the most."""
        dates = {each.name: times[rows] for each in self._telling if (times := each.as_times()) is not None}
        if len(dates) < 2:
            return next(iter(dates.items()), None)
        shuffled = np.random.default_rng(0).permutation(len(rows))
        orders = {name: shuffled[np.argsort(times[shuffled], kind="stable")] for name, times in dates.items()}
        name = min(dates, key=lambda name: np.square(np.diff(y[orders[name]], axis=0)).sum())
        return name, dates[name]

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        found, notes = self.usable(train)
        if found is None:
            raise DataError(" ".join(["no column is left to learn from.", *(each.message for each in notes)]))
        return *found, notes

    def usable(self, train: VisibleRows) -> tuple[tuple[Inputs, Array] | None, list[Finding]]:
        """Do what `describe` does, but return `None` in place of an error if every column is left out."""
        kept, cells, notes, codes = [], {}, list[Finding](), []
        left_out = defaultdict(list)
        for each in self._columns:
            column = describe_column(each, train, len(self._columns), notes)
            if isinstance(column, Reason):
                left_out[column].append(each.name)
                continue
            kept.append(column)
            cells[each.name] = each.cells(column.kind)
            if each.is_read_as_codes(column):
                codes.append(each.name)
        notes += summary_findings(left_out, codes)
        if not kept:
            return None, notes
        block = ColumnsBlock(columns=tuple(kept), dtype="float64")
        inputs = Inputs(blocks=(block,), columns=self._names)
        with self._origin.located():
            store = inputs.read(cells)
        return narrowed(inputs, store, store[thinned(train.rows)]), notes


def narrowed(inputs: Inputs, rows: Array, sample: Array) -> tuple[Inputs, Array]:
    """A table's inputs and rows in float32, unless the `sample` of those rows needs their float64."""
    if any(each.kind == "date" for each in inputs.kept) or any(map(needs_float64, sample.T)):
        return inputs, rows
    return inputs.changed(blocks=(inputs.blocks[0].changed(dtype="float32"),)), rows.astype(np.float32)
