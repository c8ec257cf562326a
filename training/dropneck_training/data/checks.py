"""The rules for options that need the data: which columns they may name, and which targets they suit.

All of them are applied before anything is embedded or fitted. `plan.rules` has the others.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from dropneck.errors import DataError, OptionError
from dropneck.io import Kind, Names, listed
from dropneck.model.heads import Head
from dropneck.train_options import TrainOptions, flag
from dropneck_training.data.targets import is_binary, named_positive, suits_metric
from dropneck_training.plan import Plan
from dropneck_training.plan.rules import TABLE


@dataclass(frozen=True)
class NamedColumns:
    """The columns that the options name, spelled as the data spells them."""

    texts: list[str]
    pictures: list[str]
    listed: list[str] | None
    """Those of --columns, unless that takes them all."""
    group: str | None
    order: str | None
    weight: str | None
    ignored: list[str]
    required: list[str]
    together: list[str]
    priced: list[str]
    kinds: dict[str, Kind]

    @property
    def embedded(self) -> list[str]:
        return [*self.texts, *self.pictures]

    def other_roles(self, targets: Collection[str]) -> dict[str, Collection[str | None]]:
        """The columns that cannot be inputs, by the option that gives them another role."""
        return {
            "--target": targets,
            "--ignore": self.ignored,
            "--group-by": [self.group],
            "--weight": [self.weight],
        }

    @classmethod
    def find(cls, plan: Plan, names: Names, title: str) -> Self:
        """Look up each name. An unknown one is an error, unless it is from the --like model's --kind."""

        def one(name: str | None) -> str | None:
            return None if name is None else names.find(name, title)

        def several(given: Collection[str]) -> list[str]:
            return list(dict.fromkeys(names.find(name, title) for name in given))

        kinds = [(name, kind) for name, kind in plan.kind if plan.was_typed("kind") or names.match(name)]
        return cls(
            texts=several(plan.text),
            pictures=several(plan.picture),
            listed=several(plan.listed_columns) or None,
            group=one(plan.group_by),
            order=one(plan.order_by),
            weight=one(plan.weight),
            ignored=several(plan.ignore),
            required=several(plan.require),
            together=several([name for group in plan.together for name in group]),
            priced=several([name for name, _ in plan.cost]),
            kinds={names.find(name, title): kind for name, kind in kinds},
        )


def check_columns(
    plan: Plan, named: NamedColumns, inputs: Collection[str], targets: Collection[str], heads: Collection[str]
) -> None:
    """Refuse an option that names a column whose role leaves the option nothing to do.

    `targets` are the data's columns of --target. `heads` names what is predicted, wherever its labels are.
    """
    if named.group in targets:
        raise OptionError(
            f"--group-by names the target {named.group!r}, so no test row's label would be known"
        )
    chosen = {"--text": named.texts, "--picture": named.pictures, "--columns": named.listed or []}
    for option, own in chosen.items():
        for other, names in named.other_roles(targets).items():
            if both := [name for name in own if name in names]:
                raise OptionError(f"{option} and {other} both name {both[0]!r}")
    if both := [name for name in named.texts if name in named.pictures]:
        raise OptionError(f"--text and --picture both name {both[0]!r}")
    if heads and plan.y is None and (both := [name for name in named.ignored if name in targets]):
        raise OptionError(f"--target and --ignore both name {both[0]!r}")
    about_inputs = {
        "require": named.required,
        "together": named.together,
        "cost": named.priced,
        "kind": [name for name in named.kinds if name not in heads],
    }
    for option, names in about_inputs.items():
        if plan.was_typed(option) and (others := [name for name in names if name not in inputs]):
            why = _why_no_input(plan, named, targets, others[0])
            raise OptionError(f"{flag(option)} names {others[0]!r}, which is no input: {why}")
    is_embedded = bool(set(about_inputs["kind"]) & set(named.embedded))
    if plan.was_typed("kind") and about_inputs["kind"] and (is_embedded or TABLE not in plan.facts):
        how = "a column of --text or --picture is embedded" if is_embedded else "an array holds only numbers"
        raise OptionError(f"--kind is for targets and the inputs of a table, and {how}")
    if not inputs:
        raise DataError("no column is left to learn from")


def _why_no_input(plan: Plan, named: NamedColumns, targets: Collection[str], name: str) -> str:
    for option, names in {**named.other_roles(targets), "--order-by": [named.order]}.items():
        if name in names:
            return f"it is a column of {option}"
    if plan.extend:
        return "--extend reads rows as that model does"
    if named.listed is not None:
        return "--columns does not name it"
    if named.embedded and not plan.old:
        return f"without --columns, only {'--text' if named.texts else '--picture'} is read"
    return "the --like model does not read it" if plan.old else "only the array is read"


def check_heads(plan: Plan, heads: Sequence[Head]) -> None:
    """Refuse an option of the user's that suits no target. Options inherited through --like are exempt."""
    described = " or ".join(map(_described, heads))
    typed = TrainOptions.of(plan.request.typed)
    if heads and typed.task and all(head.kind != typed.task for head in heads):
        raise OptionError(f"--task {typed.task} would do nothing, since --kind sets the task of {described}")
    if (typed.min_recall or typed.min_precision) and not any(map(is_binary, heads)):
        option = "--min-recall" if typed.min_recall else "--min-precision"
        raise OptionError(f"{option} is for two classes, not for {described}")
    if typed.abstain and not any(head.kind == "classify" for head in heads):
        advice = "; ask predict for --interval" if heads[0].kind == "regress" else ""
        raise OptionError(f"--abstain is for classes, not for {described}{advice}")
    if typed.metric and not any(suits_metric(head, typed.metric) for head in heads):
        raise OptionError(f"--metric {typed.metric} does not suit {described}")
    if len(set(typed.positive)) > sum(named_positive(head, typed.positive) is not None for head in heads):
        labels = listed(map(str, typed.positive))
        raise OptionError(
            f"--positive picks one of a target's two classes, and {labels} does not for {described}"
        )


def _described(head: Head) -> str:
    if head.kind == "multilabel":
        return f"{head.name!r} (sets of labels)"
    kind = f"the classes {listed(map(str, head.classes))}" if head.classes else "a regression target"
    return f"{head.name!r} ({kind})"
