"""What a code is trained to keep: a class, an amount, or each row's neighbours."""

import numpy as np

from dropneck_training.data import Dataset
from dropneck_training.objectives.classify import Classify
from dropneck_training.objectives.labelled import Labelled
from dropneck_training.objectives.regress import Regress

__all__ = ["Labelled", "labelled_objective"]


def labelled_objective(dataset: Dataset) -> Labelled:
    if dataset.target and dataset.target.classes:
        return Classify(len(dataset.target.classes))
    return Regress(np.asarray(dataset.train.y))
