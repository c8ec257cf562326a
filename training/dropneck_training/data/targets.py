"""A target column: the task that it sets, its classes, and the options that concern it."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError, OptionError
from dropneck.io.field import Field, infer_kind
from dropneck.io.label_sets import holds_lists, label_sets, looks_like_sets, separator_of
from dropneck.model.answers import Label
from dropneck.model.columns import LARGEST, OUT_OF_RANGE, category_key, positions_among
from dropneck.model.heads import ClassificationHead, ClassMetric, Head, RegressionHead, RegressionMetric
from dropneck.model.label_sets import MultilabelHead, SetMetric
from dropneck.model.manifest import Manifest, Task
from dropneck_training.data.association import SIGNIFICANT, effect, input_evidence
from dropneck_training.data.categories import count_categories, holds_versions
from dropneck_training.plan import Plan

MAX_CLASSES, MAX_LABELS = 10_000, 1000
FEW_CLASSES = 20

_NO_AND_YES = ("0", "1"), ("-1", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")
_MANY_VALUES = 100
# Labels count as ordered if the inputs change this smoothly along them. A higher limit would also catch
# classes that are numbered so that similar ones are neighbours.
_MAX_ORDERED_ROUGHNESS = 0.25


def describe_target(field: Field, task: Task | None, store: NDArray[Any] | None) -> Head:
    """Make the target's head. Without a `task`, infer one from the labels and the inputs in `store`.

    `store` is `None` before texts or pictures are embedded. Numbers that may be classes then count as
    classes.
    """
    if (task := task or _infer_task(field, store)) == "regress":
        return RegressionHead(name=field.name)
    if task == "multilabel":
        return _set_head(field)
    evidence = None if store is None else lambda: input_evidence(store, np.arange(len(field)))
    counts = count_categories(field.labels().tolist(), evidence)
    rows = sum(counts.values())
    if len(counts) > min(MAX_CLASSES, max(FEW_CLASSES, rows / 2)):
        raise DataError(
            f"the target {field.name!r} has {len(counts):,} classes in {rows:,} rows, and the limit is "
            f"one for every two rows, up to {MAX_CLASSES:,}; if they are quantities, add --task regress"
        )
    if any(isinstance(label, float) and abs(label) > LARGEST for label in counts):
        raise field.origin.error(OUT_OF_RANGE, column=field.name)
    return ClassificationHead(name=field.name, classes=tuple(sorted(counts)))


def _set_head(field: Field) -> MultilabelHead:
    separator = separator_of(field)
    counts = count_categories([label for cell in label_sets(field, separator) for label in cell or ()])
    if len(counts) > (most := min(MAX_LABELS, max(FEW_CLASSES, len(field) // 2))):
        raise DataError(
            f"the target {field.name!r} has {len(counts):,} different labels, and the limit for "
            f"{len(field):,} rows is {most:,}; keep the common ones"
        )
    return MultilabelHead(name=field.name, classes=tuple(sorted(counts)), separator=separator)


def seen_in_training(head: Head, y: Floats) -> Head:
    """The head with only the classes, or the range, of the training labels `y`. They must still vary."""
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    if len(values) < 2:
        raise DataError(f"the target {head.name!r} is the same in every training row; it must vary")
    if head.kind == "multilabel":
        seen = compress(head.classes, head.indicators(values).sum(axis=0))
        return MultilabelHead(name=head.name, classes=tuple(seen), separator=head.separator)
    if head.classes is None:
        # Rounded outward, so that a model holds no row's exact value.
        step = 10.0 ** math.floor(math.log10(values[-1] - values[0]))
        low, high = math.floor(values[0] / step) * step, math.ceil(values[-1] / step) * step
        return head.model_copy(update={"range": (float(f"{low:.15g}"), float(f"{high:.15g}"))})
    classes = tuple(head.classes[int(position)] for position in values)
    positive = positive_class(classes, counts) if len(classes) == 2 else None
    return ClassificationHead(name=head.name, classes=classes, positive=positive)


def positive_class(classes: Sequence[Label], counts: Positions) -> Literal[0, 1]:
    """Which of two classes is positive: 1, true or yes, as in scikit-learn, and otherwise the rarer."""
    keys = list(map(category_key, classes))
    for no, yes in _NO_AND_YES:
        if set(keys) == {no, yes}:
            return 1 if keys[1] == yes else 0
    return 1 if counts[1] <= counts[0] else 0


def with_options(heads: Sequence[Head], plan: Plan) -> tuple[Head, ...]:
    """Each head with an output of its own, and with the metric and positive class that suit it."""
    changed = []
    for at, head in enumerate(heads):
        changes: dict[str, Any] = {"output": f"{head.output}_{at}"} if len(heads) > 1 else {}
        if plan.metric and suits_metric(head, plan.metric):
            changes["metric"] = plan.metric
        elif is_binary(head) and (plan.min_recall or plan.min_precision):
            # ROC AUC hardly sees a rare class's precision, and PR AUC is too noisy to size by.
            changes["metric"] = "log_loss"
        positive = named_positive(head, plan.positive)
        if positive is None and plan.earlier:
            positive = _old_positive(head, plan.earlier.manifest)
        if positive is not None:
            changes["positive"] = positive
        changed.append(head.model_copy(update=changes))
    return tuple(changed)


def is_binary(head: Head) -> bool:
    return head.kind == "classify" and head.width == 2


def suits_metric(head: Head, metric: str) -> bool:
    return metric in get_args(
        {"classify": ClassMetric, "multilabel": SetMetric, "regress": RegressionMetric}[head.kind]
    )


def named_positive(head: Head, labels: Sequence[Label]) -> int | None:
    """The position of the class that --positive names, if the head has two classes and that is one."""
    if not is_binary(head):
        return None
    own = [str(label).removeprefix(f"{head.name}=") for label in labels]
    found = [at for at in positions_among(own, head.classes or ()).tolist() if at >= 0]
    return found[-1] if found else None


def _old_positive(head: Head, old: Manifest) -> int | None:
    """With --like or --extend, the positive class stays even if the other class has become the rarer."""
    for before in old.targets:
        if before.kind == "classify" and (before.name, before.classes) == (head.name, head.classes):
            return before.positive
    return None


def are_class_numbers(numbers: Floats, store: NDArray[Any] | None) -> bool:
    """Whether whole numbers are consecutive as class numbers are, and the inputs show no order among them."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if not _run_on(values, counts):
        return False
    if len(values) <= FEW_CLASSES or store is None:
        return True
    rows, inputs = input_evidence(store, np.flatnonzero(~np.isnan(numbers)))
    found = effect(values.searchsorted(numbers[rows]), inputs)
    if found.p < SIGNIFICANT:
        return found.roughness > _MAX_ORDERED_ROUGHNESS
    return bool(values[-1] != 100)  # numbers that end at 100 are likelier marks or percentages


def _infer_task(field: Field, store: NDArray[Any] | None) -> Task:
    if holds_lists(field):
        return "multilabel"
    kind = infer_kind(field).kind
    if kind == "category" and looks_like_sets(field):
        raise OptionError(
            f"the target {field.name!r} seems to hold several labels in a cell, with "
            f"{separator_of(field)!r} between them; add --task multilabel, or --task classify if each whole "
            "cell is a class"
        )
    if kind == "date":
        raise OptionError(
            f"the target {field.name!r} holds dates; predict a number, such as days from a start, "
            "or add --task classify"
        )
    if kind != "number":
        return "classify"
    numbers = field.cells("number")
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2 or holds_versions(field, numbers):
        return "classify"
    if (values != np.round(values)).any():
        return "regress"
    if are_class_numbers(numbers, store):
        return "classify"
    if not _run_on(values, counts) and len(values) > min(_MANY_VALUES, max(counts.sum() / 3, 9)):
        return "regress"
    raise OptionError(
        f"the target {field.name!r} holds {len(values)} whole numbers from {values[0]:.0f} to "
        f"{values[-1]:.0f}, which could be classes or quantities; add --task classify or --task regress, "
        f"or for this target alone --kind {field.name}=category or --kind {field.name}=number"
    )


def _run_on(values: Floats, counts: Positions) -> bool:
    """Whether the values run from −1, 0 or 1 with hardly a gap, and high ones are not rare as in a count."""
    numbered = values[0] in (-1, 0, 1) and len(values) >= 0.9 * (values[-1] - values[0] + 1)
    top = max(2, len(counts) // 5)
    thins_out = len(counts) > 5 and counts[-top:].max() * 10 < counts.max()
    return bool(numbered and not thins_out and counts.mean() >= 2)
