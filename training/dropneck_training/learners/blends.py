"""The average of several learners that validates best.

Choosing columns, a link or what to read of a date all come down to one question, which `best_head` answers:
how well does the best head predict the target from these columns?
"""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

import torch

from dropneck_training.learners.candidates import LEARNERS, LINEAR, NETWORKS, CrossValidation, candidates
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.training_data import TrainingData

_LOSS_WEIGHT = 0.25  # how much of the main score one nat a row of loss is worth
_MEMBER_PRICE = 0.001  # what each member must add to the main score, to pay for its time and its bytes
_OPTIMISM, _MAX_OPTIMISM = 700, 0.15
"""The validation score of any learner but the linear model is too high by about `_OPTIMISM` / rows², for
example because it stops early on the same rows.

That is 0.07 for 100 rows, and negligible from 1,000.
"""


class Blend(NamedTuple):
    """The mean of some learners' outputs."""

    names: tuple[str, ...]
    found: OutOfFold
    merit: float
    """The main score, less penalties for the loss and for each member. Blends are compared by it."""


def best_blend(data: TrainingData, found: Mapping[str, OutOfFold]) -> Blend:
    """Of all the subsets of these learners, the one whose average has the best main score.

    The loss counts too, since a score such as accuracy moves in steps and stops at 1. Each member has a
    price, so a tie goes to the fewest and simplest learners.
    """

    def blend(names: tuple[str, ...]) -> Blend:
        outputs = torch.stack([found[name].outputs for name in names]).mean(dim=0)
        mean = OutOfFold(outputs, found[names[0]].rows)
        flexible_share = 1 - names.count(LINEAR) / len(names)
        price = _MEMBER_PRICE * len(names) + min(_OPTIMISM / data.rows**2, _MAX_OPTIMISM) * flexible_share
        return Blend(names, mean, mean.score(data).score - _LOSS_WEIGHT * mean.nats(data) - price)

    every = (names for count in range(len(found)) for names in combinations(found, count + 1))
    return max(map(blend, every), key=lambda each: each.merit)


def best_head(setup: CrossValidation, names: Iterable[str] = LEARNERS) -> Blend:
    """The best blend of the named learners. If none of them suits the data, networks are used."""
    tried = candidates(setup, names) or candidates(setup, [NETWORKS])
    return best_blend(setup.data, {name: each.found for name, each in tried.items()})
