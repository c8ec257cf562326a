"""From a user's file, table or array to typed rows, split for training. Nothing here imports torch."""

from dropneck_training.data.load import Dataset, load_dataset
from dropneck_training.data.splits import Split, folds
from dropneck_training.data.units import Unit

__all__ = ["Dataset", "Split", "Unit", "folds", "load_dataset"]
