"""One column of a chunk: its Arrow array, its kind, and its cells as a model takes them."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.io.parsing import DATES, NUMBERS, POINT, TIMES, Notation, Styles, quoted
from dropneck.io.picture_cells import picture_cells
from dropneck.io.places import Origin
from dropneck.model.columns import DAY, Kind, is_missing
from dropneck.model.pictures import as_file, is_image

MISSING_WORDS = (
    *("na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "\\n", "?", "-", "--", "–", "—", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
"""What stands for a missing number, date, time or boolean, in any letter case. In text, only a blank does."""

_MISSING = pa.array(["", *MISSING_WORDS])
_BOOLEANS: dict[str | None, bool | None] = {
    **dict.fromkeys(["true", "yes", "1", "1.0"], True),
    **dict.fromkeys(["false", "no", "0", "0.0"], False),
    None: None,
}
_SAMPLE = 500
_FEW_LEVELS = 20
_MEASURE = re.compile(r"-?[$€£¥₹]? ?-?\d[\d.,]* ?(?P<unit>[^\d\s.,:_-]{0,8})")
_VECTOR = re.compile(r"[\[{]\s*+([-+.\deE]++[,\s]++)+[-+.\deE]++\s*+[\]}]")
_NUMPY_TYPE = r"np\.\w+\(|\)"  # around each number of a printed list, as in [np.float32(0.1), …]


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    values: pa.Array
    """As the file stores them."""
    origin: Origin
    styles: Styles = field(default_factory=Styles)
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

    def cells(self, kind: Kind | Literal["text", "picture"]) -> NDArray[Any]:
        """`float64`, `datetime64`, `timedelta64` or objects; NaN, NaT or `None` if missing."""
        if kind == "picture":
            return picture_cells(self.filled if is_text(self._plain.type) else self._plain, self.origin)
        if self.is_nested:
            raise self.origin.error("expected one value a cell, got a list or an object", column=self.name)
        return {
            "number": self._numbers,
            "date": self._dates,
            "time": self._times,
            "boolean": self._booleans,
            "category": self._categories,
            "text": self._texts,
        }[kind]()

    def style(self, kind: Kind) -> Any:
        """After `cells(kind)`: the style that they showed or needed, if any, for the model to store."""
        return self.styles.settled.get((kind, self.name))

    @property
    def unit(self) -> str | None:
        """After `cells("number")`: the unit that they showed, if any, for the model to store."""
        return self.styles.units.get(self.name)

    def labels(self) -> NDArray[np.object_]:
        """Classes in their own type and spelling, with `None` for a missing one."""
        if not is_text(self._plain.type):
            return self.cells("category")
        words = pc.unique(self.filled).drop_null()
        if not (_are_booleans(words) or NUMBERS.readable(words).all()):
            return _objects(pc.if_else(pc.is_in(self.text, pa.array(["", "?", "#N/A"])), None, self.text))
        return _objects(self.filled, literals(words.to_pylist()) if self.untyped else None)

    @cached_property
    def vector_length(self) -> int:
        """The length that nearly all the cells have, if they are lists of numbers or their text; else 0."""
        is_spelled = is_text(self.values.type) and _are_vectors(self.values[:_FEW_LEVELS].to_pylist())
        if not (is_spelled or is_vector(self.values.type)):
            return 0
        lengths = np.sort(_lengths(self._lists()))
        usual = int(lengths[len(self) // 2])
        if is_spelled and usual == 2 and _has_few_levels(self.text):  # bins, such as [0, 5]
            return 0
        return usual if (lengths != usual).sum() <= max(1, len(self) // 10) else 0

    def matrix(self, width: int | None = None) -> NDArray[Any]:
        """A column of vectors as (rows, `width`). The usual length is the default."""
        if not (is_vector(self.values.type) or is_text(self.values.type)):
            raise self.origin.error("expected a list of numbers in every cell", column=self.name)
        lists = self._lists()
        lengths, flat = _lengths(lists), lists.flatten()
        width = width or self.vector_length or int(lengths[0])
        if (lengths != width).any():
            row = int((lengths != width).argmax())
            raise self.origin.error(f"expected {width} numbers, got {lengths[row]}", row, self.name)
        try:
            return np.asarray(flat.cast(pa.float64()) if is_text(flat.type) else flat).reshape(
                len(self), width
            )
        except pa.ArrowInvalid:
            at = int((~np.asarray(pc.match_substring_regex(flat, r"^-?\d+\.?\d*([eE][+-]?\d+)?$"))).argmax())
            raise self.origin.error(f"{quoted(flat, at)} is not a number", at // width, self.name) from None

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, without the spaces around them."""
        if pa.types.is_duration(self._plain.type):  # Arrow would write a count, without its unit
            return _spelled(self._plain.cast(pa.duration("us"), safe=False).to_pylist())
        try:
            return pc.utf8_trim_whitespace(self._plain.cast(pa.large_string()))
        except pa.ArrowException:
            return pc.utf8_trim_whitespace(_spelled(self._plain.to_pylist()).cast(pa.large_string()))

    @cached_property
    def filled(self) -> pa.Array:
        """`text`, with null for a blank and for every word that stands for a missing value."""
        missing = pc.is_in(pc.ascii_lower(self.text), _MISSING)
        return pc.if_else(missing, None, self.text) if missing.true_count else self.text

    @cached_property
    def _plain(self) -> pa.Array:
        return self.values.dictionary_decode() if pa.types.is_dictionary(self.values.type) else self.values

    def _lists(self) -> pa.Array:
        """The cells as lists. Text may be written as JSON, PostgreSQL or numpy writes a list."""
        if not is_text(self.values.type):
            return self.values
        text = self.filled
        if pc.ends_with(text, ")]").true_count:
            text = pc.replace_substring_regex(text, _NUMPY_TYPE, "")
        inner = pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{} \t\r\n")
        return pc.ascii_split_whitespace(inner)

    def _parsed(self, notation: Notation) -> NDArray[np.float64]:
        with self.origin.located():
            return self.styles.read(notation, self.filled, self.name)

    def _numbers(self) -> NDArray[Any]:
        if pa.types.is_duration(self._plain.type):
            return np.asarray(np.asarray(self._plain) / np.timedelta64(1, "s"))
        if pa.types.is_time(self._plain.type):  # how a sheet gives durations of less than a day
            return self._parsed(TIMES) / 1e6
        if _is_number(self._plain.type):
            return np.asarray(self._plain.cast(pa.float64(), safe=False))
        if is_text(self._plain.type) and self.style("number") == POINT:
            with suppress(pa.ArrowInvalid):  # plain numbers need no cleaning
                return np.asarray(self._plain.cast(pa.float64()))
        if not pc.match_substring(self.filled, ".").true_count:
            with suppress(pa.ArrowInvalid):  # whole numbers have no style and no unit to look for
                self.filled[:_FEW_LEVELS].cast(pa.float64())  # a long cast is slow to fail
                return np.asarray(self.filled.cast(pa.float64()))
        return self._parsed(NUMBERS)

    def _dates(self) -> NDArray[Any]:
        return np.asarray(self._plain) if _is_date(self._plain.type) else self._parsed(DATES).astype("M8[us]")

    def _times(self) -> NDArray[Any]:
        # A sheet gives a time of day as a duration, if its cell has the format [h]:mm.
        if pa.types.is_duration(self._plain.type) and not (np.abs(self._numbers() - DAY / 2) > DAY / 2).any():
            return np.asarray(self._plain)
        return self._parsed(TIMES).astype("m8[us]")

    def _booleans(self) -> NDArray[Any]:
        words = pc.ascii_lower(self.filled)
        known = np.asarray(pc.is_in(words, pa.array(list(_BOOLEANS))))
        if not known.all():
            row = int(known.argmin())
            problem = f"{quoted(self.text, row)} is neither true nor false; correct the cell, or empty it"
            raise self.origin.error(problem, row, self.name)
        return _objects(words, _BOOLEANS.get)

    def _texts(self) -> NDArray[Any]:
        return _objects(self.text)

    def _categories(self) -> NDArray[Any]:
        stored = self._plain.type
        if pa.types.is_floating(stored):
            return _objects(pa.array(self._numbers(), from_pandas=True))
        if pa.types.is_integer(stored) or pa.types.is_boolean(stored):
            return _objects(self._plain)
        return _objects(self.text, lambda text: text or None)


def _are_vectors(cells: list[str | None]) -> bool:
    bare = (re.sub(_NUMPY_TYPE, "", cell).strip() for cell in cells if cell)
    return sum(bool(_VECTOR.fullmatch(cell)) for cell in bare) >= len(cells) / 2


def _lengths(lists: pa.Array) -> NDArray[Any]:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _objects(values: pa.Array, meaning: Callable[[Any], Any] | None = None) -> NDArray[np.object_]:
    """Python values, made once for each distinct cell."""
    coded = values.dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    objects = np.array([*(map(meaning, distinct) if meaning else distinct), None], dtype=object)
    return np.asarray(objects[coded.indices.fill_null(-1).to_numpy()])


def literals(words: list[str]) -> Callable[[str], Any] | None:
    """The words as numbers or booleans, if that loses no spelling: `7` and `true`, but not `07` or `1.10`."""
    try:
        values = {word: json.loads(word) for word in words}
    except ValueError:
        return None
    exact = all(
        isinstance(value, int | float) and json.dumps(value) == word and abs(value) < 2**63
        for word, value in values.items()
    )
    return values.get if exact else None


@dataclass(frozen=True)
class InferredKind:
    kind: Kind
    remark: str | None = None
    """Why a column that is mostly numbers, dates or times was taken as categories."""


def infer_kind(field: Field) -> InferredKind:
    """The kind that most cells have. A few typos do not make a category: reading them is then an error."""
    stored = field.values.type
    if pa.types.is_dictionary(stored):
        return InferredKind("category")
    if _is_number(stored) or pa.types.is_duration(stored):
        return InferredKind("number")
    if _is_date(stored):
        return InferredKind("date")
    words = field.filled.drop_null()
    if not len(words):
        return InferredKind("number")
    if _are_booleans(words):
        return InferredKind("boolean")
    sample = words.take(np.random.default_rng(0).choice(len(words), min(len(words), _SAMPLE), replace=False))
    # On a tie the first wins, so 08:35 is a time of day unless the column also holds a duration like 25:10.
    odd_words = {
        notation: words.filter(~notation.readable(words))
        for notation in (TIMES, NUMBERS, DATES)
        if notation.readable(sample).mean() >= 0.5
    }
    if not odd_words:
        return InferredKind("number" if _are_measures(sample) else "category")
    notation = min(odd_words, key=lambda each: len(odd_words[each]))
    return InferredKind("category") if _are_codes(words) else _mostly(notation, words, odd_words[notation])


def _are_booleans(words: pa.Array) -> bool:
    return bool(pc.all(pc.is_in(pc.ascii_lower(words), pa.array(["true", "false"]))).as_py())


def _are_codes(words: pa.Array) -> bool:
    """Leading zeros mark a code, such as a postcode, and not a quantity."""
    return bool(
        pc.all(pc.ascii_is_decimal(words)).as_py() and pc.match_substring_regex(words, r"^0\d").true_count
    )


def _mostly(notation: Notation, words: pa.Array, odd: pa.Array) -> InferredKind:
    if not len(odd):
        return InferredKind(notation.kind)
    are_few = len(odd) <= len(words) / 10 or len(pc.unique(odd)) <= 3
    are_levels = len(odd) > 1 and _has_few_levels(words)  # as in 1, 2, 3+
    if are_few and not are_levels:
        return InferredKind(notation.kind)
    return InferredKind("category", f"{quoted(odd, 0)} is not {notation.noun}")


def _has_few_levels(words: pa.Array) -> bool:
    return len(pc.unique(words)) <= min(_FEW_LEVELS, len(words) / 3)


def _are_measures(words: pa.Array) -> bool:
    """Whether the cells are many different numbers with a unit, such as 12 kg, and so not categories."""
    units = [match["unit"] for match in map(_MEASURE.fullmatch, words.to_pylist()) if match]
    return len(units) >= 0.9 * len(words) and len(set(units)) <= 2 and not _has_few_levels(words)


def is_text(stored: pa.DataType) -> bool:
    return stored in (pa.string(), pa.large_string(), pa.string_view())


def is_vector(stored: pa.DataType) -> bool:
    is_list = (
        pa.types.is_list(stored) or pa.types.is_large_list(stored) or pa.types.is_fixed_size_list(stored)
    )
    return bool(
        is_list and (pa.types.is_integer(stored.value_type) or pa.types.is_floating(stored.value_type))
    )


def _is_number(stored: pa.DataType) -> bool:
    return bool(pa.types.is_integer(stored) or pa.types.is_floating(stored) or pa.types.is_decimal(stored))


def _is_date(stored: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(stored) or pa.types.is_date(stored))


def to_arrow(cells: Sequence[Any] | NDArray[Any]) -> pa.Array:
    """Cells of one type keep it, and a mixture becomes text."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiubMm":
        return pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if isinstance(cells, np.ndarray):
        cells = (np.strings.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells).tolist()
    types = set(map(type, cells)) - {type(None)}
    if not (types <= {int, float} or types <= {str}):
        cells = [None if is_missing(cell) else _as_python(cell) for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    # Arrow accepts other mixtures too, but wrongly: it reads true as 1, and cuts the time from a date.
    if len(types) <= 1 or types == {int, float}:
        for stored in (None, pa.uint64()) if types == {int} else (None,):
            with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
                return pa.array(cells, stored, from_pandas=True)
    return _spelled(cells)


def _as_python(cell: Any) -> Any:
    """Scalars of numpy and durations of pandas as Python's own, so that a value has one type and spelling.

    An image of Pillow's becomes a file's bytes.
    """
    if is_image(cell):
        return as_file(cell)
    if isinstance(cell, np.generic):
        return cell.astype(f"{cell.dtype.kind}8[us]").item() if cell.dtype.kind in "mM" else cell.item()
    return timedelta(cell.days, cell.seconds, cell.microseconds) if isinstance(cell, timedelta) else cell


def _spelled(cells: Iterable[Any]) -> pa.Array:
    def spell(cell: Any) -> bytes:
        text = str(cell)
        if isinstance(cell, float | np.floating | Decimal) and text[-4:-3] == "." and "e" not in text:
            text += "0"  # so that no style reads the number 1.125 as 1125
        return text.encode(errors="replace")

    return pa.array([None if is_missing(cell) else spell(cell) for cell in cells], pa.string())
