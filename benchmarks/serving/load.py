"""Workloads, and one timed run of one of them through wrk."""

import json
import statistics
import subprocess
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import numpy as np

from benchmarks.serving.dialects import Array, Dialect
from benchmarks.serving.process import LOAD_CORE, Server

_SCRIPT = Path(__file__).with_name("post.lua")


@dataclass(frozen=True)
class Workload:
    title: str
    rows: int
    connections: int
    is_binary: bool = False
    seconds: int = 1
    """Of one turn. Longer where requests are slow, since those in flight at the end do not count."""


WORKLOADS = {
    "A": Workload("1 row, 1 connection", 1, 1),
    "B": Workload("1 row, 32 connections", 1, 32),
    "C": Workload("256 rows of JSON", 256, 4, seconds=3),
    "D": Workload("256 rows in binary", 256, 4, is_binary=True),
}


@dataclass(frozen=True)
class Timing:
    rows_per_second: float
    p50_ms: float
    p99_ms: float
    failed: int


@dataclass(frozen=True)
class Case:
    """Each request takes the next `workload.rows` of `rows`, and starts again from the first at the end.

    `codes` are right for `rows` to within `tolerance`, since a value on a boundary may move one level.
    """

    dialect: Dialect
    rows: Array
    codes: Array
    tolerance: float
    workload: Workload

    @cached_property
    def bodies(self) -> list[bytes]:
        size = self.workload.rows
        return [self.dialect.write(self.rows[at : at + size]) for at in range(0, len(self.rows), size)]

    def check(self, server: Server) -> int:
        """Check the reply to the first body, and return its length.

        It tries again for a while, since some peers listen before they are ready.
        """
        dialect, body, expected = self.dialect, self.bodies[0], self.codes[: self.workload.rows]
        accept = dialect.media_type if dialect.media_type == "application/x-npy" else "*/*"
        headers = {"content-type": dialect.media_type, "accept": accept}
        for _ in range(100):
            reply = httpx.post(server.url + dialect.path, content=body, headers=headers, timeout=60)
            if reply.status_code not in (404, 408, 503):
                break
            time.sleep(0.2)
        codes = dialect.read(reply.raise_for_status().content).reshape(expected.shape)
        np.testing.assert_allclose(codes, expected, rtol=0, atol=self.tolerance)
        return len(reply.content)

    def time(self, server: Server) -> Timing:
        url = server.url + self.dialect.path
        return run_wrk(url, self.bodies, self.dialect.media_type, self.check(server), self.workload)


def run_wrk(url: str, bodies: list[bytes], media_type: str, reply_bytes: int, workload: Workload) -> Timing:
    """Send the `bodies` in turn, each time with a new trace id."""
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"".join(b"%d\n%b" % (len(body), body) for body in bodies))
        load = [f"-c{workload.connections}", f"-d{workload.seconds}s"]
        wrk = ["wrk", "-t1", *load, "--timeout", "10s", "-s", str(_SCRIPT)]
        command = ["taskset", "-c", str(LOAD_CORE), *wrk, url, "--", file.name, media_type, str(reply_bytes)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    found = json.loads(output.splitlines()[-1])
    return Timing(found.pop("per_second") * workload.rows, **found)


def median(timings: list[Timing]) -> Timing:
    return Timing(
        statistics.median(each.rows_per_second for each in timings),
        statistics.median(each.p50_ms for each in timings),
        statistics.median(each.p99_ms for each in timings),
        sum(each.failed for each in timings),
    )


def best(settings: list[Timing]) -> Timing:
    """Each figure at whichever of a server's settings was best for it, among those that failed no request."""
    timings = [each for each in settings if not each.failed] or settings
    return Timing(
        max(each.rows_per_second for each in timings),
        min(each.p50_ms for each in timings),
        min(each.p99_ms for each in timings),
        sum(each.failed for each in timings),
    )
