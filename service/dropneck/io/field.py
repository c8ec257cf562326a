"""One column of a chunk: its kind, and its cells as a model takes them."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.io.parsing import DATES, NUMBERS, Notation, Spelling, quoted
from dropneck.io.places import Origin
from dropneck.io.source import Kind

_REFUSALS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_vector(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)))


def to_arrow(cells: Sequence[Any] | NDArray[Any]) -> pa.Array:
    """Cells of one type keep it, and a mixture becomes text."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiubMm":
        return pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if isinstance(cells, np.ndarray):
        cells = (np.strings.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells).tolist()
    types = set(map(type, cells)) - {type(None)}
    if float in types and not types <= {int, float}:  # NaN is pandas' gap in a column of any type
        cells = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    # Arrow would take more mixtures than these, by reading true as 1 and cutting the time from a date.
    if len(types) <= 1 or types == {int, float}:
        for kind in (None, pa.uint64()) if types == {int} else (None,):
            try:
                return pa.array(cells, kind, from_pandas=True)
            except _REFUSALS:
                continue
    return _spelled(cells)


def as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException:
        return _spelled(values.to_pylist()).cast(pa.large_string())


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """One column from its chunks, whose types may differ."""
    if len(parts) == 1:
        return parts[0]
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    try:
        tables = [pa.table({"": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
    except pa.ArrowException:
        return pa.concat_arrays([as_text(part) for part in parts])


def _spelled(cells: Iterable[Any]) -> pa.Array:
    text = [None if cell is None else str(cell).encode(errors="replace") for cell in cells]
    return pa.array(text, pa.string())


GAP_WORDS = (
    *("na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "\\n", "?", "-", "--", "–", "—", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
"""What stands for a missing number, date or boolean, in any letter case. In text, only a blank does."""

_GAPS = pa.array(["", *GAP_WORDS])
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False, None: None}


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    values: pa.Array
    """As the file stores them."""
    origin: Origin
    spelling: Spelling = field(default_factory=Spelling)
    untyped: bool = False
    """Whether the file's format knows only text, so that `7` is a number although it arrives as text."""

    @classmethod
    def of(cls, name: str, cells: Sequence[Any] | NDArray[Any], origin: Origin) -> Self:
        return cls(name, to_arrow(cells), origin)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(self.values.type))

    def cells(self, kind: Kind) -> NDArray[Any]:
        """`float64` with NaN for gaps, `datetime64` with NaT, or booleans and categories with `None`."""
        if self.is_nested:
            raise self.origin.error("expected one value a cell, got a list or an object", column=self.name)
        return {
            "number": self._numbers,
            "date": self._dates,
            "boolean": self._booleans,
            "category": self._categories,
        }[kind]()

    def labels(self) -> NDArray[np.object_]:
        """Classes in their own type and spelling, with `None` for gaps."""
        if not is_text(self._plain.type):
            return self.cells("category")
        words = pc.unique(self.filled).drop_null()
        is_boolean = pc.all(pc.is_in(pc.utf8_lower(words), pa.array(["true", "false"]))).as_py()
        if not (is_boolean or NUMBERS.readable(words).all()):
            return _objects(pc.if_else(pc.is_in(self.text, pa.array(["", "?", "#N/A"])), None, self.text))
        typed = _literals(words.to_pylist()) if self.untyped else None
        return _objects(self.filled, typed)

    @cached_property
    def vector_length(self) -> int:
        """The length that nearly all the cells have, if they are lists of numbers; and otherwise 0."""
        if not is_vector(self.values.type):
            return 0
        lengths = np.sort(self._lengths())
        usual = int(lengths[len(self) // 2])
        return usual if (lengths != usual).sum() <= max(1, len(self) // 10) else 0

    def matrix(self, width: int | None = None) -> NDArray[Any]:
        """A column of vectors as (rows, `width`). The usual length is the default."""
        if not is_vector(self.values.type):
            raise self.origin.error("expected a list of numbers in every cell", column=self.name)
        lengths = self._lengths()
        width = width or self.vector_length or int(lengths[0])
        if (lengths != width).any():
            row = int((lengths != width).argmax())
            raise self.origin.error(f"expected {width} numbers, got {lengths[row]}", row, self.name)
        flat: NDArray[Any] = self.values.flatten().to_numpy(zero_copy_only=False)
        return flat.reshape(len(self), width)

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, without the spaces around them."""
        return pc.utf8_trim_whitespace(as_text(self._plain))

    @cached_property
    def filled(self) -> pa.Array:
        """`text`, with null for a blank and for every word that stands for a gap."""
        return pc.if_else(pc.is_in(pc.ascii_lower(self.text), _GAPS), None, self.text)

    @cached_property
    def _plain(self) -> pa.Array:
        return self.values.dictionary_decode() if pa.types.is_dictionary(self.values.type) else self.values

    def _lengths(self) -> NDArray[Any]:
        return np.asarray(pc.list_value_length(self.values).fill_null(0))

    def _parsed(self, notation: Notation) -> NDArray[np.float64]:
        with self.origin.located():
            return self.spelling.read(notation, self.filled, self.name)

    def _numbers(self) -> NDArray[Any]:
        if pa.types.is_duration(self._plain.type):
            return np.asarray(np.asarray(self._plain) / np.timedelta64(1, "s"))
        if is_number(self._plain.type):
            return np.asarray(self._plain.cast(pa.float64(), safe=False))
        return self._parsed(NUMBERS)

    def _dates(self) -> NDArray[Any]:
        if pa.types.is_timestamp(self._plain.type) or pa.types.is_date(self._plain.type):
            return np.asarray(self._plain)
        return self._parsed(DATES).astype("datetime64[us]")

    def _booleans(self) -> NDArray[Any]:
        words = pc.ascii_lower(self.filled)
        known = np.asarray(pc.is_in(words, pa.array(list(_BOOLEANS))))
        if not known.all():
            row = int(known.argmin())
            problem = f"{quoted(self.text, row)} is neither true nor false; correct the cell, or empty it"
            raise self.origin.error(problem, row, self.name)
        return _objects(words, _BOOLEANS)

    def _categories(self) -> NDArray[Any]:
        kind = self._plain.type
        if pa.types.is_floating(kind):
            return _objects(pa.array(self._numbers(), from_pandas=True))
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return _objects(self._plain)
        return _objects(pc.if_else(pc.equal(self.text, ""), None, self.text))


def _objects(values: pa.Array, meanings: dict[Any, Any] | None = None) -> NDArray[np.object_]:
    """Python values, made once for each distinct cell."""
    coded = values.dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    objects = np.array([*(map(meanings.get, distinct) if meanings else distinct), None], dtype=object)
    cells: NDArray[np.object_] = objects[coded.indices.fill_null(-1).to_numpy()]
    return cells


def _literals(words: list[str]) -> dict[str, Any] | None:
    """The words as numbers or booleans, if that loses no spelling: `7` and `true`, but not `07` or `+1`."""
    try:
        values = {word: json.loads(word) for word in words}
    except ValueError:
        return None
    exact = all(json.dumps(value) == word and abs(value) < 2**63 for word, value in values.items())
    return values if exact else None


_SAMPLE = 500
_FEW_LEVELS = 20
_MEASURE = re.compile(r"-?[$€£¥₹]? ?-?\d[\d.,]* ?(?P<unit>[^\d\s.,:_-]{0,8})")


@dataclass(frozen=True)
class Inference:
    kind: Kind
    remark: str | None = None
    """Why a column that is mostly numbers or dates was taken as categories."""


def infer_kind(field: Field) -> Inference:
    """A few odd cells among numbers or dates leave the kind as it is, so that reading them is an error."""
    stored = field.values.type
    if pa.types.is_dictionary(stored):
        return Inference("category")
    if is_number(stored) or pa.types.is_duration(stored):
        return Inference("number")
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return Inference("date")
    words = field.filled.drop_null()
    if not len(words):
        return Inference("number")
    if pc.all(pc.is_in(pc.ascii_lower(words), pa.array(["true", "false"]))).as_py():
        return Inference("boolean")
    sample = words.take(np.random.default_rng(0).choice(len(words), min(len(words), _SAMPLE), replace=False))
    if NUMBERS.readable(sample).mean() >= 0.5:
        return Inference("category") if _are_codes(words) else _mostly("number", NUMBERS, words)
    if DATES.readable(sample).mean() >= 0.5:
        return _mostly("date", DATES, words)
    return Inference("number" if _are_measures(sample) else "category")


def _are_codes(words: pa.Array) -> bool:
    """Leading zeros mark a code, such as a postcode, and not an amount."""
    if not pc.any(pc.starts_with(words, "0")).as_py() or not pc.all(pc.ascii_is_decimal(words)).as_py():
        return False
    return bool(pc.any(pc.match_substring_regex(words, r"^0\d")).as_py())


def _mostly(kind: Kind, notation: Notation, words: pa.Array) -> Inference:
    odd = words.filter(~notation.readable(words))
    if not len(odd):
        return Inference(kind)
    are_few = len(odd) <= len(words) / 10 or len(pc.unique(odd)) <= 3
    if are_few and not (len(odd) > 1 and _has_few_levels(words)):
        return Inference(kind)
    return Inference("category", f"{quoted(odd, 0)} is not {notation.noun}")


def _has_few_levels(words: pa.Array) -> bool:
    """As in 1, 2, 3+."""
    return len(pc.unique(words)) <= min(_FEW_LEVELS, len(words) / 3)


def _are_measures(words: pa.Array) -> bool:
    """Many different numbers with one unit or currency, which as categories would be lost."""
    units = [match["unit"] for match in map(_MEASURE.fullmatch, words.to_pylist()) if match]
    return len(units) >= 0.9 * len(words) and len(set(units)) <= 2 and not _has_few_levels(words)
