"""Channels between an extractor and a decoder."""

from collections.abc import Callable

from dropneck_training.bottlenecks.categorical import CategoricalChannel
from dropneck_training.bottlenecks.channel import Budget, Channel
from dropneck_training.bottlenecks.gated import GatedChannel
from dropneck_training.bottlenecks.gaussian import GaussianChannel

__all__ = ["CHANNELS", "Budget", "Channel"]

CHANNELS: dict[str, Callable[[Budget], Channel]] = {
    "drop": GatedChannel,
    "gaussian": GaussianChannel,
    "categorical": CategoricalChannel,
}
