"""The two clients. Each only sends the requests of `Calls`, and waits when that says so."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import httpx

from dropneck.client.calls import Calls
from dropneck.client.exchange import Steps, T
from dropneck.errors import OptionError

P = ParamSpec("P")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

_CONNECT_SECONDS = 10


class _Base(Generic[Http]):
    _kind: type[Http]

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        model: str | None = None,
        *,
        timeout: float | httpx.Timeout | None = 300,
        retries: int = 5,
        **options: Any,
    ) -> None:
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise OptionError(
                "the server's address starts with http:// or https://, as http://localhost:8000 does"
            )
        if isinstance(timeout, int | float) and timeout > 0:
            timeout = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        if not isinstance(timeout, httpx.Timeout | None):
            raise OptionError(
                "`timeout` is a number of seconds above 0, an httpx.Timeout, or None for no limit"
            )
        if not (
            isinstance(api_key, str | None) and isinstance(model, str | None) and isinstance(retries, int)
        ):
            raise OptionError("`api_key` and `model` are text, and `retries` is a whole number")
        try:
            self._http: Http = self._kind(base_url=address, timeout=timeout, **options)
        except TypeError as error:
            raise OptionError(f"httpx does not take these options: {error}") from error
        if api_key:
            if not (key := api_key.strip()).isprintable():  # httpx would quote it in its own error
                raise OptionError("the API key holds a line break or another control character")
            self._http.headers.update({b"authorization": f"Bearer {key}".encode()})
        self._calls = Calls(self._http, model, retries)


def _blocking(call: Callable[Concatenate[Calls, P], Steps[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(call)
    def run(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = call(client._calls, *args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    reply = client._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
                except httpx.RequestError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    return run


def _awaitable(
    call: Callable[Concatenate[Calls, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def run(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = call(client._calls, *args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    reply = await (
                        client._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step)
                    )
                except httpx.RequestError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    return run


class Client(_Base[httpx.Client]):
    """A model on a server, with the `encode`, `predict`, `decode` and `info` of `Model`.

    `model` is its name on the server, and `timeout` is in seconds for each request. Other keywords, such as
    `verify=` or `proxy=`, go to httpx. Several threads may share one client.
    """

    _kind = httpx.Client

    encode, predict, decode = _blocking(Calls.encode), _blocking(Calls.predict), _blocking(Calls.decode)
    info = property(_blocking(Calls.info))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client` for asyncio. Its methods are awaited, and so is `info`."""

    _kind = httpx.AsyncClient

    encode, predict, decode = _awaitable(Calls.encode), _awaitable(Calls.predict), _awaitable(Calls.decode)
    info = property(_awaitable(Calls.info))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
