"""Cross-entropy, which leaves the probabilities calibrated however unequal the classes are."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck_training.export.graph import Graph
from dropneck_training.objectives.labelled import Labelled

_LEAST_VOTE = 0.02  # one row without a neighbour of its class must not outweigh all the others


class Classify(Labelled):
    def __init__(self, classes: int) -> None:
        self.outputs = classes

    def targets(self, y: NDArray[Any]) -> Tensor:
        return torch.tensor(y, dtype=torch.long)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        chosen = outputs.gather(-1, targets.expand(outputs.shape[:-1]).unsqueeze(-1))
        return outputs.logsumexp(dim=-1) - chosen.squeeze(-1)

    def nats(self, mean_loss: Tensor) -> Tensor:
        return mean_loss

    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        right = (votes == targets[:, None]).float()
        return -(torch.einsum("rn,rnt->rt", right, shares) + _LEAST_VOTE).log()

    def answers(self, outputs: Tensor) -> NDArray[Any]:
        return outputs.softmax(dim=-1).cpu().numpy()

    def blind_loss(self, targets: Tensor) -> Tensor:
        entropy: Tensor = torch.special.entr(targets.bincount() / len(targets)).sum()
        return entropy

    def sureness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.logsumexp(dim=-1) - outputs.mean(dim=-1)

    def calibration(self, outputs: Tensor, targets: Tensor) -> float:
        """Temperature scaling. One row's worth of doubt keeps no mistakes from meaning certainty."""
        gains = torch.logspace(-0.7, 0.7, 57).tolist()
        doubt = 1 / (len(targets) + 1)
        losses = [
            (self.losses(outputs * gain, targets) + doubt * self.sureness(outputs * gain, targets)).mean()
            for gain in gains
        ]
        return float(gains[int(torch.stack(losses).argmin())])

    def link(self) -> nn.Module:
        return _Softmax()


class _Softmax(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.softmax(dim=-1)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Softmax", x, axis=-1)
