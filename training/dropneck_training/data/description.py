"""How a model reads one column of a table, or why it does not, decided from the training rows alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import listed
from dropneck.io.field import MISSING_WORDS, Field
from dropneck.model.answers import Label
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
from dropneck.model.findings import Finding
from dropneck_training.data.association import SIGNIFICANT, effect
from dropneck_training.data.categories import are_codes, count_categories, similar_spellings
from dropneck_training.data.identifiers import fills_its_range, has_trend, is_called
from dropneck_training.data.privacy import is_contact
from dropneck_training.data.ranges import floor_of, rounded_range, thinned
from dropneck_training.data.table_column import (
    CONSTANT,
    CONTACTS,
    EMPTY,
    NESTED,
    NUMBERED,
    Reason,
    TableColumn,
    why_scattered,
)

# Each category is a feature, which costs time and invites overfitting. So a column keeps more than the usual
# number only if it has an effect on a target.
USUAL_CATEGORIES, MAX_CATEGORIES = 128, 1_000

_MIN_SHARING_ROWS = 5  # text that fewer rows share may be someone's name
_MIN_KNOWN_SHARE = 0.1  # a column is left out if its stored categories cover less of its cells


@dataclass(frozen=True, eq=False)
class VisibleRows:
    """The training rows that a description may look at."""

    rows: Positions
    """One row of each set of copies."""
    groups: Positions | None
    targets: Floats
    """The targets of those rows, as `target_evidence` gives them."""
    grouped_by: str | None = None


def describe_column(
    column: TableColumn, train: VisibleRows, columns: int, findings: list[Finding]
) -> Column | Reason:
    """Return the column's entry in the manifest, or the reason to leave it out.

    `columns` is the table's width, for the multiple-testing correction.
    """
    found = column.reason or (
        _as_categories(column, train, findings)
        if column.kind == "category"
        else _as_number(column, train, columns, findings)
    )
    if isinstance(found, Reason) and found not in (EMPTY, CONSTANT, NESTED):
        found = _as_presence(column, train, found, findings)
    if isinstance(found, Reason) and column.role.is_required:
        raise DataError(f"--require names {column.name!r}, which is {found.what}")
    return found


def summary_findings(left_out: Mapping[Reason, list[str]], codes: list[str]) -> list[Finding]:
    """One note for the columns that each reason left out, and one for numbers that are read as categories."""
    findings = []
    for reason, names in left_out.items():
        message = f"Left out as {reason.what}: {listed(names)}. {reason.remedy_for(names)}".strip()
        findings.append(Finding.note("columns_left_out", message, columns=names))
    if codes:
        message = f"Read as categories, not numbers: {listed(codes)}. --kind COLUMN=number undoes that."
        findings.append(Finding.note("read_as_categories", message, columns=codes))
    return findings


def _as_number(
    column: TableColumn, train: VisibleRows, columns: int, findings: list[Finding]
) -> Column | Reason:
    numbers = column.numbers[train.rows]
    present = numbers[~np.isnan(numbers)].clip(-LARGEST, LARGEST)
    if not len(present):
        return EMPTY
    is_constant = len(present) == len(numbers) and present.min() == present.max()
    if is_constant and not (column.role.is_required or column.role.is_inherited):
        return CONSTANT
    if column.kind == "number" and not column.role.kind:
        is_numbered = column.may_be_identifier and (
            column.name == train.grouped_by or fills_its_range(column.present)
        )
        if column.is_identifier or (is_numbered and not has_trend(numbers, train.targets)):
            return NUMBERED
        if _are_codes(column, train, columns):
            codes = _as_categories(column, train, findings)
            if not isinstance(codes, Reason):
                return codes
    common: dict[str, Any] = {"name": column.name, "has_gaps": len(present) < len(numbers)}
    if column.kind == "boolean":
        return BooleanColumn(**common)
    if column.kind == "number":
        return number_column(column.field, present, common["has_gaps"])
    common |= rounded_range(
        present.min(), present.max(), thinned(present), unit=DAY if column.kind == "date" else 60
    )
    if column.kind == "time":
        return TimeColumn(**common)
    return DateColumn(style=column.field.style("date"), is_date_only=not (present % DAY).any(), **common)


def number_column(field: Field, present: Floats, has_gaps: bool) -> NumberColumn:
    """`present` are the numbers that the field's training rows hold."""
    return NumberColumn(
        name=field.name,
        has_gaps=has_gaps,
        floor=floor_of(present.min()),
        style=field.style("number"),
        unit=field.unit,
        **rounded_range(present.min(), present.max(), thinned(present)),
    )


def _are_codes(column: TableColumn, train: VisibleRows, columns: int) -> bool:
    numbers = column.numbers[train.rows]
    rows = _one_a_group(np.unique(numbers, return_inverse=True)[1], train.groups)
    if not are_codes(numbers[rows], train.targets[rows], columns, is_called(column.name, "id")):
        return False
    # If there are too many to be categories, they stay numbers: neighbouring postcodes then stay neighbours.
    counts = np.unique(numbers, return_counts=True)[1]
    return bool(np.sort(counts)[-MAX_CATEGORIES:].sum() > counts.sum() / 2)


def _as_categories(column: TableColumn, train: VisibleRows, findings: list[Finding]) -> Column | Reason:
    cells = column.cells("category")[train.rows].tolist()
    counts = count_categories(cells, lambda: (np.arange(len(cells)), train.targets))
    filled = sum(counts.values())
    if not counts:
        return EMPTY
    if len(counts) == 1 and filled == len(cells) and not column.role.is_required:
        return CONSTANT
    if column.holds_contacts:
        return CONTACTS
    kept = _storable(column, cells, counts, train.groups)[:MAX_CATEGORIES]
    is_scattered = column.is_identifier or sum(map(counts.__getitem__, kept)) < _MIN_KNOWN_SHARE * filled
    if not kept or (is_scattered and not column.is_wanted):
        return why_scattered(counts)
    is_long = len(kept) > USUAL_CATEGORIES and not column.is_wanted
    if is_long and effect(positions_among(cells, kept), train.targets).p >= SIGNIFICANT:
        kept = kept[:USUAL_CATEGORIES]
    if message := similar_spellings(column.name, cells, kept):
        findings.append(Finding.note("similar_spellings", message, columns=[column.name]))
    if column.guess.remark:
        message = f"The column {column.name!r} is read as categories, because {column.guess.remark}."
        findings.append(Finding.note("read_as_categories", message, columns=[column.name]))
    return CategoryColumn(name=column.name, has_gaps=filled < len(cells), categories=tuple(map(_text, kept)))


def _storable(
    column: TableColumn, cells: list[Any], counts: Mapping[Label, int], groups: Positions | None
) -> list[Label]:
    """The values that a model may store: those that many rows share, in more than one group.

    A short number needs only two rows.
    """
    repeated = [label for label, count in counts.items() if count > 1]
    safe = repeated if column.role.is_required else [label for label in repeated if not is_contact(label)]
    if column.is_wanted:
        return safe
    positions = positions_among(cells, counts) + 1
    spread = dict(zip(counts, np.bincount(positions[_one_a_group(positions, groups)])[1:], strict=False))
    return [
        label
        for label in safe
        if spread.get(label, 0) > 1 and (counts[label] >= _MIN_SHARING_ROWS or _is_short_number(label))
    ]


def _as_presence(
    column: TableColumn, train: VisibleRows, reason: Reason, findings: list[Finding]
) -> Column | Reason:
    """For a column whose values are left out, keep a missing-value indicator if that predicts a target."""
    field = replace(column.field)
    is_filled = np.asarray(field.filled.is_valid(), np.intp)[train.rows]
    if is_filled.all() or not (
        column.role.is_required or effect(is_filled, train.targets).p < 10 * SIGNIFICANT
    ):
        return reason
    message = (
        f"The model reads only whether {column.name!r} is filled in. Its values are left out as "
        f"{reason.what}. {reason.remedy_for([column.name])}"
    )
    findings.append(Finding.note("presence_only", message, columns=[column.name]))
    blanks = field.cells("category")[train.rows[is_filled == 0]].tolist()
    words = [str(each) for each in count_categories(blanks) if str(each).lower() in MISSING_WORDS]
    return CategoryColumn(name=column.name, has_gaps=None in blanks, categories=tuple(words), has_other=True)


def _one_a_group(levels: Positions, groups: Positions | None) -> Positions:
    """One row for each level in each group, so that a patient's weight on ten visits counts once."""
    if groups is None:
        return np.arange(len(levels))
    return np.unique(groups * (levels.max() + 1) + levels, return_index=True)[1]


def _text(label: Label) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _is_short_number(label: Label) -> bool:
    """Whether it is as short as a postcode or a shop's number, which identifies no person."""
    return len(text := _text(label)) <= 6 and text.isdigit()
