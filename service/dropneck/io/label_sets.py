"""A column whose cells are sets of labels: lists, or text such as `card;billing`."""

import ast
import re
from collections.abc import Iterable

from dropneck.io.field import Field, literals
from dropneck.model.answers import Label

SEPARATORS = ";|,"
"""The first that a column has is its separator, so a label may hold one of the later ones."""

_SPELLED_LIST = re.compile(r"""\[\s*(['"].*['"]\s*,?|[-\d\s,]*)\s*\]""", re.S)
_MAX_SPELLED = 100_000  # characters


def holds_lists(field: Field) -> bool:
    """Whether its cells are lists, or their text as JSON or pandas writes it."""
    if field.is_nested:
        return True
    texts = _distinct(field)
    return any(len(text) > 2 for text in texts) and all(map(_SPELLED_LIST.fullmatch, texts))


def separator_of(field: Field) -> str | None:
    """`None` for lists, and for a column with one label at most in each cell."""
    texts = "" if holds_lists(field) else "".join(_distinct(field))
    return next((each for each in SEPARATORS if each in texts), None)


def looks_like_sets(field: Field) -> bool:
    """Whether its texts seem to combine labels, and not to be classes such as `Salem, OR`."""
    if (separator := separator_of(field)) is None:
        return False
    cells = {tuple(_split(text.casefold(), separator)) for text in _distinct(field)}
    combined = {label for cell in cells if len(cell) > 1 for label in cell}
    has_fewer_parts = len({label for cell in cells for label in cell}) < len(cells)
    has_other_orders = len(set(map(frozenset, cells))) < len(cells)
    return (
        has_fewer_parts or has_other_orders or any(len(cell) == 1 and cell[0] in combined for cell in cells)
    )


def label_sets(field: Field, separator: str | None = None) -> list[list[Label] | None]:
    """A null among lists is a missing value. An empty cell of text has no label, since CSV has no other way
    to write that."""
    if holds_lists(field):
        cells = field.values.to_pylist() if field.is_nested else map(_parsed, field.text.to_pylist())
        return [None if cell is None else _checked(cell, field, row) for row, cell in enumerate(cells)]
    separator = separator or separator_of(field) or SEPARATORS[0]
    split = {text: _split(text, separator) for text in _distinct(field)}
    typed = literals(list({label for labels in split.values() for label in labels})) or str
    return [list(map(typed, split.get(text, ()))) for text in field.text.to_pylist()]


def _distinct(field: Field) -> list[str]:
    return list(filter(None, field.text.unique().to_pylist()))


def _split(text: str, separator: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(separator))))


def _parsed(text: str | None) -> object:
    try:
        # numpy writes a list without its commas.
        return ast.literal_eval(re.sub(r"'\s+'", "', '", text[:_MAX_SPELLED])) if text else None
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _checked(cell: object, field: Field, row: int) -> list[Label]:
    if not (isinstance(cell, list) and all(isinstance(each, Label | None) for each in cell)):
        raise field.origin.error("expected a list of labels, each a text or a number", row, field.name)
    labels: Iterable[Label | None] = (each.strip() if isinstance(each, str) else each for each in cell)
    return [each for each in labels if each is not None and each != "" and each == each]
