"""What a model may read of time: only what holds on later rows.

Given a date, or any column that grows with time, a model can memorise what happened on each day. That scores
well on random rows and fails on the next quarter's. So such a column must show that it helps to predict later
rows from earlier ones, and is then still read coarsely. A date's place in the day, the week and the year
stays, unless it does harm there.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from dropneck.io import listed
from dropneck.model.columns import RangedColumn
from dropneck_training.learners.blends import BOOSTING, LINEAR, Trial, best_head
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.nn.scaler import YEAR, Scaler, Scaling
from dropneck_training.progress import report_progress
from dropneck_training.training_data import QUICK_ROWS, TrainingData

_MIN_CORRELATION = 0.9  # of ranks with time, from which a column tells the date
_MAX_TRIED_ALONE = 6  # more columns that tell the date stand or fall together
_SURE = 0.5, 0.002
"""Standard errors, and nats a row. The loss decides, since a ROC AUC misses a trend that lifts all rows."""


def with_what_holds(data: TrainingData, least_columns: int) -> TrainingData:
    """The data with its dates read as later rows bear out. At least `least_columns` stay."""
    sample = data.sample(QUICK_ROWS)
    if not data.heads or not len(sample.late_folds()) or not (clocks := _clocks(sample)):
        return data
    report_progress("Validating on later rows", 0)
    kept, scalings = data.inputs.kept, list(data.scaler.scalings)
    for at in (at for at, column in enumerate(kept) if column.kind == "date"):
        scalings[at] = scalings[at]._replace(detail="coarse")
    for at in clocks:
        is_needed = at in data.required and kept[at].kind == "number"
        scalings[at] = scalings[at]._replace(detail="coarse" if is_needed else "none")
    best = _on_later_rows(sample, scalings)

    def adopt_if_better(changes: dict[int, Scaling]) -> None:
        nonlocal scalings, best
        changed = [changes.get(at, own) for at, own in enumerate(scalings)]
        if changed != scalings and (found := _on_later_rows(sample, changed)).beats(best, sample, *_SURE):
            scalings, best = changed, found

    # The date itself goes first, so that a column that only stands in for it has nothing left to add.
    for some in [[at] for at in clocks] if len(clocks) <= _MAX_TRIED_ALONE else [clocks[:1], clocks[1:]]:
        adopt_if_better({at: scalings[at]._replace(detail="coarse") for at in some})
    for at in clocks:
        shorter = tuple(cycle for cycle in scalings[at].cycles if cycle != YEAR)
        adopt_if_better({at: scalings[at]._replace(cycles=shorter)})
    unread = [at for at in clocks if scalings[at].detail == "none" and not scalings[at].cycles]
    seasonal = [kept[at].name for at in clocks if scalings[at].detail == "none" and scalings[at].cycles]
    notes = []
    if seasonal:
        notes.append(
            f"Read only for its place in the day, the week or the year, since no trend held on later rows: "
            f"{listed(seasonal)}."
        )
    dropped = [at for at in unread if at not in data.required][: data.columns - least_columns]
    if dropped:
        notes.append(
            "Left out as growing with time, and of no help on later rows: "
            f"{listed(kept[at].name for at in dropped)}. --require COLUMN keeps one."
        )
    data = replace(data, scaler=Scaler(data.inputs, scalings), notes=(*data.notes, *notes))
    return data.only(tuple(at for at in range(data.columns) if at not in dropped))


def _clocks(data: TrainingData) -> list[int]:
    """The columns that rise or fall with time, the closest first."""
    assert data.split.times is not None
    raw, closeness = data.raw(), {}
    for at, column in enumerate(data.inputs.kept):
        known = ~np.isnan(raw[:, at])
        values, times = raw[known, at], data.split.times[known]
        if isinstance(column, RangedColumn) and known.any() and np.ptp(values) and np.ptp(times):
            closeness[at] = abs(np.corrcoef(rankdata(values), rankdata(times))[0, 1])
    return sorted(
        (at for at in closeness if closeness[at] >= _MIN_CORRELATION), key=lambda at: -closeness[at]
    )


def _on_later_rows(data: TrainingData, scalings: list[Scaling]) -> OutOfFold:
    data, folds = replace(data, scaler=Scaler(data.inputs, scalings)), data.late_folds()
    return best_head(Trial.on_all_columns(data, folds), [LINEAR, BOOSTING]).found
