"""How large each network of select mode is, and how long it trains. Only the data's size decides."""

from dataclasses import dataclass

from dropneck_training.fitting import Schedule
from dropneck_training.networks.stack import Stack
from dropneck_training.selection.problem import Problem


@dataclass(frozen=True)
class Recipe:
    bins: int
    hidden: tuple[int, ...]
    dropout: float
    batch: int
    schedule: Schedule
    mixes: bool = False
    """Whether to train on noisy blends of two rows."""

    def stack(self, members: int, inputs: int, outputs: int) -> Stack:
        return Stack(members, [inputs, *self.hidden, outputs], self.dropout)


def gate_recipe(problem: Problem) -> Recipe:
    bins = 4 if problem.columns <= 100 else 0
    if problem.is_large:
        return Recipe(bins, (256, 256), 0.0, 256, Schedule(4400, 5e-3, 0.05))
    steps = min(1000, 100 + problem.rows + 2 * problem.columns)
    return Recipe(bins, (64, 64), 0.1, 128, Schedule(steps, 5e-3, 0.5))


def quick_recipe(problem: Problem, columns: int) -> Recipe:
    """Enough to tell one set of columns from another."""
    steps = min(400, 60 + problem.rows // 3)
    return Recipe(
        min(8, 200 // columns), (64, 64), 0.1, 128, Schedule(steps, 2e-2, 0.3, checks=8, patience=3)
    )


def decoder_recipe(problem: Problem, columns: int) -> Recipe:
    """A high rate with strong decay, seldom checked: stopping at a noisy plateau loses interactions."""
    if problem.is_large:
        mixes = problem.objective.outputs > 1  # blends would straighten the curve of an amount
        return Recipe(
            min(32, 320 // columns), (192, 192, 192), 0.1, 256, Schedule(4500, 8e-3, 0.1, 4, 3), mixes
        )
    steps = min(3000, 150 + problem.rows // 2)
    bins = min(32, 320 // columns, problem.rows // 60)
    return Recipe(bins, (64, 64), 0.25, 128, Schedule(steps, 2e-2, 0.3, checks=6, patience=4))
