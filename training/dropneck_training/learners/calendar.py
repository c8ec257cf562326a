"""Which dates, and other columns that grow with time, a model may read, and how closely.

Given such a column, a model can memorise what happened on each day. That scores well on random rows and fails
on next quarter's. So the column must show that it helps to predict later rows from earlier ones, and even
then it is only read coarsely. A date's place in the day and the week is always read. Its place in the year is
read unless that hurts on later rows.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from dropneck.io import listed
from dropneck.model.columns import RangedColumn
from dropneck_training.graphs.scaling import YEAR, Scaling
from dropneck_training.learners.blends import best_head
from dropneck_training.learners.candidates import BOOSTING, LINEAR, CrossValidation
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.nn.scaler import Scaler
from dropneck_training.progress import report_progress
from dropneck_training.training_data import QUICK_ROWS, TrainingData

_MIN_CORRELATION = 0.9  # a column whose ranks correlate this much with time gives the date away
_MAX_TRIED_ALONE = 6  # if more columns give the date away, all but the closest are tried as one group
_MIN_ERRORS, _MIN_NATS = 0.5, 0.002
"""A change must lower the loss on later rows by this many standard errors, and this many nats a row more. The
loss decides, because a ROC AUC would miss a trend that raises the risk of all rows alike."""


def with_what_holds(data: TrainingData, least_columns: int) -> TrainingData:
    """The data with only the time trends that hold on later rows. At least `least_columns` columns stay."""
    sample = data.sample(QUICK_ROWS)
    if (
        not data.heads
        or data.inputs.window
        or not len(sample.late_folds())
        or not (clocks := _clocks(sample))
    ):
        return data
    report_progress("Validating on later rows", 0)
    scalings = _validated_scalings(sample, clocks)
    without_trend = [at for at in clocks if scalings[at].detail == "none"]
    seasonal = [at for at in without_trend if scalings[at].cycles]
    unread = [at for at in without_trend if at not in seasonal and at not in data.required]
    dropped = unread[: data.size(range(data.columns)) - least_columns]
    names, notes = data.inputs.feature_names, []
    if seasonal:
        notes.append(
            "Read only for its place in the day, the week or the year, since no trend held on later rows: "
            f"{listed(names[at] for at in seasonal)}."
        )
    if dropped:
        notes.append(
            "Left out as growing with time, and of no help on later rows: "
            f"{listed(names[at] for at in dropped)}. --require COLUMN keeps one."
        )
    data = replace(data, scaler=Scaler(data.inputs, scalings), notes=(*data.notes, *notes))
    return data.only(tuple(at for at in range(data.columns) if at not in dropped))


def _validated_scalings(data: TrainingData, clocks: list[int]) -> list[Scaling]:
    """Start by reading no trend from the `clocks`, and keep each change that helps on later rows."""
    kept, scalings = data.inputs.features, list(data.scaler.scalings)
    for at, column in enumerate(kept):
        if column.kind == "date":
            scalings[at] = scalings[at]._replace(detail="coarse")
    for at in clocks:
        is_needed = at in data.required and kept[at].kind == "number"
        scalings[at] = scalings[at]._replace(detail="coarse" if is_needed else "none")
    best = _on_later_rows(data, scalings)

    def adopt_if_better(changes: dict[int, Scaling]) -> None:
        nonlocal scalings, best
        changed = [changes.get(at, own) for at, own in enumerate(scalings)]
        if changed == scalings:
            return
        found = _on_later_rows(data, changed)
        if found.beats(best, data, _MIN_ERRORS, _MIN_NATS):
            scalings, best = changed, found

    # The date itself is tried first, so that a column that merely follows it has nothing left to add.
    groups = [[at] for at in clocks] if len(clocks) <= _MAX_TRIED_ALONE else [clocks[:1], clocks[1:]]
    for group in groups:
        adopt_if_better({at: scalings[at]._replace(detail="coarse") for at in group})
    for at in clocks:
        without_year = tuple(cycle for cycle in scalings[at].cycles if cycle != YEAR)
        adopt_if_better({at: scalings[at]._replace(cycles=without_year)})
    return scalings


def _clocks(data: TrainingData) -> list[int]:
    """The columns that rise or fall with time, starting with the one that follows it most closely."""
    assert data.split.times is not None
    raw, closeness = data.raw(), {}
    for at, column in enumerate(data.inputs.features):
        known = ~np.isnan(raw[:, at])
        values, times = raw[known, at], data.split.times[known]
        is_own_column = column.name == data.inputs.owners[at]  # a text's features stay together
        if (
            isinstance(column, RangedColumn)
            and is_own_column
            and known.any()
            and np.ptp(values)
            and np.ptp(times)
        ):
            closeness[at] = abs(np.corrcoef(rankdata(values), rankdata(times))[0, 1])
    return sorted(
        (at for at in closeness if closeness[at] >= _MIN_CORRELATION), key=lambda at: -closeness[at]
    )


def _on_later_rows(data: TrainingData, scalings: list[Scaling]) -> OutOfFold:
    """The best quick head's outputs in the late folds, when the columns are read with these scalings."""
    data, folds = replace(data, scaler=Scaler(data.inputs, scalings)), data.late_folds()
    return best_head(CrossValidation.on_all_columns(data, folds), [LINEAR, BOOSTING]).found
