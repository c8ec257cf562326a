"""A small builder of ONNX graphs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from dropneck.model.session import Session
from dropneck_training.graphs.parts import add_prefix, needed_for

OPSET = 18
EMBEDDER_OPSET = 20  # the first with Gelu
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
IR_VERSION = 9


class _Tensor(Protocol):
    def detach(self) -> Any: ...


Operand = str | float | _Tensor | NDArray[Any] | list[int]
"""A value's name, or a constant. A Python float is stored as float32, and a list as int64."""


@runtime_checkable
class Exportable(Protocol):
    def emit(self, graph: Any, x: str) -> str:
        """Add the nodes that compute its result from `x`, and return the result's name."""


class Builder:
    def __init__(self, opset: int = OPSET) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._opsets = {"": opset}

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, list(map(self._name, operands)), [name], **attributes))
        return name

    def table(self, name: str, tables: Mapping[str, NDArray[Any]]) -> str:
        """A constant that keeps its name, so that it can be read back from the file."""
        self._constants.append(numpy_helper.from_array(tables[name], name))
        return name

    def top(self, x: str, count: int) -> tuple[str, str]:
        """Each row's largest values and their positions, the largest first."""
        values = self.op("TopK", x, [count])
        self._nodes[-1].output.append(positions := f"{values}_positions")
        return values, positions

    def cast(self, x: Operand, dtype: DTypeLike) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, x: str, low: Operand, high: Operand) -> str:
        """Clip with separate bounds for each column, which ONNX's Clip does not take."""
        return self.op("Min", self.op("Max", x, low), high)

    def columns(self, x: str, positions: Operand) -> str:
        """Select columns. It transposes first, because onnxruntime gathers whole rows ten times as fast."""
        return self.op("Transpose", self.op("Gather", self.op("Transpose", x), positions))

    def silu(self, x: str) -> str:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def include(self, other: onnx.ModelProto, x: str, outputs: Collection[str] | None = None) -> list[str]:
        """Apply a graph of one input to `x`, and return all of its outputs or those that are named.

        Its opset must be at least `OPSET`. The result takes the highest opset of those that it includes.
        """
        outputs = [each.name for each in other.graph.output] if outputs is None else outputs
        prefix = f"part{len(self._nodes)}_"
        add_prefix(graph := needed_for(other.graph, outputs), prefix)
        self._nodes += [helper.make_node("Identity", [x], [graph.input[0].name]), *graph.node]
        self._constants += graph.initializer
        for opset in other.opset_import:
            if any(node.domain == opset.domain for node in graph.node):
                self._opsets[opset.domain] = max(opset.version, self._opsets.get(opset.domain, 0))
        return [prefix + name for name in outputs]

    def finish(
        self, name: str, source: onnx.ValueInfoProto, outputs: Sequence[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.ModelProto:
        """The model whose input is `source`, and whose outputs are the given values under public names."""
        renames = [helper.make_node("Identity", [value], [port.name]) for value, port in outputs]
        graph = helper.make_graph(
            [*self._nodes, *renames], name, [source], [port for _, port in outputs], self._constants
        )
        if any(node.domain == ML_DOMAIN for node in self._nodes):
            self._opsets.setdefault(ML_DOMAIN, ML_OPSET)
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        version = max(IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="dropneck")

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, np.ndarray):
            array = operand
        elif isinstance(operand, int | float | list):
            array = np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
        else:
            array = operand.detach().cpu().numpy()
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return str(self._constants[-1].name)


def port(name: str, dtype: DTypeLike, width: int | str) -> onnx.ValueInfoProto:
    """An input or output of any number of rows. A width that is a name may be any number too."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", width])


def stamped(model: onnx.ModelProto, metadata: Mapping[str, str]) -> bytes:
    helper.set_model_props(model, dict(metadata))
    content: bytes = model.SerializeToString()
    return content


def applied(stage: Exportable, rows: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Run one stage on (rows, values) in onnxruntime. The stage must give a matrix of `dtype`."""
    graph, source = Builder(), port("rows", rows.dtype, rows.shape[1])
    model = graph.finish("stage", source, [(stage.emit(graph, source.name), port("result", dtype, "width"))])
    return Session(model.SerializeToString(), "cpu", 1).unchecked(["result"], rows)[0]
