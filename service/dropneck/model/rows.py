"""Rows to the encoder's input tensor. Training, files and HTTP all come through `to_tensor`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.model.columns import LARGEST, OUT_OF_RANGE, Cells, type_name
from dropneck.model.inputs import Inputs, Tensor

Rows = NDArray[Any] | Sequence[Any] | Mapping[str, Cells]

_ABSENT = "this column is needed and absent"
_EMPTY = "there are no rows; send at least one"


def to_tensor(inputs: Inputs, rows: Rows, columns: Sequence[str] | None = None) -> Tensor:
    """A contiguous (rows, kept columns) tensor of raw values, with NaN for gaps.

    `rows` is an array, a sequence of rows that are each a mapping or a list, or a mapping from column names
    to cells. A list holds every input column in order, or else those that `columns` names. Cells of dropped
    columns are not looked at. An array that needs no change comes back without a copy.
    """
    if isinstance(rows, Mapping):
        return _from_columns(inputs, _named_cells(inputs, rows))
    if isinstance(rows, np.ndarray):
        return _from_array(inputs, rows, columns)
    if isinstance(rows, str | bytes) or not isinstance(rows, Sequence):
        raise RowError(f"expected a list of rows, got {type_name(rows)}")
    if not rows:
        raise RowError(_EMPTY)
    positions = kept_positions(inputs, columns)
    picked = [_kept_cells(inputs, row, index, columns, positions) for index, row in enumerate(rows)]
    return _from_columns(inputs, list(zip(*picked, strict=True)))


def kept_positions(inputs: Inputs, columns: Sequence[str] | None) -> list[int]:
    """Where each kept column stands in a list row."""
    if columns is None:
        return inputs.kept_positions
    positions = {name: position for position, name in enumerate(columns)}
    if len(positions) < len(columns):
        twice = next(name for position, name in enumerate(columns) if positions[name] != position)
        raise RowError("`columns` names this column twice", column=twice)
    try:
        return [positions[name] for name in inputs.kept_names]
    except KeyError as error:
        raise RowError(f"{_ABSENT} from `columns`", column=error.args[0]) from None


def _named_cells(inputs: Inputs, table: Mapping[str, Cells]) -> list[Cells]:
    for name in inputs.kept_names:
        if name not in table:
            raise RowError(_ABSENT, column=name)
        if not isinstance(table[name], list | tuple | np.ndarray):
            raise RowError("expected a list of rows; put a single row in a list")
    cells = [table[name] for name in inputs.kept_names]
    if len({len(column) for column in cells}) > 1:
        raise RowError("the columns differ in length")
    return cells


def _kept_cells(
    inputs: Inputs, row: object, index: int, columns: Sequence[str] | None, positions: list[int]
) -> list[Any]:
    if isinstance(row, Mapping):
        try:
            return [row[name] for name in inputs.kept_names]
        except KeyError as error:
            raise RowError(_ABSENT, index, error.args[0]) from None
    cells = row.tolist() if isinstance(row, np.ndarray) else row
    if not isinstance(cells, list | tuple):
        raise RowError(f"a row is an object or a list, not {type_name(cells)}", index)
    if inputs.shape and columns is None and cells and isinstance(cells[0], list | tuple):
        cells = _flatten(cells, inputs.shape, index)
    _check_width(inputs, len(cells), columns, index)
    return [cells[position] for position in positions]


def _flatten(image: Sequence[Any], shape: tuple[int, ...], index: int) -> Sequence[Any]:
    level: Sequence[Any] = [image]
    for size in shape:
        if not all(isinstance(part, list | tuple) and len(part) == size for part in level):
            raise RowError(f"a nested row must have the shape {' × '.join(map(str, shape))}", index)
        level = [cell for part in level for cell in part]
    return level


def _check_width(inputs: Inputs, width: int, columns: Sequence[str] | None, index: int) -> None:
    if columns is not None and width != len(columns):
        raise RowError(f"`columns` names {len(columns)} columns, and the row has {width} values", index)
    if columns is None and width != len(inputs.names):
        raise RowError(
            f"expected all {len(inputs.names)} input columns, got {width}; "
            "to send fewer, name them in `columns`",
            index,
        )


def _from_array(inputs: Inputs, array: NDArray[Any], columns: Sequence[str] | None) -> Tensor:
    if columns is None and array.shape[1:] == inputs.shape:
        array = array.reshape(len(array), len(inputs.names))
    if array.ndim != 2:
        raise RowError(f"expected an array of rows × columns, got the shape {array.shape}")
    _check_width(inputs, array.shape[1], columns, 0)
    if not (inputs.keeps_all if columns is None else tuple(columns) == inputs.kept_names):
        array = array[:, kept_positions(inputs, columns)]
    if inputs.is_numeric and array.dtype.kind in "fiu":
        return _checked(inputs, array)
    return _from_columns(inputs, list(array.T))


def _from_columns(inputs: Inputs, cells: Sequence[Cells]) -> Tensor:
    numbers = np.empty((len(cells[0]), len(cells)))
    for position, column in enumerate(inputs.kept):
        numbers[:, position] = column.read(cells[position])
    return _checked(inputs, numbers)


def _checked(inputs: Inputs, numbers: NDArray[Any]) -> Tensor:
    if not len(numbers):
        raise RowError(_EMPTY)
    # NaN fails the comparison too, so clean rows cost two passes and no allocation.
    if numbers.dtype.kind == "f" and not -LARGEST <= float(numbers.min()) <= float(numbers.max()) <= LARGEST:
        _refuse_bad_cells(inputs, numbers)
    return np.ascontiguousarray(numbers, dtype=inputs.dtype)


def _refuse_bad_cells(inputs: Inputs, numbers: Tensor) -> None:
    bad = np.abs(numbers) > np.float64(LARGEST)
    if inputs.source == "array":
        bad |= np.isnan(numbers)
    if bad.any():
        row, position = divmod(int(bad.argmax()), bad.shape[1])
        is_gap = np.isnan(numbers[row, position])
        problem = "a model trained on an array takes no missing values" if is_gap else OUT_OF_RANGE
        raise RowError(problem, row, inputs.kept_names[position])
