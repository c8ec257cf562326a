"""What every report shows: the scores, and how each head did on the test rows that have its label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics import precision_recall_curve

from dropneck.arrays import Values
from dropneck.evaluation.metrics import choices, chosen_labels, measure
from dropneck.model.heads import ClassificationHead, Head
from dropneck.model.info import score_name, score_text
from dropneck.model.label_sets import MultilabelHead
from dropneck.model.manifest import Manifest
from dropneck_training.report import charts
from dropneck_training.report.charts import Line
from dropneck_training.report.page import Bar, Section, Table

_MAX_CLASSES, _MAX_LABELS = 26, 50
_MAX_POINTS = 1000
_BINS, _MIN_EXPECTED_A_BIN = 10, 6


def purpose(manifest: Manifest) -> str:
    if not manifest.targets:
        return "to find neighbours"
    return f"to predict {', '.join(head.name for head in manifest.targets)}"


def size_and_score(manifest: Manifest, test_rows: int) -> list[tuple[str, str]]:
    """The last of the large numbers at the top of a page, each with its caption."""
    training = manifest.training
    figures = [(f"{manifest.inputs.raw_bytes:,} → {manifest.code.bytes:,}", "bytes a row")]
    for main, value in list(manifest.scores.items())[:1]:
        rows = "cross-validated rows" if training.folds else "test rows"
        rows = "rows of the sample" if manifest.is_imported else rows
        ends = training.intervals.get(main)
        within = " ({} to {})".format(*map(score_text, ends)) if ends else ""
        figures.append((f"{value:.3f}", f"{score_name(main)}{within} on {test_rows:,} {rows}"))
    return figures


def all_scores(manifest: Manifest) -> Section:
    rows = [
        (score_name(name), score_text(value, manifest.training.intervals.get(name)))
        for name, value in manifest.scores.items()
    ]
    text = f"Each score is from an exported model, run by onnxruntime. {manifest.training.split}"
    return Section("All scores", text, table=Table(("Score", "Value, with its 95% interval"), rows))


def target_sections(
    heads: Sequence[Head], outputs: Sequence[Values], y: Values, weights: Values | None
) -> Iterator[Section]:
    weights = np.ones(len(y)) if weights is None else weights
    for head, own, labels in zip(heads, outputs, y.T, strict=True):
        known = ~np.isnan(labels)
        for section in _head_sections(head, own[known], labels[known], weights[known]) if known.any() else ():
            yield replace(section, title=f"{section.title}: {head.name}") if len(heads) > 1 else section


def _head_sections(head: Head, outputs: Values, y: Values, weights: Values) -> list[Section]:
    if head.kind == "multilabel":
        return [_labels(head, outputs, y, weights)]
    if not isinstance(head, ClassificationHead):
        return [_residuals(outputs, y)]
    sections = []
    if head.width == 2 and len(np.unique(y == head.positive)) == 2:
        sections.append(_decision(head, outputs, y, weights))
    if head.unsure_below is not None:
        sections.append(_abstaining(head, outputs, y, weights))
    return [*sections, _confusion(head, outputs, y)]


def _labels(head: MultilabelHead, outputs: Values, y: Values, weights: Values) -> Section:
    actual, chosen = head.indicators(y), chosen_labels(head, outputs)
    hits, given, flagged = (weights @ each.astype(np.float64) for each in (actual & chosen, actual, chosen))
    scores, rows = 2 * hits / (given + flagged).clip(1e-12), []
    for at in np.argsort(-given, kind="stable")[:_MAX_LABELS].tolist():
        precision, recall = (f"{hits[at] / each[at]:.2f}" if each[at] else "–" for each in (flagged, given))
        threshold = f"{head.thresholds[at] if head.thresholds else 0.5:.2f}"
        score = Bar(scores[at], f"{scores[at]:.2f}")
        rows.append((str(head.classes[at]), f"{actual[:, at].sum():,}", threshold, precision, recall, score))
    text = "A label is predicted when its probability reaches its threshold."
    if head.width > _MAX_LABELS:
        text += f" Only the {_MAX_LABELS} commonest are shown."
    return Section(
        "Each label",
        text,
        table=Table(("Label", "Test rows", "Threshold", "Precision", "Recall", "F1"), rows),
    )


def _residuals(outputs: Values, y: Values) -> Section:
    every = 1 + len(y) // _MAX_POINTS
    (predictions, lower, upper), y = outputs[::every].T, y[::every]
    text = "Each point is a test row. Above the line, the prediction was too low."
    if not np.isnan(lower).any():
        text += " An orange one lies outside its 90% interval."
    return Section("Residuals", text, [charts.residuals(predictions, y, (y < lower) | (y > upper))])


def _decision(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Section:
    at = head.positive_position
    chances, is_positive = outputs[:, at], y == at
    rate, recall, precision = (
        measure(name, head, outputs, y, weights).score for name in ("base_rate", "recall", "precision")
    )
    precisions, recalls, _ = precision_recall_curve(is_positive, chances, sample_weight=weights)
    every = 1 + len(recalls) // _MAX_POINTS
    curves = [
        Line("every threshold", recalls[:-1:every], precisions[:-1:every], marker=""),
        Line(
            f"the model's, {0.5 if head.threshold is None else head.threshold}",
            [recall],
            [precision],
            marker="*",
        ),
    ]
    bins = _calibration(chances, is_positive, weights)
    top = max(*bins.x, *bins.y)
    pictures = [
        charts.shares(curves, "recall", "precision", Line("the base rate", [0, 1], [rate, rate])),
        charts.shares(
            [bins], "probability", "share that were positive", Line("calibrated", [0, top], [0, top])
        ),
    ]
    text = (
        f"The positive class is {head.classes[at]!r}, which {rate:.1%} of the test rows have. The star is "
        f"what the model predicts: it finds {recall:.0%} of them, and {precision:.0%} of what it flags is "
        "right. The second chart groups the rows by their probability, with two standard errors each way."
    )
    return Section("Precision, recall and calibration", text, pictures)


def _abstaining(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Section:
    order = np.argsort(-head.confidence(outputs[:, : head.width]), kind="stable")
    answered, right = weights[order].cumsum(), (weights * (choices(head, outputs) == y))[order].cumsum()
    shown = np.unique(np.linspace(len(y) // 10, len(y) - 1, _MAX_POINTS).astype(int))
    share, accuracy, overall = (
        measure(name, head, outputs, y, weights).score
        for name in ("answered", "accuracy_answered", "accuracy")
    )
    curves = [
        Line("the surest rows first", answered[shown] / answered[-1], (right / answered)[shown], marker=""),
        Line(f"the model's, at a confidence of {head.unsure_below}", [share], [accuracy], marker="*"),
    ]
    text = (
        f"The model marks {1 - share:.1%} of the test rows as unsure. It is right on {accuracy:.1%} of the "
        f"others, against {overall:.1%} of all."
    )
    picture = charts.shares(curves, "share answered", "accuracy")
    return Section("Accuracy against the share answered", text, [picture])


def _calibration(chances: Values, is_positive: Values, weights: Values) -> Line:
    """The calibration curve. Each bin is expected to hold the same number of rows of the rarer class.

    With bins of equal size, all the likely rows of a rare class would fall in the last one.
    """
    order = np.argsort(chances, kind="stable")
    rarer = (chances if is_positive.mean() < 0.5 else 1 - chances)[order].cumsum()
    count, points = int(np.clip(rarer[-1] // _MIN_EXPECTED_A_BIN, 2, _BINS)), []
    for rows in filter(len, np.split(order, rarer.searchsorted(rarer[-1] * np.arange(1, count) / count))):
        expected, found = (np.average(each[rows], weights=weights[rows]) for each in (chances, is_positive))
        error = np.sqrt(expected * (1 - expected)) * np.linalg.norm(weights[rows]) / weights[rows].sum()
        points.append((expected, found, error))
    return Line("test rows", *np.array(points).T.tolist())


def _confusion(head: ClassificationHead, outputs: Values, y: Values) -> Section:
    classes, truth, guess = head.classes, y[y >= 0].astype(int), choices(head, outputs)[y >= 0]
    mistakes = np.bincount(np.concatenate([truth, guess])[np.tile(truth != guess, 2)], minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CLASSES])
    counts = np.array([np.bincount(guess[truth == each], minlength=len(classes)) for each in shown])
    text = "Each cell counts test rows. Its shade is their share of all the test rows of that actual class."
    if len(shown) < len(classes):
        text += f" Only the {len(shown)} classes with the most mistakes are shown."
    picture = charts.confusion(counts[:, shown], counts.sum(axis=1), [classes[each] for each in shown])
    return Section("Confusion matrix", text, [picture])
