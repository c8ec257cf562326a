"""A served model, used as a loaded one is.

`calls` decides what to send and what the replies mean, and `exchange` how a request is retried and refused.
Both are generators that never wait. `drivers` runs them, either blocking or under asyncio.
"""

from dropneck.errors import MissingExtraError

try:
    from dropneck.client.drivers import AsyncClient, Client
except ModuleNotFoundError as error:
    if error.name != "httpx":
        raise
    raise MissingExtraError("client") from None

__all__ = ["AsyncClient", "Client"]
