"""Further rows for inputs and a target that are settled already: a test file, or data to evaluate on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.io import Features, Source, check_count, open_source, read_labels
from dropneck.model import Model
from dropneck.model.inputs import Inputs, Tensor
from dropneck.model.manifest import Target
from dropneck.model.rows import to_tensor
from dropneck_training.data.arrays import checked_store
from dropneck_training.data.dataset import Part
from dropneck_training.data.targets import read_target


def load_labelled(
    model: Model, data: Any, labels: Path | None
) -> Iterator[tuple[Tensor, NDArray[Any] | None]]:
    """Chunks of `data` as the model's tensor and `Part.y`. Rows without a label are left out."""
    inputs, target = model.manifest.inputs, model.manifest.target
    source = open_source(data)
    features = Features(source, inputs)
    y, known = _answers(source, labels, target) if target else (None, None)
    start = 0
    for chunk in source.chunks(features.names):
        with chunk.origin.located():
            tensor = to_tensor(inputs, features.rows(chunk))
        rows, start = slice(start, start + len(chunk)), start + len(chunk)
        if y is None or known is None:
            yield tensor, None
        elif start > len(y):
            continue  # counted to the end, for the message below
        elif known[rows].any():
            yield tensor[known[rows]], y[rows][known[rows]]
    if y is not None:
        check_count(y, start, source.title)


def load_test(test: Any, inputs: Inputs, target: Target | None) -> tuple[Part, int]:
    """The test rows, and how many more had no label."""
    data, labels = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
    source = open_source(data)
    features = Features(source, inputs)
    chunk = source.whole(features.names)
    rows = features.rows(chunk)
    if isinstance(rows, np.ndarray) and inputs.source == "array":
        store = checked_store(inputs, rows, chunk.origin)
    else:
        with chunk.origin.located():
            store = to_tensor(inputs, rows)
    if target is None:
        return Part(store, np.arange(len(store)), inputs.dtype, None), 0
    y, known = _answers(source, labels, target)
    check_count(y, len(store), source.title)
    return Part(store, np.flatnonzero(known), inputs.dtype, y[known]), int((~known).sum())


def _answers(source: Source, labels: Any, target: Target) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    if labels is not None:
        field = read_labels(labels, target.name)
    elif not source.names:
        raise OptionError(
            f"{source.title} has no labels; use an .npz file with X and y, or evaluate's --labels"
        )
    else:
        # An array's labels are `y`, whatever they were called in training.
        is_y = source.array is not None and "y" in source.names and not source.names.match(target.name)
        name = "y" if is_y else source.find(target.name)
        field = source.whole([name]).fields[name]
    y, known = read_target(field, target)
    if not known.any():
        raise DataError(f"no row of {source.title} has a label in {field.name!r}")
    if target.classes and (y < 0).all():
        raise DataError(
            f"no label of {source.title} is a class from training: it has {field.labels()[known.argmax()]!r} "
            f"where training had the likes of {target.classes[0]!r}"
        )
    return y, known
