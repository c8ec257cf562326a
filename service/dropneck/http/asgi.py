"""The service as an ASGI application, for other servers and for a mount in another application."""

import asyncio
from contextlib import suppress
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from dropneck.http.inference import Endpoint
from dropneck.http.reply import Reply
from dropneck.http.request import CLIENT_GONE, Request
from dropneck.http.service import Service

_QUICK_SECONDS = 0.05  # a request that takes longer is dropped if its client leaves


class Application:
    def __init__(self, service: Service) -> None:
        self.service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self.service
        if scope["type"] != "http":
            await service.api(scope, receive, send)
            return
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        query, headers = scope["query_string"], dict(scope["headers"])
        request = Request(scope["method"], path, query, headers, service.limits, reply.set_result)
        request.scope, is_delivered = scope, False
        try:
            length = int(headers.get(b"content-length", 0))
            if endpoint := service.admit(request, scope.get("http_version", "1.1"), length):
                await _pass_body(request, endpoint, receive)
                await _wait_unless_gone(reply, receive)
            await _send(request, await asyncio.shield(reply), send)
            is_delivered = True
        except OSError:
            # Nobody reads this reply. But Starlette's middleware raises an error if there is none.
            if request.is_waiting:
                with suppress(OSError):
                    await _send(request, Reply(b"", status=CLIENT_GONE), send)
        finally:
            request.close(has_client_left=not is_delivered)


async def _pass_body(request: Request, endpoint: Endpoint, receive: Receive) -> None:
    try:
        message = await _next_piece(receive)
        if message.get("more_body"):  # most bodies come in one piece, and can do without a timer
            async with asyncio.timeout(request.limits.options.body_timeout):
                while message.get("more_body"):
                    endpoint.receive(request, message.get("body", b""), is_last=False)
                    if not request.is_waiting:
                        return
                    message = await _next_piece(receive)
    except TimeoutError:
        request.time_out()
    else:
        endpoint.receive(request, message.get("body", b""), is_last=True)


async def _next_piece(receive: Receive) -> Message:
    message = await receive()
    if message["type"] == "http.disconnect":
        raise ConnectionResetError
    return message


async def _wait_unless_gone(reply: asyncio.Future[Reply], receive: Receive) -> None:
    """After the body, `receive` tells of a client that leaves. A middleware may replay the body instead."""
    await asyncio.sleep(0)  # a small batch runs in this turn of the event loop, and then needs no timer
    if not reply.done():
        await asyncio.wait([reply], timeout=_QUICK_SECONDS)
    if reply.done():
        return
    leaving: asyncio.Future[Any] = asyncio.ensure_future(receive())
    try:
        await asyncio.wait([reply, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
    if not reply.done() and leaving.result()["type"] == "http.disconnect":
        raise ConnectionResetError


async def _send(request: Request, reply: Reply, send: Send) -> None:
    headers = [
        (b"content-type", reply.media_type),
        (b"content-length", b"%d" % len(reply.body)),
        (b"x-request-id", request.id),
        *reply.headers,
    ]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
