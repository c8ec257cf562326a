"""What every request passes: its id, the access check, error replies, metrics and the log."""

import asyncio
import hmac
import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Receive, Scope, Send

from dropneck.engine.logs import event, log
from dropneck.engine.metrics import registry
from dropneck.http.errors import HostError, KeyNeededError, status_of
from dropneck.http.inference import Endpoint
from dropneck.http.messages import REQUEST, SMALL, MemoryBudget, Reply, Request, error_reply
from dropneck.http.options import AppOptions
from dropneck.http.routes import OPEN_PATHS

_CLIENT_GONE = 499, "client_gone"  # as nginx logs it
# Addresses and local names: nobody can register one of these and point it at us.
_NOT_A_DOMAIN = re.compile(r"[^.]*|[0-9.]+|\[.*\]|.*\.(localhost|internal)")

_requests = Counter(
    "dropneck_requests_total", "Requests answered.", ["route", "model", "status"], registry=registry
)
_latency = Histogram(
    "dropneck_request_duration_seconds",
    "From a request's headers to its reply.",
    ["route", "model"],
    buckets=(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=registry,
)


class Middleware:
    """`endpoints` are POST routes of `app`, entered directly: FastAPI's layers cost more than their work."""

    def __init__(self, app: ASGIApp, endpoints: Mapping[str, Endpoint], options: AppOptions) -> None:
        self._app, self._endpoints, self._options = app, endpoints, options
        self._budget = MemoryBudget(options)
        self._key = options.api_key.get_secret_value().encode() if options.api_key else None
        self._checks_host = bool(options.allowed_hosts) or not options.allow_anonymous

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, self._options, self._budget)
        request.receive, request.send_to_client = receive, send
        try:
            if scope["method"] == "POST" and request.path in self._endpoints:
                request.route = request.path
                self._check_access(request)
                await self._endpoints[request.path].answer(request)
            else:
                await self._route(request)
        except asyncio.CancelledError:
            request.status, request.error = _CLIENT_GONE
            raise
        except ConnectionError:
            request.status, request.error = _CLIENT_GONE
        except Exception as error:
            if request.status:  # the reply has begun
                raise
            await _refuse(request, error)
        finally:
            request.hold(0)
            self._record(request)

    def shortcut(self, scope: Scope, body: bytes, respond: Callable[[Reply | None], None]) -> bool:
        """Answer a small request through a callback, which costs far less than coroutines and ASGI.

        It covers only success. If it returns false, or `respond` gets `None`, call the application as usual.
        """
        if scope["method"] != "POST" or (endpoint := self._endpoints.get(scope["path"])) is None:
            return False
        request = Request(scope, self._options, self._budget)
        request.route = request.path
        try:
            self._check_access(request)
            return endpoint.start(request, body, partial(self._end_shortcut, request, respond))
        except Exception:  # noqa: BLE001 (the usual way raises it again, and answers it)
            return False

    def _end_shortcut(
        self, request: Request, respond: Callable[[Reply | None], None], reply: Reply | None
    ) -> None:
        if reply is None or len(reply.body) > SMALL:
            respond(None)
            return
        request.seal(reply)
        try:
            respond(reply)
        except ConnectionError:
            request.status, request.error = _CLIENT_GONE
        self._record(request)

    async def _route(self, request: Request) -> None:
        if request.path in OPEN_PATHS:
            request.route = request.path
        else:
            self._check_access(request)
            if request.scope["method"] != "POST" and request.path != "/metrics":
                # A model's description can be large, and FastAPI's send cannot refuse it.
                self._budget.require(0)
        # FastAPI notes its route in the scope. A copy keeps that apart from an enclosing application's.
        scope = {**request.scope, "route": None, REQUEST: request}
        try:
            await self._app(scope, request.receive, request.send)
        finally:
            request.route = request.route or getattr(scope["route"], "path", "")

    def _check_access(self, request: Request) -> None:
        if self._key is not None:
            scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._key):
                raise KeyNeededError
        elif self._checks_host:
            domain = _domain(request.headers.get(b"host", b""))
            if domain and domain not in self._options.allowed_hosts:
                raise HostError(domain)

    def _record(self, request: Request) -> None:
        route, seconds = request.route or "other", time.perf_counter() - request.start
        requests, latency = _series(route, request.model, request.status)
        requests.inc()
        latency.observe(seconds)
        if request.status >= 400 or self._options.access_log:
            event(
                "request",
                logging.WARNING if request.status >= 400 else logging.INFO,
                request_id=request.id.decode(),
                route=route,
                model=request.model,
                rows=request.rows,
                status=request.status,
                error=request.error,
                ms=round(seconds * 1000, 3),
            )


async def _refuse(request: Request, error: Exception) -> None:
    status, request.error = status_of(error)
    message = None
    if status == 500:
        log.error("request failed", exc_info=error, extra={"fields": {"request_id": request.id.decode()}})
        message = f"the server failed; its log has the cause under the request id {request.id.decode()}"
    # The frames of a traceback hold the body and all that was parsed from it, often in a reference cycle.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    with suppress(ConnectionError):
        await request.answer(error_reply(error, request.path, message))


@lru_cache(maxsize=16)
def _domain(host: bytes) -> str | None:
    """A page can point its own domain at 127.0.0.1 (DNS rebinding), but cannot hide that domain from us."""
    name = re.sub(r":[0-9]*\Z", "", host.decode("latin-1").lower())
    return None if _NOT_A_DOMAIN.fullmatch(name) else name


@cache  # bounded: a label is only ever one of our routes or a model that was served
def _series(route: str, model: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(route, model, status), _latency.labels(route, model)
