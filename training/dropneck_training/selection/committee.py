"""Small networks that each leave out one fold: the judge of column sets, and then the model's decoder."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck_training.fitting import Learner, fit
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.stack import Mean
from dropneck_training.objectives.examples import Examples
from dropneck_training.selection.problem import Columns, Problem
from dropneck_training.selection.recipes import Recipe, decoder_recipe, quick_recipe

_MOST_CHECKED_ROWS = 3000


class Committee(Learner):
    """Member m reads the columns `sets[m]`, and stops by its loss on the rows `held_out[m]`."""

    def __init__(self, problem: Problem, sets: Sequence[Columns], held_out: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.problem, self.held_out, self.recipe = problem, held_out, recipe
        self.columns = sorted(set().union(*sets))
        basis, self.features = problem.features(self.columns, recipe.bins)
        self._unsaved = (basis,)  # in a tuple, to keep it out of the state that is saved member by member
        reads = torch.tensor([[column in each for column in self.columns] for each in map(set, sets)])
        self.reads = None if reads.all() else reads.to(held_out.device)[:, None, basis.owner].float()
        self.stack = recipe.stack(len(sets), basis.width, problem.objective.outputs).to(held_out.device)
        self.checked = [rows.nonzero()[:, 0] for rows in held_out]
        self.checked = [rows[:: 1 + (len(rows) - 1) // _MOST_CHECKED_ROWS] for rows in self.checked]

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.stack(features if self.reads is None else features * self.reads)
        return outputs

    def loss(self, progress: float) -> Tensor:
        rows = torch.randint(self.problem.rows, (self.recipe.batch,), device=self.features.device)
        batch = Examples(self.features[rows], self.problem.targets[rows])
        batch = batch.blended() if self.recipe.mixes else batch
        losses = batch.losses(self.problem.objective.losses, self(batch.features))
        return (losses * ~self.held_out[:, rows]).mean(dim=1).sum()

    def learn(self, stage: str) -> Self:
        fit(self, self.recipe.schedule, stage)
        return self

    @torch.no_grad()
    def held_out_outputs(self) -> list[Tensor]:
        """Each member's outputs for its rows `checked`."""
        padded = nn.utils.rnn.pad_sequence(self.checked)
        outputs = torch.cat([self(self.features[rows.T]) for rows in torch.split(padded, 256)], dim=1)
        return [each[: len(rows)] for each, rows in zip(outputs, self.checked, strict=True)]

    def validation_loss(self) -> Tensor:
        objective, targets = self.problem.objective, self.problem.targets
        pairs = zip(self.held_out_outputs(), self.checked, strict=True)
        return torch.stack([objective.losses(outputs, targets[rows]).mean() for outputs, rows in pairs])

    def as_decoder(self) -> nn.Module:
        """The mean of the members' answers, from the codes of `columns`."""
        return nn.Sequential(self._unsaved[0], self.stack, self.problem.objective.link(), Mean())


def best_of(problem: Problem, candidates: Sequence[Columns]) -> Columns:
    """The set with the lowest three-fold loss."""
    candidates = list(dict.fromkeys(candidates))
    if len(candidates) == 1:
        return candidates[0]
    sets = [each for each in candidates for _ in range(3)]
    judge = Committee(
        problem, sets, problem.held_out(3).repeat(len(candidates), 1), quick_recipe(problem, len(sets[0]))
    )
    losses = judge.learn("Comparing candidates").validation_loss()
    return candidates[int(losses.view(-1, 3).mean(dim=1).argmin())]


def quick_answers(problem: Problem, columns: Columns, codes: Tensor) -> NDArray[Any]:
    """What a quick committee on `columns` answers for other rows, given as the codes of all columns."""
    committee = Committee(
        problem, [columns] * 2, problem.held_out(2, 0.2), quick_recipe(problem, len(columns))
    )
    decoder = committee.learn("Comparing with other choices").as_decoder().cpu()
    return in_chunks(decoder, codes[:, list(columns)]).numpy()


def fit_decoder(problem: Problem, columns: Columns) -> Committee:
    members = 6 if problem.is_large else 5
    held_out = problem.held_out(members, min(1 / members, _MOST_CHECKED_ROWS / problem.rows))
    return Committee(problem, [columns] * members, held_out, decoder_recipe(problem, len(columns))).learn(
        "Fitting the decoder"
    )
