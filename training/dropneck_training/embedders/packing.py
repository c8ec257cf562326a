"""A transformer's graph for padded texts, rewritten to take the texts end to end.

Nearly all of a transformer's time goes to dense layers, which treat each token alone. Those run on the real
tokens only. The rest, such as attention and pooling, runs on the texts padded to one length, which is the
longest text's, rounded up to a multiple of `PADDING_STEP`. The runtime batches only texts that round to the
same length, so no text's arithmetic depends on another's.
"""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dropneck.model.embedder import PADDING_STEP

_TOKEN_WISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Gelu", "Erf", "Relu", "Sigmoid", "Tanh"),
    *("LayerNormalization", "ReduceMean"),
}


def packed(padded: onnx.ModelProto, max_tokens: int) -> onnx.ModelProto:
    """Rewrite a graph that maps `Padded` inputs to (texts, dims) vectors, so that it takes unpadded tokens.

    The result gives those as `vectors`. It takes all the texts' `tokens`, their `lengths`, and `unpooled`,
    the number of each text's first tokens that the pooling leaves out.
    """
    return helper.make_model(
        _Packer(padded.graph, max_tokens).graph(),
        opset_imports=padded.opset_import,
        ir_version=padded.ir_version,
        producer_name="dropneck",
    )


class _Packer:
    def __init__(self, source: onnx.GraphProto, max_tokens: int) -> None:
        self._source = source
        self._shapes = {
            value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*source.value_info, *source.input)
        }
        self._constants = {each.name: each for each in source.initializer}
        self._nodes: list[NodeProto] = []
        self._packed: dict[str, str] = {}
        """For a (texts, length, width) value of the source, the name of its (1, tokens, width) form."""
        self._only_packed: set[str] = set()
        self._tokens_of_slots, self._slots_of_tokens, self._ones = self._pad_inputs(max_tokens)

    def graph(self) -> onnx.GraphProto:
        for node in self._source.node:
            if self._is_token_wise(node):
                self._add_packed(node)
            else:
                self._add_padded(node)
        self._op("Identity", self._source.output[0].name, output="vectors")
        inputs = [
            helper.make_tensor_value_info("tokens", TensorProto.INT32, ["all_tokens"]),
            helper.make_tensor_value_info("lengths", TensorProto.INT64, ["rows"]),
            helper.make_tensor_value_info("unpooled", TensorProto.INT64, []),
        ]
        output = helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["rows", "dims"])
        return helper.make_graph(self._nodes, "embedder", inputs, [output], list(self._constants.values()))

    def _pad_inputs(self, max_tokens: int) -> tuple[str, str, str]:
        """Make the source's inputs. A slot is a place in the padded texts, and a spare one holds token 0.

        It returns each slot's token as (texts, length), each token's slot as (1, tokens), and `length` ones.
        """
        op, (ids, is_real, is_pooled) = self._op, (each.name for each in self._source.input)
        rounded_up = np.minimum(-(-np.arange(max_tokens + 1) // PADDING_STEP) * PADDING_STEP, max_tokens)
        length = op("Gather", rounded_up, op("ReduceMax", "lengths", keepdims=0))
        places, lengths = op("Range", 0, length, 1), op("Unsqueeze", "lengths", [1])
        op("Less", places, lengths, output=is_real)
        op("And", is_real, op("GreaterOrEqual", places, "unpooled"), output=is_pooled)
        tokens_of_slots = op("Where", is_real, op("Add", op("CumSum", lengths, 0, exclusive=1), places), 0)
        op("Gather", "tokens", tokens_of_slots, output=ids)
        ones = op("Cast", op("GreaterOrEqual", places, 0), to=TensorProto.FLOAT)
        return tokens_of_slots, op("NonZero", op("Reshape", is_real, [-1])), ones

    def _is_token_wise(self, node: NodeProto) -> bool:
        """Whether it is a dense layer, or a step after one that also treats each token alone."""
        fixed = [self._constants[name] for name in node.input if name in self._constants]
        varying = [name for name in node.input if name and name not in self._constants]
        if not all(map(self._is_by_token, (*varying, node.output[0]))):
            return False
        if node.op_type == "MatMul":
            return node.input[1] in self._constants
        axes = [each.i for each in node.attribute if each.name == "axis"]
        return (
            node.op_type in _TOKEN_WISE
            and all(name in self._packed for name in varying)
            and all(len(each.dims) <= 1 for each in fixed)
            and axes in ([], [-1], [2])
        )

    def _is_by_token(self, name: str) -> bool:
        shape = self._shapes.get(name, [])
        texts_and_length = self._shapes[self._source.input[0].name]
        return len(shape) == 3 and shape[:2] == texts_and_length and isinstance(shape[2], int)

    def _add_packed(self, node: NodeProto) -> None:
        for name in node.input:
            if name and name not in self._constants and name not in self._packed:
                self._packed[name] = self._gather(name, self._slots_of_tokens, self._shapes[name][2])
        result = node.output[0]
        inputs = [self._packed.get(name, name) for name in node.input]
        self._packed[result] = f"packed/{result}"
        self._only_packed.add(result)
        self._nodes.append(
            NodeProto(
                op_type=node.op_type, input=inputs, output=[self._packed[result]], attribute=node.attribute
            )
        )

    def _add_padded(self, node: NodeProto) -> None:
        for name in node.input:
            if name in self._only_packed:
                self._gather(self._packed[name], self._tokens_of_slots, self._shapes[name][2], name)
                self._only_packed.remove(name)
        if self._sums_over_tokens(node):  # onnxruntime's own sum adds in another order for a single text
            self._op("MatMul", self._ones, node.input[0], output=node.output[0])
        else:
            self._nodes.append(node)

    def _sums_over_tokens(self, node: NodeProto) -> bool:
        if node.op_type != "ReduceSum" or not self._is_by_token(node.input[0]):
            return False
        axes = self._constants.get(node.input[-1])
        drops_axis = len(self._shapes.get(node.output[0], ())) == 2
        return drops_axis and axes is not None and numpy_helper.to_array(axes).tolist() == [1]

    def _gather(self, value: str, positions: str, width: int, output: str = "") -> str:
        return self._op("Gather", self._op("Reshape", value, [-1, width]), positions, output=output)

    def _op(self, kind: str, *operands: object, output: str = "", **attributes: int) -> str:
        """Add a node. An operand that is not a value's name becomes an int64 constant."""
        names = []
        for operand in operands:
            name = operand if isinstance(operand, str) else f"packing/constant_{len(self._constants)}"
            if not isinstance(operand, str):
                self._constants[name] = numpy_helper.from_array(np.array(operand, np.int64), name)
            names.append(name)
        output = output or f"packing/{kind.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))  # type: ignore[arg-type]
        return output
