"""A new model beside an old one: on the same rows, and as the old one's clients would meet it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from dropneck.arrays import Values
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.metrics import main_metric, measure
from dropneck.evaluation.scores import (
    Answered,
    Evaluation,
    answer_file,
    have_labels,
    outputs_to_score,
    read_rows,
    read_target,
    with_positives,
)
from dropneck.io import Features, Findings, ReadOptions, listed
from dropneck.model import Runtime
from dropneck.model.heads import Head
from dropneck.model.manifest import Manifest


@dataclass(frozen=True)
class Difference:
    """In the new model's main score for one target."""

    target: str
    score: str
    new: float
    old: float
    difference: float
    low: float
    high: float
    """With `low`, the 95% interval of the difference."""


@dataclass(frozen=True)
class Comparison:
    model: str
    model_id: str
    """The old model's."""
    differences: list[Difference]
    is_worse: bool
    """Whether any difference's interval lies wholly below 0."""
    new_columns: list[str]
    changes: list[str]


def compare(
    new: Runtime, old: Runtime, data: Any, labels: Any, options: ReadOptions | None, allow_drift: bool
) -> tuple[Evaluation, Comparison]:
    """Drift from the old model's ranges is no error, since it may be why there is a new one."""
    if not (pairs := _shared_targets(new.manifest, old.manifest)):
        raise OptionError(
            f"--against compares predictions, and {new.name!r} and {old.name!r} share no target"
        )
    answered = answer_file(new, data, labels, options, allow_drift)
    rows = read_rows(old, Features.open(data, old.inputs, options), Findings(), allow_drift=True)
    outputs, heads, is_scored = (
        outputs_to_score(old, rows),
        with_positives(old),
        have_labels(answered.y),
    )
    found = [
        _difference(answered, at, heads[theirs], outputs[theirs]) for at, theirs in pairs if is_scored[at]
    ]
    if not found:
        raise DataError(f"no row has a label of a target that {new.name!r} and {old.name!r} share")
    return answered.evaluation(), Comparison(
        old.name,
        old.model_id,
        found,
        any(each.high < 0 for each in found),
        _new_columns(new.manifest, old.manifest),
        changes_for_clients(new.manifest, old.manifest),
    )


def changes_for_clients(new: Manifest, old: Manifest) -> list[str]:
    """A sentence for each way in which a request or a reply of the old model would not suit the new."""
    now, before = new.raw_inputs, old.raw_inputs
    kinds = {column.name: column.kind for column in before.kept}
    needed, shared = _new_columns(new, old), _shared_targets(new, old)
    retyped = [column.name for column in now.kept if kinds.get(column.name, column.kind) != column.kind]
    lost = [head.name for at, head in enumerate(old.targets) if at not in [theirs for _, theirs in shared]]
    relabelled = [
        new.targets[ours].name
        for ours, theirs in shared
        if new.targets[ours].classes != old.targets[theirs].classes
    ]
    sure = [
        new.targets[ours].name
        for ours, theirs in shared
        if _abstains(old.targets[theirs]) and not _abstains(new.targets[ours])
    ]
    widths = sorted(set(old.code.widths) - set(new.code.widths))
    changes = {
        f"It needs {listed(needed)}, which the old model did not.": needed,
        f"It reads {listed(retyped)} as another kind of value.": retyped,
        "Its list rows hold other columns, or the same in another order.": now.names != before.names,
        "Rows of only the kept columns have changed.": not needed and now.kept_names != tuple(kinds),
        f"It no longer predicts {listed(lost)}.": lost,
        "Its replies change between one target and `targets`.": (len(new.heads) > 1) != (len(old.heads) > 1),
        f"It has other classes for {listed(relabelled)}, so the probabilities have moved.": relabelled,
        f"It no longer marks rows as `unsure` for {listed(sure)}.": sure,
        f"It has no codes of {', '.join(map(str, widths))} bytes.": widths,
    }
    return [sentence for sentence, applies in changes.items() if applies]


def _abstains(head: Head) -> bool:
    return head.kind == "classify" and head.unsure_below is not None


def _shared_targets(new: Manifest, old: Manifest) -> list[tuple[int, int]]:
    """Their positions in both models. Lone targets are taken to be the same, whatever they are called."""
    are_lone = len(new.targets) == len(old.targets) == 1
    return [
        (ours, theirs)
        for ours, head in enumerate(new.targets)
        for theirs, other in enumerate(old.targets)
        if head.kind == other.kind and (are_lone or head.name == other.name)
    ]


def _new_columns(new: Manifest, old: Manifest) -> list[str]:
    return [name for name in new.raw_inputs.kept_names if name not in old.raw_inputs.kept_names]


def _difference(new: Answered, at: int, other: Head, outputs: Values) -> Difference:
    """Each row is answered by both models, so the luck of the rows cancels in their influences."""
    head, y, labels = new.heads[at], new.y[:, at], new.labels[at]
    assert labels is not None
    name = main_metric(head, y)
    if head.classes != other.classes:
        name = "accuracy"  # the one score that means the same for any classes
    elif head.kind == "classify":
        other = other.model_copy(update={"positive": head.positive})
    ours = measure(name, head, new.outputs[at], y, new.weights)
    theirs = measure(
        name, other, outputs, np.where(np.isnan(y), np.nan, read_target(labels, other)), new.weights
    )
    gain = ours.minus(theirs)
    units = len(np.unique((np.arange(len(y)) if new.groups is None else new.groups)[~np.isnan(y)]))
    if units < 2:
        raise DataError(f"--against needs labels in {head.name!r} from more than one row or group")
    margin = float(stdtrit(units - 1, 0.975)) * gain.error(new.groups) * (units / (units - 1)) ** 0.5
    return Difference(
        head.name, name, ours.score, theirs.score, gain.score, gain.score - margin, gain.score + margin
    )
