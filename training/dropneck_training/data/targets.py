"""The task that a target column sets, and its cells as class positions or amounts."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.files import Field
from dropneck.model.columns import LARGEST, CategoryColumn, category_key
from dropneck.model.manifest import Label, Target, Task

MOST_CLASSES = 10_000
_MANY_VALUES = 100


def infer_task(field: Field) -> Task:
    kind = field.infer_kind()
    if kind == "date":
        raise OptionError(
            f"the target {field.name!r} holds dates; predict a number, such as days from a start, "
            "or add --task classify"
        )
    if kind != "number":
        return "classify"
    numbers = field.cells("number")
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2:
        return "classify"
    if (values != np.round(values)).any():
        return "regress"
    if _are_class_numbers(values, counts):
        return "classify"
    if len(values) > min(_MANY_VALUES, counts.sum() / 3):
        return "regress"
    raise OptionError(
        f"the target {field.name!r} holds {len(values)} whole numbers from {values[0]:.0f} to "
        f"{values[-1]:.0f}, which could be classes or amounts; add --task classify or --task regress"
    )


def _are_class_numbers(values: NDArray[np.float64], counts: NDArray[np.intp]) -> bool:
    """Classes are numbered from −1, 0 or 1 with hardly a hole. Counts are too, but they thin out."""
    numbered = values[0] in (-1, 0, 1) and len(values) >= 0.9 * (values[-1] - values[0] + 1)
    fifth = len(counts) // 5
    thins_out = len(counts) > 7 and counts[-fifth - 1 :].max() * 10 < counts[:-fifth].max()
    return bool(numbered and not thins_out and counts.mean() >= 2)


def commonest_spellings(cells: Iterable[Any]) -> dict[Label, int]:
    """How often each category occurs, under its commonest spelling; the most frequent first."""
    spellings: dict[str, Label] = {}
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).most_common():
        if cell is not None and (key := category_key(cell)):
            spellings.setdefault(key, cell)
            counts[key] += count
    return {spellings[key]: counts[key] for key in sorted(counts, key=lambda key: (-counts[key], key))}


def describe_target(field: Field, task: Task) -> Target:
    if task == "regress":
        return Target(name=field.name)
    classes = commonest_spellings(field.labels().tolist())
    if len(classes) > MOST_CLASSES:
        raise DataError(
            f"the target {field.name!r} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}; "
            "if they are amounts, add --task regress"
        )
    in_order = sorted(classes, key=lambda label: (isinstance(label, str), label))
    return Target(name=field.name, classes=tuple(in_order))


def read_target(field: Field, target: Target) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """`Part.y` for every row, with −1 for a class that `target` lacks; and which rows have a label."""
    if target.classes is None:
        amounts = field.cells("number")
        if (np.abs(amounts) > LARGEST).any():
            raise DataError(f"the target {field.name!r} holds a number beyond ±3.4e38")
        return amounts, ~np.isnan(amounts)
    if not target.classes:
        raise DataError(f"the target {field.name!r} is empty in every row")
    column = CategoryColumn(name=field.name, categories=tuple(map(str, target.classes)))
    positions = column.read(field.labels().tolist())
    return np.nan_to_num(positions, nan=-1).astype(np.int64), ~np.isnan(positions)


def seen_in_training(target: Target, y: NDArray[Any]) -> Target:
    """The target without the classes that the training rows `y` lack. It must still vary."""
    values = np.unique(y)
    if len(values) < 2:
        raise DataError(f"the target {target.name!r} is the same in every training row; it must vary")
    if target.classes is None:
        return target
    return Target(name=target.name, classes=tuple(target.classes[position] for position in values))
