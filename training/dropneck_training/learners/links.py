"""Choosing a regression's link. It gets a log link only if quick heads validate better with one."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dropneck.evaluation.metrics import Influenced, main_metric, measure
from dropneck.model.heads import RegressionHead
from dropneck_training.compute import in_parallel
from dropneck_training.heads.regression import RegressionLoss
from dropneck_training.learners.blends import best_head
from dropneck_training.learners.candidates import LINEAR, NETWORKS, CrossValidation
from dropneck_training.training_data import TrainingData

_FOLDS = 5
_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 1_000_000, 500, 5000
_MAX_TIE = 0.03  # a larger difference in the main score always decides, however noisy it is


def with_best_links(data: TrainingData) -> TrainingData:
    return with_log_links(data, [at for at in range(len(data.heads)) if _prefers_log(data.for_head(at))])


def log_links(data: TrainingData) -> list[int]:
    """The positions of the heads that have a log link."""
    return [at for at, loss in enumerate(data.losses) if isinstance(loss, RegressionLoss) and loss.is_log]


def with_log_links(data: TrainingData, positions: Iterable[int]) -> TrainingData:
    losses = list(data.losses)
    for at in positions:
        if isinstance(head := data.heads[at], RegressionHead) and np.nanmin(data.split.y[:, at]) >= 0:
            losses[at] = RegressionLoss(head, data.split.y[:, at], is_log=True)
    return data if losses == list(data.losses) else replace(data, losses=tuple(losses))


def _prefers_log(data: TrainingData) -> bool:
    """The main score decides. A few large targets can sway it, so the absolute error decides near ties."""
    if data.heads[0].classes or not 0 <= np.nanmin(data.split.y) < np.nanmax(data.split.y):
        return False
    rows = data.split.labelled(0).sample(
        int(np.clip(_MAX_CELLS // data.columns, _MIN_ROWS, _MAX_ROWS)), data.seed
    )
    both = [partial(_validated, replace(each, split=rows)) for each in (with_log_links(data, [0]), data)]
    (log, log_error), (plain, plain_error) = in_parallel(both, data.device)
    gain = log.minus(plain)
    if abs(gain.score) > min(2 * gain.error(), _MAX_TIE):
        return gain.score > 0
    return log_error < plain_error


def _validated(data: TrainingData) -> tuple[Influenced, float]:
    """The best quick head's main score, and its mean absolute error."""
    setup = CrossValidation.on_all_columns(data, data.folds(_FOLDS))
    outputs, rows = best_head(setup, [LINEAR, NETWORKS]).found
    answers, known = data.losses[0].link()(outputs).cpu().numpy(), data.split.take(rows.cpu().numpy())
    head, y = data.heads[0], known.y[:, 0]
    main, error = (measure(name, head, answers, y, known.weights) for name in (main_metric(head, y), "mae"))
    return main, error.score
