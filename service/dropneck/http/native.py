"""`/encode` and `/predict`: their requests and replies, in JSON and .npy, or as a picture's file."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Result
from dropneck.engine.served import ServedModel
from dropneck.errors import OptionError, RowError
from dropneck.http import fields, json_text, npy
from dropneck.http.errors import BodyError
from dropneck.http.inference import Inference
from dropneck.http.json_rows import RowReader, read_codes
from dropneck.http.reply import JSON, Reply, json_reply, prefers
from dropneck.http.request import Body, Request
from dropneck.model import Plan, Runtime
from dropneck.model.answers import Answer
from dropneck.model.columns import OUT_OF_RANGE
from dropneck.model.heads import AnyHead, as_matrix
from dropneck.model.inputs import Array, Inputs
from dropneck.model.pictures import is_picture_file

_BARE_CODES = b"application/octet-stream"

_Data = NDArray[Any] | msgspec.Raw
"""The rows or codes of a request: an array, or JSON that is still to be decoded."""


@dataclass(frozen=True, slots=True)
class _Prepared:
    """All that follows from a model and a request's options."""

    key: object
    plan: Plan
    inputs: Inputs
    rows: RowReader
    columns: tuple[str, ...] | None
    matrix_shapes: tuple[tuple[int, ...], ...]
    """The shapes that a row of a JSON matrix may have. A matrix of another shape is read again row by row,
    so that the error names the row. So is any matrix with categories, whose digits float64 may not keep."""
    read_matrix: Callable[[NDArray[Any]], Array]
    write: Callable[[Result], Reply]
    is_binary: bool


def read(predicts: bool, repository: Repository, request: Request, body: Body) -> Inference:
    query, media_type = request.query, request.headers.get(b"content-type", JSON).lower()
    if media_type != JSON and _is_binary(media_type, query):
        model, prepared = _find(predicts, repository, request, fields.query_options(query))
        array = _read_binary(body, media_type, model.runtime, prepared.plan)
        if not prepared.plan.from_codes and prepared.columns is None and model.runtime.inputs.is_usual(array):
            request.admit_rows(len(array))
            job = _inference(model, prepared, array, array, body)
            job.is_usual = True
            return job
        return _inference(model, prepared, _from_array(request, model.runtime, array, prepared), array, body)
    if media_type.startswith(b"image/") or (body[:1] != b"{" and is_picture_file(body)):
        model, prepared = _find(predicts, repository, request, fields.query_options(query))
        request.admit_rows(1)
        array = _read_picture(body, model.runtime, prepared.plan)
        return Inference(model, prepared.plan, array, None, prepared.write, prepared.is_binary)
    if media_type.startswith(b"multipart/"):
        raise BodyError("a form is not read; send JSON, or a picture's file as the body (curl --data-binary)")
    text = json_text.admitted(body)
    options, data = fields.read_matrix(text, query) or fields.read_object(text, query)
    model, prepared = _find(predicts, repository, request, options)
    if isinstance(data, np.ndarray) and not prepared.plan.from_codes:
        if data.shape[1:] not in prepared.matrix_shapes:
            data = fields.read_object(text, query)[1]
        elif len(data) == 1:  # the scheduler converts lone rows together, a batch at a time
            request.admit_rows(1)
            return Inference(
                model, prepared.plan, data, prepared.read_matrix, prepared.write, prepared.is_binary
            )
    return _inference(model, prepared, _from_json(request, model, data, prepared), data, text)


def _find(
    predicts: bool, repository: Repository, request: Request, options: fields.Options
) -> tuple[ServedModel, _Prepared]:
    if options.input == "codes":
        if not predicts:
            raise OptionError("/encode takes rows; send codes to /predict")
        if options.model_id is None:
            raise OptionError("codes need the `model_id` that /encode returned with them")
        request.model = model = repository.for_codes(options.model, options.model_id)
    else:
        request.model = model = repository.find(options.model, options.model_id)
    # The model keeps what was prepared last, since the next request is likely to be of the same kind.
    key = predicts, options, request.headers.get(b"accept", b"")
    prepared: _Prepared | None = model.cache.get(_Prepared)
    if prepared is None or prepared.key != key:
        prepared = model.cache[_Prepared] = _prepare(model, *key)
    return model, prepared


def _inference(model: ServedModel, prepared: _Prepared, array: Array, data: _Data, body: Body) -> Inference:
    if prepared.is_binary or prepared.inputs.is_numeric:
        return Inference(model, prepared.plan, array, None, prepared.write, prepared.is_binary)
    write = partial(_write_with_nearest, prepared, data)
    return Inference(model, prepared.plan, array, None, write, is_binary=False, kept_bytes=len(body))


def _is_binary(media_type: bytes, query: bytes) -> bool:
    if media_type.startswith(_BARE_CODES):
        return fields.query_options(query).input == "codes"
    return media_type.startswith(npy.MEDIA_TYPE)


def _read_binary(body: Body, media_type: bytes, runtime: Runtime, plan: Plan) -> NDArray[Any]:
    if media_type.startswith(_BARE_CODES):
        return _bare_codes(body, runtime.code.width("packed", plan.bytes))
    return npy.read_npy(body)


def _read_picture(body: Body, runtime: Runtime, plan: Plan) -> NDArray[Any]:
    names = runtime.inputs.names_of("picture")
    if plan.from_codes or not names:
        wanted = "codes were announced" if plan.from_codes else f"the model {runtime.name!r} takes none"
        raise OptionError(f"the body is a picture, and {wanted}")
    if len(runtime.inputs.kept_names) > 1:
        raise OptionError(
            f"the model {runtime.name!r} reads other columns too; send JSON, with {names[0]!r} in base64"
        )
    return runtime.inputs.read({names[0]: [body]})


def _prepare(model: ServedModel, predicts: bool, options: fields.Options, accept: bytes) -> _Prepared:
    runtime = model.runtime
    if options.cells and options.model_id is None:
        raise OptionError("`cells=numbers` needs the `model_id`, since each model numbers its own categories")
    inputs = runtime.inputs.numbered if options.cells else runtime.inputs
    formats = () if predicts else (options.format or "float",)
    plan = runtime.plan(
        *formats,
        predicts=predicts,
        bytes=options.bytes,
        from_codes=options.input == "codes",
        interval=options.interval,
        top_k=options.top_k,
        threshold=options.threshold,
        explain=bool(options.explain),
        is_query=options.input_type == "query",
    )
    columns = inputs.kept_names if options.columns == "kept" else options.columns
    is_binary = prefers(accept, npy.MEDIA_TYPE)
    if is_binary and (name := plan.options.needs_labels):
        raise OptionError(f"an .npy reply has no room for the labels of `{name}`; ask for JSON")
    if (reader := (RowReader, options.cells)) not in model.cache:
        model.cache[reader] = RowReader(inputs)
    return _Prepared(
        key=(predicts, options, accept),
        plan=plan,
        inputs=inputs,
        rows=model.cache[reader],
        columns=columns,
        matrix_shapes=inputs.row_shapes(columns) if inputs.is_numeric else (),
        read_matrix=inputs.read if columns is None else partial(inputs.read, columns=columns),
        write=partial(_write_npy, runtime, plan, bool(options.warnings))
        if is_binary
        else partial(_write_json, runtime, plan, _lone_head(runtime, options.model_id)),
        is_binary=is_binary,
    )


def _lone_head(runtime: Runtime, model_id: str | None) -> str | None:
    """If the codes are from an ancestor with one head, that head's name.

    Its fields then stand at the top of the reply too, where the ancestor's clients read them.
    """
    ancestor = next((each for each in runtime.manifest.extends if each.model_id == model_id), None)
    if ancestor is None:
        return None
    names = [*ancestor.targets, *(head.name for head in runtime.heads if head.kind == "reconstruct")]
    return names[0] if len(names) == 1 else None


def _from_array(request: Request, runtime: Runtime, array: NDArray[Any], prepared: _Prepared) -> Array:
    request.admit_rows(len(array))
    if prepared.plan.from_codes:
        return runtime.code.read(array)
    return prepared.inputs.read(array, prepared.columns)


def _from_json(request: Request, model: ServedModel, data: _Data, prepared: _Prepared) -> Array:
    if isinstance(data, np.ndarray):
        return _from_array(request, model.runtime, data, prepared)
    if prepared.plan.from_codes:
        return read_codes(model.runtime.code, data, request.admit_rows)
    try:
        return prepared.rows.read(data, prepared.columns, request.admit_rows)
    except RowError as error:
        # Python's `json` writes a missing value as NaN, which is read as a number that is out of range.
        if error.problem == OUT_OF_RANGE and model.runtime.inputs.takes_missing:
            raise RowError(f"{OUT_OF_RANGE}, or null for a missing value", error.row, error.column) from None
        raise


def _bare_codes(body: Body, width: int) -> NDArray[np.uint8]:
    if npy.is_npy(body):  # its header would be taken for codes
        raise BodyError(f"the body is an .npy file; send it as {npy.MEDIA_TYPE.decode()}")
    if not body or len(body) % width:
        raise RowError(
            f"expected one or more codes of {width} bytes each, and the body has {len(body):,} bytes"
        )
    return np.frombuffer(body, np.uint8).reshape(-1, width)


def _write_with_nearest(prepared: _Prepared, data: _Data, result: Result) -> Reply:
    """Suggest spellings for unseen categories. Their rows are read again, as the array has only numbers."""
    if unseen := [each.row for each in result.notices if each.code == "unseen_category"]:
        columns = prepared.columns
        rows = prepared.rows.some_rows(data, columns, unseen) if isinstance(data, msgspec.Raw) else data
        result.notices = prepared.inputs.explained(result.notices, rows, columns)
    return prepared.write(result)


def _write_json(runtime: Runtime, plan: Plan, lone_head: str | None, result: Result) -> Reply:
    content: dict[str, object] = {"model": runtime.name, "model_id": runtime.model_id}
    output = result.outputs[0]
    if plan.formats == ("float",):
        content["codes"] = output
    elif plan.formats == ("packed",):
        content["codes"] = [base64.b64encode(code.data).decode() for code in output]
    elif len(answers := runtime.answers(plan, result.outputs)) == 1:
        content |= _json_fields(runtime.heads[0], runtime.with_names(answers[0]))
    else:
        pairs = zip(runtime.heads, map(runtime.with_names, answers), strict=True)
        targets = {head.name: _json_fields(head, answer) for head, answer in pairs}
        content |= {**(targets[lone_head] if lone_head else {}), "targets": targets}
    if result.notices:
        content["warnings"] = [notice.model_dump() for notice in result.notices]
    return json_reply(content)


def _json_fields(head: AnyHead, answer: Answer) -> Mapping[str, object]:
    if head.classes is None:
        return answer
    # msgspec writes the labels, since orjson refuses an integer beyond 64 bits.
    labels = {"predictions": answer.pop("predictions").tolist()}
    if "top_classes" in answer:
        labels["top_classes"] = answer.pop("top_classes").tolist()
    else:
        labels["classes"] = head.classes
    return {**{name: orjson.Fragment(msgspec.json.encode(each)) for name, each in labels.items()}, **answer}


def _write_npy(runtime: Runtime, plan: Plan, appends_warnings: bool, result: Result) -> Reply:
    output = result.outputs[0]
    if plan.predicts:
        output = as_matrix(runtime.answers(plan, result.outputs))
        if output.shape[1] == 1 and runtime.manifest.task == "regress":
            output = output[:, 0]
    headers = (b"x-model-id", runtime.model_id.encode()), (b"x-warning-count", b"%d" % len(result.notices))
    body = npy.write_npy(output)
    if appends_warnings and result.notices:
        body += orjson.dumps([notice.model_dump() for notice in result.notices])
    return Reply(body, npy.MEDIA_TYPE, headers=headers)
