"""Who may ask: the API key, and without one, a guard against web pages that reach for a local server."""

import hmac
import re
from functools import lru_cache

from dropneck.server.call import Call
from dropneck.server.failures import HostError, KeyNeededError, quote
from dropneck.server.options import ServeOptions
from dropneck.server.pages import PAGE_PATHS

OPEN_PATHS = PAGE_PATHS | {
    "/openapi.json",
    "/health/live",
    "/health/ready",
    "/v2/health/live",
    "/v2/health/ready",
}
"""These need no key, and hold no model's data."""

# Addresses and local names: nobody can register one of these and point it at us.
_NOT_A_DOMAIN = re.compile(r"[^.]*|[0-9.]+|\[.*\]|.*\.(localhost|internal)")


class Access:
    def __init__(self, options: ServeOptions) -> None:
        self._key = options.api_key.get_secret_value().encode() if options.api_key else None
        self._hosts = options.allowed_hosts
        self._checks_host = bool(self._hosts) or not options.allow_anonymous

    def check(self, call: Call) -> None:
        if call.scope["path"] in OPEN_PATHS:
            return
        if self._key is not None:
            scheme, _, token = call.headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._key):
                raise KeyNeededError("send the API key as `Authorization: Bearer KEY`")
        elif self._checks_host and (domain := _foreign_domain(call.headers.get(b"host", b""), self._hosts)):
            raise HostError(
                f"without an API key, this server does not answer as {quote(domain)}; "
                "set DROPNECK_API_KEY, or name the domain in --allowed-hosts"
            )


@lru_cache(maxsize=16)
def _foreign_domain(host: bytes, allowed: tuple[str, ...]) -> str | None:
    """A page can point its own domain at 127.0.0.1 (DNS rebinding), but cannot hide that domain from us."""
    name = re.sub(r":[0-9]*\Z", "", host.decode("latin-1").lower())
    return None if name in allowed or _NOT_A_DOMAIN.fullmatch(name) else name
