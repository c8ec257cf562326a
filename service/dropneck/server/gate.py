"""What every request passes: its id, the access check, error replies, metrics and the log."""

import logging
import time
from collections.abc import Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from dropneck.server import metrics
from dropneck.server.access import OPEN_PATHS, Access
from dropneck.server.call import Call
from dropneck.server.failures import error_reply
from dropneck.server.logs import event
from dropneck.server.options import ServeOptions


class Gate:
    """`shortcuts` are POST routes of `app`, entered directly: its middleware costs as much as their work."""

    def __init__(self, app: ASGIApp, shortcuts: Mapping[str, ASGIApp], options: ServeOptions) -> None:
        self._app = app
        self._shortcuts = shortcuts
        self._access = Access(options)
        self._logs_all = options.access_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start = time.perf_counter()
        scope["call"] = call = Call(scope, receive, send)
        shortcut = self._shortcuts.get(scope["path"]) if scope["method"] == "POST" else None
        call.route = scope["path"] if shortcut or scope["path"] in OPEN_PATHS else ""
        try:
            self._access.check(call)
            await (shortcut or self._app)(scope, receive, call.send)
        except Exception as error:
            if call.status:
                raise
            await call.answer(error_reply(call, error))
        finally:
            del scope["call"]  # a cycle, which only the garbage collector would free
            route = call.route or getattr(scope.get("route"), "path", "other")
            self._record(call, route, time.perf_counter() - start)

    def _record(self, call: Call, route: str, seconds: float) -> None:
        metrics.count_request(route, call.model, call.status, seconds)
        if call.status >= 400 or self._logs_all:
            event(
                "request",
                logging.WARNING if call.status >= 400 else logging.INFO,
                request_id=call.id,
                route=route,
                model=call.model,
                rows=call.rows,
                status=call.status,
                error=call.error,
                ms=round(seconds * 1000, 3),
            )
