"""What classification and regression have in common."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn


class Labelled(ABC):
    outputs: int
    """The width of a decoder's last layer."""

    @abstractmethod
    def targets(self, y: NDArray[Any]) -> Tensor:
        """(rows,) labels in the form that `losses` takes."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(…, rows, outputs) to the loss of each row, (…, rows)."""

    @abstractmethod
    def nats(self, mean_loss: Tensor) -> Tensor:
        """−E log q(y | code) up to a constant: the units in which β weighs it against the rate."""

    @abstractmethod
    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss when its neighbours predict it.

        `shares` is (rows, neighbours, trials) and sums to one over the neighbours, whose targets are `votes`,
        (rows, neighbours). The result is (rows, trials).
        """

    @abstractmethod
    def answers(self, outputs: Tensor) -> NDArray[Any]:
        """(rows, outputs) as `scoring.metrics` takes them, to be scored against `targets`."""

    @abstractmethod
    def blind_loss(self, targets: Tensor) -> Tensor:
        """The mean loss of the best answer that ignores the row."""

    def sureness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Added to `losses`, it keeps training from pushing outputs ever further out: label smoothing."""
        return outputs.new_zeros(outputs.shape[:-1])

    def calibration(self, outputs: Tensor, targets: Tensor) -> float:
        """The factor on `outputs` that suits these held-out rows best."""
        return 1.0

    @abstractmethod
    def link(self) -> nn.Module:
        """The last layer's outputs to what a user is told: probabilities, or the amount in its own unit."""
