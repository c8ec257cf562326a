"""What a compress model's code is for."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from dropneck_training.bottlenecks.channel import Channel


class Batch(NamedTuple):
    features: Tensor
    """The extractor's input."""
    loss: Callable[[Tensor], Tensor]
    """The channel's (rows, outputs) for those rows to a loss in nats."""


class Verdict(NamedTuple):
    score: float
    """The one that users see, at the widest width."""
    loss: float
    """A steadier measure by which to compare recipes, over all widths; 0.01 is about one percent."""


class Goal(nn.Module, ABC):
    """It holds the training and validation rows, and whatever is trained behind the channel."""

    steps: int
    """How long a full training may run."""

    @abstractmethod
    def attach(self, channel: Channel) -> None:
        """Start afresh behind this channel."""

    @abstractmethod
    def batch(self) -> Batch: ...

    @abstractmethod
    def validation(self) -> Batch: ...

    @abstractmethod
    def judge(self, encode: Callable[[Tensor], Tensor]) -> Verdict:
        """On the validation rows. `encode` takes features to the served code, as the decoder reads it."""

    def initialise(self, body: nn.Module, head: nn.Linear, channel: Channel) -> None:
        """Give the extractor's last layer a better start than a random one."""

    def close_validation(self, encode: Callable[[Tensor], Tensor]) -> bool:
        """Make the last use of the validation rows. True if they have joined the training rows."""
        return False

    def decoder(self) -> nn.Module | None:
        """The finished decoder, if this goal predicts anything."""
        return None
