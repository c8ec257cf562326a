"""The Open Inference Protocol's `infer`: which tensors a model takes and gives, in JSON and binary."""

import math
import struct
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Result
from dropneck.errors import OptionError, RowError
from dropneck.http import json_text
from dropneck.http.errors import BodyError, TooLargeError, quote
from dropneck.http.inference import Inference, InputType
from dropneck.http.json_numbers import read_numbers
from dropneck.http.reply import Reply, json_reply
from dropneck.http.request import Body, Request
from dropneck.model import Plan, Runtime
from dropneck.model.answers import Answer, AnswerOptions
from dropneck.model.codes import CodeFormat
from dropneck.model.columns import Cells, Column
from dropneck.model.inputs import Array, Inputs
from dropneck.model.pictures import is_picture_file

DATATYPES: Mapping[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
_FORMATS: Mapping[str, CodeFormat] = {"codes": "float", "packed": "packed"}
_MAX_TEXTS = 1_000_000  # as Python objects, each takes about 100 bytes
_JSON_LENGTH = b"inference-header-content-length"
_TEXT_LENGTH = struct.Struct("<I")


class V2InputParameters(msgspec.Struct, frozen=True):
    binary_data_size: Annotated[int, Meta(ge=0, description="Bytes of it after the JSON.")] | None = None


class V2Input(msgspec.Struct, gc=False):
    name: Annotated[str, Meta(description="`inputs`, `kept`, `codes`, `packed`, or the name of a column.")]
    shape: Annotated[
        list[Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=json_text.MAX_DIMENSIONS)
    ]
    datatype: Annotated[str, Meta(extra_json_schema={"enum": [*DATATYPES]})]
    parameters: V2InputParameters | None = None
    data: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)

    def __post_init__(self) -> None:
        if self.datatype not in DATATYPES:
            raise ValueError(f"The datatype is not one of {', '.join(DATATYPES)}")


class V2OutputParameters(msgspec.Struct, frozen=True):
    binary_data: bool | None = None


class V2RequestedOutput(msgspec.Struct, gc=False):
    name: Annotated[str, Meta(description="One that the metadata lists, or that a parameter adds.")]
    parameters: V2OutputParameters | None = None


class V2Parameters(msgspec.Struct, frozen=True):
    model_id: Annotated[str | None, Meta(description="Needed with codes, unless it is the version.")] = None
    bytes: Annotated[int | None, Meta(description="One of a nested model's widths.")] = None
    interval: Annotated[float | None, Meta(description="Adds `lower` and `upper` to a regression.")] = None
    top_k: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Only so many classes, the likeliest.")
    ] = None
    threshold: Annotated[float | None, Meta(description="It replaces the stored threshold.")] = None
    explain: Annotated[
        bool, Meta(description="Adds `contributions`, as rows × kept columns, and `baseline`.")
    ] = False
    input_type: InputType = None
    binary_data_output: bool = False


class V2Request(msgspec.Struct):
    inputs: Annotated[list[V2Input], Meta(min_length=1)]
    id: str | None = None
    parameters: V2Parameters | None = None
    outputs: Annotated[list[V2RequestedOutput] | None, Meta(description="Default: all that it has.")] = None


_decode_request = msgspec.json.Decoder(V2Request).decode
_Located = Mapping[str, tuple[V2Input, memoryview | None]]
"""Each input by name, with its binary data if it has any."""


def output_names(runtime: Runtime, asked: V2Parameters, from_codes: bool = False) -> list[str]:
    options = AnswerOptions(asked.interval, asked.top_k, explain=asked.explain)
    fields = list(_flat(runtime, runtime.blank_answers(options)))
    if from_codes:
        return fields or ["predictions"]  # for a model without a head, `plan` then says why it cannot
    return ["codes", "packed", *fields] if runtime.code.widths else ["codes", *fields]


def plan_for(runtime: Runtime, names: list[str], asked: V2Parameters, from_codes: bool = False) -> Plan:
    formats = [_FORMATS[name] for name in names if name in _FORMATS]
    predicts = len(formats) < len(names)
    return runtime.plan(
        *formats,
        predicts=predicts,
        bytes=asked.bytes,
        from_codes=from_codes,
        interval=asked.interval,
        top_k=asked.top_k,
        threshold=asked.threshold,
        explain=asked.explain,
        is_query=asked.input_type == "query",
    )


def named_outputs(runtime: Runtime, plan: Plan, names: list[str], outputs: list[NDArray[Any]]) -> Answer:
    """Name the `outputs` that `Runtime.run` gave for the plan from `plan_for(names)`."""
    found = dict(zip([name for name in names if name in _FORMATS], outputs, strict=False))
    if plan.predicts:
        found |= _flat(runtime, runtime.answers(plan, outputs))
    return {name: found[name] for name in names}


def _flat(runtime: Runtime, answers: list[Answer]) -> Answer:
    return {
        runtime.field_name(at, field): array
        for at, answer in enumerate(answers)
        for field, array in answer.items()
    }


def datatype_of(dtype: np.dtype[Any]) -> str:
    return next((name for name, known in DATATYPES.items() if known == dtype), "BYTES")


def read(repository: Repository, request: Request, body: Body) -> Inference:
    path = request.path_parameters
    model = repository.find(path["name"], path.get("version"))
    request.model, runtime = model, model.runtime
    message, located = _parse(request, body)
    parameters = message.parameters or V2Parameters()
    request.admit_rows(max(tensor.shape[0] for tensor in message.inputs))
    name = _matrix_name(runtime.inputs, located)
    from_codes = name in _FORMATS and name != runtime.inputs.array_name
    if from_codes and parameters.model_id is not None:
        repository.for_codes(model.name, parameters.model_id)
    else:
        model.check_pin(parameters.model_id)
    if from_codes and parameters.model_id is None and "version" not in path:
        raise OptionError("codes need their model_id, as the model's version or the parameter `model_id`")
    offered = output_names(runtime, parameters, from_codes)
    wanted = _wanted(message, offered, parameters.binary_data_output)
    plan = plan_for(runtime, list(wanted), parameters, from_codes)
    if name is not None and from_codes:
        array = runtime.code.read(_codes(_read_tensor(*located[name]), is_packed=name == "packed"))
    else:
        array = _rows(runtime.inputs, located, name)
    write = partial(_write, runtime, plan, message.id or request.id.decode(), wanted)
    is_binary = all(wanted[name] for name in wanted if not name.endswith(("predictions", "top_classes")))
    return Inference(model, plan, array, None, write, is_binary)


def _parse(request: Request, body: Body) -> tuple[V2Request, _Located]:
    length = request.headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
        raise BodyError("Inference-Header-Content-Length is not a length within the body")
    text, binary = json_text.admitted(body[: int(length)]), memoryview(body)[int(length) :]
    try:
        message = json_text.decode(_decode_request, text, nan=b"null")  # NaN is missing, as it is in binary
    except msgspec.ValidationError as error:
        raise OptionError(f"this is not an inference request: {error}") from None
    located, start = {}, 0
    for tensor in message.inputs:
        if tensor.name in located:
            raise RowError(f"there are two inputs called {quote(tensor.name)}")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        located[tensor.name] = tensor, None if size is None else binary[start : start + size]
        start += size or 0
    if start != len(binary):
        raise BodyError(f"the inputs announce {start} bytes of binary data, and {len(binary)} follow")
    if len(body) > 2 * _MAX_TEXTS and sum(_count_texts(*each) for each in located.values()) > _MAX_TEXTS:
        raise TooLargeError(f"the tensors hold at most {_MAX_TEXTS:,} texts; send fewer rows")
    return message, located


def _count_texts(tensor: V2Input, binary: memoryview | None) -> int:
    if binary is None:
        return bytes(tensor.data).count(b'"') // 2
    return math.prod(tensor.shape) if tensor.datatype == "BYTES" else 0


def _matrix_name(inputs: Inputs, located: _Located) -> str | None:
    """The input that holds whole rows or codes, or `None` if each column has its own."""
    if inputs.array_name in located:
        return inputs.array_name
    if len(located) > 1:
        return None
    (name,) = located
    is_ours = name in ("inputs", "kept", *_FORMATS) and (name,) != inputs.kept_names
    return name if is_ours or name not in inputs.names else None


def _wanted(message: V2Request, offered: list[str], all_binary: bool) -> dict[str, bool]:
    """Each output's name, and whether it goes as binary."""
    wanted = {}
    for output in message.outputs or map(V2RequestedOutput, offered):
        if output.name not in offered:
            raise OptionError(f"the outputs here are {', '.join(offered)}, not {quote(output.name)}")
        is_binary = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = all_binary if is_binary is None else is_binary
    return wanted


def _rows(inputs: Inputs, located: _Located, name: str | None) -> Array:
    if name is None:
        if located.keys().isdisjoint(inputs.names):
            raise RowError("send one input, such as `inputs`, `kept` or `codes`, or one for each column")
        kept = (column for column in inputs.kept if column.name in located)
        return inputs.read(
            {each.name: _column(each, bool(inputs.window), *located[each.name]) for each in kept}
        )
    tensor, binary = located[name]
    array = _read_tensor(tensor, binary)
    columns = inputs.kept_names if name == "kept" and inputs.array_name != "kept" else None
    if tensor.datatype != "BYTES":
        return inputs.read(array, columns)
    if name == inputs.array_name and array.size == len(array):
        return inputs.read({name: array.ravel()})
    array[array == ""] = None
    return inputs.read(array, columns)


def _column(column: Column, has_samples: bool, tensor: V2Input, binary: memoryview | None) -> Cells:
    """A binary tensor has no null, so empty text and NaN stand for a missing value of any kind."""
    if (has_samples or column.kind == "vector") and tensor.datatype != "BYTES":
        return _read_tensor(tensor, binary)
    if tensor.shape[1:] not in ([], [1]):
        raise RowError("a column's tensor has the shape [rows] or [rows, 1]", column=tensor.name)
    cells = _read_tensor(tensor, binary).ravel()
    if tensor.datatype == "BYTES":
        return [None if cell == "" else cell for cell in cells]
    if column.kind == "boolean" and tensor.datatype.startswith("FP"):
        return [bool(cell) if cell in (0, 1) else cell for cell in cells.tolist()]
    return cells


def _codes(array: NDArray[Any], is_packed: bool) -> NDArray[Any]:
    if array.dtype == object and set(map(type, array.flat)) <= {int, float}:
        array = np.clip(array, -1e308, 1e308).astype(np.float64)
    if array.dtype.kind not in "fiu":
        raise RowError("codes hold only numbers")
    if not is_packed:
        return array if array.dtype.kind in "fi" else array.astype(np.float32)
    if not ((array >= 0) & (array <= 255) & (array == array.round())).all():
        raise RowError("packed codes hold whole numbers from 0 to 255")
    return array.astype(np.uint8)


def _read_tensor(tensor: V2Input, binary: memoryview | None) -> NDArray[Any]:
    """From JSON, a matrix of numbers is read as float64, and any other tensor as Python objects."""
    count = math.prod(tensor.shape)
    found = _from_json(tensor, count) if binary is None else _from_binary(tensor, count, binary)
    if found is None or found.shape not in ((count,), tuple(tensor.shape)):
        raise RowError(f"the data of {quote(tensor.name)} does not have the shape {tensor.shape}")
    return found.reshape(tensor.shape)


def _from_json(tensor: V2Input, count: int) -> NDArray[Any] | None:
    text = bytes(tensor.data) or b"[]"
    # A single column is not read as float64, since it may hold category numbers with more digits than that.
    if count > tensor.shape[0] and (array := read_numbers(text)) is not None:
        return array
    shape = tensor.shape if json_text.is_nested(text) else [count]
    cells = [json_text.decode_cells(text, shape)]
    for size in shape:
        if not all(isinstance(part, list) and len(part) == size for part in cells):
            return None
        cells = cells[0] if len(cells) == 1 else [cell for part in cells for cell in part]
    return np.fromiter(cells, object, count)


def _from_binary(tensor: V2Input, count: int, binary: memoryview) -> NDArray[Any] | None:
    dtype = DATATYPES[tensor.datatype]
    if tensor.datatype != "BYTES":
        return np.frombuffer(binary, dtype) if len(binary) == count * dtype.itemsize else None
    texts: list[str | bytes] = []
    position = 0
    try:
        while position < len(binary) and len(texts) < count:
            start = position + _TEXT_LENGTH.size
            position = start + _TEXT_LENGTH.unpack_from(binary, position)[0]
            cell = binary[start:position]
            texts.append(bytes(cell) if is_picture_file(cell) else str(cell, "utf-8"))
    except (struct.error, UnicodeDecodeError):
        raise BodyError(f"{quote(tensor.name)} is not UTF-8 text with a 4-byte length before each") from None
    return np.array(texts, object) if position == len(binary) else None


def _write(runtime: Runtime, plan: Plan, request_id: str, wanted: dict[str, bool], result: Result) -> Reply:
    outputs, binaries = [], []
    for name, array in named_outputs(runtime, plan, list(wanted), result.outputs).items():
        output: dict[str, object] = {"name": name, "datatype": datatype_of(array.dtype), "shape": array.shape}
        texts = list(map(_spelled, array.flat)) if output["datatype"] == "BYTES" else None
        if wanted[name]:
            binaries.append(array.ravel().data.cast("B") if texts is None else _join_texts(texts))
            output["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            output["data"] = array.ravel() if texts is None else texts
        outputs.append(output)
    names = {"model_name": runtime.name, "model_version": runtime.model_id, "id": request_id}
    parameters = {"warning_count": len(result.notices)}
    reply = json_reply({**names, "parameters": parameters, "outputs": outputs})
    if not binaries:
        return reply
    headers = ((_JSON_LENGTH, b"%d" % len(reply.body)),)
    return Reply(b"".join([reply.body, *binaries]), b"application/octet-stream", headers=headers)


def _spelled(cell: object) -> str:
    """A tensor's cell cannot be a list, so a set of labels goes as its JSON text."""
    return msgspec.json.encode(cell).decode() if isinstance(cell, list) else str(cell)


def _join_texts(texts: list[str]) -> memoryview:
    return memoryview(b"".join(_TEXT_LENGTH.pack(len(text)) + text for text in map(str.encode, texts)))
