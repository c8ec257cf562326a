"""An embedder's graph with its weights stored in 8 bits."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dropneck_training.graphs.parts import read_by

_MIN_TABLE_ROWS = 4096  # a shorter table, such as one of positions, stays as it is
_WEIGHT_LEVELS = 63  # with more, a processor without VNNI overflows when it adds two products in 16 bits


def with_int8_table(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise the token embedding table to int8, with a scale for each row."""
    rewrite = _Rewrite(model)
    for node in model.graph.node:
        table = rewrite.matrix(node.input[0]) if node.op_type == "Gather" else None
        if table is None or len(table) < _MIN_TABLE_ROWS:
            rewrite.nodes.append(node)
            continue
        levels, scales = _quantised(table, 1, 127)
        rows = rewrite.op("Cast", rewrite.op("Gather", levels, node.input[1]), to=TensorProto.FLOAT)
        rewrite.op("Mul", rows, rewrite.op("Gather", scales, node.input[1]), output=node.output[0])
    return rewrite.model()


def with_int8_products(model: onnx.ModelProto, by_token: bool = True) -> onnx.ModelProto:
    """Quantise the dense layers to int8. Activations are scaled per token, so rows stay independent.

    Without `by_token`, a layer's whole input has one scale. That is faster, but each row must run alone.

    onnxruntime has no such product for a GPU. So the graph gains the input `on_gpu`, under which the same
    weights are multiplied as floats.
    """
    rewrite, on_cpu, on_gpu = _Rewrite(model), list[NodeProto](), list[NodeProto]()
    op, scaled = rewrite.op, dict[str, tuple[str, str]]()
    rewrite.nodes = on_gpu
    # The scales are multiplied by this input. Otherwise onnxruntime would fold the float weights into
    # constants at loading, and keep them in memory.
    one = op("Cast", "on_gpu", to=TensorProto.FLOAT)
    for node in model.graph.node:
        weights = rewrite.matrix(node.input[1]) if node.op_type == "MatMul" else None
        if weights is None:
            on_cpu.append(node)
            on_gpu.append(node)
            continue
        levels, scales = _quantised(weights, 0, _WEIGHT_LEVELS)
        source, stored, steps = node.input[0], rewrite.constant(levels), rewrite.constant(scales[0])
        rewrite.nodes = on_gpu
        floats = op("DequantizeLinear", stored, op("Mul", steps, one), axis=1)
        op("MatMul", source, floats, output=node.output[0])
        rewrite.nodes, zero = on_cpu, np.array(128, np.uint8)
        if not by_token:  # onnxruntime fuses these nodes and the bias into one
            integers = op("DynamicQuantizeLinear", source)
            on_cpu[-1].output.extend(extras := [f"{integers}_step", f"{integers}_zero"])
            sums = op("Cast", op("MatMulInteger", integers, stored, extras[1]), to=TensorProto.FLOAT)
            op("Mul", sums, op("Mul", extras[0], steps), output=node.output[0])
            continue
        if source not in scaled:
            largest = op("Max", op("ReduceMax", op("Abs", source), np.array([-1])), np.array(1e-30, "f"))
            scaled[source] = (
                op("QuantizeLinear", op("Div", source, largest), np.array(1 / 127, "f"), zero),
                largest,
            )
        integers, largest = scaled[source]
        sums = op("Cast", op("MatMulInteger", integers, stored, zero), to=TensorProto.FLOAT)
        op("Mul", op("Mul", sums, scales[0] / 127), largest, output=node.output[0])
    (result,) = (each.name for each in model.graph.output)
    branches = {"then_branch": _branch(on_gpu, result, "gpu"), "else_branch": _branch(on_cpu, result, "cpu")}
    rewrite.nodes = [helper.make_node("If", ["on_gpu"], [result], **branches)]
    return rewrite.model(helper.make_tensor_value_info("on_gpu", TensorProto.BOOL, []))


def _quantised(
    values: NDArray[np.float32], axis: int, top: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    scales = (np.abs(values).max(axis=axis, keepdims=True) / top).clip(min=1e-30)
    return np.round(values / scales).astype(np.int8), scales


def _branch(nodes: list[NodeProto], result: str, name: str) -> onnx.GraphProto:
    """One branch of the If. ONNX forbids reusing an outer name, so the last node's output is renamed."""
    own = f"{result}_on_{name}"
    graph = helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(own, TensorProto.FLOAT, None)])
    graph.node[-1].output[0] = own
    return graph


class _Rewrite:
    """New nodes for a graph. Constants that no node reads any more are left out."""

    def __init__(self, source: onnx.ModelProto) -> None:
        self._source, self._constants = source, {each.name: each for each in source.graph.initializer}
        self._count = sum(
            name.startswith("int8/") for node in source.graph.node for name in (*node.input, *node.output)
        )
        self.nodes: list[NodeProto] = []

    def matrix(self, name: str) -> NDArray[np.float32] | None:
        found = self._constants.get(name)
        is_matrix = found is not None and len(found.dims) == 2 and found.data_type == TensorProto.FLOAT
        return numpy_helper.to_array(found) if found is not None and is_matrix else None

    def constant(self, value: NDArray[np.generic]) -> str:
        name = self._name()
        self._constants[name] = numpy_helper.from_array(value, name)
        return name

    def op(self, kind: str, *operands: str | NDArray[np.generic], output: str = "", **attributes: int) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        output = output or self._name()
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def model(self, *more_inputs: onnx.ValueInfoProto) -> onnx.ModelProto:
        source, read = self._source, {name for node in self.nodes for name in read_by(node)}
        constants = [each for name, each in self._constants.items() if name in read]
        inputs = [*source.graph.input, *more_inputs]
        graph = helper.make_graph(self.nodes, source.graph.name, inputs, source.graph.output, constants)
        return helper.make_model(
            graph, opset_imports=source.opset_import, ir_version=source.ir_version, producer_name="dropneck"
        )

    def _name(self) -> str:
        self._count += 1
        return f"int8/{self._count}"
