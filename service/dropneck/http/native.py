"""`/encode` and `/predict`: their fields, and their requests and replies in JSON and .npy."""

import base64
import re
import secrets
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qsl

import msgspec
import numpy as np
import orjson
from msgspec import Meta
from numpy.typing import NDArray

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Job, Result
from dropneck.engine.served import ServedModel
from dropneck.errors import DropneckError, OptionError, RowError
from dropneck.http import json_text, npy
from dropneck.http.errors import BodyError, TooLargeError, quote
from dropneck.http.inference import Inference, InputType
from dropneck.http.json_rows import RowReader, read_codes
from dropneck.http.messages import Reply, Request, json_reply, prefers
from dropneck.model import Plan, Runtime
from dropneck.model.codes import CodeFormat
from dropneck.model.columns import OUT_OF_RANGE
from dropneck.model.heads import Answer, AnyHead, as_matrix
from dropneck.model.inputs import Array

BARE_CODES = b"application/octet-stream"

_MAX_COLUMNS = 100_000
_MAX_CACHED_BYTES = 8192
_DATA = re.compile(rb'"(?:inputs|codes)"\s*+:\s*+(\[\s*+\[)?')
_DECIMAL = re.compile(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?")
_NULL = msgspec.Raw(b"null")
_PLACEHOLDER = b'"%b"' % secrets.token_hex(8).encode()


class _SharedOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What both the body and the query may hold. The OpenAPI document is made from these classes."""

    model: Annotated[str | None, Meta(description="Optional if one is served, or `model_id` picks it.")] = (
        None
    )
    model_id: Annotated[str | None, Meta(description="Answer only with this very model.")] = None
    format: Annotated[CodeFormat | None, Meta(description="For /encode: `float`, or base64 bytes.")] = None
    bytes: Annotated[int | None, Meta(description="One of a nested model's widths. Default: widest.")] = None
    interval: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="For /predict: add `lower` and `upper`, which hold this share of true values."),
    ] = None
    top_k: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="For /predict: give only so many classes, the likeliest."),
    ] = None
    input_type: InputType = None


class BodyOptions(_SharedOptions, frozen=True):
    columns: Annotated[
        Annotated[tuple[str, ...], Meta(min_length=1, max_length=_MAX_COLUMNS)] | None,
        Meta(description="What a list row holds, if not every column."),
    ] = None


class QueryOptions(_SharedOptions, frozen=True):
    columns: Annotated[Literal["kept"] | None, Meta(description="Rows hold only the kept columns.")] = None
    input: Annotated[Literal["rows", "codes"] | None, Meta(description="What a binary body holds.")] = None


class _Options(_SharedOptions, frozen=True):
    """The two together."""

    columns: tuple[str, ...] | Literal["kept"] | None = None
    input: Literal["rows", "codes"] | None = None


# `warnings` is let through, so that any reply of /encode is a request for /predict.
_BODY_FIELDS = (*BodyOptions.__struct_fields__, "inputs", "codes", "warnings")
_decode_options = msgspec.json.Decoder(BodyOptions).decode


class _Prepared(NamedTuple):
    """All that follows from a model and a request's options."""

    plan: Plan
    columns: tuple[str, ...] | None
    matrix_shapes: tuple[tuple[int, ...] | None, ...]
    """Of a row, in a matrix that needs no second reading. Any other shape must have its row named, and a
    category's number may have more digits than float64 keeps."""
    write: Callable[[Result], Reply]
    is_binary: bool


def read(predicts: bool, repository: Repository, request: Request, body: bytes) -> Inference:
    data: NDArray[Any] | msgspec.Raw | None = None
    query = request.scope["query_string"]
    media_type = request.headers.get(b"content-type", b"").lower()
    is_npy = media_type.startswith(npy.MEDIA_TYPE)
    is_bare = media_type.startswith(BARE_CODES) and _query_options(query).input == "codes"
    if is_npy or is_bare:
        options = _query_options(query)
    else:
        body = json_text.admitted(body)
        options, data = _read_matrix(body, query) or _read_object(body, query)
    if options.input == "codes" and not predicts:
        raise OptionError("/encode takes rows; send codes to /predict")
    if options.input == "codes" and options.model_id is None:
        raise OptionError("codes need the `model_id` that /encode returned with them")
    model = repository.find(options.model, options.model_id)
    request.model = model.name
    accept = request.headers.get(b"accept", b"")
    plan, columns, matrix_shapes, write, is_binary = _prepared(model, predicts, options, accept)
    if data is None:
        data = (
            npy.read_npy(body)
            if is_npy
            else _bare_codes(body, model.runtime.code.width("packed", plan.bytes))
        )
    elif not (isinstance(data, msgspec.Raw) or plan.from_codes or data.shape[1:] in matrix_shapes):
        data = _read_object(body, query)[1]
    if not (model.runtime.inputs.is_numeric or is_binary):
        write = partial(_write_with_nearest, write, model, data, columns)
    try:
        return Job(model, plan, _to_array(request, model, data, columns, plan.from_codes)), write, is_binary
    except RowError as error:
        if (
            error.problem != OUT_OF_RANGE
            or is_npy
            or plan.from_codes
            or model.runtime.inputs.source != "table"
        ):
            raise
        raise RowError(f"{OUT_OF_RANGE}, or null for a missing value", error.row, error.column) from None


def _prepared(model: ServedModel, predicts: bool, options: _Options, accept: bytes) -> _Prepared:
    """A model keeps the last one, since the next request is likely to be of the same kind."""
    key = predicts, options, accept
    last: tuple[object, _Prepared] | None = model.cache.get(_Prepared)
    if last is None or last[0] != key:
        runtime, inputs = model.runtime, model.runtime.inputs
        formats = () if predicts else (options.format or "float",)
        plan = runtime.plan(
            *formats,
            predicts=predicts,
            bytes=options.bytes,
            from_codes=options.input == "codes",
            interval=options.interval,
            top_k=options.top_k,
            is_query=options.input_type == "query",
        )
        columns = inputs.kept_names if options.columns == "kept" else options.columns
        shapes = ((len(inputs.names),), inputs.shape) if columns is None else ((len(columns),),)
        is_binary = prefers(accept, npy.MEDIA_TYPE)
        if is_binary and options.top_k:
            raise OptionError("an .npy reply has no room for the labels of `top_k`; ask for JSON")
        write = partial(_write_npy if is_binary else _write_json, runtime, plan)
        prepared = _Prepared(plan, columns, shapes if inputs.is_numeric else (), write, is_binary)
        last = model.cache[_Prepared] = key, prepared
    return last[1]


def _to_array(
    request: Request,
    model: ServedModel,
    data: NDArray[Any] | msgspec.Raw,
    columns: tuple[str, ...] | None,
    from_codes: bool,
) -> Array:
    code, inputs = model.runtime.code, model.runtime.inputs
    if not isinstance(data, msgspec.Raw):
        request.admit_rows(len(data))
        return code.read(data) if from_codes else inputs.read(data, columns)
    if from_codes:
        return read_codes(code, data, request.admit_rows)
    return _row_reader(model).read(data, columns, request.admit_rows)


def _row_reader(model: ServedModel) -> RowReader:
    if RowReader not in model.cache:
        model.cache[RowReader] = RowReader(model.runtime.inputs)
    reader: RowReader = model.cache[RowReader]
    return reader


def _bare_codes(body: bytes, width: int) -> NDArray[np.uint8]:
    if body.startswith(npy.MAGIC):  # its header would pass for codes
        raise BodyError(f"the body is an .npy file; send it as {npy.MEDIA_TYPE.decode()}")
    if not body or len(body) % width:
        raise RowError(
            f"expected one or more codes of {width} bytes each, and the body has {len(body):,} bytes"
        )
    return np.frombuffer(body, np.uint8).reshape(-1, width)


def _read_matrix(body: bytes, query: bytes) -> tuple[_Options, NDArray[Any]] | None:
    """The fast route, for lists of numbers. They are cut out, and the little that remains is read apart."""
    found = _DATA.search(body)
    if not found or (start := found.start(1)) < 0:
        return None
    next_key = body.find(b'"', start)
    end = body.rfind(b"]", start, len(body) if next_key < 0 else next_key) + 1
    if not end:
        return None
    rest = body[:start] + _PLACEHOLDER + body[end:]
    options = (_cached_options_around if len(rest) <= _MAX_CACHED_BYTES else _options_around)(rest, query)
    matrix = None if options is None else json_text.read_numbers(body, start, end)
    return None if options is None or matrix is None else (options, matrix)


def _options_around(rest: bytes, query: bytes) -> _Options | None:
    try:
        options, data = _read_object(rest, query)
    except DropneckError:
        return None  # the whole body will be read, and give the error its true position
    return options if bytes(data) == _PLACEHOLDER else None


_cached_options_around = lru_cache(maxsize=64)(_options_around)


def _read_object(body: bytes, query: bytes) -> tuple[_Options, msgspec.Raw]:
    """The options, and the text of `inputs` or `codes`."""
    try:
        members = json_text.decode(_members, body)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, OptionError):
            raise error.__cause__ from None
        raise BodyError('the body must be a JSON object, such as {"inputs": [row, …]}') from None
    members.pop("warnings", None)
    rows, codes = members.pop("inputs", None), members.pop("codes", None)
    names = json_text.split(members["columns"]) if "columns" in members else None
    if isinstance(names, list) and len(names) > _MAX_COLUMNS:
        raise TooLargeError(f"`columns` holds at most {_MAX_COLUMNS:,} names")
    try:
        given = msgspec.structs.asdict(json_text.decode(_decode_options, msgspec.json.encode(members)))
    except msgspec.ValidationError as error:
        raise _bad_option(error) from None
    data = rows or codes
    if not data or (rows and codes):
        raise OptionError("send the rows in `inputs`, or else their `codes` to /predict")
    given["input"] = "codes" if codes else "rows"
    for name, value in msgspec.structs.asdict(_query_options(query)).items() if query else ():
        if given[name] is None:
            given[name] = value
        elif value not in (None, given[name]):
            raise OptionError(f"the query and the body disagree on `{name}`")
    return _Options(**given), data


class _Field(str):
    """A key of the body. msgspec hands a type that it does not know to a hook, which can so see each one."""


def _members(body: json_text.Text) -> dict[str, msgspec.Raw]:
    seen: set[str] = set()

    def check(kind: type, name: str) -> _Field:
        if name not in _BODY_FIELDS:
            raise OptionError(f"unknown field {quote(name)}; the fields are {', '.join(_BODY_FIELDS[:-1])}")
        if name in seen:
            raise BodyError(f"the body has `{name}` twice")
        seen.add(name)
        return _Field(name)

    members = msgspec.json.decode(body, type=dict[_Field, msgspec.Raw], dec_hook=check)
    return {str(name): value for name, value in members.items() if value != _NULL}


@lru_cache(maxsize=64)
def _query_options(query: bytes) -> _Options:
    given: dict[str, object] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in QueryOptions.__struct_fields__ or name in given:
            fields = ", ".join(QueryOptions.__struct_fields__)
            raise OptionError(f"the query takes {fields}, each once; it has {quote(name)}")
        given[name] = (
            int(value) if name in ("bytes", "top_k") and value.isdecimal() and len(value) < 10 else value
        )
        if name == "interval" and _DECIMAL.fullmatch(value):
            given[name] = float(value)
    try:
        return _Options(**msgspec.structs.asdict(msgspec.convert(given, QueryOptions)))
    except msgspec.ValidationError as error:
        raise _bad_option(error) from None


def _bad_option(error: msgspec.ValidationError) -> OptionError:
    problem, _, place = str(error).rpartition(" - at `$.")
    name = re.split(r"\W", place)[0]
    return OptionError(f"`{name}` is not valid: {problem[:120]}")


def _write_with_nearest(
    write: Callable[[Result], Reply],
    model: ServedModel,
    data: NDArray[Any] | msgspec.Raw,
    columns: tuple[str, ...] | None,
    result: Result,
) -> Reply:
    """The model's input no longer says how an unseen category was spelled, so its row is read again."""
    if unseen := [each.row for each in result.notices if each.code == "unseen_category"]:
        rows = _row_reader(model).some_rows(data, columns, unseen) if isinstance(data, msgspec.Raw) else data
        result.notices = model.runtime.inputs.with_nearest(result.notices, rows, columns)
    return write(result)


def _write_json(runtime: Runtime, plan: Plan, result: Result) -> Reply:
    content: dict[str, object] = {"model": runtime.name, "model_id": runtime.model_id}
    output = result.outputs[0]
    if plan.formats == ("float",):
        content["codes"] = output
    elif plan.formats == ("packed",):
        content["codes"] = [base64.b64encode(code.data).decode() for code in output]
    elif len(answers := runtime.answers(plan, result.outputs)) == 1:
        content |= _json_fields(runtime.heads[0], answers[0])
    else:
        pairs = zip(runtime.heads, answers, strict=True)
        content["targets"] = {head.name: _json_fields(head, answer) for head, answer in pairs}
    if result.notices:
        content["warnings"] = [notice.model_dump() for notice in result.notices]
    return json_reply(content)


def _json_fields(head: AnyHead, answer: Answer) -> Mapping[str, object]:
    if head.classes is None:
        return answer
    # orjson refuses a label that is an integer beyond 64 bits.
    labels = {"predictions": answer.pop("predictions").tolist()}
    labels |= (
        {"top_classes": answer.pop("top_classes").tolist()}
        if "top_classes" in answer
        else {"classes": head.classes}
    )
    return {**{name: orjson.Fragment(msgspec.json.encode(each)) for name, each in labels.items()}, **answer}


def _write_npy(runtime: Runtime, plan: Plan, result: Result) -> Reply:
    output = result.outputs[0]
    if plan.predicts:
        output = as_matrix(runtime.answers(plan, result.outputs))
        if output.shape[1] == 1 and runtime.manifest.task == "regress":
            output = output[:, 0]
    headers = [
        (b"content-type", npy.MEDIA_TYPE),
        (b"x-model-id", runtime.model_id.encode()),
        (b"x-warning-count", b"%d" % len(result.notices)),
    ]
    return Reply(npy.write_npy(output), headers)
