"""One model on a server: how an array is split into requests, and how their replies are joined."""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from dropneck.client.exchange import Steps
from dropneck.errors import RowError, ServerError, WrongModelError
from dropneck.model.contract import Contract, Plan
from dropneck.model.inputs import Notice, parts_of
from dropneck.model.inputs.batches import batches
from dropneck.model.manifest import Manifest
from dropneck.model.offer import Offer

Send = Callable[..., Steps[httpx.Response]]
"""It takes the arguments of `httpx.Client.build_request`."""

_NPY, _JSON = "application/x-npy", "application/json"
_HEADER_BYTES = 1024  # of a body, for what comes before its rows
_NOTICES = TypeAdapter(list[Notice])


class RemoteModel(Contract):
    def __init__(self, offer: bytes, send: Send) -> None:
        """`offer` is the reply of `GET /contract`."""
        try:
            parsed = Offer.model_validate_json(offer)
            super().__init__(parsed.name, Manifest.model_validate(parsed.manifest))
        except ValidationError as error:
            raise ServerError(
                "the server's description of its model cannot be read; check the address, and that this "
                "release of dropneck is as new as the server's"
            ) from error
        self.device, self._limits, self._send = parsed.device, parsed.limits, send

    def run_all(self, plan: Plan, array: NDArray[Any]) -> Steps[tuple[NDArray[Any], list[Notice]]]:
        """For codes or what `Inputs.read` gave: the codes or `as_matrix` of the answers, and the notices."""
        # An .npy reply holds no labels, so the options that choose labels are applied in `from_matrix`.
        plan = plan._replace(options=plan.options._replace(top_k=None, threshold=None))
        outputs, notices = [], dict[tuple[str, str], Notice]()
        start, step = 0, self._most_rows(plan)
        sizes = self._sizes(plan, array)
        while start < len(array):
            room = self._limits.body_bytes - _HEADER_BYTES
            part = array[start:][next(batches(sizes[start : start + step], step, room))]
            try:
                output, own = yield from self._run(plan, part)
            except RowError as error:
                raise error.after(start) from None
            except ServerError as error:  # a proxy may have a lower limit than the server states
                if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or len(part) == 1:
                    raise
                step = len(part) // 2
                continue
            outputs.append(output)
            for notice in own:
                key = notice.column, notice.code
                first = notices.get(key, notice.changed(row=start + notice.row, count=0))
                notices[key] = first.changed(count=first.count + notice.count)
            start += len(part)
        return np.concatenate(outputs), self._all_notices(plan, array, list(notices.values()))

    def _most_rows(self, plan: Plan) -> int:
        limits, embedders = self._limits, (block.embedded_by for block in self.inputs.blocks)
        tokens = 0 if plan.from_codes else sum(each.max_tokens for each in embedders if each)
        most = min(
            limits.rows // self.counted_rows(plan),
            limits.reply_bytes // self.output_bytes(plan),
            limits.tokens // tokens if tokens else limits.rows,
        )
        return max(1, most)

    def _sizes(self, plan: Plan, array: NDArray[Any]) -> NDArray[np.int64]:
        """About how many bytes each row takes in a body."""
        if plan.from_codes:
            return np.full(len(array), array[:1].nbytes)
        return np.asarray(sum(block.sent_bytes(part) for block, part in self.inputs.parts(array)))

    def _run(self, plan: Plan, part: NDArray[Any]) -> Steps[tuple[NDArray[Any], list[Notice]]]:
        media_type, body = (_JSON, self._as_json(part)) if part.dtype.hasobject else (_NPY, _as_npy(part))
        if len(body) > self._limits.body_bytes and len(part) > 1:
            raise ServerError("the body is too large", httpx.codes.REQUEST_ENTITY_TOO_LARGE)
        reply = yield from self._send(
            "POST",
            "predict" if plan.predicts else "encode",
            params=dict(self._query(plan)),
            content=body,
            headers={"content-type": media_type, "accept": _NPY},
        )
        # A model that extends this one would take its codes too, and answer with other heads.
        if (answering := reply.headers.get("x-model-id")) != self.model_id:
            raise WrongModelError(f"the model {self.name!r} is now {answering}, not {self.model_id}")
        stream = io.BytesIO(reply.content)
        return np.load(stream), _NOTICES.validate_json(stream.read() or b"[]")

    def _query(self, plan: Plan) -> Iterator[tuple[str, Any]]:
        yield from {"model": self.name, "model_id": self.model_id, "warnings": "appended"}.items()
        yield ("input", "codes") if plan.from_codes else ("cells", "numbers")
        if not (plan.from_codes or self.inputs.keeps_all):
            yield "columns", "kept"
        options = {
            "format": next(iter(plan.formats), None),
            "bytes": plan.bytes,
            "interval": plan.options.interval,
            "explain": "true" if plan.options.explain else None,
        }
        yield from ((name, value) for name, value in options.items() if value is not None)

    def _as_json(self, array: NDArray[Any]) -> bytes:
        cells = np.hstack([block.as_sent(part) for block, part in self.inputs.parts(array)], dtype=object)
        cells[cells != cells] = None  # NaN
        return json.dumps({"inputs": cells.tolist()}).encode()

    def _all_notices(self, plan: Plan, array: NDArray[Any], found: list[Notice]) -> list[Notice]:
        """Notices that need no model files are made here, from all rows at once, and replace the server's."""
        parts = () if plan.from_codes else self.inputs.parts(array)
        own = [notice for block, part in parts for notice in block.notices(part)]
        return [*own, *(each for each in found if all(each.code != other.code for other in own))]


def _as_npy(array: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.hstack(parts_of(array, len(array.dtype.names))) if array.dtype.names else array)
    return stream.getvalue()
