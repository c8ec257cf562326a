"""What stands between an extractor and the heads, and limits how much a code can carry."""

from collections.abc import Callable

from dropneck_training.bottlenecks.base import Bottleneck, Budget
from dropneck_training.bottlenecks.categorical import CategoricalBottleneck
from dropneck_training.bottlenecks.gaussian import GaussianBottleneck
from dropneck_training.bottlenecks.scalar import GatedBottleneck

__all__ = ["BOTTLENECKS", "Bottleneck", "Budget"]

BOTTLENECKS: dict[str, Callable[[Budget], Bottleneck]] = {
    "drop": GatedBottleneck,
    "gaussian": GaussianBottleneck,
    "categorical": CategoricalBottleneck,
}
