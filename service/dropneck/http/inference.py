"""From a body to its reply, in any wire format: small work on the event loop, and large work off it."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal, TypeVar

from msgspec import Meta
from starlette.types import Receive, Scope, Send

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Job, Result, Scheduler, is_quick
from dropneck.http import npy
from dropneck.http.errors import BodyError, EncodingError, TooLargeError
from dropneck.http.messages import CANCELS, REQUEST, SMALL, Reply, Request

T = TypeVar("T")

_MAX_ON_LOOP = 2**20  # bytes of an .npy body, which needs no parsing, or of a reply
_MAX_TEXT_ON_LOOP = 8192  # bytes, which take up to 10 ms to tokenise, and usually fill a batch
_MAX_MEMBERS, _MAX_MEMBERS_ON_LOOP = 50_000, 64
_INFLATE_STEP = 32 * 1024  # zlib copies all input that follows a member, so it gets a little at a time
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


Inference = tuple[Job, Callable[[Result], Reply], bool]
"""A request that has passed every check: its job, what writes its reply, and whether that is binary."""
InputType = Annotated[
    Literal["document", "query"] | None,
    Meta(description="For a search model: a query gets the query prompt, and its float code is unquantised."),
]
Reader = Callable[[Repository, Request, bytes], Inference]


class Endpoint:
    """A route as a plain ASGI application, which spares it FastAPI's parsing and validation."""

    def __init__(self, path: str, read: Reader, repository: Repository, scheduler: Scheduler) -> None:
        self._path, self._read, self._repository, self._scheduler = path, read, repository, scheduler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: Request = scope[REQUEST]
        request.route, request.scope["path_params"] = self._path, scope["path_params"]
        await self.answer(request)

    async def answer(self, request: Request) -> None:
        await request.answer(await self._infer(request, await request.read_body()))

    def start(self, request: Request, body: bytes, respond: Callable[[Reply | None], None]) -> bool:
        """`answer` as callbacks, for small and quick work only. `respond` gets `None` if the work fails."""
        scheduler = self._scheduler
        if scheduler.depth >= scheduler.batch_rows or b"content-encoding" in request.headers:
            return False
        request.admit_bytes(len(body))
        job, write, is_binary = self._read(self._repository, request, body)
        if job.holds_texts:
            return False
        is_small = job.array.nbytes + _admit_reply(request, job, is_binary) <= SMALL
        if not (is_small and scheduler.fits_batch(job) and is_quick(job, scheduler.depth + 1)):
            return False

        def finish(outcome: Result | Exception) -> None:
            try:
                reply = write(outcome) if isinstance(outcome, Result) else None
            except Exception:  # noqa: BLE001 (the rest of the batch must go on; `answer` will report it)
                reply = None
            respond(reply)

        scheduler.submit(job, finish)
        return True

    async def _infer(self, request: Request, body: bytes) -> Reply:
        scheduler = self._scheduler
        plain = _if_small(request, body)
        if plain is None:
            return await _unless_gone(request, scheduler.run_large(lambda: self._read_large(request, body)))
        job, write, is_binary = self._read(self._repository, request, plain)
        if job.holds_texts and len(plain) > _MAX_TEXT_ON_LOOP:
            admit = partial(_admit_large, request, job, write, is_binary)
            return await _unless_gone(request, scheduler.run_large(admit))
        job.tokenise(request.admit_tokens)
        reply_bytes = _admit_reply(request, job, is_binary)
        request.hold(len(plain) + job.array.nbytes + reply_bytes)
        if not scheduler.fits_batch(job) or reply_bytes > _MAX_ON_LOOP:
            return await _unless_gone(request, scheduler.run_large(lambda: (job, write)))
        result = scheduler.run_batched(job)
        return write(await (result if is_quick(job) else _unless_gone(request, result)))

    def _read_large(self, request: Request, body: bytes) -> tuple[Job, Callable[[Result], Reply]]:
        if _is_compressed(request):
            plain = _inflate(body, request.options.max_body_bytes, _MAX_MEMBERS)
            if plain is None:
                raise TooLargeError(f"a compressed body has at most {_MAX_MEMBERS:,} members")
            request.admit_bytes(len(body := plain))
        return _admit_large(request, *self._read(self._repository, request, body))


def _admit_large(
    request: Request, job: Job, write: Callable[[Result], Reply], is_binary: bool
) -> tuple[Job, Callable[[Result], Reply]]:
    _admit_reply(request, job, is_binary)
    job.tokenise(request.admit_tokens)
    return job, write


async def _unless_gone(request: Request, work: Awaitable[T]) -> T:
    """Withdraw slow work if its client leaves. Once the body is read, `receive` returns only then."""
    if CANCELS in request.scope:
        return await work
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ConnectionResetError
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _admit_reply(request: Request, job: Job, is_binary: bool) -> int:
    """The most bytes that the reply can take, which is known before the model runs."""
    # In JSON, a float32 takes up to 16 characters, and a byte up to 4.
    row_bytes = job.model.output_bytes(job.plan) * (1 if is_binary else 4)
    limit = request.options.max_reply_mib
    if row_bytes * len(job.array) > limit * 2**20:
        raise TooLargeError(
            f"a reply is at most {limit:g} MiB, which for this model is {int(limit * 2**20 // row_bytes):,} "
            f"rows{'' if is_binary else ' of JSON, or four times as many in binary'}; send fewer at a time, "
            "or raise the server's --max-reply-mib"
        )
    return row_bytes * len(job.array)


def _if_small(request: Request, body: bytes) -> bytes | None:
    """The plain body, if it is cheap enough to read on the event loop."""
    if b"content-encoding" in request.headers and _is_compressed(request):
        plain = _inflate(body, SMALL, _MAX_MEMBERS_ON_LOOP) if len(body) <= SMALL else None
        return plain if plain is not None and len(plain) <= SMALL else None
    return body if len(body) <= SMALL or (len(body) <= _MAX_ON_LOOP and body.startswith(npy.MAGIC)) else None


def _is_compressed(request: Request) -> bool:
    header = request.headers.get(b"content-encoding", b"").lower()
    codings = [name for each in header.split(b",") if (name := each.strip()) not in (b"", b"identity")]
    if codings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
        raise EncodingError
    return bool(codings)


def _inflate(body: bytes, limit: int, max_members: int) -> bytes | None:
    """It stops one byte past `limit`, and gives `None` past `max_members`."""
    pieces, room, position = [], limit + 1, 0
    for _ in range(max_members):
        member = zlib.decompressobj(_GZIP_OR_ZLIB)
        while room and not member.eof:
            if not (data := body[position : position + _INFLATE_STEP]):
                raise BodyError("the compressed body is cut short")
            try:
                pieces.append(member.decompress(data, room))
            except zlib.error as error:
                raise BodyError(f"the body is not valid gzip or deflate: {error}") from None
            room -= len(pieces[-1])
            position += len(data) - len(member.unused_data)
        if not room or position == len(body):
            return b"".join(pieces)
    return None
