"""Networks from a raw row to the features that a bottleneck works on."""

from torch import nn

from dropneck.model.inputs import Tensor as Raw
from dropneck_training.data import Dataset
from dropneck_training.extractors.convolution import convolution, suits_convolution
from dropneck_training.extractors.custom import custom
from dropneck_training.extractors.extractor import Extractor
from dropneck_training.extractors.perceptron import perceptron, standardised
from dropneck_training.networks.space import search_space

__all__ = ["Extractor", "extractor_for"]


def extractor_for(dataset: Dataset, rows: Raw, module: nn.Module | None, freeze: bool) -> Extractor:
    inputs = dataset.inputs
    if module is not None:
        return custom(module, freeze, inputs, rows)
    if dataset.task == "similarity":
        return perceptron(search_space(inputs, rows), rows, dropout=0.0)
    if suits_convolution(inputs):
        return convolution(inputs, rows)
    return perceptron(standardised(inputs, rows), rows, dropout=0.15)
