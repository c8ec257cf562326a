import torch
from torch import nn

from dropneck_training.nn.fitting import Learner, Settings, fit


class Walkers(Learner):
    """Training pushes each member's number up for ever; validation wants it at that member's goal."""

    def __init__(self, *goals):
        super().__init__()
        self.place, self.goals, self.steps = nn.Parameter(torch.zeros(len(goals))), torch.tensor(goals), 0

    def loss(self, progress):
        self.steps += 1
        return -self.place.sum()

    def validation_loss(self):
        return (self.place - self.goals).abs()


def test_it_stops_when_validation_stops_improving_and_each_member_keeps_its_best_step():
    walkers = Walkers(1.0, 2.0)
    fit(walkers, Settings(1000, 0.01, checks=200, patience=3), "")
    assert walkers.steps < 300
    assert torch.allclose(walkers.place, walkers.goals, atol=0.03)
    assert not walkers.training
