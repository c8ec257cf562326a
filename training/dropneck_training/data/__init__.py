"""From a user's file, table or array to typed rows, split for training. Nothing here imports torch."""

from dropneck_training.data.dataset import Dataset, Index, Part
from dropneck_training.data.labelled import load_labelled
from dropneck_training.data.load import load_dataset
from dropneck_training.data.splits import folds

__all__ = ["Dataset", "Index", "Part", "folds", "load_dataset", "load_labelled"]
