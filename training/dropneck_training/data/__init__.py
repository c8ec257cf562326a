"""From a user's file, table or array to typed rows, split for training. Nothing here imports torch."""

from dropneck_training.data.load import Dataset, load_dataset
from dropneck_training.data.splits import Index, Split, folds

__all__ = ["Dataset", "Index", "Split", "folds", "load_dataset"]
