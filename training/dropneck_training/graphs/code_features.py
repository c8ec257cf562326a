"""What a new head reads of a frozen model's float code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from dropneck.model import Runtime
from dropneck.model.columns import SOFT_LIMIT
from dropneck.model.folder import ENCODER
from dropneck_training.graphs.builder import Builder
from dropneck_training.graphs.scaling import missing_mark

# Inverting the soft clip at the limit itself would give infinity.
_LARGEST_BENT = SOFT_LIMIT * (1 - 1e-7)


class SomeValues:
    """The values of a code at these rising positions."""

    def __init__(self, positions: list[int]) -> None:
        self._positions = positions

    def emit(self, graph: Builder, x: str) -> str:
        if (count := len(self._positions)) > self._positions[-1]:
            return graph.op("Slice", x, [0], [count], [1])
        return graph.columns(x, self._positions)


class KeptColumns:
    """Undoes a select model's scaling, to recover the original columns from its code.

    A new head can then be fitted as on the table itself, with its categories, missing values and dates.
    """

    def __init__(self, model: Runtime, positions: list[int]) -> None:
        self._read = SomeValues(positions)
        # In every format, such an encoder starts with (inputs − centre) · inverse_spread.
        graph = onnx.load_from_string(model.files[ENCODER]).graph
        constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        centre, inverse_spread = (constants[node.input[1]].astype(np.float64) for node in graph.node[:2])
        self._centre, self._spread, self._inputs = centre, 1 / inverse_spread, model.inputs

    def emit(self, graph: Builder, x: str) -> str:
        x = graph.cast(x, np.float64)
        limit = self._each(lambda column: _LARGEST_BENT if column.kind == "number" else 1e5)
        softness = self._each(lambda column: SOFT_LIMIT**-2 if column.kind == "number" else 0)
        bent = graph.clip(x, -limit, limit)
        slack = graph.op("Sub", np.array(1.0), graph.op("Mul", graph.op("Mul", bent, bent), softness))
        scaled = graph.op("Div", bent, graph.op("Sqrt", slack))
        raw = graph.cast(
            graph.op("Add", graph.op("Mul", scaled, self._spread), self._centre), self._inputs.dtype
        )
        marks = self._each(lambda column: missing_mark(column) if column.has_gaps else np.nan)
        is_missing = graph.op("Equal", graph.cast(x, np.float32), marks.astype(np.float32))
        return self._read.emit(
            graph, graph.op("Where", is_missing, np.array(np.nan, self._inputs.dtype), raw)
        )

    def _each(self, value: Callable[[Any], float]) -> NDArray[np.float64]:
        return np.array([value(column) for column in self._inputs.features], np.float64)
