"""From a user's file, table or array to typed rows, split for training. Nothing here imports torch."""

from dropneck_training.data.dataset import Dataset, Index, Split
from dropneck_training.data.load import load_dataset
from dropneck_training.data.splits import folds

__all__ = ["Dataset", "Index", "Split", "folds", "load_dataset"]
