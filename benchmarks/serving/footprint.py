"""How soon `dropneck serve` answers, and what it costs while idle, with the demos on one core.

python -m benchmarks.serving.footprint
"""

import statistics
import time

import httpx

from benchmarks.serving.process import dropneck_command, free_port, running

_STARTS = 5
_IDLE_SECONDS = 2


def main() -> None:
    with httpx.Client() as client:
        seconds, megabytes, share = zip(*(_start(client) for _ in range(_STARTS)), strict=True)
    print(f"First answer {statistics.median(seconds):.2f} s after the start (median of {_STARTS})")
    print(f"Idle: {max(megabytes):.0f} MB resident, {statistics.mean(share):.2%} of a core")


def _start(client: httpx.Client) -> tuple[float, float, float]:
    port, start = free_port(), time.perf_counter()
    with running(dropneck_command(None, port), port) as server:
        client.post(
            f"{server.url}/predict", json={"model": "digits", "inputs": [[0] * 64]}
        ).raise_for_status()
        seconds = time.perf_counter() - start
        share = server.idle_share(_IDLE_SECONDS)
        return seconds, server.megabytes(), share


if __name__ == "__main__":
    main()
