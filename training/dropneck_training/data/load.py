"""From data and options to a `Dataset`: choose the rows, split them, and describe the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dropneck.arrays import Mask, Positions
from dropneck.errors import DataError
from dropneck.evaluation.outliers import Outliers
from dropneck.evaluation.scores import read_weights
from dropneck.io import counted, listed, open_source
from dropneck.model.heads import Head
from dropneck.model.inputs import Inputs
from dropneck.train_options import TrainOptions
from dropneck_training.data import holdout
from dropneck_training.data.association import find_leaks, target_evidence
from dropneck_training.data.copies import find_copies, with_copies_together
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.given_test import read_test
from dropneck_training.data.holdout import MIN_ROWS, Holdout, Remarks
from dropneck_training.data.labels import (
    find_outliers,
    label_notes,
    labelled,
    read_labels,
    runner_up,
    strata,
    without,
)
from dropneck_training.data.roles import Roles, group_numbers, order_ranks, read_roles
from dropneck_training.data.schema import TableSchema
from dropneck_training.data.splits import Split, folds, is_too_few_to_hold_out
from dropneck_training.data.targets import describe_target, seen_in_training, with_options
from dropneck_training.data.units import Unit, units_of
from dropneck_training.embedder.frozen import FrozenEmbedder

_MAX_REFITTED_ROWS = 10_000  # with more, the test rows would add little to a model, and much to its time


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Inputs
    """`kept` holds every usable column, described from the training rows alone."""
    heads: tuple[Head, ...]
    """One for each target; none for similarity."""
    train: Split
    test: Split
    """Rows that play no part in fitting, selecting or stopping. With `trials`, theirs in turn."""
    required: tuple[int, ...]
    """Positions in `inputs.kept` of the columns that must be kept."""
    units: tuple[Unit, ...]
    embedder: FrozenEmbedder | None
    trials: tuple["Dataset", ...] = ()
    """If there are any, `train` has every row, and the scores come from repeating the training on these.

    Each is described afresh, so that whatever looks at the target sees only its own training rows.
    """
    later: Mask | None = None
    """The test rows that come after all training rows, if only some do."""
    outliers: tuple[Outliers, ...] = ()
    """For each head, among the test rows. They count in every score."""
    group_by: str | None = None
    split: str = ""
    """A sentence on how the rows were split."""
    notes: tuple[str, ...] = ()
    """A sentence for each thing that the user should know, such as columns or rows that were left out."""
    warnings: tuple[str, ...] = ()
    """Notes that put the model in doubt, such as a leak."""

    @property
    def folds(self) -> int:
        """How many folds the scores are pooled from; 0 if they are from one set of test rows."""
        return len(self.trials) if len(self.trials) > 1 else 0


def load_dataset(data: Any, y: Any, options: TrainOptions, test: Any = None) -> Dataset:
    """`data` is a path, a DataFrame or an array. So is `test`, or else it is a pair of rows and labels."""
    test = options.test if test is None else test
    if options.text and isinstance(test, str | Path):  # a mistake here should not wait for the embedding
        open_source(test, options, [options.text]).find(options.text)
    rows, remarks = _Rows(read_roles(data, y, options), options), Remarks()
    roles, plan = rows.roles, rows.holdout() if test is None else None
    train = plan.pairs[0][0] if plan and not plan.refits else rows.usable
    outliers = find_outliers(train, rows.heads)
    tests = [held.rows for _, held in plan.pairs] if plan else []
    dataset = rows.describe(without(train, outliers), np.concatenate([train.rows[:0], *tests]), None, remarks)
    heads, origins = dataset.heads, [target.origin for target in roles.targets]
    remarks.warnings += [
        Outliers(head.name, own, train.rows, origin).training_warning()
        for head, own, origin in zip(heads, outliers.T, origins, strict=True)
        if own.any()
    ]
    if plan is None:
        held, origin = read_test(
            test, replace(roles, group=rows.group), dataset.inputs, heads, dataset.train, options, remarks
        )
        dataset, origins = replace(dataset, test=held), [origin] * len(heads)
        sentence = f"{holdout.sizes(dataset.train, held)}, given as the test data."
    else:
        sentence = plan.sentence
    for head, own in zip(heads, dataset.test.y.T, strict=True):
        if len(own) and np.isnan(own).all():
            raise DataError(
                f"no test row has a label in {head.name!r}, so it cannot be scored; label more rows"
            )
    if plan and plan.refits:
        trials = [
            rows.describe(without(own, find_outliers(own, rows.heads)), held.rows, heads, Remarks())
            for own, held in plan.pairs
        ]
        dataset = replace(dataset, trials=tuple(trials))
        outliers = outliers[train.rows.searchsorted(dataset.test.rows)]
    else:
        outliers = find_outliers(dataset.test, heads, beside=dataset.train)
    if dataset.inputs.source == "table":
        remarks.warnings += _leak_warnings(dataset.inputs, heads, rows.distinct(dataset.train), options.seed)
    return replace(
        dataset,
        later=None if plan is None or plan.later is None else np.isin(dataset.test.rows, plan.later),
        outliers=tuple(
            Outliers(head.name, own, dataset.test.rows, origin)
            for head, own, origin in zip(heads, outliers.T, origins, strict=True)
        ),
        group_by=rows.group.name if rows.group else None,
        split=" ".join([sentence, *rows.remarks.split, *rows.advice()]),
        notes=(
            *roles.notes,
            *remarks.notes,
            *rows.remarks.notes,
            *label_notes(roles.targets, heads, dataset.test),
        ),
        warnings=(*rows.remarks.warnings, *remarks.warnings),
    )


class _Rows:
    """The usable rows of the data, with their groups, copies and times, before any are held out."""

    def __init__(self, roles: Roles, options: TrainOptions) -> None:
        self.roles, self.options, self.remarks = roles, options, Remarks()
        values = roles.inputs.values
        self.heads = [describe_target(*each, values) for each in zip(roles.targets, roles.tasks, strict=True)]
        """These have every class of the data. A dataset's have those of its training rows."""
        usable = self._labelled()
        self.group, self._date = roles.group, None
        # With --order-by, the user has asked about later rows, which may well be of the same customers.
        if self.heads and roles.order is None:
            evidence = target_evidence(self.heads, usable.y)
            self._date = roles.inputs.date(usable.rows, evidence)
            self.group = roles.group or roles.inputs.identifier(usable.rows, evidence)
        if self.group is not None and roles.group is None:
            self.remarks.split.append(
                f"{self.group.name!r} gives the groups because it is an identifier that repeats."
            )
        self._groups = None if self.group is None else group_numbers(self.group)
        usable = replace(
            usable,
            groups=None if self._groups is None else self._groups[usable.rows],
            times=self._times(usable.rows),
        )
        found = find_copies([usable], list(roles.inputs.stamps.values()))
        self._copies = np.zeros(len(values), np.intp)
        """For each row of the data, a number that its copies share."""
        self._copies[usable.rows] = np.arange(len(usable)) if found is None else found
        self.usable = with_copies_together(usable, found)
        if found is not None:
            repeats = len(found) - len(np.unique(found))
            self.remarks.split.append(
                f"Copies of a row's inputs ({repeats:,} in all) stay on one side of every split."
            )
        if strays := len(usable) - len(self.usable):
            self.remarks.notes.append(
                f"Left out for copying a row of another group: {counted(strays, 'row')}."
            )

    def _labelled(self) -> Split:
        roles, values, notes = self.roles, self.roles.inputs.values, self.remarks.notes
        y = read_labels(roles.targets, self.heads, len(values))
        weights = None if roles.weight is None else read_weights(roles.weight, y)
        dtype = "float32" if np.can_cast(values.dtype, np.float32) else "float64"
        split = labelled(values, dtype, self.heads, y, weights, notes)
        counts = {head.name: len(split.labelled(at)) for at, head in enumerate(self.heads)}
        for name, count in counts.items() or [(None, len(split))]:
            if count < MIN_ROWS:
                rows = "rows" if name is None else f"rows with a label in {name!r}"
                raise DataError(
                    f"training and scoring take at least {MIN_ROWS} {rows}, and there are {count}"
                )
            if missing := len(split) - count:
                notes.append(
                    f"Without a label in {name!r}, and used for the others: {counted(missing, 'row')}."
                )
        return split

    def _times(self, rows: Positions) -> Positions | None:
        """A row without a date counts as early."""
        if self.roles.order is not None:
            return order_ranks(self.roles.order, rows)
        if self._date is None:
            return None
        return np.unique(np.nan_to_num(self._date[1], nan=-np.inf), return_inverse=True)[1]

    def holdout(self) -> Holdout:
        rows, order, seed, group = self.usable, self.roles.order, self.options.seed, self.group
        if order is not None:
            how = f"the last by {order.name!r}"
            if group is not None:
                how = f"in the groups of {group.name!r} that end last by {order.name!r}"
            groups = None if self._groups is None else self._groups[rows.rows]
            return holdout.by_order(rows, groups, self._copies, how, self.remarks)
        how = "drawn at random" if rows.strata is None else "drawn at random from each class"
        if group is not None:
            how = f"in whole groups of {group.name!r}"
        # A code is scored by its neighbours too, which folds do not share.
        compresses = self.options.compresses(
            "table" if isinstance(self.roles.inputs, TableSchema) else "array"
        )
        rarer = [runner_up(own) for head, own in zip(self.heads, rows.y.T, strict=True) if head.width == 2]
        if not compresses and is_too_few_to_hold_out(rows, rarer):
            if self._date:
                return holdout.in_stretches(rows, self._date[0])
            return holdout.in_folds(rows, folds(rows, holdout.FOLDS, seed), how)
        if self._date:
            return holdout.with_later_rows(rows, self._date[0], how, seed)
        return holdout.at_random(rows, how, seed, refits=not compresses and len(rows) <= _MAX_REFITTED_ROWS)

    def advice(self) -> list[str]:
        """On what a split cannot know by itself."""
        advice = [] if self.group else ["If rows share a person or device, use --group-by."]
        return advice if self.roles.order else [*advice, "If they follow in time, use --order-by."]

    def distinct(self, split: Split) -> Split:
        """Any one of each set of copies: the first ones could all be of one batch or date."""
        drawn = np.random.default_rng(0).permutation(len(split))
        return split.take(np.sort(drawn[np.unique(self._copies[split.rows[drawn]], return_index=True)[1]]))

    def describe(
        self, train: Split, test: Positions, heads: tuple[Head, ...] | None, remarks: Remarks
    ) -> Dataset:
        """From the `train` rows alone. `test` has rows of the data. A trial gets the final `heads`."""
        roles, distinct = self.roles, self.distinct(train)
        heads = heads or with_options(
            list(map(seen_in_training, self.heads, train.y.T)), self.options, roles.like
        )
        evidence = target_evidence(self.heads, distinct.y)
        seen = VisibleRows(distinct.rows, distinct.groups, evidence, self.group.name if self.group else None)
        inputs, store, notes = roles.inputs.describe(seen)
        remarks.notes += notes
        labels = read_labels(roles.targets, heads, len(store))

        def described(split: Split) -> Split:
            y = np.where(np.isnan(split.y), np.nan, labels[split.rows])
            return replace(split, store=store, dtype=inputs.dtype, y=y, strata=strata(heads, y))

        return Dataset(
            inputs,
            heads,
            described(train),
            described(self.usable.take(self.usable.rows.searchsorted(test))),
            tuple(map(inputs.kept_names.index, inputs.kept_names if roles.like else roles.required)),
            units_of(inputs, self.options),
            roles.embedder,
        )


def _leak_warnings(inputs: Inputs, heads: Sequence[Head], train: Split, seed: int) -> list[str]:
    warnings = []
    for at, head in enumerate(heads):
        leaks = find_leaks(train, head, at, seed)
        names = [inputs.kept_names[position] for leak in leaks for position in leak]
        target = "the target" if len(heads) == 1 else repr(head.name)
        if len(names) > len(leaks):
            warnings.append(
                f"The columns {names[0]!r} and {names[1]!r} together give {target} away. "
                "If they will not be known when you predict, --ignore them."
            )
        elif names:
            subject = f"The column {names[0]!r}" if len(names) == 1 else f"Each of {listed(names)}"
            warnings.append(
                f"{subject} alone gives {target} away. If it will not be known when you predict, --ignore it."
            )
    return warnings
