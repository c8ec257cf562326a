"""Why a request is refused, and the one place where errors become HTTP statuses."""

from collections.abc import Mapping

from dropneck.engine.repository import UnknownModelError
from dropneck.engine.scheduler import OverloadError
from dropneck.errors import DropneckError, InferenceError, OptionError, RowError, WrongModelError


class BodyError(DropneckError):
    """The body cannot be read as the format that it claims."""


class KeyNeededError(DropneckError):
    def __init__(self) -> None:
        super().__init__("the API key is absent or wrong; send it as `Authorization: Bearer KEY`")


class HostError(DropneckError):
    """The request names a domain that is not this server's."""

    def __init__(self, domain: str) -> None:
        super().__init__(
            f"without an API key, this server does not answer as {quote(domain)}; "
            "set DROPNECK_API_KEY, or name the domain in --allowed-hosts"
        )


class UnknownRouteError(DropneckError):
    """There is no such path, or nothing there."""


class MethodError(DropneckError):
    """The path exists, with other methods."""

    def __init__(self, allowed: str) -> None:
        super().__init__(f"this path takes {allowed}")
        self.allowed = allowed


class SlowClientError(DropneckError):
    """The body did not arrive in time."""


class TooLargeError(DropneckError):
    """The request is past a stated limit."""


class EncodingError(DropneckError):
    def __init__(self) -> None:
        super().__init__("the Content-Encoding may be gzip or deflate")


STATUSES: Mapping[type[Exception], tuple[int, str]] = {
    BodyError: (400, "unreadable_body"),
    KeyNeededError: (401, "unauthorized"),
    HostError: (403, "forbidden_host"),
    UnknownModelError: (404, "unknown_model"),
    UnknownRouteError: (404, "not_found"),
    MethodError: (405, "method_not_allowed"),
    SlowClientError: (408, "timeout"),
    WrongModelError: (409, "wrong_model_id"),
    TooLargeError: (413, "too_large"),
    EncodingError: (415, "unsupported_encoding"),
    RowError: (422, "bad_rows"),
    OptionError: (422, "bad_option"),
    InferenceError: (500, "inference_failed"),
    Exception: (500, "internal_error"),
    OverloadError: (503, "overloaded"),
}


def status_of(error: Exception) -> tuple[int, str]:
    """The status, and the `code` in the reply."""
    return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)


def quote(text: str) -> str:
    """Quote text from a request, cut to a length that suits an error message."""
    return repr(text[:80])
