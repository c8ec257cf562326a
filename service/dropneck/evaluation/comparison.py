"""A new model beside an old one: on the same rows, and as the old one's clients would meet it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from dropneck.arrays import Values
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.metrics import Z_95, main_metric, measure
from dropneck.evaluation.scores import (
    Answered,
    Evaluation,
    answer_file,
    groups_in,
    have_labels,
    outputs_to_score,
    read_rows,
    read_target,
    window_keys,
    with_positives,
)
from dropneck.io import Features, Findings, ReadOptions, counted, listed
from dropneck.model import Runtime
from dropneck.model.answers import Label
from dropneck.model.heads import Head
from dropneck.model.manifest import Manifest

Verdict = Literal["worse", "unclear", "better", "level"]
"""If its targets get different verdicts, the model gets the one that comes first here."""

LEVEL_WITHIN = 0.02
"""Two scores are level if the whole interval of their difference is this close to 0."""


@dataclass(frozen=True)
class Difference:
    """The new model's score for one target, less the old model's."""

    target: str
    score: str
    new: float
    old: float
    difference: float
    low: float
    high: float
    """With `low`, the 95% interval of the difference."""
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    model: str
    model_id: str
    """`model` and `model_id` are those of the old model."""
    differences: list[Difference]
    """The difference in each shared target's main score."""
    decisions: list[Difference]
    """The difference in the score that the old threshold was set for, unless the new model meets its goal."""
    verdict: Verdict
    is_worse: bool
    failures: list[str]
    """A sentence for each cause of the verdict "worse"."""
    new_columns: list[str]
    changes: list[str]


def compare(
    new: Runtime,
    old: Runtime,
    data: Any,
    labels: Any,
    options: ReadOptions | None,
    allow_drift: bool,
    by: Sequence[str] = (),
) -> tuple[Evaluation, Comparison]:
    """Score both models on the data. It may lie outside the old one's ranges: that is a reason to retrain."""
    if not (pairs := _shared_targets(new.manifest, old.manifest)):
        raise OptionError(
            f"--against compares predictions, and {new.name!r} and {old.name!r} share no target"
        )
    answered = answer_file(new, data, labels, options, allow_drift, by)
    features = _same_rows(new, old, data, options)
    if answered.groups is None:  # the rows are still grouped, even if only the old model was told so
        answered = answered._replace(groups=groups_in(features.source, old.manifest.training.group_by))
    outputs = outputs_to_score(old, read_rows(old, features, Findings(), allow_drift=True))
    heads, is_scored = with_positives(old), have_labels(answered.y)
    differences, decisions = list[Difference](), list[Difference]()
    for at, theirs in pairs:
        if not is_scored[at]:
            continue
        head, other = answered.heads[at], heads[theirs]
        # Accuracy is the one score that means the same for any classes.
        has_other_classes = head.kind == "classify" and head.classes != other.classes
        main = "accuracy" if has_other_classes else main_metric(head, answered.y[:, at])
        differences.append(_difference(main, answered, at, other, outputs[theirs]))
        is_same_class = (head.classes, _positive_label(head)) == (other.classes, _positive_label(other))
        if is_same_class and (goal := _threshold_goal(other, old.manifest)):
            name, least = goal
            found = _difference(name, answered, at, other, outputs[theirs])
            if name != main and found.new < least:
                decisions.append(found)
    if not differences:
        raise DataError(f"no row has a label of a target that {new.name!r} and {old.name!r} share")
    failures = broken_decisions(new.manifest, old.manifest) + [
        f"Its {each.score} for {each.target!r} is clearly lower: {each.new:.3f} against {each.old:.3f}."
        for each in differences + decisions
        if each.verdict == "worse"
    ]
    verdicts = {"worse"} if failures else {each.verdict for each in differences + decisions}
    return answered.evaluation(), Comparison(
        old.name,
        old.model_id,
        differences,
        decisions,
        next(each for each in get_args(Verdict) if each in verdicts),
        bool(failures),
        failures,
        _new_columns(new.manifest, old.manifest),
        changes_for_clients(new.manifest, old.manifest),
    )


def _same_rows(new: Runtime, old: Runtime, data: Any, options: ReadOptions | None) -> Features:
    """The old model's inputs for the rows that the new one is scored on.

    A table of samples is cut into windows as the new model cuts it, so that the answers can be paired.
    """
    ours, theirs = new.inputs.window, old.inputs.window
    if ours is None and theirs is None:
        return Features.open(data, old.inputs, options)
    if ours is None or theirs is None or ours.samples != theirs.samples:
        now, before = (counted(each.inputs.blocks[0].samples, "sample") for each in (new, old))
        raise OptionError(
            f"--against scores both models on the same rows, and a row is {now} for {new.name!r} and "
            f"{before} for {old.name!r}; evaluate each model alone"
        )
    recut = old.inputs.changed(blocks=(theirs.changed(cutting=ours.cutting),))
    scored, features = (Features.open(data, each, options, window_keys(new)) for each in (new.inputs, recut))
    starts, old_starts = (each.source.whole([]).origin.numbers for each in (scored, features))
    if not np.array_equal(starts, old_starts):
        raise DataError(
            f"{features.source.title} has a missing reading in a channel that only one of the models reads, "
            "so their windows differ; delete the samples that have one"
        )
    return features


def changes_for_clients(new: Manifest, old: Manifest) -> list[str]:
    """A sentence for each way in which a request or a reply of the old model would not suit the new."""
    now, before = new.inputs, old.inputs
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
    thresholded = [
        new.targets[ours].name
        for ours, theirs in shared
        if _threshold(new.targets[ours]) is not None and _threshold(old.targets[theirs]) is None
    ]
    widths = sorted(set(old.code.widths) - set(new.code.widths))
    changes = {
        f"It needs {listed(needed)}, which the old model did not.": needed,
        f"It reads {listed(retyped)} as another kind of value.": retyped,
        "Its list rows hold other columns, or the same in another order.": now.names != before.names,
        "Its windows have another length.": now.blocks[0].samples != before.blocks[0].samples,
        "Rows of only the kept columns have changed.": not needed and now.kept_names != tuple(kinds),
        f"It no longer predicts {listed(lost)}.": lost,
        "Its replies change between one target and `targets`.": (len(new.heads) > 1) != (len(old.heads) > 1),
        f"It has other classes for {listed(relabelled)}, so the probabilities have moved.": relabelled,
        f"It no longer marks rows as `unsure` for {listed(sure)}.": sure,
        f"It predicts {listed(thresholded)} by a threshold, and no longer the likelier class.": thresholded,
        f"It has no codes of {', '.join(map(str, widths))} bytes.": widths,
    }
    return [sentence for sentence, applies in changes.items() if applies] + broken_decisions(new, old)


def broken_decisions(new: Manifest, old: Manifest) -> list[str]:
    """Changes to which rows are flagged that a score such as ROC AUC cannot see."""
    broken = []
    for ours, theirs in _shared_targets(new, old):
        head, other = new.targets[ours], old.targets[theirs]
        if (goal := _threshold_goal(other, old)) and _threshold(head) is None:
            name, least = goal
            option = f"--min-{name} {least:g}" if math.isfinite(least) else f"--metric {name}"
            broken.append(
                f"It has lost the decision threshold for {head.name!r}, which the old model got from "
                f"{option}. Train with that option, or with --like."
            )
        now, before = _positive_label(head), _positive_label(other)
        if head.classes == other.classes and None not in (now, before) and now != before:
            broken.append(
                f"Its positive class for {head.name!r} is {now!r}, and the old model's is {before!r}. "
                f"Train with --positive {before}, or with --like."
            )
    return broken


def _threshold(head: Head) -> float | None:
    return head.threshold if head.kind == "classify" else None


def _positive_label(head: Head) -> Label | None:
    """`None` for a regression, for more than two classes, and in format 1."""
    return head.classes[head.positive] if head.kind == "classify" and head.positive is not None else None


def _threshold_goal(head: Head, model: Manifest) -> tuple[str, float] | None:
    """The score that its threshold was set for, and the value of that score which the user asked for."""
    if _threshold(head) is None:
        return None
    for name in ("recall", "precision"):
        if isinstance(least := model.training.options.get(f"min_{name}"), int | float):
            return name, least
    return head.metric or "f1", math.inf


def _abstains(head: Head) -> bool:
    return head.kind == "classify" and head.unsure_below is not None


def _shared_targets(new: Manifest, old: Manifest) -> list[tuple[int, int]]:
    """Each shared target's position in both models. If each has one target, the names need not match."""
    are_lone = len(new.targets) == len(old.targets) == 1
    return [
        (ours, theirs)
        for ours, head in enumerate(new.targets)
        for theirs, other in enumerate(old.targets)
        if head.kind == other.kind and (are_lone or head.name == other.name)
    ]


def _new_columns(new: Manifest, old: Manifest) -> list[str]:
    return [name for name in new.inputs.kept_names if name not in old.inputs.kept_names]


def _difference(name: str, new: Answered, at: int, other: Head, outputs: Values) -> Difference:
    """Each row is answered by both models, so their influences are subtracted row by row."""
    head, y, labels = new.heads[at], new.y[:, at], new.labels[at]
    assert labels is not None
    known = ~np.isnan(y)
    if len(np.unique(np.flatnonzero(known) if new.groups is None else new.groups[known])) < 2:
        raise DataError(f"--against needs labels in {head.name!r} from more than one row or group")
    if head.classes == other.classes and head.kind == "classify":
        other = other.model_copy(update={"positive": head.positive})
    ours = measure(name, head, new.outputs[at], y, new.weights)
    theirs = measure(name, other, outputs, np.where(known, read_target(labels, other), np.nan), new.weights)
    gain = ours.minus(theirs)
    error = gain.error(new.groups, (ours.influence != 0) | (theirs.influence != 0))
    margin = Z_95 * max(error, 1 / (int(known.sum()) + 2))  # equal answers on few rows prove little
    low, high = gain.score - margin, gain.score + margin
    return Difference(head.name, name, ours.score, theirs.score, gain.score, low, high, _verdict(low, high))


def _verdict(low: float, high: float) -> Verdict:
    if high < 0:
        return "worse"
    if low > 0:
        return "better"
    return "level" if max(-low, high) <= LEVEL_WITHIN else "unclear"
