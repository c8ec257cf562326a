"""One worker against two, and what a request costs in processor time, from which to size a deployment.

python -m benchmarks.scaling
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving import dialects
from benchmarks.serving.encoders import ROWS, write_compress_model
from benchmarks.serving.load import WORKLOADS, Case, Workload
from benchmarks.serving.process import LOAD_CORE, SERVER_CORE, Server, dropneck_command, free_port, running
from dropneck import Model

_CONNECTIONS = 32  # a connection stays with one worker, so a few would be shared out unevenly
_SETTLE_SECONDS = 3  # the port opens when the first worker is ready


@dataclass(frozen=True)
class Run:
    requests_per_second: float
    cores: float
    """Processor seconds a second, in the server's whole process tree."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--runs", type=int, default=3, help="of each workload; the median counts")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = write_compress_model(Path(scratch, "encoder"))
        model = Model.load(folder)
        servers = {workers: _start(folder, workers, stack) for workers in (1, 2)}
        time.sleep(_SETTLE_SECONDS)
        print("| Workload | Workers | Requests/s | Against one | Cores used | Core time a request, ms |")
        print("|---|---|---|---|---|---|")
        for workload in (WORKLOADS[name] for name in "BCD"):
            case = _case(model, replace(workload, connections=_CONNECTIONS, seconds=options.seconds))
            rounds = [[_run(case, each) for each in servers.values()] for _ in range(options.runs)]
            _print_rows(workload, dict(zip(servers, zip(*rounds, strict=True), strict=True)))
        for workers, server in servers.items():
            print(f"Memory with {workers} worker(s): {server.megabytes():.0f} MB")


def _start(folder: Path, workers: int, stack: ExitStack) -> Server:
    """On the server's core and the load's, since two workers need both."""
    port = free_port()
    command = [*dropneck_command(folder, port), f"--workers={workers}", "--threads=1"]
    return stack.enter_context(running(["taskset", "-c", f"{SERVER_CORE},{LOAD_CORE}", *command], port))


def _case(model: Model, workload: Workload) -> Case:
    dialect = dialects.npy("/encode") if workload.is_binary else dialects.json_lists("/encode")
    return Case(dialect, ROWS, model.encode(ROWS), 1.01 * model.manifest.code.quantiser.step, workload)


def _run(case: Case, server: Server) -> Run:
    before = _processor_seconds(server)
    timing = case.time(server)
    if timing.failed:
        raise RuntimeError(f"{timing.failed} requests failed")
    used = _processor_seconds(server) - before
    return Run(timing.rows_per_second / case.workload.rows, used / case.workload.seconds)


def _processor_seconds(server: Server) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in server.tree)


def _print_rows(workload: Workload, runs: dict[int, tuple[Run, ...]]) -> None:
    rates = {workers: statistics.median(run.requests_per_second for run in runs[workers]) for workers in runs}
    for workers, rate in rates.items():
        cores = statistics.median(run.cores for run in runs[workers])
        figures = f"{rate:,.0f} | {rate / rates[1]:.2f}× | {cores:.2f} | {1000 * cores / rate:.3g}"
        print(f"| {workload.title} | {workers} | {figures} |")


if __name__ == "__main__":
    main()
