"""The one way from a request to its reply, under `dropneck serve` and under any ASGI server.

A server calls `admit` once it has the headers. For an inference route it gets an `Endpoint`, and gives that
the body. FastAPI answers only the other routes, because its layers cost more than a small inference.
"""

import asyncio
import hmac
import re
from collections.abc import Mapping
from functools import lru_cache

from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Scope

from dropneck.http.errors import BodyError, HostError, KeyNeededError, MethodError
from dropneck.http.inference import Endpoint
from dropneck.http.options import AppOptions
from dropneck.http.reply import Reply
from dropneck.http.request import SMALL, Limits, Request
from dropneck.http.routes import OPEN_PATHS, PAGES

# These are IP addresses and local names. Nobody can register one of them and point it at this server.
_NOT_A_DOMAIN = re.compile(r"[^.]*|[0-9.]+|\[.*\]|.*\.(localhost|internal)")


class Service:
    def __init__(self, api: ASGIApp, endpoints: Mapping[str, Endpoint], options: AppOptions) -> None:
        """The keys of `endpoints` are routes, which may have parameters such as `{name}`."""
        self.api, self.limits = api, Limits(options)
        self._endpoints = endpoints
        self._plain_routes = {route for route in endpoints if "{" not in route}
        self._patterns = {route: compile_path(route)[0] for route in endpoints if "{" in route}
        self._key = options.api_key.get_secret_value().encode() if options.api_key else None
        self._allowed_hosts = options.allowed_hosts
        self._checks_host = bool(options.allowed_hosts) or not options.allow_anonymous

    def admit(self, request: Request, http_version: str, content_length: int) -> Endpoint | None:
        """Check the headers, and return the endpoint that the body is for.

        `None` means that the body is not wanted, and that the request has its reply or will get one.
        """
        try:
            endpoint = self._find_endpoint(request)
            if b"host" not in request.headers and http_version == "1.1":
                raise BodyError("an HTTP/1.1 request needs a Host header")
            if endpoint or request.path not in OPEN_PATHS:
                self._check_access(request)
            if endpoint is None:
                request.withdraw = asyncio.create_task(self._ask_fastapi(request)).cancel
                return None
            if request.method != "POST":
                raise MethodError("POST")
            request.admit_bytes(content_length)
            if content_length > SMALL:
                self.limits.require_memory(content_length)
        except Exception as error:  # noqa: BLE001 (every error becomes a reply)
            request.refuse(error)
            return None
        return endpoint

    def _find_endpoint(self, request: Request) -> Endpoint | None:
        if request.path in self._plain_routes:
            request.route = request.path
            return self._endpoints[request.path]
        for route, pattern in self._patterns.items():
            if found := pattern.fullmatch(request.path):
                request.route, request.path_parameters = route, found.groupdict()
                return self._endpoints[route]
        return None

    def _check_access(self, request: Request) -> None:
        if self._key is not None:
            scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._key):
                raise KeyNeededError
        elif self._checks_host:
            domain = _domain(request.headers.get(b"host", b""))
            if domain and domain not in self._allowed_hosts:
                raise HostError(domain)

    async def _ask_fastapi(self, request: Request) -> None:
        # FastAPI notes its route in the scope. This copy keeps that apart from an enclosing application's.
        scope = {**(request.scope or _scope_of(request)), "route": None}
        try:
            try:
                reply = await _call(self.api, scope)
            finally:
                matched = getattr(scope["route"], "path", "other")
                request.route = request.path if request.path in OPEN_PATHS else matched
            if request.path not in PAGES:  # all requests share one copy of a page
                request.hold(len(reply.body), may_refuse=request.path != "/metrics")
        except Exception as error:  # noqa: BLE001 (every error becomes a reply)
            request.refuse(error)
        else:
            request.answer(reply)


def _scope_of(request: Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": request.method,
        "path": request.path,
        "query_string": request.query,
        "headers": list(request.headers.items()),
    }


async def _call(api: ASGIApp, scope: Scope) -> Reply:
    """Collect the reply of an ASGI application, to a request without a body."""
    messages: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        messages.append(message)

    await api(scope, receive, send)
    start, *pieces = messages
    headers = dict(start["headers"])
    headers.pop(b"content-length", None)
    media_type = headers.pop(b"content-type")
    body = b"".join([piece["body"] for piece in pieces])
    return Reply(body, media_type, start["status"], tuple(headers.items()))


@lru_cache(maxsize=16)
def _domain(host: bytes) -> str | None:
    """The domain in a Host header, or `None` if it holds an address or a local name.

    A web page can point its own domain at 127.0.0.1 (DNS rebinding), but its requests still name that domain.
    """
    name = re.sub(r":[0-9]*\Z", "", host.decode("latin-1").lower())
    return None if _NOT_A_DOMAIN.fullmatch(name) else name
