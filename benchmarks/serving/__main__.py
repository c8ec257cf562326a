"""dropneck beside other Python model servers, on the same encoder and in the same run.

python -m benchmarks.serving --chart docs/img/serving.png
"""

import argparse
import os
import statistics
import sys
import timeit
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving import dialects, report
from benchmarks.serving.contenders import CONTENDERS, Contender
from benchmarks.serving.dialects import Array, Dialect
from benchmarks.serving.encoders import ROWS, write_compress_model, write_select_model
from benchmarks.serving.load import WORKLOADS, Case, Timing, best, median
from benchmarks.serving.process import LOAD_CORE, Server
from dropneck import Model


@dataclass
class Entry:
    """One running server, frozen between its turns."""

    name: str
    server: Server
    cases: dict[str, Case]
    runs: dict[str, list[Timing]] = field(default_factory=lambda: defaultdict(list))

    def take_turn(self, seconds: int) -> None:
        self.server.thaw()
        for name, case in self.cases.items():
            self.runs[name].append(case.time(self.server, seconds))
            print(self.name, name, self.runs[name][-1], file=sys.stderr)
            case.check(self.server)  # which also lets the requests that wrk left behind finish
        self.server.freeze()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices={each.key for each in CONTENDERS[1:]}, help="these peers"
    )
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--rounds", type=int, default=5, help="in each, every server takes a turn")
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    dropneck, *peers = CONTENDERS
    contenders = [dropneck, *(each for each in peers if each.key in (options.only or [each.key]))]
    for contender in contenders:
        contender.install(options.environments)
    os.sched_setaffinity(0, [LOAD_CORE])
    with TemporaryDirectory() as folder, ExitStack() as servers:

        def start(contender: Contender, model: Path, setting: str, cases: dict[str, Case]) -> Entry:
            server = servers.enter_context(contender.serving(model, setting, options.environments))
            for case in cases.values():
                case.check(server)
            server.freeze()
            servers.callback(server.thaw)
            return Entry(f"{contender.name} ({setting})", server, cases)

        compress, select = (
            write_compress_model(Path(folder, "encoder")),
            write_select_model(Path(folder, "select")),
        )
        model = Model.load(compress)
        entries = {
            each.name: [
                start(each, compress, setting, _workloads(each, setting, model)) for setting in each.settings
            ]
            for each in contenders
        }
        row_forms = start(dropneck, select, "select", _row_forms(Model.load(select)))
        in_process = []
        # In rounds, so that a machine whose speed drifts treats every server alike.
        for _ in range(options.rounds):
            in_process.append(_in_process(model))
            for entry in [*(entry for settings in entries.values() for entry in settings), row_forms]:
                entry.take_turn(options.seconds)
    timings = {name: _best_of(settings) for name, settings in entries.items()}
    report.print_comparison(timings, statistics.median(in_process))
    report.print_row_forms(_best_of([row_forms]))
    if options.chart:
        report.draw(timings, options.chart)


def _best_of(settings: list[Entry]) -> dict[str, Timing]:
    return {
        name: best([median(entry.runs[name]) for entry in settings if name in entry.cases])
        for name in settings[0].cases
    }


def _workloads(contender: Contender, setting: str, model: Model) -> dict[str, Case]:
    cases = {}
    for name, workload in WORKLOADS.items():
        dialect = contender.binary if workload.is_binary else contender.json
        # Batching can only gain where there are many small requests to gather.
        if dialect and (name == "B" or "batching" not in setting):
            cases[name] = _case(model, dialect, ROWS[: workload.rows], workload.connections)
    return cases


def _row_forms(model: Model) -> dict[str, Case]:
    inputs = model.manifest.inputs
    full = _case(model, dialects.json_lists("/encode"), ROWS, WORKLOADS["C"].connections)
    kept = replace(full, rows=ROWS[:, inputs.kept_positions])
    return {
        "lists, full": full,
        "lists, kept": replace(kept, dialect=dialects.json_lists("/encode", columns=inputs.kept_names)),
        "objects, full": replace(full, dialect=dialects.json_objects("/encode", inputs.names)),
        "objects, kept": replace(kept, dialect=dialects.json_objects("/encode", inputs.kept_names)),
    }


def _case(model: Model, dialect: Dialect, rows: Array, connections: int) -> Case:
    quantiser = model.manifest.code.quantiser
    return Case(dialect, rows, model.encode(rows), 1.01 * quantiser.step if quantiser else 1e-5, connections)


def _in_process(model: Model) -> float:
    """Rows a second of onnxruntime alone, on one thread."""
    import onnxruntime as ort  # after dropneck, which turns its telemetry off

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    session = ort.InferenceSession(model.files["encoder.onnx"], settings)
    feed = {session.get_inputs()[0].name: ROWS}
    return 1000 * len(ROWS) / timeit.timeit(lambda: session.run(["codes"], feed), number=1000)


if __name__ == "__main__":
    main()
