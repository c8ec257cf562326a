"""How a head did on the test rows that have its label."""

import numpy as np
from sklearn.metrics import precision_recall_curve

from dropneck.arrays import Values
from dropneck.evaluation.metrics import choices, measure
from dropneck.model.heads import ClassificationHead, Head
from dropneck_training.report import charts
from dropneck_training.report.charts import Line
from dropneck_training.report.page import Section

_MAX_CLASSES = 26
_MAX_POINTS = 1000
_BINS, _MIN_EXPECTED_A_BIN = 10, 6


def head_sections(head: Head, outputs: Values, y: Values, weights: Values) -> list[Section]:
    if not isinstance(head, ClassificationHead):
        return [_residuals(outputs, y)]
    sections = []
    if head.width == 2 and len(np.unique(y == head.positive)) == 2:
        sections.append(_decision(head, outputs, y, weights))
    if head.unsure_below is not None:
        sections.append(_abstaining(head, outputs, y, weights))
    return [*sections, _confusion(head, outputs, y)]


def _residuals(outputs: Values, y: Values) -> Section:
    every = 1 + len(y) // _MAX_POINTS
    (predictions, lower, upper), y = outputs[::every].T, y[::every]
    text = "Each point is a test row. Above the line, the model guessed too low."
    if not np.isnan(lower).any():
        text += " An orange one lies outside its 90% interval."
    return Section("Residuals", text, [charts.residuals(predictions, y, (y < lower) | (y > upper))])


def _decision(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Section:
    at = head.positive or 0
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
    picture = charts.chart(lambda axes: charts.plot(axes, curves, "share answered", "accuracy"))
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
    text = "Test rows by their class and the class that was predicted; the shade is the share of the row."
    if len(shown) < len(classes):
        text += f" Only the {len(shown)} classes with the most mistakes are shown."
    picture = charts.confusion(counts[:, shown], counts.sum(axis=1), [classes[each] for each in shown])
    return Section("Confusion matrix", text, [picture])
