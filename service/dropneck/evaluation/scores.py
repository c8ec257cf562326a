"""A model's scores by name: on rows in memory, as training needs them, or on a file, as `evaluate` does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.evaluation.metrics import Estimate, Values, all_scores, mean_score
from dropneck.evaluation.recall import MAX_QUERIES, MAX_SEARCHED, Recall
from dropneck.io import Features, Findings, ReadOptions, Source, check_count, open_source, read_labels
from dropneck.model import Runtime
from dropneck.model.columns import LARGEST, OUT_OF_RANGE
from dropneck.model.heads import ClassificationHead, Head
from dropneck.model.preprocessing import Array

if TYPE_CHECKING:
    from dropneck.io.field import Field

MEAN = "mean_score"
RECALL, RESCORED = "recall_at_10", "recall_at_10_in_50"

_MIN_ROWS_FOR_RECALL = 25


def head_scores(
    heads: Sequence[Head],
    outputs: Sequence[Values],
    y: Values,
    groups: Values | None = None,
    weights: Values | None = None,
) -> dict[str, Estimate]:
    """With several heads, the mean of their main scores comes first, and the rest start with a name."""
    scores = {MEAN: mean_score(heads, outputs, y, groups, weights)} if len(heads) > 1 else {}
    return scores | {
        f"{head.name}.{name}" if len(heads) > 1 else name: value
        for head, own, labels in zip(heads, outputs, y.T, strict=True)
        for name, value in all_scores(head, own, labels, groups, weights).items()
    }


def at_width(score: str, width: int) -> str:
    return f"{score}_from_{width}_bytes"


def among(score: str, rows: int) -> str:
    return f"{score}_among_{rows}_rows"


def narrower_scores(
    model: Runtime, codes: Array, y: Values, main: str, weights: Values | None
) -> dict[str, float]:
    """The `main` score at each of a nested model's shorter widths."""
    plans = {
        width: model.plan(predicts=True, bytes=width, from_codes=True) for width in model.code.widths[:-1]
    }
    return {
        at_width(main, width): mean_score(
            model.manifest.targets, model.run_all(plan, codes), y, weights=weights
        ).score
        for width, plan in plans.items()
    }


def recall_scores(model: Runtime, recall: Recall, widths: Sequence[int]) -> dict[str, float]:
    """The last width's go without a suffix. Only a code that is meant for search is also rescored."""
    *narrower, widest = recall.of_model(model, widths)
    scores = {}
    for at, name in enumerate([RECALL] if model.manifest.targets else [RECALL, RESCORED]):
        scores[name] = widest[at]
        scores |= {at_width(name, width): each[at] for width, each in zip(widths, narrower, strict=False)}
    return scores


class Evaluation(NamedTuple):
    scores: dict[str, float]
    rows: int
    """How many the scores are from. Rows without a label are left out."""
    warnings: list[str]
    searched: int | None = None
    """How many of the rows recall is measured among."""


def evaluate(
    model: Runtime,
    data: Any,
    labels: Any = None,
    options: ReadOptions | None = None,
    allow_drift: bool = False,
) -> Evaluation:
    features, findings = Features.open(data, model.inputs, options), Findings()
    source = features.source

    def arrays() -> Iterator[Array]:
        for chunk in source.chunks(features.names):
            with chunk.origin.located():
                array = model.inputs.read(features.rows(chunk))
            findings.add(Findings.of(model.inputs, array, chunk.origin))
            yield array
        if not allow_drift:
            findings.check_drift(model.inputs, source.title, finished=True)

    if not model.manifest.targets:
        rows = _sample(model, arrays())
        recall = Recall.within(model.inputs, rows, model.code.distance)
        return Evaluation(_like_for_like(model, recall), len(rows), findings.warnings, len(recall.collection))
    y, remarks = read_targets(source, labels, model.manifest.targets, options), list[str]()
    weights = weights_in(source, model.manifest.training.options.get("weight"), remarks)
    outputs = model.run_all(model.plan(predicts=True), arrays())
    check_count(y, len(outputs[0]), source.title)
    scores = head_scores(_with_positives(model), outputs, y, weights=weights)
    count = int((~np.isnan(y).all(axis=1)).sum())
    return Evaluation({name: each.score for name, each in scores.items()}, count, findings.warnings + remarks)


def read_targets(
    source: Source, labels: Any, heads: Sequence[Head], options: ReadOptions | None = None
) -> Values:
    """(rows, heads), from the source's own columns or else from `labels`."""
    columns = []
    names = [head.name for head in heads]
    fields = _own_labels(source, names) if labels is None else read_label_columns(labels, names, options)
    for head, field in zip(heads, fields, strict=True):
        y = read_target(field, head)
        if np.isnan(y).all():
            raise DataError(f"no row of {source.title} has a label in {field.name!r}")
        if head.classes and not (y >= 0).any():
            raise DataError(
                f"no label of {source.title} is a class from training: it has "
                f"{field.labels()[np.nanargmin(y)]!r} where training had the likes of {head.classes[0]!r}"
            )
        columns.append(y)
    return np.column_stack(columns)


def read_target(field: "Field", head: Head) -> NDArray[np.float64]:
    """Numbers, or class positions with −1 for a class that the head lacks; NaN where there is no label."""
    if isinstance(head, ClassificationHead):
        return head.positions(field.labels().tolist())
    numbers = field.cells("number")
    if (beyond := np.abs(numbers) > LARGEST).any():
        raise field.origin.error(OUT_OF_RANGE, int(beyond.argmax()), field.name)
    return numbers


def read_label_columns(
    labels: Any, names: Sequence[str | None], options: ReadOptions | None
) -> list["Field"]:
    """Labels that come apart from their rows. Those of several targets are the columns of a table."""
    if len(names) == 1:
        return [read_labels(labels, names[0], options)]
    return _own_labels(open_source(labels, options), list(map(str, names)))


def read_weights(field: "Field") -> NDArray[np.float64]:
    weights = field.cells("number")
    if (bad := ~((weights >= 0) & (weights <= LARGEST))).any():
        raise field.origin.error(
            "a weight is a number, 0 or more, in every row", int(bad.argmax()), field.name
        )
    if not weights.any():
        raise field.origin.error("every weight is 0", column=field.name)
    return np.asarray(weights / weights.mean())


def weights_in(source: Source, column: object, warnings: list[str]) -> NDArray[np.float64] | None:
    """From the `column` that training was given, if it was given one."""
    if not isinstance(column, str):
        return None
    if own := source.names.match(column):
        return read_weights(source.whole([own]).fields[own])
    warnings.append(f"There is no weight {column!r} in {source.title}, so its rows all count alike.")
    return None


def _own_labels(source: Source, names: Sequence[str]) -> list["Field"]:
    if not source.names:
        raise OptionError(
            f"{source.title} has no labels; use an .npz file with X and y, or evaluate's --labels"
            if len(names) == 1
            else f"several targets' labels need names, and {source.title} has none; give a table of them"
        )
    # An array's labels are `y`, whatever they were called in training.
    is_y = source.array is not None and "y" in source.names and not source.names.match(names[0])
    own = ["y"] if is_y and len(names) == 1 else list(map(source.find, names))
    return list(map(source.whole(own).fields.__getitem__, own))


def _with_positives(model: Runtime) -> list[Head]:
    """Format 1 lacks which of two classes was rarer, so that is the less likely one for a typical row."""
    typical = model.run(model.plan(predicts=True), model.inputs.read([model.inputs.example()]))
    return [
        head.model_copy(update={"positive": int(outputs.argmin())})
        if isinstance(head, ClassificationHead) and head.width == 2 and head.positive is None
        else head
        for head, outputs in zip(model.manifest.targets, typical, strict=True)
    ]


def _like_for_like(model: Runtime, recall: Recall) -> dict[str, float]:
    """At the widest width; and again among as many rows as training searched, if that is fewer."""
    scores, then = recall_scores(model, recall, [model.code.bytes]), model.manifest.training.searched
    if then and then < len(recall.collection):
        fewer = Recall(model.inputs, recall.queries, recall.collection[:then], model.code.distance)
        scores[among(RECALL, then)] = fewer.of_model(model, [model.code.bytes])[0].recall
    return scores


def _sample(model: Runtime, chunks: Iterable[Array]) -> Array:
    """As many rows as recall needs, at random and in random order."""
    random, most = np.random.default_rng(0), MAX_SEARCHED + MAX_QUERIES
    rows, lots = np.empty((0, len(model.inputs.kept)), model.inputs.dtype), np.empty(0)
    for chunk in chunks:
        new = random.random(len(chunk))
        wanted = new < (lots[-1] if len(lots) == most else 1)
        lots = np.concatenate([lots, new[wanted]])
        order = lots.argsort()[:most]
        rows, lots = np.concatenate([rows, chunk[wanted]])[order], lots[order]
    if len(rows) < _MIN_ROWS_FOR_RECALL:
        raise DataError(f"recall@10 takes at least {_MIN_ROWS_FOR_RECALL} rows, and there are {len(rows)}")
    return rows
