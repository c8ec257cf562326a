"""Which columns are kept or dropped as one, and what each such unit costs."""

from collections.abc import Sequence
from typing import NamedTuple

from dropneck.errors import OptionError
from dropneck.io import Names
from dropneck.model.inputs import Inputs
from dropneck.train_options import TrainOptions


class Unit(NamedTuple):
    columns: tuple[int, ...]
    """Positions among the usable features, in rising order."""
    cost: float = 1.0
    size: int = 1
    """How many of the user's columns they come from, which is what --keep counts."""


def units_of(inputs: Inputs, options: TrainOptions) -> tuple[Unit, ...]:
    """The features of one column are one unit, and so are those of a --together group.

    A group costs as much as its most expensive column.
    """
    names = Names(inputs.names)

    def found(name: str, option: str) -> str:
        return names.find(name, f"for {option}, the input")

    costs = {found(name, "--cost"): cost for name, cost in options.cost}
    group_of: dict[str, Sequence[str]] = {}
    for given in options.together:
        group = tuple(dict.fromkeys(found(name, "--together") for name in given))
        if twice := [name for name in group if name in group_of]:
            raise OptionError(f"--together names {twice[0]!r} in two groups; join them into one")
        group_of |= dict.fromkeys(group, group)
    members: dict[Sequence[str], list[int]] = {}
    for at, name in enumerate(inputs.owners):
        members.setdefault(group_of.get(name, (name,)), []).append(at)
    return tuple(
        Unit(
            tuple(columns),
            cost=max((costs[name] for name in group if name in costs), default=1.0),
            size=len({inputs.owners[at] for at in columns}),
        )
        for group, columns in members.items()
    )
