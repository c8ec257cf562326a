"""One request, from its headers to its line in the log, and the limits on what it may hold."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping
from types import MappingProxyType

from starlette.types import Scope

from dropneck import heap
from dropneck.engine import metrics
from dropneck.engine.logs import event
from dropneck.engine.scheduler import OverloadError, Withdraw
from dropneck.engine.served import ServedModel
from dropneck.http.errors import SlowClientError, TooLargeError, status_of
from dropneck.http.options import AppOptions
from dropneck.http.reply import Reply, error_reply

SMALL = 64 * 1024
"""A body up to this size is parsed on the event loop, and does not count towards the memory budget."""
CLIENT_GONE = 499
"""The status of a request whose client left before its reply, as nginx logs it."""
Body = bytes | memoryview

_BODIES_IN_BUDGET = 8
_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")
_ID_TEMPLATE = secrets.token_hex(6).encode() + b"-%x"
_id_numbers = itertools.count()


class Limits:
    """The options that every request consults, and the memory that large requests share.

    The options are copied, since a pydantic model's attributes are several times slower to read.
    """

    def __init__(self, options: AppOptions) -> None:
        self.body_bytes = int(options.max_body_mib * 2**20)
        self.reply_bytes = int(options.max_reply_mib * 2**20)
        self.rows, self.tokens = options.max_rows, options.max_tokens
        self.options, self.access_log = options, options.access_log
        self.budget = _BODIES_IN_BUDGET * self.body_bytes
        """The bytes that all large bodies, arrays and replies may hold together."""
        self.held = 0

    def require_memory(self, more: int, own: int = 0) -> None:
        """Refuse `more` bytes past the budget, unless this request's `own` are the only ones held."""
        if self.held + more > self.budget and self.held > own:
            raise OverloadError("the server holds too many large requests or replies; try again shortly")


class Request:
    """Whoever makes one gets its reply through `deliver`, and must `close` it in the end."""

    scope: Scope | None = None
    """From the ASGI server, if there is one."""
    path_parameters: Mapping[str, str] = MappingProxyType({})
    withdraw: Withdraw | None = None
    """Drops the work that is under way for this request."""
    _received = _held = 0
    # These are for the metrics and the log.
    route, _error = "other", ""
    model: ServedModel | None = None
    _rows = _status = 0

    def __init__(
        self,
        method: str,
        path: str,
        query: bytes,
        headers: dict[bytes, bytes],
        limits: Limits,
        deliver: Callable[[Reply], None],
    ) -> None:
        """`path` is without the prefix under which the application is mounted."""
        self.method, self.path, self.query = method, path, query
        self.headers, self.limits = headers, limits
        given = headers.get(b"x-request-id")
        self.id = given if given and _PLAIN_ID.fullmatch(given) else _ID_TEMPLATE % next(_id_numbers)
        self._deliver: Callable[[Reply], None] | None = deliver
        self._pieces: list[Body] = []
        self._start = time.perf_counter()

    def admit_bytes(self, size: int) -> None:
        if size > self.limits.body_bytes:
            raise TooLargeError(
                f"a body is at most {self.limits.options.max_body_mib:g} MiB; send fewer rows at a time, "
                "or raise the server's --max-body-mib"
            )

    def admit_rows(self, rows: int) -> None:
        if rows > self.limits.rows:
            raise TooLargeError(
                f"a request holds at most {self.limits.rows:,} rows, and this has {rows:,}; "
                "send fewer at a time, or raise the server's --max-rows"
            )
        self._rows = rows

    def admit_explained(self, rows: int, counted: int) -> None:
        """Each row counts as `counted` rows, but one row alone is always taken."""
        if rows > (most := max(1, self.limits.rows // counted)):
            raise TooLargeError(
                f"to be explained, a row of this model counts as {counted:,}, so a request holds at "
                f"most {most:,}; send fewer at a time, or raise the server's --max-rows"
            )

    def admit_tokens(self, tokens: int) -> None:
        if tokens > self.limits.tokens:
            raise TooLargeError(
                f"the texts and pictures of a request hold at most {self.limits.tokens:,} tokens; "
                "send fewer at a time, or raise the server's --max-tokens"
            )

    def hold(self, size: int, may_refuse: bool = True) -> None:
        """Make this request's share of the memory budget `size` bytes. Only the event loop may call it."""
        if size > SMALL or self._held:
            more = (size if size > SMALL else 0) - self._held
            if more > 0 and may_refuse:
                self.limits.require_memory(more, self._held)
            self.limits.held += more
            self._held += more

    def receive(self, piece: Body) -> None:
        """Add a piece of the body. Only pieces count as held, so announcing a size reserves no memory."""
        self._received += len(piece)
        self.admit_bytes(self._received)
        self.hold(self._received)
        self._pieces.append(piece)

    def take_body(self, last_piece: Body) -> Body:
        """The whole body, which is copied only if it has several pieces. The request does not keep it."""
        if not self._pieces and len(last_piece) <= SMALL:
            self.admit_bytes(len(last_piece))
            return last_piece
        if last_piece:
            self.receive(last_piece)
        if len(self._pieces) == 1:
            return self._pieces.pop()
        body = b"".join(self._pieces)
        self._pieces.clear()
        if self._held and self.limits.held > self.limits.budget // 4:
            heap.trim()  # Otherwise bodies that arrive together take twice their size: as pieces, and joined.
        return body

    def answer(self, reply: Reply) -> None:
        """Deliver the reply, unless the request has been answered or closed."""
        deliver = self._deliver
        if deliver:
            self._deliver = self.withdraw = None
            self._status = reply.status
            deliver(reply)

    def refuse(self, error: Exception) -> None:
        status, self._error = status_of(error)
        message = None
        if status == 500:
            event("request failed", logging.ERROR, error, **self._identity())
            message = f"the server failed; its log has the cause under the request id {self.id.decode()}"
        # The frames of a traceback hold the body and all that was parsed from it, often in a reference cycle.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        self._pieces.clear()
        self.answer(error_reply(error, self.path, message))

    def time_out(self) -> None:
        self.refuse(SlowClientError(f"the body did not arrive within {self.limits.options.body_timeout:g} s"))

    def close(self, has_client_left: bool = False) -> None:
        """Drop unfinished work, give the memory back, and record the request."""
        if has_client_left:
            if self.withdraw:
                self.withdraw()
            self._deliver = self.withdraw = None
            self._pieces.clear()
            self._status, self._error = CLIENT_GONE, "client_gone"
        if self._held:
            self.hold(0)
        seconds, status = time.perf_counter() - self._start, self._status
        (self.model.metrics if self.model else metrics.no_model).count_request(self.route, status, seconds)
        if status >= 400 or self.limits.access_log:
            event(
                "request",
                logging.WARNING if status >= 400 else logging.INFO,
                **self._identity(),
                rows=self._rows,
                status=status,
                error=self._error,
                ms=round(seconds * 1000, 3),
            )

    @property
    def is_waiting(self) -> bool:
        """Whether it has been neither answered nor closed."""
        return self._deliver is not None

    def _identity(self) -> dict[str, str]:
        model, model_id = (self.model.metrics if self.model else metrics.no_model).labels
        return {"request_id": self.id.decode(), "route": self.route, "model": model, "model_id": model_id}
