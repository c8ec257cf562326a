"""A user's ONNX graph: reading it, refusing what cannot be served, and running it on flat rows."""

import math
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper, version_converter

from dropneck.cores import MAX_THREADS, usable_cores
from dropneck.errors import DataError, DropneckError, ExportError, first_line
from dropneck.io import counted, listed, rows_for
from dropneck.model.session import Session, agree
from dropneck_training.graphs.builder import OPSET, Builder, port
from dropneck_training.graphs.channels import RESHAPES
from dropneck_training.graphs.parts import every_node, forget_origins

_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_COMPARED_ROWS, _LONE_ROWS = 64, 8
_CELLS_A_RUN = 1 << 20
_MAX_BYTES = 2**31 - 2**24  # an ONNX file holds under 2 GiB, and a model folder has no external data


class ShapeError(DataError):
    """A network does not take rows of the shape that it would be given."""


def read_onnx(path: Path) -> onnx.ModelProto:
    """Load an ONNX file, with its external weights if it has any."""
    if not path.is_file():
        raise DataError(f"there is no file {path}")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise DataError(
            f"{path} is not an ONNX file. A pickled model, such as torch.save writes, is never opened: "
            "load it yourself, and give it to dropneck_training.from_torch"
        )
    if sum(math.prod(each.dims) for each in model.graph.initializer) > _MAX_BYTES // 4:
        raise ExportError(f"{path} has more than {_MAX_BYTES // 4:,} weights, which is the limit")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        files = {entry.value for each in model.graph.initializer for entry in each.external_data[:1]}
        raise DataError(
            f"{path} keeps its weights as external data, in {listed(sorted(files))}, which must lie "
            f"beside it and is missing or cannot be read: {first_line(error)}"
        ) from None
    return model


class Network:
    """The graph as a function from (rows, values) to (rows, values) of float32. `title` is for messages."""

    def __init__(self, model: onnx.ModelProto, title: str, shape: tuple[int, ...], dtype: str) -> None:
        """Wrap the graph so that it takes flattened rows of this `shape` and `dtype`."""
        self.title, model = title, _normalised(model, title)
        _refuse_randomness(model.graph, title)
        self.last_operator = _last_operator(model.graph)
        own_shape, own_type = _input_of(model.graph, title, shape)
        graph, source = Builder(), port("rows", dtype, math.prod(shape))
        x = source.name
        if own_type.kind in "iu":
            low, high = np.iinfo(own_type).min, np.iinfo(own_type).max
            bounds = np.array(max(low, -1e18), dtype), np.array(min(high, 1e18), dtype)
            x = graph.op("Clip", graph.op("Round", x), *bounds)
        (result,) = graph.include(model, graph.op("Reshape", graph.cast(x, own_type), [-1, *own_shape]))
        flat = graph.cast(graph.op("Flatten", result), np.float32)
        self.model = graph.finish("network", source, [(flat, port("result", np.float32, "width"))])
        try:
            self._session = Session(self.model.SerializeToString(), "cpu", min(usable_cores(), MAX_THREADS))
        except DropneckError as error:
            raise ExportError(f"{title}: {error}") from error

    def checked(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """Run the rows, after checking that a row's output does not depend on the rest of its batch."""
        some = rows[:: 1 + len(rows) // _COMPARED_ROWS]
        alone = np.concatenate([self._run(some[at : at + 1]) for at in range(min(len(some), _LONE_ROWS))])
        together, backwards = self._run(some), self._run(some[::-1].copy())[::-1]
        if not (agree(together[: len(alone)], alone) and agree(backwards, together)):
            raise ExportError(
                f"in {self.title}, rows affect one another: a row's output changes with the rest of its "
                "batch. Look for batch normalisation in training mode, or a mean or attention across rows"
            )
        step = rows_for(_CELLS_A_RUN, rows.shape[1])
        return np.concatenate([self._run(rows[at : at + step]) for at in range(0, len(rows), step)])

    def _run(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        try:
            (found,) = self._session.unchecked(["result"], rows)
        except DropneckError as error:
            raise ExportError(
                f"{self.title} fails on a batch of {counted(len(rows), 'row')} from the sample, as it would "
                f"with a fixed batch axis inside it, or a squeeze() without an axis: {error}"
            ) from error
        if len(found) != len(rows) or not found.size:
            raise ExportError(
                f"{self.title} gives the shape {found.shape} for {counted(len(rows), 'row')}; the first "
                "axis of its output must be the rows"
            )
        if not np.isfinite(found).all():
            raise ExportError(f"{self.title} gives NaN or infinity for a row of the sample")
        return found


def handles_missing(model: onnx.ModelProto) -> bool:
    """Whether the graph handles NaN itself."""
    nodes = chain(every_node(model.graph), *(each.node for each in model.functions))
    return any(node.op_type in ("IsNaN", "Imputer") for node in nodes)


def _normalised(model: onnx.ModelProto, title: str) -> onnx.ModelProto:
    """A copy with one input, one output, no local functions, and an opset that our own nodes can join."""
    model = onnx.inliner.inline_local_functions(model) if model.functions else deepcopy(model)
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    for kind, ports in (("input", inputs), ("output", model.graph.output)):
        if len(ports) != 1 or not ports[0].type.HasField("tensor_type"):
            names = listed(each.name for each in ports) or "none"
            raise ExportError(f"{title} must have one tensor as its {kind}, and it has {names}")
    if (opset := next((each.version for each in model.opset_import if not each.domain), OPSET)) < OPSET:
        try:
            model = version_converter.convert_version(model, OPSET)
        except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            raise ExportError(
                f"{title} has opset {opset}, and cannot be converted to {OPSET}; export it again with "
                f"that or a later one: {first_line(error)}"
            ) from error
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    forget_origins(model.graph)
    return model


def _refuse_randomness(graph: onnx.GraphProto, title: str) -> None:
    off = {each.name for each in graph.initializer if not each.dims and not numpy_helper.to_array(each)}
    for node in every_node(graph):
        if node.op_type == "Constant" and (tensor := node.attribute[0].t).data_type == onnx.TensorProto.BOOL:
            off.update(() if numpy_helper.to_array(tensor).any() else node.output)
        drops = node.op_type == "Dropout" and not off.issuperset(filter(None, node.input[2:]))
        if drops or node.op_type in _RANDOM:
            raise ExportError(
                f"{title} has the random operator {node.op_type}, so a row would not always get the same "
                "code; export it in evaluation mode, with the mean in place of any sampling"
            )


def _input_of(
    graph: onnx.GraphProto, title: str, given: tuple[int, ...]
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type in which the graph takes one row."""
    tensor = graph.input[0].type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind not in "fiub":
        raise ExportError(f"{title} takes {onnx.TensorProto.DataType.Name(tensor.elem_type)}, not numbers")
    batch, *sizes = [max(0, each.dim_value) for each in tensor.shape.dim] or [0, *given]  # 0 is any size
    if batch:
        raise ExportError(
            f"{title} has a fixed batch axis of {batch}; export it with a first axis of any length, as "
            "torch.onnx.export does with dynamic_shapes=[{0: 'rows'}] and an example of two rows or more"
        )
    if len(sizes) == len(given) and all(own in (0, size) for own, size in zip(sizes, given, strict=True)):
        return given, dtype
    # A reshape can add or remove axes, but it would scramble axes that are in another order.
    long_axes = [[size for size in shape if size != 1] for shape in (sizes, given)]
    if math.prod(sizes) == math.prod(given) and (
        long_axes[0] == long_axes[1] or min(map(len, long_axes)) == 1
    ):
        return tuple(sizes), dtype
    wanted, found = (" × ".join(str(size or "any") for size in shape) or "()" for shape in (sizes, given))
    raise ShapeError(f"{title} takes rows of the shape {wanted}, and would get {found}")


def _last_operator(graph: onnx.GraphProto) -> str:
    """The last operator that changes the output's values."""
    name = graph.output[0].name
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in (*RESHAPES, "Cast", "Gather", "Slice"):
                return str(node.op_type)
            name = node.input[0]
    return ""
