"""From data and a plan to a `Dataset`: choose the rows, split them, and describe the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dropneck.arrays import Mask, Positions
from dropneck.errors import DataError
from dropneck.evaluation.outliers import Outliers
from dropneck.io import Origin, counted, listed
from dropneck.model.findings import Finding
from dropneck.model.heads import Head
from dropneck.model.inputs import Inputs
from dropneck.model.manifest import Training
from dropneck_training.data import holdout
from dropneck_training.data.association import find_leaks, target_evidence
from dropneck_training.data.checks import check_heads
from dropneck_training.data.copies import with_copies_together
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.given_test import read_test
from dropneck_training.data.holdout import SplitScheme
from dropneck_training.data.keys import group_numbers, order_ranks
from dropneck_training.data.labels import (
    find_outliers,
    label_findings,
    read_labels,
    second_class_size,
    strata,
    usable_rows,
    without,
)
from dropneck_training.data.roles import Roles, read_roles
from dropneck_training.data.splits import Split, folds, is_too_few_to_hold_out
from dropneck_training.data.targets import describe_target, is_binary, seen_in_training, with_options
from dropneck_training.data.units import Unit, units_of
from dropneck_training.data.window_roles import read_window_roles
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.plan import Plan
from dropneck_training.plan.rules import TABLE, UNSCORED

_MAX_REFITTED_ROWS = 10_000  # with more, the test rows would add little to a model, and much to its time


@dataclass(frozen=True, eq=False)
class Dataset:
    plan: Plan
    """The plan that it was loaded with, completed with the kind of input."""
    inputs: Inputs
    """`kept` holds every usable column, described from the training rows alone."""
    heads: tuple[Head, ...]
    """One head for each target. A model for similarity has none."""
    train: Split
    test: Split
    """Rows that play no part in fitting, selecting or stopping. With `holdouts`, the test rows of each."""
    required: tuple[int, ...]
    """Positions in `inputs.features` of the columns that must be kept."""
    units: tuple[Unit, ...]
    embedders: Mapping[str, FrozenEmbedder[Any]]
    """The embedder for each kind of column, `text` or `picture`."""
    record: Training
    """The date of training, and the hash of the data."""
    holdouts: tuple["Dataset", ...] = ()
    """The train and test pairs that give the scores, if the final model is refitted on all the rows.

    Each is described afresh, so that whatever looks at the target sees only its own training rows.
    """
    later: Mask | None = None
    """The test rows that come after all training rows, if only some do."""
    outliers: tuple[Outliers, ...] = ()
    """The outliers among the test rows, for each head. They count in every score."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The files that the input blocks need, such as an embedder's graph. Choosing the features sets them."""
    group_by: str | None = None
    split: str = ""
    """A sentence on how the rows were split."""
    findings: tuple[Finding, ...] = ()

    @property
    def folds(self) -> int:
        """How many folds the scores are pooled from; 0 if they are from one set of test rows."""
        return len(self.holdouts) if len(self.holdouts) > 1 else 0


def load_dataset(data: Any, plan: Plan) -> Dataset:
    """`data` is a path, a data frame, an array or a list of texts or of pictures."""
    roles = read_window_roles(data, plan) if plan.window else read_roles(data, plan)
    rows, findings = _Rows(roles), list(roles.findings)
    if plan.test is not None:
        dataset = _with_given_test(rows, findings)
    elif UNSCORED in plan.facts:
        dataset, _ = rows.for_training(rows.usable, np.empty(0, np.intp), findings)
        dataset = replace(dataset, split="No row was held out, so the model has no scores.")
    else:
        dataset = _with_own_test(rows, findings)
    for head, own in zip(dataset.heads, dataset.test.y.T, strict=True):
        if len(own) and np.isnan(own).all():
            raise DataError(
                f"no test row has a label in {head.name!r}, so it cannot be scored; label more rows"
            )
    if TABLE in dataset.plan.facts and (first := dataset.inputs.blocks[0]).name is None:
        table = replace(dataset.train, store=dataset.train.store[:, : first.width])
        findings += _leaks(dataset.inputs, dataset.heads, rows.distinct(table), plan.seed)
    return replace(
        dataset,
        group_by=rows.group.name if rows.group else None,
        split=" ".join([dataset.split, *rows.split_sentences()]),
        findings=(*findings, *rows.findings, *label_findings(roles.targets, dataset.heads, dataset.test)),
    )


def _with_given_test(rows: "_Rows", findings: list[Finding]) -> Dataset:
    """Every usable row trains, and the rows of --test give the scores."""
    dataset, _ = rows.for_training(rows.usable, np.empty(0, np.intp), findings)
    roles, heads, train = replace(rows.roles, group=rows.group), dataset.heads, dataset.train
    test, origin = read_test(roles, dataset.inputs, heads, train, findings)
    return replace(
        dataset,
        test=test,
        outliers=_by_head(find_outliers(test, heads, beside=train), heads, test, [origin] * len(heads)),
        split=f"{holdout.sizes(train, test)}, given as the test data.",
    )


def _with_own_test(rows: "_Rows", findings: list[Finding]) -> Dataset:
    """Some of the usable rows give the scores. The model may then be refitted on all of them."""
    scheme = rows.scheme()
    train = rows.usable if scheme.refits else scheme.pairs[0][0]
    test_rows = np.concatenate([test.rows for _, test in scheme.pairs])
    dataset, outliers = rows.for_training(train, test_rows, findings)
    if scheme.refits:
        holdouts = [
            rows.describe(without(own, find_outliers(own, rows.heads)), test.rows, dataset.heads, [])
            for own, test in scheme.pairs
        ]
        outliers = outliers[train.rows.searchsorted(test_rows)]
    else:
        holdouts, outliers = [], find_outliers(dataset.test, dataset.heads, beside=dataset.train)
    return replace(
        dataset,
        holdouts=tuple(holdouts),
        later=None if scheme.later is None else np.isin(test_rows, scheme.later),
        outliers=_by_head(outliers, dataset.heads, dataset.test, rows.origins),
        split=scheme.sentence,
    )


def _by_head(
    marked: Mask, heads: Sequence[Head], split: Split, origins: Sequence[Origin]
) -> tuple[Outliers, ...]:
    """`marked` is (rows of `split`, heads), and `origins` says where each head's labels come from."""
    return tuple(
        Outliers(head.name, own, split.rows, origin)
        for head, own, origin in zip(heads, marked.T, origins, strict=True)
    )


class _Rows:
    """The usable rows of the data, with their groups, copies and times, before any are held out."""

    def __init__(self, roles: Roles) -> None:
        self.roles, self.plan, self.findings = roles, roles.plan, list[Finding]()
        self.origins = [target.origin for target in roles.targets]
        values = roles.inputs.values
        self.heads = [describe_target(*each, values) for each in zip(roles.targets, roles.tasks, strict=True)]
        """These have every class of the data. A dataset's heads have only those of its training rows."""
        usable = usable_rows(values, roles.targets, self.heads, roles.weight, self.findings)
        self.group, self._date = roles.group, None
        # With --order-by, the user has asked about later rows, which may well be of the same customers.
        if self.heads and roles.order is None and not roles.spans:
            evidence = target_evidence(self.heads, usable.y)
            self._date = roles.inputs.date(usable.rows, evidence)
            self.group = roles.group or roles.inputs.identifier(usable.rows, evidence)
        self._groups = None if self.group is None else group_numbers(self.group)
        usable = replace(
            usable,
            groups=None if self._groups is None else self._groups[usable.rows],
            times=self._times(usable.rows),
            cells=roles.inputs.cells,
        )
        self._apart = (
            roles.spans.apart(usable, self.group.name if self.group else None) if roles.spans else None
        )
        if self._apart:
            usable, self._groups = self._apart.rows, np.zeros(len(values), np.intp)
            self._groups[usable.rows] = usable.rows if usable.groups is None else usable.groups
        found = roles.inputs.copies(usable)
        self._repeats = None if found is None else len(found) - len(np.unique(found))
        self._copies = np.zeros(len(values), np.intp)
        """For each row of the data, a number that its copies share."""
        self._copies[usable.rows] = np.arange(len(usable)) if found is None else found
        self.usable = with_copies_together(usable, found)
        if strays := len(usable) - len(self.usable):
            message = f"Left out for copying a row of another group: {counted(strays, 'row')}."
            self.findings.append(Finding.note("rows_left_out", message))

    def _times(self, rows: Positions) -> Positions | None:
        """Each row's rank in time, if the rows have one. A row without a date counts as early."""
        if self.roles.order is not None:
            return order_ranks(self.roles.order, rows)
        if self._date is None:
            return None
        return np.unique(np.nan_to_num(self._date[1], nan=-np.inf), return_inverse=True)[1]

    def scheme(self) -> SplitScheme:
        rows, order, seed, group = self.usable, self.roles.order, self.plan.seed, self.group
        if order is not None:
            how = f"the last by {order.name!r}"
            if group is not None:
                how = f"in the groups of {group.name!r} that end last by {order.name!r}"
            groups = None if self._groups is None else self._groups[rows.rows]
            return holdout.by_order(rows, groups, self._copies, how, self.findings)
        if self._apart and self._apart.test is not None:
            return holdout.of_rows(rows, np.isin(rows.rows, self._apart.test), self._apart.how)
        how = "drawn at random" if rows.strata is None else "drawn at random from each class"
        if group is not None:
            how = f"in whole groups of {group.name!r}"
        elif self._apart:
            how = self._apart.how
        # A code is never cross-validated, because its recall must be measured among one model's codes.
        # Nor is a model with a cut embedder, since each cut takes minutes.
        only_selects = not self.plan.makes_code and (self.plan.speedup or 1) == 1
        labels = zip(self.heads, rows.y.T, strict=True)
        rarer = [second_class_size(own) for head, own in labels if is_binary(head)]
        if only_selects and is_too_few_to_hold_out(rows, rarer):
            if self._date:
                return holdout.in_stretches(rows, self._date[0])
            return holdout.in_folds(rows, folds(rows, holdout.FOLDS, seed), how)
        if self._date:
            return holdout.with_later_rows(rows, self._date[0], how, seed)
        return holdout.at_random(rows, how, seed, refits=only_selects and len(rows) <= _MAX_REFITTED_ROWS)

    def split_sentences(self) -> list[str]:
        """Tell the user what the split kept together, and which options would tell it more."""
        sentences = []
        if self.group is not None and self.roles.group is None:
            sentences.append(
                f"{self.group.name!r} gives the groups because it is an identifier that repeats."
            )
        if self._repeats is not None:
            copies = (
                "Copies and near-copies of a picture" if self.plan.picture else "Copies of a row's inputs"
            )
            sentences.append(f"{copies} ({self._repeats:,} in all) stay on one side of every split.")
        if self.group is None:
            sentences.append("If rows share a person or device, use --group-by.")
        if self.roles.order is None and not self._apart:
            sentences.append("If they follow in time, use --order-by.")
        return sentences

    def distinct(self, split: Split) -> Split:
        """Keep a random row of each set of copies. Keeping the first could favour one date."""
        drawn = np.random.default_rng(0).permutation(len(split))
        return split.take(np.sort(drawn[np.unique(self._copies[split.rows[drawn]], return_index=True)[1]]))

    def for_training(self, train: Split, test: Positions, findings: list[Finding]) -> tuple[Dataset, Mask]:
        """The dataset of the model that is saved, and the outliers of `train` that it leaves out."""
        outliers = find_outliers(train, self.heads)
        usual = without(train, outliers)
        heads = list(map(seen_in_training, self.heads, usual.y.T))
        check_heads(self.plan, heads)
        dataset = self.describe(usual, test, with_options(heads, self.plan), findings)
        findings += [
            Finding.warning("outliers_left_out", each.training_warning(), target=each.target)
            for each in _by_head(outliers, heads, train, self.origins)
            if each.marked.any()
        ]
        return dataset, outliers

    def describe(
        self, train: Split, test: Positions, heads: tuple[Head, ...], findings: list[Finding]
    ) -> Dataset:
        """A dataset whose inputs are described from the `train` rows alone. `test` has rows of the data."""
        roles, distinct = self.roles, self.distinct(train)
        evidence = target_evidence(self.heads, distinct.y)
        seen = VisibleRows(distinct.rows, distinct.groups, evidence, self.group.name if self.group else None)
        inputs, store, about_columns = roles.inputs.describe(seen)
        findings += about_columns
        labels = read_labels(roles.targets, heads, len(store))

        def described(split: Split) -> Split:
            y = np.where(np.isnan(split.y), np.nan, labels[split.rows])
            return replace(split, store=store, dtype=inputs.dtype, y=y, strata=strata(heads, y))

        required = set(inputs.owners if self.plan.old else roles.required)
        return Dataset(
            self.plan,
            inputs,
            heads,
            described(train),
            described(self.usable.take(self.usable.rows.searchsorted(test))),
            tuple(at for at, name in enumerate(inputs.owners) if name in required),
            units_of(inputs, self.plan),
            roles.embedders,
            roles.record,
        )


def _leaks(inputs: Inputs, heads: Sequence[Head], train: Split, seed: int) -> list[Finding]:
    findings = []
    for at, head in enumerate(heads):
        if not (leaks := find_leaks(train, head, at, seed)):
            continue
        names = list(dict.fromkeys(inputs.owners[position] for leak in leaks for position in leak))
        target = "the target" if len(heads) == 1 else repr(head.name)
        if len(names) > len(leaks):
            message = (
                f"The columns {names[0]!r} and {names[1]!r} together give {target} away. "
                "If they will not be known when you predict, --ignore them."
            )
        else:
            subject = f"The column {names[0]!r}" if len(names) == 1 else f"Each of {listed(names)}"
            message = (
                f"{subject} alone gives {target} away. If it will not be known when you predict, --ignore it."
            )
        findings.append(Finding.warning("leak", message, columns=names, target=head.name))
    return findings
