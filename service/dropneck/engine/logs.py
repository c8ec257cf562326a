"""One line an event, on stderr: JSON for machines, and plain text on a terminal. Never a client's data."""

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


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    log.log(level, name, extra={"fields": fields})


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Take over the process's logging."""
    handler = _NonBlockingHandler(sys.stderr.fileno())
    handler.setFormatter(_TextFormatter() if sys.stderr.isatty() else _JsonFormatter())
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
                while line:  # not through `sys.stderr`, whose lock the interpreter needs in order to exit
                    line = line[os.write(self._descriptor, line) :]
            if line:
                metrics.dropped_log_lines.inc()


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = (f"{name}={value!r}" for name, value in getattr(record, "fields", {}).items())
        return "  ".join([self.formatTime(record, "%H:%M:%S"), record.message, *fields])
