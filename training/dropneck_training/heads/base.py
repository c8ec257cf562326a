"""The two interfaces of this package: the `Objective` that trains a code, and the `HeadLoss` of one head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck_training.bottlenecks import Bottleneck
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.scaler import Scaler


class Batch(NamedTuple):
    rows: Tensor
    features: Tensor
    loss: Callable[[Tensor], Tensor]
    """Maps a network's (members, rows, outputs) for these rows to each member's loss in nats."""


class Validation(NamedTuple):
    score: float
    """The main score, which users see, at the code's largest width."""
    loss: float
    """A less noisy measure for comparing settings, over all widths. It is a logarithm, so 0.01 is about
    1%."""


class Objective(ABC):
    """What a code is trained to keep: labels, or neighbours.

    `rows` arguments are positions among the training rows. A *member* is one of several networks that train
    together; for a nested code, each width counts as one.
    """

    takes_noise: bool
    """Whether noise on the features can regularise it."""

    @abstractmethod
    def steps(self, rows: int, batch: int) -> int:
        """How many steps a code may train for on this many rows."""

    @abstractmethod
    def network(self, bottleneck: Bottleneck, layers: int) -> nn.Module:
        """A new network from the bottleneck's (rows, outputs) to what `Batch.loss` takes."""

    @abstractmethod
    def batches(self, features: Tensor, trains_on: Tensor, settings: Settings) -> Iterator[Batch]:
        """Endless random batches. Each member learns only from its own rows in the (members, rows) mask."""

    @abstractmethod
    def validation_batch(self, features: Tensor, rows: Tensor) -> Batch: ...

    @abstractmethod
    def validate(self, network: nn.Module, codes: Callable[[Tensor], Tensor], rows: Tensor) -> Validation:
        """Score on the validation `rows`. `codes` gives any rows' served codes, as `network` takes them."""

    def initialise(
        self, body: nn.Module, projection: nn.Linear, features: Tensor, ends: tuple[int, ...]
    ) -> None:
        """Give the extractor's last layer a better start than a random one."""
        return

    def calibrate(self, network: nn.Module, codes: Tensor, rows: Tensor) -> None:
        """Fit whatever `served` needs from the validation `rows`."""
        return

    def served(self, network: nn.Module) -> list[nn.Module]:
        """For each head, a module from the bottleneck's outputs to what a user is told."""
        return []

    def relevance(self, network: nn.Module, codes: Tensor, y: NDArray[Any]) -> float | None:
        """A lower bound, in nats, on what the `codes` of test rows tell about their labels `y`."""
        return None


class HeadLoss(ABC):
    """How one head learns. Its `targets` are (rows,) floats, and a network gives it (…, rows, `width`)."""

    width: int
    takes_mixup: bool

    @abstractmethod
    def targets(self, y: NDArray[Any]) -> Tensor: ...

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """(…, rows, `width`) outputs to each row's loss, as (…, rows)."""

    @abstractmethod
    def distillation_losses(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """How far each row's `outputs` are from the `teacher`'s, as (…, rows). It is 0 where they agree."""

    @abstractmethod
    def nats(self, mean_loss: Tensor) -> Tensor:
        """A mean loss as −E log q(y | code), up to a constant. In this unit, β weighs it against the rate."""

    @abstractmethod
    def baseline_loss(self, targets: Tensor) -> Tensor:
        """The mean loss of the best answer that ignores the row."""

    @abstractmethod
    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss when its neighbours predict it.

        `shares` is (rows, neighbours, candidates) and sums to one over the neighbours, whose targets are
        `votes`, (rows, neighbours). The result is (rows, candidates).
        """

    @abstractmethod
    def link(self) -> nn.Module:
        """A module from outputs to what a user is told: probabilities, or the target in its own unit."""

    def contrasts(self) -> NDArray[Any]:
        """(scores, `width`) orthonormal rows: the combinations of the outputs on which the answer depends."""
        return np.eye(self.width)

    def inverse_temperature(self, outputs: Tensor, targets: Tensor) -> float:
        """The factor on `outputs` that suits these held-out rows best."""
        return 1.0

    def extrapolating(
        self, head: nn.Module, scaler: Scaler, encoder: FeatureEncoder, scaled: Tensor
    ) -> nn.Module:
        """`head`, which reads scaled columns, extended to handle values outside their training ranges."""
        return head
