"""The limit on rows, which every wire format checks before it converts any."""

from dropneck.server.call import Call
from dropneck.server.failures import TooLargeError


def admit_rows(call: Call, rows: int, most: int) -> None:
    if rows > most:
        raise TooLargeError(
            f"a request holds at most {most:,} rows, and this has {rows:,}; send fewer at a time, "
            "or raise the server's --max-rows"
        )
    call.rows = rows
