"""Which columns are kept or dropped as one, and what each such unit costs."""

from collections.abc import Sequence
from typing import NamedTuple

from dropneck.errors import OptionError
from dropneck.io import Names
from dropneck.model.inputs import Inputs
from dropneck.train_options import TrainOptions


class Unit(NamedTuple):
    columns: tuple[int, ...]
    """Positions among the usable columns, in rising order."""
    cost: float = 1.0


def units_of(inputs: Inputs, options: TrainOptions) -> tuple[Unit, ...]:
    """Each usable column is in one unit. A --together group costs as much as its most expensive column."""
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
    for at, name in enumerate(inputs.feature_names):
        members.setdefault(group_of.get(name, (name,)), []).append(at)
    return tuple(
        Unit(tuple(columns), max((costs[name] for name in group if name in costs), default=1.0))
        for group, columns in members.items()
    )
