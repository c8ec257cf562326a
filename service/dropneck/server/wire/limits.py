"""The limits on rows and values, which every wire format checks before it converts any."""

import numpy as np

from dropneck.server.call import Call
from dropneck.server.failures import TooLargeError

_MOST_JSON_VALUES = 4_000_000


def admit_rows(call: Call, rows: int, most: int) -> None:
    if rows > most:
        raise TooLargeError(
            f"a request holds at most {most:,} rows, and this has {rows:,}; send fewer at a time, "
            "or raise the server's --max-rows"
        )
    call.rows = rows


def admit_values(text: bytes) -> None:
    """A parser's time and memory go by values, not bytes, and it holds the GIL throughout."""
    if len(text) <= 2 * _MOST_JSON_VALUES:
        return
    letters = np.frombuffer(text, np.uint8)
    if sum(np.count_nonzero(letters == mark) for mark in b",[{") > _MOST_JSON_VALUES:
        raise TooLargeError(
            f"a JSON body holds at most about {_MOST_JSON_VALUES:,} values; send fewer rows, or use .npy"
        )
