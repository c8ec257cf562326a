"""A model's scores by name: on rows in memory, as training needs them, or on a file, as `evaluate` does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Positions, Values
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.groups import rows_by_group
from dropneck.evaluation.metrics import (
    MEAN,
    Estimate,
    all_scores,
    decision_rates,
    few_groups_warning,
    labelled_heads,
    mean_score,
)
from dropneck.evaluation.outliers import Outliers, target_outliers
from dropneck.evaluation.recall import MAX_QUERIES, MAX_SEARCHED, Recall
from dropneck.io import (
    Features,
    Findings,
    ReadOptions,
    Source,
    check_count,
    counted,
    listed,
    open_source,
    read_labels,
)
from dropneck.model import Runtime
from dropneck.model.answers import AnswerOptions
from dropneck.model.codes import CodeFormat
from dropneck.model.columns import LARGEST, OUT_OF_RANGE
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.model.inputs import Array, Inputs, Notice

if TYPE_CHECKING:
    from dropneck.io.field import Field

RECALL, RESCORED = "recall_at_10", "recall_at_10_in_50"

_LEVEL = 0.9
_MIN_ROWS_FOR_RECALL = 25


def outputs_to_score(
    model: Runtime, rows: Array | Iterable[Array], *formats: CodeFormat, threshold: float | None = None
) -> list[Values]:
    """Codes in the `formats`, and then each target's outputs with what the model decided (see `metrics`)."""
    levels = [each.max_interval for each in model.info.targets if each.max_interval]
    level = _LEVEL if min(levels, default=0) >= _LEVEL else None
    plan = model.plan(*formats, predicts=True, interval=level, threshold=threshold)
    found = model.run_all(plan, rows)
    targets = [head.at(threshold) for head in model.manifest.targets]
    for at, (head, answer) in enumerate(zip(targets, model.answers(plan, found), strict=False), len(formats)):
        if isinstance(head, ClassificationHead):
            decided = answer.get("unsure", np.zeros(len(found[at]))), head.choices(found[at])
            found[at] = np.column_stack([found[at], np.array(decided, np.float32).T])
        elif head.kind == "multilabel":
            found[at] = np.hstack([found[at], head.choices(found[at])])
        else:
            unknown = np.full(len(found[at]), np.nan)
            found[at] = np.column_stack(
                [answer.get(name, unknown) for name in ("predictions", "lower", "upper")]
            )
    return found[: len(formats) + len(targets)]


def head_scores(
    heads: Sequence[Head],
    outputs: Sequence[Values],
    y: Values,
    groups: Values | None = None,
    weights: Values | None = None,
    with_rates: bool = False,
) -> dict[str, Estimate]:
    """With several heads, the mean of their main scores comes first, and the others are `target.score`."""
    scored, scores = labelled_heads(heads, outputs, y), {}
    if len(scored) == len(heads) > 1:
        scores[MEAN] = mean_score(heads, outputs, y, groups, weights)
    for head, own, labels in scored:
        found = all_scores(head, own, labels, groups, weights)
        if with_rates and head.kind == "classify" and head.width == 2:
            found |= decision_rates(head, own, labels, groups, weights)
        scores |= {f"{head.name}.{name}" if len(heads) > 1 else name: value for name, value in found.items()}
    return scores


def have_labels(y: Values) -> list[bool]:
    """For each head, whether any row has its label."""
    return [not np.isnan(own).all() for own in y.T]


def knowing_sets(heads: Sequence[Head], readers: Sequence[Head]) -> list[Head]:
    """A model's `heads`, able to score the labels that the `readers` read before the model was made."""
    return [
        head.model_copy(update={"sets": reader.sets}) if reader.kind == "multilabel" else head
        for head, reader in zip(heads, readers, strict=True)
    ]


def at_width(score: str, width: int) -> str:
    return f"{score}_from_{width}_bytes"


def among(score: str, rows: int) -> str:
    return f"{score}_among_{rows}_rows"


def narrower_scores(
    model: Runtime,
    heads: Sequence[Head],
    codes: Array,
    main: str,
    y: Values,
    groups: Values | None,
    weights: Values | None,
) -> dict[str, Estimate]:
    """The `main` score at each of a nested model's shorter widths."""
    plans = {
        width: model.plan(predicts=True, bytes=width, from_codes=True) for width in model.code.widths[:-1]
    }
    return {
        at_width(main, width): mean_score(heads, model.run_all(plan, codes), y, groups, weights)
        for width, plan in plans.items()
    }


def recall_scores(model: Runtime, recall: Recall, widths: Sequence[int]) -> dict[str, Estimate]:
    """Recall at each width; the widest one's name has no suffix. A search code also gets rescored recall."""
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
    intervals: Mapping[str, tuple[float, float]] = MappingProxyType({})
    """Each score's 95% confidence interval."""
    files: Sequence[dict[str, Any]] = ()
    """For a folder of pictures: each file with its label, and the first head's prediction."""
    by: Sequence[tuple[dict[str, str], "Evaluation"]] = ()
    """For each group of --by: its value in each of those columns, and its own scores."""

    @classmethod
    def of(
        cls, found: Mapping[str, Estimate], rows: int, warnings: list[str], searched: int | None = None
    ) -> Self:
        intervals = {name: each.interval(name) for name, each in found.items()}
        return cls({name: each.score for name, each in found.items()}, rows, warnings, searched, intervals)


class Answered(NamedTuple):
    """A model's answers for a file, with all that it takes to score them."""

    heads: list[Head]
    outputs: list[Values]
    labels: list["Field | None"]
    y: Values
    groups: Values | None
    weights: Values | None
    warnings: list[str]
    files: Sequence[dict[str, Any]] = ()
    by: Sequence[tuple[dict[str, str], Positions]] = ()
    """The rows of each group of --by."""

    def evaluation(self) -> Evaluation:
        scored = np.asarray(~np.isnan(self.y).all(axis=1))
        few = few_groups_warning(None if self.groups is None else self.groups[scored])
        by = [(values, self._of(rows[scored[rows]])) for values, rows in self.by if scored[rows].any()]
        warnings = [*self.warnings, few] if few else self.warnings
        return self._of(np.flatnonzero(scored))._replace(warnings=warnings, files=self.files, by=by)

    def _of(self, rows: Positions) -> Evaluation:
        groups, weights = (None if each is None else each[rows] for each in (self.groups, self.weights))
        outputs = [each[rows] for each in self.outputs]
        return Evaluation.of(
            head_scores(self.heads, outputs, self.y[rows], groups, weights, bool(self.by)), len(rows), []
        )


def evaluate(
    model: Runtime,
    data: Any,
    labels: Any = None,
    options: ReadOptions | None = None,
    allow_drift: bool = False,
    by: Sequence[str] = (),
    threshold: float | None = None,
) -> Evaluation:
    if model.manifest.targets:
        return answer_file(model, data, labels, options, allow_drift, by, threshold).evaluation()
    if by or threshold is not None:
        raise OptionError(
            f"--by and --threshold are for predictions, and the model {model.name!r} has no target"
        )
    findings = Findings()
    features = Features.open(data, model.inputs, options)
    rows = _sample(model.inputs, read_rows(model, features, findings, allow_drift))
    recall = Recall.within(model.inputs, rows, model.code.distance)
    return Evaluation.of(_like_for_like(model, recall), len(rows), findings.warnings, len(recall.collection))


def answer_file(
    model: Runtime,
    data: Any,
    labels: Any,
    options: ReadOptions | None,
    allow_drift: bool,
    by: Sequence[str] = (),
    threshold: float | None = None,
) -> Answered:
    """Rows have the weights and the groups that they had in training, if the file has those columns."""
    heads = (
        with_positives(model)
        if threshold is None
        else [each.at(threshold) for each in model.manifest.targets]
    )
    trained, findings = model.manifest.training.options, Findings()
    features, remarks = Features.open(data, model.inputs, options, window_keys(model)), list[str]()
    source = features.source
    fields = label_fields(source, labels, [head.name for head in heads], options)
    y = read_targets(source, fields, heads)
    rows_by = rows_by_group(source, by) if by else []
    outputs = outputs_to_score(model, read_rows(model, features, findings, allow_drift), threshold=threshold)
    check_count(y, len(outputs[0]), source.title)
    groups = groups_in(source, model.manifest.training.group_by or trained.get("series"))
    if (weights := weights_in(source, trained.get("weight"), y, remarks)) is not None:
        y[weights == 0] = np.nan
    for head, field, own, found in zip(heads, fields, y.T, outputs, strict=True):
        if head.kind == "multilabel" and (unseen := np.count_nonzero(head.unknown_counts(own[own >= 0]))):
            remarks.append(
                f"Counted as missed in {head.name!r}, for a label that training never saw: "
                f"{counted(unseen, 'row')}."
            )
        if head.kind == "regress" and field is not None:
            outliers = Outliers(
                head.name, _outliers(head, own, found[:, :1]), np.arange(len(y)), field.origin
            )
            remarks += outliers.score_warnings(head, found, own, weights)
    remarks += [
        f"No row of {source.title} has a label in {head.name!r}, so it is not scored."
        for head, has_labels in zip(heads, have_labels(y), strict=True)
        if not has_labels
    ]
    files = _by_file(heads[0], fields[0], outputs[0]) if fields[0] and fields[0].origin.folder else []
    return Answered(heads, outputs, fields, y, groups, weights, findings.warnings + remarks, files, rows_by)


def window_keys(model: Runtime) -> list[str]:
    """The columns that must not change within a window that is scored: the targets and the group."""
    return [*(head.name for head in model.manifest.targets), str(model.manifest.training.group_by or "")]


def _by_file(head: Head, labels: "Field", outputs: Values) -> list[dict[str, Any]]:
    predictions = head.answer(outputs[:, : head.width], AnswerOptions())["predictions"].tolist()
    rows = zip(labels.origin.numbers, labels.labels(), predictions, strict=True)
    return [dict(zip(("file", "label", "prediction"), row, strict=True)) for row in rows]


def read_rows(model: Runtime, features: Features, findings: Findings, allow_drift: bool) -> Iterator[Array]:
    for chunk in features.source.chunks(features.names):
        notices: list[Notice] = []
        with chunk.origin.located():
            array = model.inputs.read(rows := features.rows(chunk))
            pieces = list(model.preprocessor.pieces(array, notices))
        findings.add(Findings.of(model.inputs, rows, array, notices, chunk.origin))
        yield from pieces
    if not allow_drift:
        findings.check_drift(model.inputs, features.source.title, finished=True)


def label_fields(
    source: Source, labels: Any, names: Sequence[str], options: ReadOptions | None
) -> list["Field | None"]:
    """Each target's labels, from `labels` or else from the source. An absent target gets `None`."""
    if labels is not None and len(names) == 1:
        return [read_labels(labels, names[0], options)]
    source = source.calling(label=names[0]) if labels is None else open_source(labels, options)
    if not source.names:
        raise OptionError(
            f"{source.title} has no labels; use an .npz file with X and y, or evaluate's --labels"
            if len(names) == 1
            else f"several targets' labels need names, and {source.title} has none; give a table of them"
        )
    own = list(map(source.names.match, names))
    if not any(own):  # an array's labels are `y`, whatever they were called in training
        own[0] = (
            "y"
            if source.array is not None and "y" in source.names and len(own) == 1
            else source.find(names[0])
        )
    fields = source.whole(list(filter(None, own))).fields
    return [fields[name] if name else None for name in own]


def read_targets(source: Source, fields: Sequence["Field | None"], heads: Sequence[Head]) -> Values:
    """The labels as a (rows, heads) matrix, with each column as `read_target` gives it."""
    y = np.full((max(len(field or ()) for field in fields), len(heads)), np.nan)
    for own, field, head in zip(y.T, fields, heads, strict=True):
        if field is not None:
            own[:] = read_target(field, head)
            if (
                head.kind == "multilabel"
                and head.unknown_counts(own[own >= 0]).any()
                and not head.indicators(own).any()
            ):
                raise DataError(
                    f"no label of {source.title} is from training, which had the likes of {head.classes[0]!r}"
                )
            if head.classes and (own < 0).any() and not (own >= 0).any():
                odd = field.labels()[np.nanargmin(own)]
                raise DataError(
                    f"no label of {source.title} is a class from training: it has {odd!r} where training "
                    f"had the likes of {head.classes[0]!r}"
                )
    if np.isnan(y).all():
        raise DataError(f"no row of {source.title} has a label in {listed(head.name for head in heads)}")
    return y


def read_target(field: "Field", head: Head) -> NDArray[np.float64]:
    """Numbers, or class positions with −1 for a class that the head lacks; NaN where there is no label."""
    if isinstance(head, ClassificationHead):
        return head.positions(field.labels().tolist())
    if head.kind == "multilabel":
        from dropneck.io.label_sets import label_sets  # it needs pyarrow, as any `Field` does

        return head.positions(label_sets(field, head.separator))
    numbers = field.cells("number")
    if (beyond := np.abs(numbers) > LARGEST).any():
        raise field.origin.error(OUT_OF_RANGE, int(beyond.argmax()), field.name)
    return numbers


def read_weights(field: "Field", y: Values) -> NDArray[np.float64]:
    """The weights, scaled to a mean of 1. A row without a label may have an empty cell."""
    weights = field.cells("number")
    weights = np.where(np.isnan(weights) & np.isnan(y).all(axis=1), 0, weights)
    if (bad := ~((weights >= 0) & (weights <= LARGEST))).any():
        raise field.origin.error(
            "a weight is a number, 0 or more, in every row", int(bad.argmax()), field.name
        )
    if not weights.any():
        raise field.origin.error("every weight is 0", column=field.name)
    return np.asarray(weights / weights.mean())


def weights_in(source: Source, column: object, y: Values, warnings: list[str]) -> NDArray[np.float64] | None:
    """The rows' weights, if training was given a `column` of weights and the source has it."""
    if not isinstance(column, str):
        return None
    if own := source.names.match(column):
        return read_weights(source.column(own), y)
    warnings.append(f"There is no weight {column!r} in {source.title}, so its rows all count alike.")
    return None


def _outliers(head: RegressionHead, y: Values, predictions: Values) -> Values:
    """A mask of outliers. The training labels are not stored, so their range and predictions stand in."""
    low, high = head.range or (np.inf, -np.inf)
    return target_outliers(y, predictions.__getitem__, beside=predictions[:, 0]) & ((y < low) | (y > high))


def groups_in(source: Source, column: object) -> Values | None:
    """A number for each row's group, if the source has that column. A row with an empty cell is a group."""
    if not (own := isinstance(column, str) and source.names.match(column)):
        return None
    cells = source.column(own).cells("category")
    return np.unique(
        [f"{at}" if cell is None else f"={cell}" for at, cell in enumerate(cells)], return_inverse=True
    )[1]


def with_positives(model: Runtime) -> list[Head]:
    """The heads, each with its positive class. Format 1 stores none, so the less likely one is taken."""
    typical = model.run(model.plan(predicts=True), model.preprocessor.example_features())
    return [
        head.model_copy(update={"positive": int(outputs.argmin())})
        if isinstance(head, ClassificationHead) and head.width == 2 and head.positive is None
        else head
        for head, outputs in zip(model.manifest.targets, typical, strict=False)
    ]


def _like_for_like(model: Runtime, recall: Recall) -> dict[str, Estimate]:
    """Recall at the widest width, and again among as many rows as training searched if that is fewer."""
    scores, then = recall_scores(model, recall, [model.code.bytes]), model.manifest.training.searched
    if then and then < len(recall.collection):
        fewer = Recall(model.inputs, recall.queries, recall.collection[:then], model.code.distance)
        scores[among(RECALL, then)] = fewer.of_model(model, [model.code.bytes])[0].recall
    return scores


def _sample(inputs: Inputs, chunks: Iterable[Array]) -> Array:
    """As many rows as recall needs, in random order: those with the lowest random keys, in one pass."""
    random, most = np.random.default_rng(0), MAX_SEARCHED + MAX_QUERIES
    rows, keys = np.empty((0, inputs.width), inputs.dtype), np.empty(0)
    for chunk in chunks:
        new = random.random(len(chunk))
        wanted = new < (keys[-1] if len(keys) == most else 1)
        keys = np.concatenate([keys, new[wanted]])
        order = keys.argsort()[:most]
        rows, keys = np.concatenate([rows, chunk[wanted]])[order], keys[order]
    if len(rows) < _MIN_ROWS_FOR_RECALL:
        raise DataError(f"recall@10 takes at least {_MIN_ROWS_FOR_RECALL} rows, and there are {len(rows)}")
    return rows
