"""The Open Inference Protocol's `infer`: which tensors a model takes and gives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from dropneck.errors import OptionError, RowError
from dropneck.model import Runtime
from dropneck.model.preprocessing import Array
from dropneck.server.call import Call, Reply, json_reply
from dropneck.server.failures import BodyError, quote
from dropneck.server.repository import Repository
from dropneck.server.served import Job, Output, Results, Served
from dropneck.server.wire import v2_tensors
from dropneck.server.wire.json_text import TOO_DEEP, tame_numbers
from dropneck.server.wire.limits import admit_rows, admit_values
from dropneck.server.wire.v2_tensors import Input

_JSON_LENGTH = b"inference-header-content-length"
_CODES = ("codes", "packed")
_MATRICES = ("inputs", "kept", *_CODES)
_COMPUTED_AS: Mapping[str, Output] = {
    "codes": "float",
    "packed": "packed",
    "predictions": "decoded",
    "probabilities": "decoded",
}


class _Parameters(msgspec.Struct, frozen=True):
    model_id: str | None = None
    bytes: int | None = None
    binary_data_output: bool = False


class _OutputParameters(msgspec.Struct, frozen=True):
    binary_data: bool | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: _OutputParameters | None = None


class _Request(msgspec.Struct):
    inputs: list[Input]
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_Output] | None = None


_decode_request = msgspec.json.Decoder(_Request).decode


def output_names(model: Runtime, from_codes: bool = False) -> list[str]:
    offered = {
        "codes": not from_codes,
        "packed": not from_codes and model.manifest.code.quantiser is not None,
        "predictions": from_codes or bool(model.heads),
        "probabilities": any(head.classes for head in model.heads),
    }
    return [name for name, is_offered in offered.items() if is_offered]


class V2Reader:
    def __init__(self, repository: Repository, most_rows: int) -> None:
        self._repository = repository
        self._most_rows = most_rows

    def __call__(self, call: Call, body: bytes) -> Job:
        path = call.scope["path_params"]
        served = self._repository.find(path["name"], path.get("version"))
        call.model = served.name
        request, binary = _split(call, body)
        parameters = request.parameters or _Parameters()
        served.check_id(parameters.model_id)
        admit_rows(call, max((tensor.shape[0] for tensor in request.inputs), default=0), self._most_rows)
        names = {tensor.name for tensor in request.inputs}
        by_column = names.issuperset(served.inputs.kept_names)
        from_codes = not by_column and len(names) == 1 and names.issubset(_CODES)
        if from_codes and parameters.model_id is None and "version" not in path:
            raise OptionError("codes need their model_id, as the model's version or the parameter `model_id`")
        wanted = _wanted(request, output_names(served.model, from_codes), parameters.binary_data_output)
        plan = served.plan(tuple(_COMPUTED_AS[name] for name in wanted), parameters.bytes, from_codes)
        tensor = _tensor(served, _locate(request.inputs, binary), by_column)
        warnings = 0 if from_codes else len(served.inputs.notices(tensor))
        return Job(
            served, plan, tensor, partial(_reply, served.model, request.id or call.id, wanted, warnings)
        )


def _split(call: Call, body: bytes) -> tuple[_Request, memoryview]:
    length = call.headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
        raise BodyError("Inference-Header-Content-Length is not a length within the body")
    try:
        return _parse(body[: int(length)]), memoryview(body)[int(length) :]
    except msgspec.ValidationError as error:
        raise OptionError(f"this is not an inference request: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BodyError(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise BodyError(TOO_DEEP) from None


def _parse(text: bytes) -> _Request:
    admit_values(text)
    try:
        return _decode_request(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return _decode_request(tame_numbers(text))


def _wanted(request: _Request, offered: list[str], all_binary: bool) -> dict[str, bool]:
    """Each output's name, and whether it goes as binary."""
    wanted = {}
    for output in request.outputs or map(_Output, offered):
        if output.name not in offered:
            raise OptionError(f"the outputs here are {', '.join(offered)}, not {quote(output.name)}")
        is_binary = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = all_binary if is_binary is None else is_binary
    return wanted


def _locate(tensors: list[Input], binary: memoryview) -> dict[str, tuple[Input, memoryview | None]]:
    located, start = {}, 0
    for tensor in tensors:
        if tensor.name in located:
            raise RowError(f"there are two inputs called {quote(tensor.name)}")
        stop = start + (tensor.binary_size or 0)
        located[tensor.name] = tensor, None if tensor.binary_size is None else binary[start:stop]
        start = stop
    if start != len(binary):
        raise BodyError(f"the inputs announce {start} bytes of binary data, and {len(binary)} follow")
    return located


def _tensor(served: Served, located: Mapping[str, tuple[Input, memoryview | None]], by_column: bool) -> Array:
    inputs = served.inputs
    name = next(iter(located)) if len(located) == 1 and not by_column else None
    if located.keys().isdisjoint(inputs.kept_names) and name not in _MATRICES:
        raise RowError("send one input called `inputs`, `kept`, `codes` or `packed`, or one for each column")
    if name not in _MATRICES:
        return inputs.read({name: _column(*located[name]) for name in inputs.kept_names if name in located})
    array = v2_tensors.read_tensor(*located[name])
    if name in _CODES:
        return served.code.read(_codes(array, is_packed=name == "packed"))
    return inputs.read(array, inputs.kept_names if name == "kept" else None)


def _column(tensor: Input, binary: memoryview | None) -> NDArray[Any]:
    if tensor.shape[1:] not in ([], [1]):
        raise RowError("a column's tensor has the shape [rows] or [rows, 1]", column=tensor.name)
    return v2_tensors.read_tensor(tensor, binary).ravel()


def _codes(array: NDArray[Any], is_packed: bool) -> NDArray[Any]:
    if array.dtype == object and set(map(type, array.flat)) <= {int, float}:
        array = array.astype(np.float64)
    if array.dtype.kind not in "fiu":
        raise RowError("codes hold only numbers")
    if not is_packed:
        return array.astype(np.float64)
    if not ((array >= 0) & (array <= 255) & (array == array.round())).all():
        raise RowError("packed codes hold whole numbers from 0 to 255")
    return array.astype(np.uint8)


def _reply(
    model: Runtime, request_id: str, wanted: dict[str, bool], warnings: int, results: Results
) -> Reply:
    outputs, binaries = [], []
    for (name, is_binary), result in zip(wanted.items(), results, strict=True):
        array = model.heads[0].predictions(result).predictions if name == "predictions" else result
        output: dict[str, object] = {
            "name": name,
            "datatype": v2_tensors.datatype_of(array),
            "shape": array.shape,
        }
        if is_binary:
            binaries.append(v2_tensors.as_binary(array))
            output["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            output["data"] = v2_tensors.as_json(array)
        outputs.append(output)
    names = {"model_name": model.name, "model_version": model.model_id, "id": request_id}
    reply = json_reply({**names, "parameters": {"warning_count": warnings}, "outputs": outputs})
    if not binaries:
        return reply
    headers = [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(reply.body))]
    return Reply(b"".join([reply.body, *binaries]), headers)
