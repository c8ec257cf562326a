"""A small builder of ONNX graphs.

Our own layers write their nodes directly: that takes milliseconds, and gives the same bytes on every machine.
Any other module goes through torch's exporter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from torch import nn

from dropneck.errors import ExportError
from dropneck.model.codes import Code
from dropneck.model.heads import AnyHead
from dropneck.model.inputs import Inputs
from dropneck.model.manifest import IntegerEncoder

OPSET = 18
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
IR_VERSION = 9

Operand = str | float | torch.Tensor | NDArray[Any] | list[int]
"""A value's name, or a constant. A Python float is stored as float32, and a list as int64."""


class HeldOut(NamedTuple):
    """What a head answers for training rows, when it is fitted without them."""

    rows: NDArray[np.intp]
    """Their positions among the training rows."""
    codes: NDArray[np.float32]
    """Their float codes, as the served head takes them."""
    answers: NDArray[Any]
    """(rows, width): probabilities, or the target in its own unit."""
    shorter: tuple["HeldOut", ...] = ()
    """The same at each shorter width of a nested code."""


@dataclass(frozen=True)
class Networks:
    """A trained model's four stages as they are served: deterministic, with nothing that was dropped."""

    inputs: Inputs
    code: Code
    encoder: nn.Module
    """(rows, features) of raw values to the values before quantisation."""
    quantiser: nn.Module | None = None
    """Those values to a scalar code's (rows, dims) levels, or to a codebook code's bytes."""
    heads: Mapping[AnyHead, nn.Module] = field(default_factory=dict)
    """Each from codes, in the format that `code.decoded_from` names, to its output."""
    taps: Mapping[str, nn.Module] = field(default_factory=dict)
    """Further outputs of the decoder by name, each as wide as the float code."""
    spreads: Mapping[str, nn.Module] = field(default_factory=dict)
    """For each head that has intervals, by its output's name. They make a graph of their own."""
    held_out: Mapping[str, HeldOut] = field(default_factory=dict)
    """Each head that has a target needs an entry, under its name. They are never exported."""
    integer: IntegerEncoder | None = None
    detector: nn.Module | None = None
    """(rows, features) of raw values to (rows, 2) checks, which a row like the training rows passes."""


@runtime_checkable
class Exportable(Protocol):
    def emit(self, graph: "Graph", x: str) -> str:
        """Add the nodes that compute `forward(x)` in evaluation mode, and return the result's name."""


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._written: dict[tuple[nn.Module, str], str] = {}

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
        """With bounds for each column, which ONNX's Clip does not take."""
        return self.op("Min", self.op("Max", x, low), high)

    def silu(self, x: str) -> str:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def module(self, module: nn.Module, x: str) -> str:
        """Layers that several heads share are written once."""
        if (module, x) not in self._written:
            self._written[module, x] = self._write(module, x)
        return self._written[module, x]

    def _write(self, module: nn.Module, x: str) -> str:
        match module:
            case Exportable():
                return module.emit(self, x)
            case nn.Sequential():
                for layer in module:
                    x = self.module(layer, x)
                return x
            case nn.Linear():
                return self.op("Gemm", x, *module.parameters(), transB=1)  # the weight, and any bias
            case nn.ReLU():
                return self.op("Relu", x)
            case nn.Hardtanh():
                return self.op("Clip", x, float(module.min_val), float(module.max_val))
            case nn.Softmax():
                return self.op("Softmax", x, axis=module.dim)
        raise ExportError(f"{type(module).__name__} has no ONNX form; wrap it in `Traced`")

    def include(self, other: onnx.GraphProto, x: str) -> str:
        """Add a graph of one input and one output, applied to `x`."""
        other = onnx.compose.add_prefix_graph(other, f"traced{len(self._nodes)}_")
        self._nodes += [helper.make_node("Identity", [x], [other.input[0].name]), *other.node]
        self._constants += other.initializer
        return str(other.output[0].name)

    def finish(
        self, name: str, source: onnx.ValueInfoProto, outputs: Sequence[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.ModelProto:
        """The model whose input is `source`, and whose outputs are the given values under public names."""
        renames = [helper.make_node("Identity", [value], [port.name]) for value, port in outputs]
        graph = helper.make_graph(
            [*self._nodes, *renames], name, [source], [port for _, port in outputs], self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == ML_DOMAIN for node in self._nodes):
            opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="dropneck")

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, torch.Tensor):
            array = operand.detach().cpu().numpy()
        elif isinstance(operand, np.ndarray):
            array = operand
        else:
            array = np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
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
