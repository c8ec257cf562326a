"""From a body to its reply, in any wire format: read it, run it, and write the result.

Each step is taken on the event loop if it is small, and otherwise on one of the scheduler's threads.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta
from numpy.typing import NDArray

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Done, Job, Result, Scheduler
from dropneck.http import npy
from dropneck.http.compression import inflate, is_compressed
from dropneck.http.errors import TooLargeError
from dropneck.http.reply import Reply
from dropneck.http.request import SMALL, Body, Request

T = TypeVar("T")

_MAX_ON_LOOP = 2**20  # bytes of a reply, or of an .npy body, which needs no parsing
_MAX_TEXT_ON_LOOP = 8192  # bytes, which take up to 10 ms to tokenise
_MAX_MEMBERS, _MAX_MEMBERS_ON_LOOP = 50_000, 64  # of a gzip body
_JSON_GROWTH = 4  # in JSON, a float32 takes up to 16 characters, and a byte up to 4

InputType = Annotated[
    Literal["document", "query"] | None,
    Meta(description="For a search model: a query gets the query prompt, and its float code is unquantised."),
]


@dataclass(slots=True, eq=False)
class Inference(Job):
    """A request that has passed its wire format's checks: its job, and how to write its reply."""

    write: Callable[[Result], Reply]
    is_binary: bool
    """Whether the reply is binary rather than JSON."""
    kept_bytes: int = 0
    """How much of the body `write` keeps in memory."""
    reply_bytes: int = field(init=False)
    """The most that the reply can take."""

    def bytes_beside_array(self) -> int:
        """The rest of the memory that it takes until it is answered."""
        return self.kept_bytes + (self.reply_bytes if self.is_binary else self.reply_bytes // _JSON_GROWTH)


Reader = Callable[[Repository, Request, Body], Inference]


class Endpoint:
    """One inference route. Its methods never raise: an error becomes the request's reply."""

    def __init__(self, read: Reader, repository: Repository, scheduler: Scheduler) -> None:
        self._read, self._repository, self._scheduler = read, repository, scheduler

    def receive(self, request: Request, piece: Body, is_last: bool) -> None:
        """Take a piece of the body, and after the last one start the work."""
        try:
            if not is_last:
                request.receive(piece)
                return
            body = request.take_body(piece)
            plain = _if_small(request, body)
            if plain is None:
                self._convert(request, partial(self._read_large, request, body), self._submit_large)
                return
            job = _with_reply_size(request, self._read(self._repository, request, plain))
            if len(plain) > _MAX_TEXT_ON_LOOP:
                self._submit_large(request, job)
            else:
                self._submit_small(request, job)
        except Exception as error:  # noqa: BLE001
            request.refuse(error)

    def _read_large(self, request: Request, body: Body) -> Inference:
        if is_compressed(request.headers.get(b"content-encoding", b"")):
            plain = inflate(body, request.limits.body_bytes, _MAX_MEMBERS)
            if plain is None:
                raise TooLargeError(f"a compressed body has at most {_MAX_MEMBERS:,} members")
            request.admit_bytes(len(plain))
            body = plain
        return _with_reply_size(request, self._read(self._repository, request, body))

    def _submit_small(self, request: Request, job: Inference) -> None:
        job.array, job.work = job.model.measure(job.plan, job.array)
        if job.model.must_measure(job.plan):
            request.admit_tokens(job.work)
        self._submit(request, job, job.array.nbytes)

    def _submit_large(self, request: Request, job: Inference) -> None:
        """Its texts are tokenised on a thread, in chunks, and the limits are checked after each chunk."""
        if not job.model.must_measure(job.plan):
            self._submit_small(request, job)
            return
        held = job.bytes_beside_array() + _bytes_of(job.array)
        request.hold(held)

        def admit(chunk: NDArray[Any], tokens: int) -> None:
            nonlocal held
            request.admit_tokens(tokens)
            held += _bytes_of(chunk)
            request.hold(held)

        done = _continuing(request, lambda request, _: self._submit(request, job, _bytes_of(job.array)))
        request.withdraw = self._scheduler.measure(job, admit, done)

    def _submit(self, request: Request, job: Inference, array_bytes: int) -> None:
        request.hold(job.bytes_beside_array() + array_bytes)
        request.withdraw = self._scheduler.submit(job, partial(self._write, request, job))

    def _write(self, request: Request, job: Inference, outcome: Result | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                request.refuse(outcome)
            elif job.reply_bytes + job.kept_bytes > _MAX_ON_LOOP:
                self._convert(request, partial(job.write, outcome), _answer)
            else:
                _answer(request, job.write(outcome))
        except Exception as error:  # noqa: BLE001
            request.refuse(error)

    def _convert(self, request: Request, step: Callable[[], T], then: Callable[[Request, T], None]) -> None:
        """Take `step` on a thread, and `then` go on with its result on the event loop."""
        request.withdraw = self._scheduler.convert(step, _continuing(request, then))


def _continuing(request: Request, then: Callable[[Request, T], None]) -> Done[T]:
    """A callback that passes a step's result to `then`, and makes any error the request's reply."""

    def done(outcome: T | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                request.refuse(outcome)
            elif request.is_waiting:
                then(request, outcome)
        except Exception as error:  # noqa: BLE001
            request.refuse(error)

    return done


def _answer(request: Request, reply: Reply) -> None:
    # The client may have left while its batch ran, and a closed request must hold no memory.
    if len(reply.body) > SMALL and request.is_waiting:
        request.hold(len(reply.body))
    request.answer(reply)


def _with_reply_size(request: Request, job: Inference) -> Inference:
    """Find the size of the reply, and refuse a job that is too large before the model runs."""
    if job.plan.options.explain:
        request.admit_explained(len(job.array), job.model.runtime.counted_rows(job.plan))
    row_bytes = job.model.output_bytes(job.plan) * (1 if job.is_binary else _JSON_GROWTH)
    job.reply_bytes = row_bytes * len(job.array)
    if job.reply_bytes > request.limits.reply_bytes:
        rows = "rows" if job.is_binary else "rows of JSON, or four times as many in binary"
        raise TooLargeError(
            f"a reply is at most {request.limits.options.max_reply_mib:g} MiB, which for this model is "
            f"{request.limits.reply_bytes // row_bytes:,} {rows}; send fewer at a time, "
            "or raise the server's --max-reply-mib"
        )
    return job


def _bytes_of(array: NDArray[Any]) -> int:
    """Its memory, with that of the objects that it points to, such as texts or arrays of tokens."""
    if not array.dtype.hasobject:
        return array.nbytes
    if array.dtype.names:
        return sum([_bytes_of(array[name]) for name in array.dtype.names])
    # `getsizeof` leaves out the data of an array that is a view of another.
    return array.nbytes + sum([max(sys.getsizeof(each), getattr(each, "nbytes", 0)) for each in array.flat])


def _if_small(request: Request, body: Body) -> Body | None:
    """The plain body, if it is cheap enough to read on the event loop."""
    if b"content-encoding" in request.headers and is_compressed(request.headers[b"content-encoding"]):
        plain = inflate(body, SMALL, _MAX_MEMBERS_ON_LOOP) if len(body) <= SMALL else None
        return plain if plain is not None and len(plain) <= SMALL else None
    return body if len(body) <= SMALL or (len(body) <= _MAX_ON_LOOP and npy.is_npy(body)) else None
