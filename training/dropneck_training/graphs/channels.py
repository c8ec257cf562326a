"""What each operator does with channels: the positions along one axis, such as a layer's units."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from dropneck.arrays import Mask

Shapes = Sequence[tuple[int, ...]]

RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "Clip", "PRelu", "Cast"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Not", "IsNaN", "Identity"),
    *("Abs", "Neg", "Sign", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sin", "Cos"),
    *("Floor", "Ceil", "Round"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Softplus", "Softsign", "Swish"),
    *("Sigmoid", "Tanh", "HardSigmoid", "HardSwish"),
}
_POOLS = {"MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool"}
_REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"}


class Cut(NamedTuple):
    """A subset of a tensor's channels. Wherever a cut is optional, `None` stands for the whole tensor."""

    axis: int
    kept: Mask

    def spread(self, shape: tuple[int, ...]) -> Mask:
        """The mask of every element of the tensor."""
        return np.broadcast_to(self.kept.reshape(-1, *[1] * (len(shape) - self.axis - 1)), shape)


class Link(NamedTuple):
    """Channel i along this `axis` of an input bears only on channel `start` + i of the output."""

    axis: int
    start: int = 0


class Product(NamedTuple):
    """A layer that multiplies its first input by weights: the axes of the channels that go in and out."""

    in_input: int
    in_weights: int
    out_weights: int
    out_output: int


def tightest(marked: Mask, axes: Iterable[int]) -> Cut | None:
    """The smallest cut, along one of these axes, that holds every marked element. It is never empty."""
    cuts = [Cut(axis, np.asarray(marked.any(axis=tuple({*range(marked.ndim)} - {axis})))) for axis in axes]
    best = min((each for each in cuts if each.kept.any()), key=lambda each: each.kept.mean(), default=None)
    return None if best is None or best.kept.all() else best


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def product_of(node: onnx.NodeProto, shapes: Shapes) -> Product | None:
    attributes = attributes_of(node)
    if node.op_type == "Gemm" and not attributes.get("transA"):
        return Product(1, 1, 0, 1) if attributes.get("transB") else Product(1, 0, 1, 1)
    if node.op_type == "MatMul" and len(shapes[0]) > 1 and len(shapes[1]) == 2:
        return Product(len(shapes[0]) - 1, 0, 1, len(shapes[0]) - 1)
    if node.op_type in ("Conv", "ConvTranspose") and attributes.get("group", 1) == 1:
        return Product(1, 1, 0, 1) if node.op_type == "Conv" else Product(1, 0, 1, 1)
    return None


def links_of(
    node: onnx.NodeProto,
    shapes: Shapes,
    output: tuple[int, ...],
    axis: int,
    constants: Mapping[str, NDArray[Any]],
) -> list[Link | None] | None:
    """How each input feeds the channels along an `axis` of the output, if those are computed apart.

    An input without a link is read whole, for every channel.
    """
    kind, attributes = node.op_type, attributes_of(node)

    def broadcast(shape: tuple[int, ...]) -> Link | None:
        own = axis - len(output) + len(shape)
        return Link(own) if own >= 0 and shape[own] == output[axis] else None

    by_channel: list[Link | None] = [Link(1), *[Link(0)] * (len(shapes) - 1)]
    if len(node.output) > 1 or node.domain:
        return None
    if kind in _ELEMENTWISE:
        return list(map(broadcast, shapes))
    if product := product_of(node, shapes):
        bias = [Link(0) if kind.startswith("Conv") else broadcast(shape) for shape in shapes[2:]]
        return [None, Link(product.out_weights), *bias] if axis == product.out_output else None
    is_depthwise = kind == "Conv" and attributes["group"] == shapes[0][1] == output[1]
    if is_depthwise or kind in (*_POOLS, "BatchNormalization", "InstanceNormalization"):
        return by_channel if axis == 1 else None
    if kind == "Transpose":
        return [Link(attributes.get("perm", range(len(output))[::-1])[axis])]
    if kind == "Concat":
        starts = accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
        return [Link(axis, start if attributes["axis"] % len(output) == axis else 0) for start in starts]
    if kind in _REDUCTIONS and len(shapes) == 2 and node.input[1] in constants:
        reduced = set((constants[node.input[1]] % len(shapes[0])).tolist())
        axes = [at for at in range(len(shapes[0])) if attributes.get("keepdims", 1) or at not in reduced]
        return [Link(axes[axis]), None] if reduced and axes[axis] not in reduced else None
    return None
