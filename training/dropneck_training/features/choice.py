"""Giving a dataset the features of the embedder that won on its validation rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dropneck.model.folder import WORDS
from dropneck.model.inputs import Array, Inputs
from dropneck_training.data import Dataset, Split, Unit
from dropneck_training.data.schema import vector_block
from dropneck_training.features.judging import Vectors
from dropneck_training.features.pictures import choose_for_pictures
from dropneck_training.features.texts import choose_for_texts
from dropneck_training.features.trials import Choice, Chosen
from dropneck_training.training_data import TrainingData

CHOOSERS: dict[str, Callable[[Dataset, TrainingData, Vectors, Choice | None], Chosen]] = {
    "text": choose_for_texts,
    "picture": choose_for_pictures,
}
"""Each chooses one embedder for all the columns of its kind.

It gets the whole embedder's vectors of each column in turn. For a refit or a later fold, it also gets the
choice that was made first.
"""


def choose_features(dataset: Dataset, data: TrainingData) -> tuple[Dataset, TrainingData, Choice]:
    """Choose the embedder for a lone text or picture, and give the dataset and the data its features."""
    ((kind, whole),) = dataset.embedders.items()
    embedder, vectors, words, choice = CHOOSERS[kind](
        dataset, data, Vectors(data.raw(), data.raw(dataset.test)), None
    )
    for file, scores in words:
        embedder, vectors = embedder.with_files({WORDS: file}), vectors.beside(scores)
    if embedder is whole:
        return replace(dataset, files=embedder.files), data, choice
    inputs = Inputs(blocks=(embedder.block(vector_block(vectors.train)),))
    every = tuple(range(inputs.width))
    dataset = replace(
        dataset,
        train=replace(dataset.train, whole=dataset.train.store),
        test=replace(dataset.test, whole=dataset.test.store),
        files=embedder.files,
        units=tuple(Unit((at,)) for at in every),
        required=every if data.required else (),
    )
    return *with_features(dataset, data, inputs, vectors), choice


def with_features(
    dataset: Dataset, data: TrainingData, inputs: Inputs, features: Vectors
) -> tuple[Dataset, TrainingData]:
    """Replace the inputs and their features. `features` has the rows of `data`, and the test rows."""

    def stored(split: Split, rows: NDArray[np.intp], values: Array) -> Split:
        store = np.zeros((len(split.store), values.shape[1]), inputs.dtype)
        store[rows] = values
        return replace(split, store=store, dtype=inputs.dtype)

    train = stored(dataset.train, data.split.rows, features.train)
    dataset = replace(
        dataset, inputs=inputs, train=train, test=stored(dataset.test, dataset.test.rows, features.test)
    )
    return dataset, data.with_features(dataset)
