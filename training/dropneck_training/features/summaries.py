"""Reducing each text, picture or vector that stands beside other inputs to a few numbers.

Hundreds of values would drown a table's few columns, and are more than trees can search. So a linear model
turns them into scores for the targets, and the table's learners combine those with the columns (stacking).
A few principal components come with them, so that the learners can find what depends on both.
"""

import io
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import block_diag

from dropneck.model.columns import NumberColumn
from dropneck.model.folder import digest, numbered_files
from dropneck.model.inputs import Array, ColumnsBlock, Inputs, Summary
from dropneck_training.compute import seeded
from dropneck_training.data import Dataset
from dropneck_training.data.schema import vector_block
from dropneck_training.data.units import units_of
from dropneck_training.features.choice import CHOOSERS, with_features
from dropneck_training.features.judging import Vectors
from dropneck_training.features.trials import Choice, ScoredWords
from dropneck_training.learners.ridge import ridge_scores
from dropneck_training.nn.layers import principal_axes
from dropneck_training.progress import report_progress
from dropneck_training.training_data import TrainingData

_COMPONENTS = 8


def summarised(
    dataset: Dataset, data: TrainingData, earlier: Choice | None
) -> tuple[Dataset, TrainingData, Choice]:
    """Replace each embedding or vector in the dataset and the data by its summary."""
    blocks, ends = list(data.inputs.blocks), np.cumsum([block.width for block in data.inputs.blocks])[:-1]
    parts = list(map(Vectors, *(np.hsplit(side, ends) for side in (data.raw(), data.raw(dataset.test)))))
    choice, words, embedders, files = Choice(), dict[int, ScoredWords](), {}, dict[str, bytes]()
    for kind in dataset.embedders:
        own = [at for at, block in enumerate(blocks) if block.kind == kind]
        sides = zip(*(parts[at] for at in own), strict=True)
        whole = Vectors(*(np.hstack(side, dtype=np.float32) for side in sides))
        chosen = CHOOSERS[kind](dataset, data, whole, earlier)
        choice = choice.beside(chosen.choice)
        words |= dict(zip(own, chosen.words, strict=False))
        for at, *vectors in zip(own, *(np.hsplit(side, len(own)) for side in chosen.vectors), strict=True):
            parts[at], embedders[at] = Vectors(*vectors), chosen.embedder
    report_progress("Summarising the vectors", 0)
    summarising = [at for at, block in enumerate(blocks) if not isinstance(block, ColumnsBlock)]
    for number, at in enumerate(summarising, 1):
        block, (words_name, matrix_name) = blocks[at], numbered_files(number)
        matrix, features = _summary(parts[at], data)
        if at in words:  # word scores pass through as they are
            scores = words[at].scores
            matrix, features = block_diag(matrix, np.eye(scores.train.shape[1])), features.beside(scores)
            parts[at] = parts[at].beside(scores)
        if at in embedders:
            embedder = replace(embedders[at], column=str(block.name))
            embedder = embedder.with_files({words_name: words[at].file}) if at in words else embedder
            block, files = embedder.block(vector_block(parts[at].train)), files | dict(embedder.files)
        np.save(file := io.BytesIO(), matrix.astype(np.float32), allow_pickle=False)
        files[matrix_name] = file.getvalue()
        summary = Summary(
            files={matrix_name: digest(files[matrix_name])},
            features=_described(str(block.name), features.train),
        )
        blocks[at], parts[at] = block.changed(summary=summary), features
    inputs = Inputs(blocks=tuple(blocks), columns=data.inputs.columns)
    features = Vectors(*(np.hstack(side, dtype=inputs.dtype) for side in zip(*parts, strict=True)))
    required = {dataset.inputs.owners[at] for at in dataset.required}
    dataset = replace(
        dataset,
        files=files,
        units=units_of(inputs, dataset.plan),
        required=tuple(at for at, name in enumerate(inputs.owners) if name in required),
    )
    return *with_features(dataset, data, inputs, features), choice


def _summary(vectors: Vectors, data: TrainingData) -> tuple[Array, Vectors]:
    """The projection matrix and the projected rows. Training rows get out-of-fold scores, to avoid a leak."""
    train = vectors.train.astype(np.float32)
    weights, out_of_fold = ridge_scores(train, data)
    with seeded(data.seed, torch.device("cpu")):
        axes = principal_axes(torch.from_numpy(train - train.mean(axis=0)), _COMPONENTS).numpy()
    matrix = np.hstack([weights, axes])
    return matrix, Vectors(np.hstack([out_of_fold, train @ axes]), vectors.test @ matrix)


def _described(column: str, features: Array) -> tuple[NumberColumn, ...]:
    return tuple(
        each.changed(name=f"{column} #{at + 1}") for at, each in enumerate(vector_block(features).kept)
    )
