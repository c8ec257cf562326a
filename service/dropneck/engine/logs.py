"""The log: one line for each event, as JSON or, on a terminal, as text. It never holds a client's data."""

import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from dropneck.engine import metrics

_MAX_WAITING_LINES = 4096
_FLUSH_SECONDS = 1.0

log = logging.getLogger("dropneck")


def event(
    name: str, level: int = logging.INFO, error: BaseException | None = None, /, **fields: object
) -> None:
    """The message spells out the fields, so that the handlers of an enclosing application show them too."""
    if log.isEnabledFor(level):
        message = "  ".join([name, *(f"{key}={value!r}" for key, value in fields.items())])
        log.log(level, message, exc_info=error, extra={"event": name, "fields": fields})


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Take over the process's logging."""
    handler = _NonBlockingHandler(sys.stderr.fileno())
    text = logging.Formatter("%(asctime)s  %(message)s", "%H:%M:%S")
    handler.setFormatter(text if sys.stderr.isatty() else _JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        handler.finish()


class _NonBlockingHandler(logging.Handler):
    """A thread does the writing, since a write to a pipe that nobody reads never returns."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < _MAX_WAITING_LINES:
            self._lines.put(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        else:
            metrics.dropped_log_lines.inc()

    def finish(self) -> None:
        self._lines.put(b"")
        self._writer.join(_FLUSH_SECONDS)

    def _write_lines(self) -> None:
        while line := self._lines.get():
            with suppress(OSError):
                # A write through `sys.stderr` would hold its lock, which the interpreter needs to exit.
                while line:
                    line = line[os.write(self._descriptor, line) :]
            if line:
                metrics.dropped_log_lines.inc()


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", None) or record.getMessage(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
