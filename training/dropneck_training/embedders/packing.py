"""A transformer's graph for one text, rewritten to take many texts end to end.

Nearly all of its time goes to dense layers, which treat each token alone and are twice as quick on hundreds
of tokens as on a dozen. Those run once, on the tokens of all the texts. The rest, such as attention and
pooling, runs in a loop over the texts. So nothing is padded, and no text's arithmetic depends on another's.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

_TOKEN_WISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Gelu", "Erf", "Relu", "Sigmoid", "Tanh"),
    *("LayerNormalization", "ReduceMean"),
}
_FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def packed(single: onnx.ModelProto) -> onnx.ModelProto:
    """`single` takes (1, length) tokens and a scalar, and gives (1, dims).

    The result takes `tokens`, that scalar as `unpooled`, and `lengths`, and gives (texts, dims) `vectors`.
    """
    return helper.make_model(
        _Packer(single.graph).graph(),
        opset_imports=single.opset_import,
        ir_version=single.ir_version,
        producer_name="dropneck",
    )


class _Packer:
    def __init__(self, source: onnx.GraphProto) -> None:
        self._source = source
        self._shapes = {
            value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*source.value_info, *source.input)
        }
        self._constants = {each.name: each for each in source.initializer}
        tokens, unpooled = (each.name for each in source.input)
        self._length = self._shapes[tokens][1]
        self._joined = {tokens}
        """The values that the outer graph holds for all the texts, along axis 1."""
        self._nodes = [
            _constant("axis_0", [0]),
            _constant("axis_1", [1]),
            _constant("zero", 0),
            helper.make_node("Unsqueeze", ["tokens", "axis_0"], [tokens]),
            helper.make_node("Identity", ["unpooled"], [unpooled]),
            helper.make_node("Size", ["lengths"], ["texts"]),
            helper.make_node("Unsqueeze", ["lengths", "axis_1"], ["lengths_down"]),
            helper.make_node("CumSum", ["lengths_down", "zero"], ["ends"]),
            helper.make_node("Sub", ["ends", "lengths_down"], ["starts"]),
            helper.make_node("SequenceEmpty", [], ["no_parts"]),
        ]

    def graph(self) -> onnx.GraphProto:
        source = self._source
        for node in filter(self._is_shared, source.node):
            for name in node.input:
                if name and name not in self._constants and name not in self._joined:
                    self._nodes += self._loop(name, name, axis=1)
                    self._joined.add(name)
            self._nodes.append(node)
            self._joined.update(node.output)
        self._nodes += self._loop(source.output[0].name, "vectors", axis=0)
        inputs = [
            helper.make_tensor_value_info("tokens", TensorProto.INT32, ["all_tokens"]),
            helper.make_tensor_value_info("lengths", TensorProto.INT64, ["rows"]),
            helper.make_tensor_value_info("unpooled", TensorProto.INT64, []),
        ]
        output = helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["rows", "dims"])
        return helper.make_graph(self._nodes, "embedder", inputs, [output], source.initializer)

    def _is_shared(self, node: NodeProto) -> bool:
        """A dense layer, or a step after one that also treats each token alone."""
        fixed = [self._constants[name] for name in node.input if name in self._constants]
        varying = [name for name in node.input if name and name not in self._constants]
        if not all(map(self._is_by_token, (*varying, node.output[0]))):
            return False
        if node.op_type == "MatMul":
            return node.input[1] in self._constants
        axes = [each.i for each in node.attribute if each.name == "axis"]
        return (
            node.op_type in _TOKEN_WISE
            and not self._joined.isdisjoint(varying)
            and all(len(each.dims) <= 1 for each in fixed)
            and axes in ([], [-1], [2])
        )

    def _is_by_token(self, name: str) -> bool:
        shape = self._shapes.get(name, [])
        return len(shape) == 3 and shape[:2] == [1, self._length] and isinstance(shape[2], int)

    def _loop(self, wanted: str, result: str, axis: int) -> list[NodeProto]:
        """Work `wanted` out for each text, and join the parts. Small things, such as masks, are made anew."""

        def own(name: str) -> str:
            return f"{result}/{name}"

        body = helper.make_graph(
            [
                helper.make_node("Gather", ["starts", own("at")], [own("start")]),
                helper.make_node("Gather", ["ends", own("at")], [own("end")]),
                *self._steps_to(wanted, result),
                helper.make_node("SequenceInsert", [own("before"), own(wanted)], [own("after")]),
                helper.make_node("Identity", [own("going")], [own("still_going")]),
            ],
            own("text"),
            [
                helper.make_tensor_value_info(own("at"), TensorProto.INT64, []),
                helper.make_tensor_value_info(own("going"), TensorProto.BOOL, []),
                helper.make_value_info(own("before"), helper.make_sequence_type_proto(_FLOATS)),
            ],
            [
                helper.make_tensor_value_info(own("still_going"), TensorProto.BOOL, []),
                helper.make_value_info(own("after"), helper.make_sequence_type_proto(_FLOATS)),
            ],
        )
        return [
            helper.make_node("Loop", ["texts", "", "no_parts"], [own("parts")], body=body),
            helper.make_node("ConcatFromSequence", [own("parts")], [result], axis=axis),
        ]

    def _steps_to(self, wanted: str, scope: str) -> Iterator[NodeProto]:
        """The nodes that lead to `wanted` from one text's part of the joined values, named within `scope`."""
        needed, steps = {wanted}, []
        for node in reversed(self._source.node):
            if (needed & set(node.output)) - self._joined:
                steps.append(node)
                needed.update(node.input)
        sliced = sorted(needed & self._joined)
        for name in sliced:
            bounds = [f"{scope}/start", f"{scope}/end", "axis_1"]
            yield helper.make_node("Slice", [name, *bounds], [f"{scope}/{name}"])
        own = {*sliced, *(name for node in steps for name in node.output if name)}
        for node in reversed(steps):
            inputs, outputs = (
                [f"{scope}/{name}" if name in own else name for name in names]
                for names in (node.input, node.output)
            )
            yield NodeProto(
                op_type=node.op_type,
                domain=node.domain,
                input=inputs,
                output=outputs,
                attribute=node.attribute,
            )


def _constant(name: str, value: int | list[int]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value, np.int64)))
