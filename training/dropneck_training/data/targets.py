"""The task that a target column sets, and its cells as class positions or amounts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.io.field import GAP_WORDS, Field, infer_kind
from dropneck.model.columns import LARGEST, OUT_OF_RANGE
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.model.manifest import Task
from dropneck_training.data.categories import commonest_spellings

MOST_CLASSES = 10_000

_MANY_VALUES = 100
_FEW_CLASSES = 20


def infer_task(field: Field) -> Task:
    kind = infer_kind(field).kind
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
    if are_class_numbers(values, counts):
        return "classify"
    if len(values) > min(_MANY_VALUES, max(counts.sum() / 3, 9)):
        return "regress"
    raise OptionError(
        f"the target {field.name!r} holds {len(values)} whole numbers from {values[0]:.0f} to "
        f"{values[-1]:.0f}, which could be classes or amounts; add --task classify or --task regress"
    )


def are_class_numbers(values: NDArray[np.float64], counts: NDArray[np.intp]) -> bool:
    """Classes are numbered from −1, 0 or 1 with hardly a hole. Counts are too, but they thin out."""
    numbered = values[0] in (-1, 0, 1) and len(values) >= 0.9 * (values[-1] - values[0] + 1)
    top = max(2, len(counts) // 5)
    thins_out = len(counts) > 5 and counts[-top:].max() * 10 < counts.max()
    return bool(numbered and not thins_out and counts.mean() >= 2)


def describe_target(field: Field, task: Task) -> Head:
    if task == "regress":
        return RegressionHead(name=field.name)
    counts = commonest_spellings(field.labels().tolist())
    rows = sum(counts.values())
    if len(counts) > min(MOST_CLASSES, max(_FEW_CLASSES, rows / 2)):
        raise DataError(
            f"the target {field.name!r} has {len(counts):,} classes in {rows:,} rows, and the limit is "
            f"one for every two rows, up to {MOST_CLASSES:,}; if they are amounts, add --task regress"
        )
    if any(isinstance(label, float) and abs(label) > LARGEST for label in counts):
        raise field.origin.error(OUT_OF_RANGE, column=field.name)
    return ClassificationHead(name=field.name, classes=tuple(sorted(counts)))


def seen_in_training(target: Head, y: NDArray[Any]) -> Head:
    """The target without the classes that the training rows `y` lack. It must still vary."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        raise DataError(f"the target {target.name!r} is the same in every training row; it must vary")
    if target.classes is None:
        return target
    classes = tuple(target.classes[int(position)] for position in values)
    positive = int(counts[1] <= counts[0]) if len(classes) == 2 else None
    return ClassificationHead(name=target.name, classes=classes, positive=positive)


def doubtful_classes(target: Head) -> list[str]:
    """Classes that may have been meant as missing labels."""
    return [label for label in target.classes or () if isinstance(label, str) and label.lower() in GAP_WORDS]
