"""Whether a regression gets a log link: only if that scores better on validation rows."""

from dataclasses import replace

import numpy as np

from dropneck.model.heads import RegressionHead
from dropneck_training.heads.regression import RegressionLoss
from dropneck_training.search.learners import BOOSTING, LINEAR, Trial, best_head
from dropneck_training.search.training_data import TrainingData

_FOLDS = 5
_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 1_000_000, 500, 5000


def with_best_links(data: TrainingData) -> TrainingData:
    losses = list(data.losses)
    for at, (head, y) in enumerate(zip(data.heads, data.split.y.T, strict=True)):
        if isinstance(head, RegressionHead) and 0 <= np.nanmin(y) < np.nanmax(y):
            own = data.for_head(at)
            own = replace(own, split=own.split.labelled(0))
            own = own.sample(int(np.clip(_MAX_CELLS // data.columns, _MIN_ROWS, _MAX_ROWS)))
            with_log = RegressionLoss(head, y, is_log=True)
            if _score(replace(own, losses=(with_log,))) > _score(own):
                losses[at] = with_log
    return data if losses == list(data.losses) else replace(data, losses=tuple(losses))


def _score(data: TrainingData) -> float:
    folds = data.folds(_FOLDS)
    trial = Trial(data, [tuple(range(data.columns))] * len(folds), folds)
    return best_head(trial, [LINEAR, BOOSTING]).found.score(data).score
