"""One column of a chunk, and its cells as a model takes them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.io.origin import Origin
from dropneck.io.source import Kind
from dropneck.io.spelling import DATES, NUMBERS, Notation, Spelling, quoted
from dropneck.io.values import as_text, is_number, is_text, is_vector, to_arrow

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
