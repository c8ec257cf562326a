"""Reading requests to `/encode` and `/predict`, in JSON or .npy."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from simdjson import Array

from dropneck.errors import OptionError, RowError
from dropneck.model.codes import Code, FloatCodes
from dropneck.model.columns import type_name
from dropneck.model.preprocessing import Array as Tensor
from dropneck.server.call import Call
from dropneck.server.repository import Repository
from dropneck.server.served import Job, Plan, Served
from dropneck.server.wire import npy, replies
from dropneck.server.wire.fields import Fields, json_fields, query_fields
from dropneck.server.wire.json_text import Document, numbers, plain
from dropneck.server.wire.limits import admit_rows


class NativeReader:
    def __init__(self, repository: Repository, most_rows: int, predicts: bool) -> None:
        self._repository = repository
        self._most_rows = most_rows
        self._predicts = predicts

    def __call__(self, call: Call, body: bytes) -> Job:
        if call.headers.get(b"content-type", b"").lower().startswith(npy.MEDIA_TYPE):
            return self._from_npy(call, body)
        with Document(body) as document:
            return self._from_json(call, document)

    def _from_npy(self, call: Call, body: bytes) -> Job:
        fields = query_fields(call.scope["query_string"])
        served, plan = self._choose(call, fields)
        array = npy.read_npy(body)
        admit_rows(call, len(array), self._most_rows)
        if plan.from_codes:
            return _job(call, served, plan, served.code.read(array))
        return _job(call, served, plan, served.inputs.read(array, _columns(served, fields)))

    def _from_json(self, call: Call, document: Document) -> Job:
        fields, rows = json_fields(document.root, call.scope["query_string"])
        served, plan = self._choose(call, fields)
        if type(rows) is not Array:
            raise RowError(
                f"expected a list of rows, got {type_name(plain(rows, ()))}; put one row in a list"
            )
        if not len(rows):
            raise RowError("there are no rows; send at least one")
        admit_rows(call, len(rows), self._most_rows)
        if plan.from_codes:
            return _job(call, served, plan, _codes(served.code, rows, document.text))
        return _job(call, served, plan, served.reader.read(rows, _columns(served, fields), document.text))

    def _choose(self, call: Call, fields: Fields) -> tuple[Served, Plan]:
        from_codes = fields.input == "codes"
        if from_codes and not self._predicts:
            raise OptionError("/encode takes rows; send codes to /predict")
        if from_codes and fields.model_id is None:
            raise OptionError("codes need the `model_id` that /encode returned with them")
        served = self._repository.find(fields.model, fields.model_id)
        call.model = served.name
        return served, served.plan(
            ("decoded" if self._predicts else fields.format,), fields.bytes, from_codes
        )


def _job(call: Call, served: Served, plan: Plan, tensor: Tensor) -> Job:
    notices = [] if plan.from_codes else served.inputs.notices(tensor)
    write = replies.as_npy if replies.prefers_npy(call.headers.get(b"accept", b"")) else replies.as_json
    return Job(served, plan, tensor, partial(write, served.model, plan.outputs[0], notices))


def _columns(served: Served, fields: Fields) -> Sequence[str] | None:
    return served.inputs.kept_names if fields.columns == "kept" else fields.columns


def _codes(layout: Code, codes: Array, text: bytes) -> FloatCodes:
    first = codes[0]
    array = numbers(codes, (len(codes), len(first)), text) if type(first) is Array else None
    if array is None:
        return layout.read([_code(layout, code, row) for row, code in enumerate(codes)])
    return layout.read(array)


def _code(layout: Code, code: object, row: int) -> Any:
    if isinstance(code, str):
        try:
            return base64.b64decode(code, validate=True)
        except ValueError:
            raise RowError("a packed code is base64 text, as /encode returns it", row) from None
    if type(code) is Array and len(code) > layout.dims:
        raise RowError(f"this model's codes have at most {layout.dims} values, not {len(code)}", row)
    return plain(code, (len(code),) if type(code) is Array else ())
