"""An array as a model's inputs. It is read in blocks, since it may be larger than memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.io import Origin, rows_for
from dropneck.model.columns import NumberColumn
from dropneck.model.preprocessing import Array, Inputs
from dropneck_training.data.dataset import Index
from dropneck_training.data.ranges import needs_float64, rounded_range, thinned
from dropneck_training.data.roles import Roles

_CELLS = 1_000_000


def describe_array(roles: Roles, array: NDArray[Any], train: Index) -> tuple[Inputs, NDArray[Any]]:
    """The inputs as the rows `train` show them, and the store."""
    shape = array.shape[1:] if array.ndim > 2 else None
    blank = [NumberColumn(name=name, low=0, high=0, typical=0) for name in roles.candidates]
    inputs = Inputs(source="array", names=roles.names, kept=tuple(blank), shape=shape, dtype="float64")
    sample = array[thinned(np.sort(train), 2_000)]
    sample = sample.reshape(len(sample), -1).T[inputs.kept_positions]
    if np.can_cast(array.dtype, np.float32) or not any(map(needs_float64, sample)):
        inputs = inputs.model_copy(update={"dtype": "float32"})
    lows, highs = _bounds(inputs, array, roles.chunk.origin, train)
    kept = tuple(
        NumberColumn(name=name, **rounded_range(low, high, values))
        for name, low, high, values in zip(roles.candidates, lows, highs, sample, strict=True)
    )
    inputs = Inputs(source="array", names=roles.names, kept=kept, shape=shape, dtype=inputs.dtype)
    return inputs, _store(inputs, array)


def checked_store(inputs: Inputs, array: NDArray[Any], origin: Origin) -> NDArray[Any]:
    for _ in _tensors(inputs, array, origin):
        pass
    return _store(inputs, array)


def _store(inputs: Inputs, array: NDArray[Any]) -> NDArray[Any]:
    """A view of the array, unless columns are left out."""
    flat = array.reshape(len(array), -1)
    return flat if inputs.keeps_all else flat[:, inputs.kept_positions]


def _bounds(inputs: Inputs, array: NDArray[Any], origin: Origin, train: Index) -> Sequence[Array]:
    trains = np.zeros(len(array), bool)
    trains[train] = True
    lows, highs = np.full(len(inputs.kept), np.inf), np.full(len(inputs.kept), -np.inf)
    for rows, tensor in _tensors(inputs, array, origin):
        seen = tensor[trains[rows]]
        lows = np.minimum(lows, seen.min(axis=0, initial=np.inf))
        highs = np.maximum(highs, seen.max(axis=0, initial=-np.inf))
    return lows, highs


def _tensors(inputs: Inputs, array: NDArray[Any], origin: Origin) -> Iterator[tuple[slice, Array]]:
    step = rows_for(_CELLS, array[0].size)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        with Origin(origin.file, origin.unit, origin.numbers[rows]).located():
            tensor = inputs.read(array[rows])
        yield rows, tensor
