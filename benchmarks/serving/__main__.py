"""dropneck beside other Python model servers, on the same encoder and in the same run.

python -m benchmarks.serving --chart docs/img/serving.png
"""

import argparse
import os
import statistics
import timeit
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving import dialects, report
from benchmarks.serving.contenders import CONTENDERS, Contender
from benchmarks.serving.dialects import Dialect
from benchmarks.serving.encoders import ROWS, write_compress_model, write_select_model
from benchmarks.serving.load import WORKLOADS, Case, Timing, Workload, best, median
from benchmarks.serving.process import LOAD_CORE
from benchmarks.serving.turns import Entry, Servers, take_turns
from dropneck import Model


def main() -> None:
    options = _parse_arguments()
    dropneck, *peers = CONTENDERS
    contenders = [dropneck, *(each for each in peers if each.key in (options.only or [each.key]))]
    for contender in contenders:
        contender.install(options.environments)
    os.sched_setaffinity(0, [LOAD_CORE])
    with TemporaryDirectory() as folder, ExitStack() as stack:
        compress = write_compress_model(Path(folder, "encoder"))
        select = write_select_model(Path(folder, "select"))
        servers = Servers(stack, options.environments)
        entries = {each.name: start_settings(servers, each, compress) for each in contenders}
        everyone = [entry for settings in entries.values() for entry in settings]
        for name in WORKLOADS:
            take_turns([(entry, name) for entry in everyone if name in entry.cases], options.rounds)
        in_process = statistics.median(_in_process(Model.load(compress)) for _ in range(options.rounds))
        row_forms = servers.start(dropneck, select, "select", _row_forms(Model.load(select)))
        take_turns([(row_forms, name) for name in row_forms.cases], options.rounds)
    timings = {name: _best_of(settings) for name, settings in entries.items()}
    report.print_comparison(timings, in_process)
    report.print_row_forms(_best_of([row_forms]))
    if options.chart:
        report.draw(timings, options.chart)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices={each.key for each in CONTENDERS[1:]}, help="peers")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each server; the median counts")
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--chart", type=Path)
    return parser.parse_args()


def start_settings(servers: Servers, contender: Contender, folder: Path) -> list[Entry]:
    model = Model.load(folder)
    return [
        servers.start(contender, folder, setting, _workloads(contender, setting, model))
        for setting in contender.settings
    ]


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
            cases[name] = _case(model, dialect, workload)
    return cases


def _row_forms(model: Model) -> dict[str, Case]:
    inputs = model.manifest.inputs
    full = _case(model, dialects.json_lists("/encode"), replace(WORKLOADS["C"], seconds=1))
    kept = replace(full, rows=ROWS[:, inputs.kept_positions])
    return {
        "lists, full": full,
        "lists, kept": replace(kept, dialect=dialects.json_lists("/encode", columns=inputs.kept_names)),
        "objects, full": replace(full, dialect=dialects.json_objects("/encode", inputs.names)),
        "objects, kept": replace(kept, dialect=dialects.json_objects("/encode", inputs.kept_names)),
    }


def _case(model: Model, dialect: Dialect, workload: Workload) -> Case:
    quantiser = model.manifest.code.quantiser
    return Case(dialect, ROWS, model.encode(ROWS), 1.01 * quantiser.step if quantiser else 1e-5, workload)


def _in_process(model: Model) -> float:
    """Rows a second of onnxruntime alone, on one thread."""
    import onnxruntime as ort  # after dropneck, which turns its telemetry off

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    session = ort.InferenceSession(model.files["encoder.onnx"], settings)
    rows = ROWS[: WORKLOADS["D"].rows]
    feed = {session.get_inputs()[0].name: rows}
    return 1000 * len(rows) / timeit.timeit(lambda: session.run(["codes"], feed), number=1000)


if __name__ == "__main__":
    main()
