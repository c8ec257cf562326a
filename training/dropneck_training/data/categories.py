"""Cells grouped by the category that they spell."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.model.columns import category_key
from dropneck.model.heads import Label


def commonest_spellings(cells: Sequence[Any]) -> dict[Label, int]:
    """How often each category occurs, under its commonest spelling; the most frequent first."""
    spellings: dict[str, Label] = {}
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).most_common():
        if cell is not None and (key := category_key(cell)):
            spellings.setdefault(key, cell)
            counts[key] += count
    return {spellings[key]: counts[key] for key in sorted(counts, key=lambda key: (-counts[key], key))}


def positions_among(cells: Sequence[Any], categories: Iterable[Label]) -> NDArray[np.int64]:
    """Each cell's position in `categories`, or −1."""
    by_key = {category_key(category): position for position, category in enumerate(categories)}
    by_cell = {cell: -1 if cell is None else by_key.get(category_key(cell), -1) for cell in set(cells)}
    return np.fromiter(map(by_cell.__getitem__, cells), np.int64, len(cells))


def merged_spellings(name: str, cells: Sequence[Any]) -> list[str]:
    """A note if common spellings that differ in case were taken as one, as `AA` and `Aa` should not be."""
    first: dict[str, str] = {}
    for cell, count in Counter(cells).most_common():
        if isinstance(cell, str) and count >= max(2, len(cells) / 20):
            usual = first.setdefault(category_key(cell), cell)
            if usual != cell and usual.casefold() == cell.casefold():
                return [f"In {name!r}, {usual!r} and {cell!r} count as one. If they differ, rename one."]
    return []
