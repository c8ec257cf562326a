"""One column of a table: what it is, and how a model reads it or why none does."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import Kind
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
from dropneck_training.data.association import SIGNIFICANT, effect
from dropneck_training.data.categories import are_codes, count_categories, holds_versions, spelling_notes
from dropneck_training.data.identifiers import (
    entity_evidence,
    fills_its_range,
    has_few_rows_each,
    has_trend,
    is_called,
    is_placeholder,
    spell_times,
)
from dropneck_training.data.privacy import is_contact
from dropneck_training.data.ranges import floor_of, rounded_range, thinned

# Each category is a feature, which costs time and invites overfitting. Only a column that is seen to bear on
# a target gets more than the first number.
USUAL_CATEGORIES, MAX_CATEGORIES = 128, 1_000

_MIN_SHARING_ROWS = 5  # text that fewer rows share may be someone's name
_MIN_KNOWN_SHARE = 0.1  # of a column's values, that its categories must cover
_MIN_VALUES = 10  # to split rows by
_PERIOD = re.compile(r"(19|20)\d\d[-/ ]?(Q\d|W?\d\d)")  # as in 2024-03 and 2024-Q1
_LIFETIME = 20 * 365 * DAY  # dates that span more, in no order, are birthdays and the like
_SAMPLE = 500  # values that are matched against patterns
_MAX_COUNTED = 10_000  # more different texts than this, nearly one a row, are not worth comparing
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


_EMPTY = Reason("empty")
_CONSTANT = Reason("constant", "--require {} keeps it.")
_NESTED = Reason("made of lists or objects", "To use it, give each value a column of its own.")
_NUMBERED = Reason("ID-like", "If it is a quantity, --kind {}=number keeps it.")
_RARE = Reason(
    "ID-like or rare, since few rows share each value", "--kind {}=category stores those that repeat."
)
_UNIQUE = Reason("ID-like, since no value repeats", "If it is text to learn from, use --text {}.")
_TEXT = Reason("free text", "To learn from the text instead, use --text {}.")
_CONTACTS = Reason("e-mail addresses, phone or account numbers", "--require {} stores those that repeat.")


class Role(NamedTuple):
    """What the options say of a column."""

    kind: Kind | None = None
    is_required: bool = False
    is_inherited: bool = False
    """Whether `kind` is only that of the --like model, and so no leave to store rare text."""
    is_ignored: bool = False
    """Such a column is no input, but may still name the rows' groups."""


@dataclass(frozen=True, eq=False)
class VisibleRows:
    """The training rows that a description may look at."""

    rows: Positions
    """One of each set of copies."""
    groups: Positions | None
    targets: Floats
    """As `target_evidence` gives them."""
    grouped_by: str | None = None


class TableColumn:
    """It is parsed once, and described anew for each set of training rows."""

    numbers: Floats
    """Numbers, seconds, or a number for each category."""

    def __init__(self, field: Field, role: Role) -> None:
        self.name, self.field, self.role = field.name, field, role
        self._is_wanted = role.is_required or (role.kind is not None and not role.is_inherited)
        self._reason = _NESTED if field.is_nested else None  # one that holds whichever rows train
        if field.is_nested:
            return
        field = replace(field)  # a copy, so that the cleaned text which it caches is freed on return
        self._guess = InferredKind(role.kind) if role.kind else infer_kind(field)
        self._kind, self._cells = self._parsed(field, self._guess.kind)
        if self._kind != "category":
            self.numbers = _READERS[self._kind].read(self._cells) if self._kind in _READERS else self._cells
            return
        cells = self._cells.tolist()
        if not self._is_wanted and len(field.text.unique()) > max(_MAX_COUNTED, 0.97 * len(cells)):
            self._reason = _scattered(dict.fromkeys(thinned(self._cells).tolist(), 1))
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

    def cells(self, kind: Kind | Literal["text"]) -> NDArray[Any]:
        return self._cells if kind == self._kind else replace(self.field).cells(kind)

    @cached_property
    def _present(self) -> Floats:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def _may_be_identifier(self) -> bool:
        """Whether it is text or whole numbers, with few rows for each value."""
        if self._reason or self._is_wanted or self._kind not in ("category", "number"):
            return False
        is_whole = (self._present == self._present.round()).all() and np.isfinite(self._present).all()
        return bool(is_whole) and has_few_rows_each(
            self.name, self.numbers, is_suspect=self._kind == "category"
        )

    @cached_property
    def is_identifier(self) -> bool:
        """Whole numbers could as well be quantities, so there the name breaks the tie."""
        if not self._may_be_identifier or self._kind == "category":
            return self._may_be_identifier and has_few_rows_each(self.name, self.numbers)
        is_index = is_called(self.name, "index", "row", "unnamed") and fills_its_range(self._present)
        return not self.role.kind and (is_called(self.name, "id") or is_index)

    @cached_property
    def _holds_contacts(self) -> bool:
        is_text = not self._reason and self._kind == "category"
        return is_text and not self.role.is_required and _are_contacts(self._counts)

    @cached_property
    def repeated_share(self) -> float:
        """If it could give groups: the share of the rows that repeat a value. Otherwise 0."""
        if not (self._may_be_identifier or (self._holds_contacts and len(self._counts) >= _MIN_VALUES)):
            return 0.0
        values = self._present[~is_placeholder(self._present) | self._holds_contacts]
        return (len(values) - len(np.unique(values))) / len(self.numbers)

    def merit_as_group(self, rows: Positions, inputs: Floats, targets: Floats) -> tuple[int, ...] | None:
        """A key to rank by, or `None` if it names nothing. `inputs` and `targets` are of the `rows`."""
        found = entity_evidence(self.numbers[rows], np.hstack([inputs, targets]))
        attributes, sets_target = int(found[: inputs.shape[1]].sum()), bool(found[inputs.shape[1] :].any())
        is_plain, is_usual = self.is_identifier or self._holds_contacts, self.repeated_share > 1 / 3
        if is_plain:
            names_things = is_usual or sets_target or attributes > 0
        else:  # a shop has attributes too, and a quantity is often 0
            has_attributes = self._kind == "number" and attributes > 0
            names_things = (
                is_usual and (sets_target or has_attributes) and not is_placeholder(self._present).any()
            )
        return (sets_target, is_plain, attributes, len(np.unique(self._present))) if names_things else None

    def as_groups(self) -> Field:
        cells = self.cells("category").copy()
        cells[is_placeholder(self.numbers) & (not self._holds_contacts)] = None
        return Field.of(self.name, cells, self.field.origin)

    def as_times(self) -> Floats | None:
        """Numbers that rise with time, if it may say when each row arose."""
        if len(self._present) <= len(self.numbers) / 2 or len(np.unique(self._present)) < _MIN_VALUES:
            return None
        if self._kind == "category" and all(_PERIOD.fullmatch(str(each)) for each in self._counts):
            return np.unique([str(cell or "") for cell in self._cells], return_inverse=True)[1].astype(float)
        if self._kind not in ("date", "number"):
            return None
        if self._kind == "number":
            return self.numbers if spell_times(self._present) else None
        is_in_order = (
            abs(np.sign(np.diff(self._present)).sum()) > np.count_nonzero(np.diff(self._present)) / 2
        )
        return self.numbers if is_in_order or np.ptp(self._present) < _LIFETIME else None

    def tells_rows_apart(self) -> bool:
        """Whether the model may read it, as far as that can be told before the rows are split."""
        if self._reason or self.is_identifier or not len(self._present):
            return False
        return not self._holds_contacts

    def is_stamp(self) -> bool:
        """A date, a counter, a batch's name on one stretch of rows, or whole numbers that seldom repeat."""
        steps = np.diff(self.numbers)
        if self._kind == "category":
            return 0 < int(np.count_nonzero(steps)) < len(self._counts)
        if self._kind == "date" or bool(steps.any() and (steps >= 0).all()):
            return True
        is_fractional = self._kind == "number" and (self.numbers != self.numbers.round()).any()
        return not is_fractional and len(np.unique(self.numbers)) > 0.9 * len(self.numbers)

    def is_read_as_codes(self, column: Column) -> bool:
        is_category = isinstance(column, CategoryColumn) and not column.has_other
        return is_category and self._guess.kind == "number"

    def describe(self, train: VisibleRows, columns: int, notes: list[str]) -> Column | Reason:
        """The manifest's entry, or why there is none. `columns` is the table's width."""
        found = self._reason or (
            self._as_categories(train, notes)
            if self._kind == "category"
            else self._as_number(train, columns, notes)
        )
        if isinstance(found, Reason) and found not in (_EMPTY, _CONSTANT, _NESTED):
            found = self._as_presence(train, found, notes)
        if isinstance(found, Reason) and self.role.is_required:
            raise DataError(f"--require names {self.name!r}, which is {found.what}")
        return found

    def _as_number(self, train: VisibleRows, columns: int, notes: list[str]) -> Column | Reason:
        numbers = self.numbers[train.rows]
        present = numbers[~np.isnan(numbers)].clip(-LARGEST, LARGEST)
        if not len(present):
            return _EMPTY
        is_constant = len(present) == len(numbers) and present.min() == present.max()
        if is_constant and not (self.role.is_required or self.role.is_inherited):
            return _CONSTANT
        if self._kind == "number" and not self.role.kind:
            is_numbered = self._may_be_identifier and (
                self.name == train.grouped_by or fills_its_range(self._present)
            )
            if self.is_identifier or (is_numbered and not has_trend(numbers, train.targets)):
                return _NUMBERED
            if self._are_codes(train, columns) and not isinstance(
                codes := self._as_categories(train, notes), Reason
            ):
                return codes
        common: dict[str, Any] = {"name": self.name, "has_gaps": len(present) < len(numbers)}
        if self._kind == "boolean":
            return BooleanColumn(**common)
        unit = {"date": DAY, "time": 60}.get(self._kind, 1)
        common |= rounded_range(present.min(), present.max(), thinned(present), unit)
        if self._kind == "time":
            return TimeColumn(**common)
        if self._kind == "date":
            return DateColumn(style=self.field.style("date"), **common)
        return NumberColumn(
            floor=floor_of(present.min()), style=self.field.style("number"), unit=self.field.unit, **common
        )

    def _are_codes(self, train: VisibleRows, columns: int) -> bool:
        numbers = self.numbers[train.rows]
        rows = _one_a_group(np.unique(numbers, return_inverse=True)[1], train.groups)
        if not are_codes(numbers[rows], train.targets[rows], columns, is_called(self.name, "id")):
            return False
        # Too many to be categories: as numbers, neighbouring postcodes at least stay neighbours.
        counts = np.unique(numbers, return_counts=True)[1]
        return bool(np.sort(counts)[-MAX_CATEGORIES:].sum() > counts.sum() / 2)

    def _as_categories(self, train: VisibleRows, notes: list[str]) -> Column | Reason:
        cells = self.cells("category")[train.rows].tolist()
        counts = count_categories(cells, lambda: (np.arange(len(cells)), train.targets))
        filled = sum(counts.values())
        if not counts:
            return _EMPTY
        if len(counts) == 1 and filled == len(cells) and not self.role.is_required:
            return _CONSTANT
        if self._holds_contacts:
            return _CONTACTS
        kept = self._storable(cells, counts, train.groups)[:MAX_CATEGORIES]
        is_scattered = self.is_identifier or sum(map(counts.__getitem__, kept)) < _MIN_KNOWN_SHARE * filled
        if not kept or (is_scattered and not self._is_wanted):
            return _scattered(counts)
        is_long = len(kept) > USUAL_CATEGORIES and not self._is_wanted
        if is_long and effect(positions_among(cells, kept), train.targets).p >= SIGNIFICANT:
            kept = kept[:USUAL_CATEGORIES]
        notes += spelling_notes(self.name, cells, kept)
        if self._guess.remark:
            notes.append(f"The column {self.name!r} is read as categories, because {self._guess.remark}.")
        return CategoryColumn(
            name=self.name, has_gaps=filled < len(cells), categories=tuple(map(_text, kept))
        )

    def _storable(
        self, cells: list[Any], counts: Mapping[Label, int], groups: Positions | None
    ) -> list[Label]:
        """The values that many rows share, in more than one group. Two may share a short number."""
        repeated = [label for label, count in counts.items() if count > 1]
        safe = repeated if self.role.is_required else [label for label in repeated if not is_contact(label)]
        if self._is_wanted:
            return safe
        positions = positions_among(cells, counts) + 1
        spread = dict(zip(counts, np.bincount(positions[_one_a_group(positions, groups)])[1:], strict=False))
        return [
            label
            for label in safe
            if spread.get(label, 0) > 1 and (counts[label] >= _MIN_SHARING_ROWS or _is_short_number(label))
        ]

    def _as_presence(self, train: VisibleRows, reason: Reason, notes: list[str]) -> Column | Reason:
        """A column whose values are of no use may still tell something by having one."""
        field = replace(self.field)
        is_filled = np.asarray(field.filled.is_valid(), np.intp)[train.rows]
        if is_filled.all() or not (
            self.role.is_required or effect(is_filled, train.targets).p < 10 * SIGNIFICANT
        ):
            return reason
        notes.append(
            f"The model reads only whether {self.name!r} is filled in. Its values are left out as "
            f"{reason.what}. {reason.remedy_for([self.name])}"
        )
        blanks = field.cells("category")[train.rows[is_filled == 0]].tolist()
        words = [str(each) for each in count_categories(blanks) if str(each).lower() in MISSING_WORDS]
        return CategoryColumn(
            name=self.name, has_gaps=None in blanks, categories=tuple(words), has_other=True
        )


def _one_a_group(levels: Positions, groups: Positions | None) -> Positions:
    """A row for each level in each group: a patient's weight on ten visits has not recurred ten times."""
    if groups is None:
        return np.arange(len(levels))
    return np.unique(groups * (levels.max() + 1) + levels, return_index=True)[1]


def _text(label: Label) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _is_short_number(label: Label) -> bool:
    """Such as a postcode or a shop's number, which names no one."""
    return len(text := _text(label)) <= 6 and text.isdigit()


def _are_contacts(counts: Mapping[Label, int]) -> bool:
    """Whether most values are. Even an ordinary column may hold a stray one."""
    sample = list(counts)[:: 1 + len(counts) // _SAMPLE]
    return sum(map(is_contact, sample)) > len(sample) / 2


def _scattered(counts: Mapping[Label, int]) -> Reason:
    """What to call a column whose texts seldom repeat."""
    if _are_contacts(counts):
        return _CONTACTS
    if np.mean([len(str(text).split()) for text in list(counts)[:_SAMPLE]]) > 3:
        return _TEXT
    return _RARE if max(counts.values()) > 1 else _UNIQUE
