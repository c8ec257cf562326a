"""One column of a table, and the facts about it that do not depend on how the rows are split."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import Kind
from dropneck.io.field import Field, InferredKind, infer_kind
from dropneck.model.answers import Label
from dropneck.model.columns import (
    DAY,
    BooleanColumn,
    CategoryColumn,
    Column,
    DateColumn,
    TimeColumn,
    positions_among,
)
from dropneck_training.data.categories import count_categories, holds_versions
from dropneck_training.data.identifiers import (
    entity_evidence,
    fills_its_range,
    has_few_rows_each,
    is_called,
    is_placeholder,
    spell_times,
)
from dropneck_training.data.privacy import is_contact
from dropneck_training.data.ranges import thinned

_MIN_VALUES = 10  # a column needs this many different values to give the rows' groups or times
_PERIOD = re.compile(r"(19|20)\d\d[-/ ]?(Q\d|W?\d\d)")  # as in 2024-03 and 2024-Q1
_LIFETIME = 20 * 365 * DAY  # dates that span more, in no order, are birthdays and the like
_SAMPLE = 500  # only this many values are matched against patterns
_MAX_COUNTED = 10_000  # a column with more different texts, nearly one a row, is left out without a count
_READERS: dict[str, Column] = {
    "boolean": BooleanColumn(name=""),
    "date": DateColumn(name="", low=0, high=0, typical=0),
    "time": TimeColumn(name="", low=0, high=0, typical=0),
}


@dataclass(frozen=True)
class Reason:
    """Why a column is no input, and what a user can do about it. `{}` stands for the column."""

    what: str
    remedy: str = ""

    def remedy_for(self, names: Sequence[str]) -> str:
        return self.remedy.format(shlex.quote(names[0]) if len(names) == 1 else "COLUMN")


EMPTY = Reason("empty")
CONSTANT = Reason("constant", "--require {} keeps it.")
NESTED = Reason("made of lists or objects", "To use it, give each value a column of its own.")
NUMBERED = Reason("ID-like", "If it is a quantity, --kind {}=number keeps it.")
_RARE = Reason(
    "ID-like or rare, since few rows share each value", "--kind {}=category stores those that repeat."
)
_UNIQUE = Reason("ID-like, since no value repeats", "If it is text to learn from, use --text {}.")
_TEXT = Reason("free text", "To learn from the text instead, use --text {}.")
CONTACTS = Reason("e-mail addresses, phone or account numbers", "--require {} stores those that repeat.")


class Role(NamedTuple):
    """What the options say of a column."""

    kind: Kind | None = None
    is_required: bool = False
    is_inherited: bool = False
    """Whether `kind` comes from the --like model. Only the user's own --kind lets a model store rare text."""
    is_ignored: bool = False
    """Such a column is no input, but may still name the rows' groups."""


class TableColumn:
    """A column is parsed once, and then described anew for each set of training rows."""

    numbers: Floats
    """The cells as numbers: dates and times in seconds, and categories by their index."""

    def __init__(self, field: Field, role: Role) -> None:
        self.name, self.field, self.role = field.name, field, role
        self.is_wanted = role.is_required or (role.kind is not None and not role.is_inherited)
        self.reason = NESTED if field.is_nested else None
        """Why it is no input, if that does not depend on which rows train."""
        if field.is_nested:
            return
        field = replace(field)  # a copy, so that the cleaned text which it caches is freed on return
        self.guess = InferredKind(role.kind) if role.kind else infer_kind(field)
        self.kind, self._cells = self._parsed(field, self.guess.kind)
        if self.kind != "category":
            self.numbers = _READERS[self.kind].read(self._cells) if self.kind in _READERS else self._cells
            return
        cells = self._cells.tolist()
        if not self.is_wanted and len(field.text.unique()) > max(_MAX_COUNTED, 0.97 * len(cells)):
            self.reason = why_scattered(dict.fromkeys(thinned(self._cells).tolist(), 1))
            return
        self._counts = count_categories(cells)
        positions = positions_among(cells, self._counts)
        self.numbers = np.where(positions < 0, np.nan, positions)

    def _parsed(self, field: Field, kind: Kind) -> tuple[Kind, NDArray[Any]]:
        try:
            cells = field.cells(kind)
        except DataError as error:
            # Phone numbers come in too many styles to be read as numbers.
            cells = field.cells("category")
            if self.role.is_ignored or (
                not self.role.kind and _are_contacts(count_categories(cells.tolist()))
            ):
                return "category", cells
            raise DataError(
                f"{error}. To train without this column, --ignore it; --kind reads it another way"
            ) from None
        if kind == "number" and not self.role.kind and holds_versions(field, cells):
            return "category", field.cells("category")
        return kind, cells

    def cells(self, kind: str) -> NDArray[Any]:
        """The cells, parsed as this `kind`."""
        return self._cells if kind == self.kind else replace(self.field).cells(cast(Kind, kind))

    @cached_property
    def present(self) -> Floats:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def may_be_identifier(self) -> bool:
        """Whether it is text or whole numbers, with few rows for each value."""
        if self.reason or self.is_wanted or self.kind not in ("category", "number"):
            return False
        is_whole = (self.present == self.present.round()).all() and np.isfinite(self.present).all()
        return bool(is_whole) and has_few_rows_each(
            self.name, self.numbers, is_suspect=self.kind == "category"
        )

    @cached_property
    def is_identifier(self) -> bool:
        """Whether it is an identifier. For whole numbers, which may be quantities, the name decides."""
        if not self.may_be_identifier or self.kind == "category":
            return self.may_be_identifier and has_few_rows_each(self.name, self.numbers)
        is_index = is_called(self.name, "index", "row", "unnamed") and fills_its_range(self.present)
        return not self.role.kind and (is_called(self.name, "id") or is_index)

    @cached_property
    def holds_contacts(self) -> bool:
        is_text = not self.reason and self.kind == "category"
        return is_text and not self.role.is_required and _are_contacts(self._counts)

    @cached_property
    def repeated_share(self) -> float:
        """The share of the rows that repeat an earlier value, or 0 if the column could not give groups."""
        if not (self.may_be_identifier or (self.holds_contacts and len(self._counts) >= _MIN_VALUES)):
            return 0.0
        values = self.present[~is_placeholder(self.present) | self.holds_contacts]
        return (len(values) - len(np.unique(values))) / len(self.numbers)

    def merit_as_group(self, rows: Positions, inputs: Floats, targets: Floats) -> tuple[int, ...] | None:
        """A key that ranks the columns which could give the groups, or `None` if this one identifies nothing.

        `inputs` and `targets` hold the other columns of the same `rows`.
        """
        found = entity_evidence(self.numbers[rows], np.hstack([inputs, targets]))
        attributes, sets_target = int(found[: inputs.shape[1]].sum()), bool(found[inputs.shape[1] :].any())
        is_plain, is_usual = self.is_identifier or self.holds_contacts, self.repeated_share > 1 / 3
        if is_plain:
            names_things = is_usual or sets_target or attributes > 0
        else:
            # A category such as a shop has attributes too, so those count only for numbers. A very common
            # value, such as 0, is the sign of a quantity.
            has_attributes = self.kind == "number" and attributes > 0
            names_things = (
                is_usual and (sets_target or has_attributes) and not is_placeholder(self.present).any()
            )
        return (sets_target, is_plain, attributes, len(np.unique(self.present))) if names_things else None

    def as_groups(self) -> Field:
        """The column with its placeholders blanked, so that those rows form no group."""
        cells = self.cells("category").copy()
        cells[is_placeholder(self.numbers) & (not self.holds_contacts)] = None
        return Field.of(self.name, cells, self.field.origin)

    def as_times(self) -> Floats | None:
        """Numbers that rise with time, if the column may say when each row arose."""
        if len(self.present) <= len(self.numbers) / 2 or len(np.unique(self.present)) < _MIN_VALUES:
            return None
        if self.kind == "category" and all(_PERIOD.fullmatch(str(each)) for each in self._counts):
            return np.unique([str(cell or "") for cell in self._cells], return_inverse=True)[1].astype(float)
        if self.kind not in ("date", "number"):
            return None
        if self.kind == "number":
            return self.numbers if spell_times(self.present) else None
        is_in_order = abs(np.sign(np.diff(self.present)).sum()) > np.count_nonzero(np.diff(self.present)) / 2
        return self.numbers if is_in_order or np.ptp(self.present) < _LIFETIME else None

    def tells_rows_apart(self) -> bool:
        """Whether the model may read it, as far as that can be told before the rows are split."""
        return not (self.reason or self.is_identifier or self.holds_contacts) and len(self.present) > 0

    def is_stamp(self) -> bool:
        """Whether the copies of a row may differ in it.

        That holds for a date, a counter, a batch's name on one stretch of rows, and whole numbers that seldom
        repeat.
        """
        steps = np.diff(self.numbers)
        if self.kind == "category":
            return 0 < int(np.count_nonzero(steps)) < len(self._counts)
        if self.kind == "date" or bool(steps.any() and (steps >= 0).all()):
            return True
        is_fractional = self.kind == "number" and (self.numbers != self.numbers.round()).any()
        return not is_fractional and len(np.unique(self.numbers)) > 0.9 * len(self.numbers)

    def is_read_as_codes(self, column: Column) -> bool:
        is_category = isinstance(column, CategoryColumn) and not column.has_other
        return is_category and self.guess.kind == "number"


def _are_contacts(counts: Mapping[Label, int]) -> bool:
    """Whether most values are contact details. Even an ordinary column may hold a stray one."""
    sample = list(counts)[:: 1 + len(counts) // _SAMPLE]
    return sum(map(is_contact, sample)) > len(sample) / 2


def why_scattered(counts: Mapping[Label, int]) -> Reason:
    """The reason to give for leaving out a column whose texts seldom repeat."""
    if _are_contacts(counts):
        return CONTACTS
    if np.mean([len(str(text).split()) for text in list(counts)[:_SAMPLE]]) > 3:
        return _TEXT
    return _RARE if max(counts.values()) > 1 else _UNIQUE
