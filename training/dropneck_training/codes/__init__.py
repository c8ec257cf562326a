"""The ways to fit a packed code. To add one, write a `CodeMethod` in a new file and list it in `METHODS`."""

from dropneck.train_options import TrainOptions
from dropneck_training.codes.base import CodeMethod, FittedCode
from dropneck_training.codes.codebooks import CodebookMethod
from dropneck_training.codes.labelled import LabelledMethod
from dropneck_training.codes.network import NetworkMethod
from dropneck_training.codes.projection import ProjectionMethod
from dropneck_training.codes.small_encoder import SmallEncoderMethod
from dropneck_training.codes.windows.method import WindowMethod
from dropneck_training.training_data import TrainingData

__all__ = ["METHODS", "CodeMethod", "FittedCode", "fit_code"]

METHODS: list[type[CodeMethod]] = [
    WindowMethod,
    SmallEncoderMethod,
    CodebookMethod,
    ProjectionMethod,
    LabelledMethod,
    NetworkMethod,
]
"""The first one that suits the data and the options is used. The network suits everything, so it is last."""


def fit_code(data: TrainingData, options: TrainOptions) -> tuple[FittedCode, list[str]]:
    """Fit a code. If its size had to be searched for, the list holds a note on the result."""
    method = next(each for each in METHODS if each.suits(data, options))(data, options)
    search = None if options.widths else method.size_search()
    if search is None:
        return method.fit(options.widths), []
    size, note = search.fewest_bytes(options.tolerance)
    return method.fit((size,)), [note]
