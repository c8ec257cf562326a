"""A model's inputs, column by column. A kind is told from every row, and all else from the training rows."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import Kind, Origin, listed, rows_for
from dropneck.io.field import MISSING_WORDS, Field, InferredKind, infer_kind
from dropneck.model.columns import (
    DAY,
    LARGEST,
    BooleanColumn,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    TimeColumn,
    positions_among,
)
from dropneck.model.heads import Label
from dropneck.model.inputs import Array, Embedder, Inputs
from dropneck_training.data.association import SIGNIFICANT, effect
from dropneck_training.data.categories import (
    are_codes,
    count_categories,
    holds_versions,
    spelling_notes,
)
from dropneck_training.data.privacy import names_people, number_people, without_contacts

# Each category is a feature, which costs time and invites overfitting. Only a column that is seen to bear on
# a target gets more than the first number.
USUAL_CATEGORIES, MAX_CATEGORIES = 128, 1_000

_FEW = 20  # values in a column, or rows of a value, below which a count says little
_MAX_COUNTED = 10_000  # more different texts than this, nearly one a row, are not worth comparing
_ROWS_FOR_RANGES = 2_000
_BLOCK_CELLS = 1_000_000  # of an array at a time, since it may be larger than memory
_CALLED_ID = re.compile(r"(?i:(^|[^a-z])id$|^id[^a-z]|^index$|^unnamed:? [01]$)|[a-z]I[dD]$")
_EMPTY, _CONSTANT, _ID, _TEXT = "empty", "constant", "ID-like", "free text"
_PERSONAL, _NESTED = "identifying people", "made of lists or objects"
_READERS: dict[str, Column] = {
    "boolean": BooleanColumn(name=""),
    "date": DateColumn(name="", low=0, high=0, typical=0),
    "time": TimeColumn(name="", low=0, high=0, typical=0),
}


@dataclass(frozen=True, eq=False)
class VisibleRows:
    """The training rows that a description may look at."""

    rows: Positions
    """One of each set of copies."""
    groups: Positions | None
    targets: Floats
    """As `target_evidence` gives them."""


class Schema(Protocol):
    """Inputs of one form, such as a table or an array, before the rows are split."""

    @property
    def values(self) -> NDArray[Any]:
        """(rows, any): the inputs as numbers, without IDs and free text, for telling rows apart."""

    @property
    def stamps(self) -> Mapping[str, int]:
        """The columns of `values`, by name, in which copies may differ: counters, times, batches."""

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[str]]:
        """The model's inputs, their values in every row, and notes."""


@dataclass(frozen=True, eq=False)
class ArraySchema:
    array: NDArray[Any]
    origin: Origin
    names: tuple[str, ...]
    candidates: Sequence[str]
    vector: str | None
    embedder: Embedder | None = None

    @cached_property
    def values(self) -> NDArray[Any]:
        return _flat(self._blank, self.array)

    @property
    def stamps(self) -> Mapping[str, int]:
        return {}

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[str]]:
        sample = self.values[_thinned(np.sort(train.rows))].T
        is_narrow = np.can_cast(self.array.dtype, np.float32) or not any(map(_needs_float64, sample))
        inputs = self._blank.keeping(self._blank.kept, dtype="float32" if is_narrow else "float64")
        trains = np.zeros(len(self.array), bool)
        trains[train.rows] = True
        lows, highs = np.full(len(sample), np.inf), np.full(len(sample), -np.inf)
        for rows, block in _blocks(inputs, self.array, self.origin):
            seen = block[trains[rows]]
            lows = np.minimum(lows, seen.min(axis=0, initial=np.inf))
            highs = np.maximum(highs, seen.max(axis=0, initial=-np.inf))
        kept = [
            NumberColumn(name=name, **_rounded_range(low, high, values))
            for name, low, high, values in zip(self.candidates, lows, highs, sample, strict=True)
        ]
        return inputs.keeping(kept), self.values, []

    @cached_property
    def _blank(self) -> Inputs:
        kept = tuple(NumberColumn(name=name, low=0, high=0, typical=0) for name in self.candidates)
        shape = self.array.shape[1:] if self.array.ndim > 2 else None
        return Inputs(
            source="array",
            names=self.names,
            kept=kept,
            shape=shape,
            vector=self.vector,
            embedder=self.embedder,
        )


def checked_array(inputs: Inputs, array: NDArray[Any], origin: Origin) -> NDArray[Any]:
    """Another array as a store, once every row has been found fit for `inputs`."""
    for _ in _blocks(inputs, array, origin):
        pass
    return _flat(inputs, array)


def _flat(inputs: Inputs, array: NDArray[Any]) -> NDArray[Any]:
    """A view of the array, unless columns are left out."""
    flat = array.reshape(len(array), -1)
    return flat if inputs.keeps_all else flat[:, inputs.kept_positions]


def _blocks(inputs: Inputs, array: NDArray[Any], origin: Origin) -> Iterator[tuple[slice, Array]]:
    step = rows_for(_BLOCK_CELLS, array[0].size)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        with replace(origin, numbers=origin.numbers[rows]).located():
            block = inputs.read(array[rows])
        yield rows, block


class TableSchema:
    def __init__(
        self,
        fields: Sequence[Field],
        names: tuple[str, ...],
        kinds: Mapping[str, Kind],
        required: Sequence[str],
    ) -> None:
        self._names, self._origin = names, fields[0].origin
        self._columns = [_TableColumn(each, kinds.get(each.name), each.name in required) for each in fields]
        telling = [column for column in self._columns if column.tells_rows_apart()]
        self.values = np.array([column.numbers for column in telling]).reshape(-1, len(fields[0])).T
        self.stamps = {column.name: at for at, column in enumerate(telling) if column.is_stamp()}

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[str]]:
        kept, cells, notes = [], {}, list[str]()
        left_out = defaultdict(list)
        for each in self._columns:
            column = each.describe(train, len(self._columns), notes)
            if not isinstance(column, str):
                kept.append(column)
                cells[each.name] = each.cells(column.kind)
            elif each.required:
                raise DataError(f"--require names {each.name!r}, which is {column}: no value in it repeats")
            else:
                left_out[column].append(each.name)
        for reason, names in left_out.items():
            notes.append(f"Left out as {reason}: {listed(names)}.{_remedy(reason, names[0])}")
        if codes := [each.name for each in self._columns if each.holds_codes and each.name in cells]:
            notes.append(
                f"Read as categories, not numbers: {listed(codes)}. --kind COLUMN=number undoes that."
            )
        if not kept:
            raise DataError(" ".join(["no column is left to learn from.", *notes]))
        inputs = Inputs(source="table", names=self._names, kept=tuple(kept), dtype="float64")
        with self._origin.located():
            store = inputs.read(cells)
        if any(each.kind == "date" for each in kept) or any(
            map(_needs_float64, store[_thinned(train.rows)].T)
        ):
            return inputs, store, notes
        return inputs.keeping(kept, dtype="float32"), store.astype(np.float32), notes


class _TableColumn:
    """One column, parsed once for the search for copies and for its description."""

    numbers: Floats
    """Numbers, seconds, or a number for each category."""

    def __init__(self, field: Field, kind: Kind | None, required: bool) -> None:
        self.name, self.required, self.holds_codes = field.name, required, False
        self._field, self._is_declared = field, kind is not None
        self._fault = _NESTED if field.is_nested else None  # a reason that holds whichever rows train
        if field.is_nested:
            return
        field = replace(field)  # a copy, so that the cleaned text which it caches is freed on return
        guess = InferredKind(kind) if kind else infer_kind(field)
        self._remark = guess.remark
        self._kind, self._cells = self._parsed(field, guess.kind)
        if self._kind != "category":
            self.numbers = _READERS[self._kind].read(self._cells) if self._kind in _READERS else self._cells
            return
        cells = self._cells.tolist()
        if not (required or kind) and len(field.text.unique()) > max(_MAX_COUNTED, 0.9 * len(cells)):
            self._fault = _scattered(_thinned(self._cells).tolist())
            return
        self._counts = count_categories(cells)
        positions = positions_among(cells, self._counts)
        self.numbers = np.where(positions < 0, np.nan, positions)

    def _parsed(self, field: Field, kind: Kind) -> tuple[Kind, NDArray[Any]]:
        try:
            cells = field.cells(kind)
        except DataError as error:
            # Telephone numbers come in too many styles to be read as numbers.
            cells = field.cells("category")
            if not self._is_declared and names_people(self.name, count_categories(cells.tolist())):
                return "category", cells
            raise DataError(
                f"{error}. To train without this column, --ignore it; --kind reads it another way"
            ) from None
        self.holds_codes = kind == "number" and not self._is_declared and holds_versions(field, cells)
        return ("category", field.cells("category")) if self.holds_codes else (kind, cells)

    def cells(self, kind: Kind | Literal["text"]) -> NDArray[Any]:
        return self._cells if kind == self._kind else replace(self._field).cells(kind)

    def tells_rows_apart(self) -> bool:
        """Whether the model may read it, as far as that can be told before the rows are split."""
        if self._fault:
            return False
        if self._kind == "category":
            return self._text_fault(self._counts, len(self.numbers)) is None
        return self._number_fault(self.numbers) in (None, _CONSTANT)

    def is_stamp(self) -> bool:
        """A date, a counter, a batch's name on one stretch of rows, or what may yet be left out as an ID."""
        steps = np.diff(self.numbers)
        if self._kind == "category":
            return self._is_sparse(self._counts) or 0 < int(np.count_nonzero(steps)) < len(self._counts)
        if self._kind == "date" or bool(steps.any() and (steps >= 0).all()):
            return True
        is_fractional = self._kind == "number" and (self.numbers != self.numbers.round()).any()
        return not is_fractional and len(np.unique(self.numbers)) > 0.9 * len(self.numbers)

    def describe(self, train: VisibleRows, columns: int, notes: list[str]) -> Column | str:
        """The manifest's entry, or in a word or two why there is none. `columns` is the table's width."""
        if self._fault:
            return self._as_presence(train, self._fault, notes)
        if self._kind == "category":
            return self._as_categories(train, notes)
        numbers = self.numbers[train.rows]
        fault = self._number_fault(numbers)
        if fault in (None, _ID) and self._kind == "number" and not self._is_declared:
            self.holds_codes = self._are_codes(train, columns)
            if self.holds_codes and not isinstance(column := self._as_categories(train, notes), str):
                return column
            self.holds_codes = False
        if fault:
            return self._as_presence(train, fault, notes)
        present = numbers[~np.isnan(numbers)].clip(-LARGEST, LARGEST)
        common: dict[str, Any] = {"name": self.name, "has_gaps": len(present) < len(numbers)}
        if self._kind == "boolean":
            return BooleanColumn(**common)
        unit = {"date": DAY, "time": 60}.get(self._kind, 1)
        common |= _rounded_range(present.min(), present.max(), _thinned(present), unit)
        if self._kind == "time":
            return TimeColumn(**common)
        if self._kind == "date":
            return DateColumn(style=self._field.style("date"), **common)
        return NumberColumn(floor=_floor(present.min()), style=self._field.style("number"), **common)

    def _are_codes(self, train: VisibleRows, columns: int) -> bool:
        numbers, rows = self.numbers[train.rows], np.arange(len(train.rows))
        if train.groups is not None:  # a patient's weight on ten visits has not recurred ten times
            levels = np.unique(numbers, return_inverse=True)[1]
            rows = np.unique(train.groups * len(numbers) + levels, return_index=True)[1]
        if not are_codes(self.name, numbers[rows], train.targets[rows], columns):
            return False
        # Too many to be categories: as numbers, neighbouring postcodes at least stay neighbours.
        counts = np.unique(numbers, return_counts=True)[1]
        return bool(np.sort(counts)[-MAX_CATEGORIES:].sum() > counts.sum() / 2)

    def _number_fault(self, numbers: Floats) -> str | None:
        present = numbers[~np.isnan(numbers)]
        if not len(present):
            return _EMPTY
        if self.required:
            return None
        if len(present) == len(numbers) and present.min() == present.max():
            return _CONSTANT
        if self._kind != "number" or (present != present.round()).any() or np.isinf(present).any():
            return None
        if not self._is_declared and _is_identifier(self.name, present):
            return _ID
        return _PERSONAL if not self._is_declared and number_people(self.name, present) else None

    def _text_fault(self, counts: Mapping[Label, int], rows: int) -> str | None:
        if not counts:
            return _EMPTY
        present, repeated = sum(counts.values()), [count for count in counts.values() if count > 1]
        scattered = _scattered(list(counts))
        if not repeated or self.required:
            return None if repeated else scattered
        if len(counts) == 1 and present == rows:
            return _CONSTANT
        if names_people(self.name, counts):
            return _PERSONAL
        is_scattered = len(counts) > max(_FEW, present / 2) or sum(repeated[:MAX_CATEGORIES]) < present / 10
        is_remark = sum(repeated) < present / 2 < rows / 4  # seldom filled in, and then seldom alike
        is_prose = _mean_words(list(counts)) > 4 and len(repeated) <= len(counts) * 2 / 3
        return scattered if (is_scattered or is_remark or is_prose) and not self._is_declared else None

    def _is_sparse(self, counts: Mapping[Label, int]) -> bool:
        is_called_id = bool(_CALLED_ID.search(self.name))
        return len(counts) > USUAL_CATEGORIES and (is_called_id or max(counts.values()) < _FEW)

    def _as_categories(self, train: VisibleRows, notes: list[str]) -> Column | str:
        cells = self.cells("category")[train.rows].tolist()
        counts = count_categories(cells, lambda: (np.arange(len(cells)), train.targets))
        # A value seen once teaches nothing, and may be someone's name.
        repeated = [label for label, count in counts.items() if count > 1][:MAX_CATEGORIES]
        kept = repeated if self.required else without_contacts(self.name, repeated)
        fault = self._text_fault(counts, len(cells)) or (None if kept else _PERSONAL)
        if not fault and len(kept) > USUAL_CATEGORIES:
            matters = effect(positions_among(cells, kept), train.targets).p < SIGNIFICANT
            is_wanted = self.required or self._is_declared
            fault = _ID if self._is_sparse(counts) and not (matters or is_wanted) else None
            kept = kept if matters or is_wanted else kept[:USUAL_CATEGORIES]
        if fault:
            return self._as_presence(train, fault, notes)
        notes += spelling_notes(self.name, cells, kept)
        if self._remark:
            notes.append(f"The column {self.name!r} is read as categories, because {self._remark}.")
        texts = (str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in kept)
        has_gaps = sum(counts.values()) < len(cells)
        return CategoryColumn(name=self.name, has_gaps=has_gaps, categories=tuple(texts))

    def _as_presence(self, train: VisibleRows, fault: str, notes: list[str]) -> Column | str:
        """A column whose values are of no use may still tell something by having one."""
        if fault in (_EMPTY, _CONSTANT, _NESTED):
            return fault
        field = replace(self._field)
        is_filled = np.asarray(field.filled.is_valid(), np.intp)
        if not self.required and effect(is_filled[train.rows], train.targets).p > 10 * SIGNIFICANT:
            return fault
        if is_filled[train.rows].all():
            return fault
        remedy = _remedy(fault, self.name)
        notes.append(f"The model reads only whether {self.name!r} is filled in, since it is {fault}.{remedy}")
        blanks = field.cells("category")[train.rows[is_filled[train.rows] == 0]].tolist()
        words = [str(each) for each in count_categories(blanks) if str(each).lower() in MISSING_WORDS]
        return CategoryColumn(
            name=self.name, has_gaps=None in blanks, categories=tuple(words), has_other=True
        )


def _remedy(fault: str, column: str) -> str:
    return f" To learn from the text instead, use --text {shlex.quote(column)}." if fault == _TEXT else ""


def _mean_words(texts: Sequence[Any]) -> float:
    return float(np.mean([len(str(text).split()) for text in texts[:_ROWS_FOR_RANGES]]))


def _scattered(texts: Sequence[Any]) -> str:
    """What to call a column whose texts seldom repeat."""
    return _TEXT if _mean_words(texts) > 3 else _ID


def _is_identifier(name: str, numbers: Floats) -> bool:
    """Whole numbers that are called an ID and seldom repeat, or that count the rows."""
    distinct = len(np.unique(numbers))
    if _CALLED_ID.search(name):
        return distinct > min(USUAL_CATEGORIES, len(numbers) / 2)
    if distinct < max(len(numbers), _FEW):
        return False
    low, high = numbers.min(), numbers.max()
    tells_time = 1700 <= low < high <= 2200 or 1e9 <= low < high <= 4e9  # years, or seconds since 1970
    return name.endswith("ID") or bool(high - low < 1.5 * distinct and not tells_time)


def _thinned(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: math.ceil(len(values) / _ROWS_FOR_RANGES)]


def _rounded_range(low: float, high: float, sample: NDArray[Any], unit: float = 1) -> dict[str, Any]:
    """Bounds rounded outward and a rounded middle, so that a manifest holds no one's exact value.

    Each keeps one significant digit of the spread, and whole numbers of `unit` stay whole.
    """
    low, high = max(float(low), -LARGEST) / unit, min(float(high), LARGEST) / unit
    ordered = np.sort(sample.astype(np.float64)) / unit
    finest = 1 if (ordered == np.round(ordered)).all() else 1e-40
    lower, middle, upper = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    digits = _digits(max(high - low or abs(high) or 1, finest))
    step = 10.0**-digits
    bottom = max(min(round(math.floor(low / step) * step, digits), low), -LARGEST)
    top = min(max(round(math.ceil(high / step) * step, digits), high), LARGEST)
    typical = round(middle, _digits(max(upper - lower, finest)) if upper > lower else digits)
    return {"low": bottom * unit, "high": top * unit, "typical": min(max(typical, bottom), top) * unit}


def _floor(least: float) -> float:
    """A tenth of the least value, cut to one figure; 0 unless it is positive."""
    if least <= 0:
        return 0.0
    figures, exponent = f"{least:.12e}".split("e")
    return float(f"{figures[0]}e{int(exponent) - 1}")


def _needs_float64(numbers: NDArray[Any]) -> bool:
    """Whether float32 merges more values than chance does, or rounds whole numbers such as timestamps."""
    values = np.unique(numbers[np.abs(numbers) <= LARGEST].astype(np.float64))
    narrow = values.astype(np.float32)
    if (values == np.round(values)).all() and np.count_nonzero(narrow != values) > len(values) / 4:
        return True
    return bool(np.count_nonzero(np.diff(narrow)) + 1 < 0.99 * len(values))


def _digits(spread: float) -> int:
    return -math.floor(math.log10(spread))
