"""dropneck beside other Python model servers, on the same encoder and in the same run.

python -m benchmarks.serving --chart docs/img/serving.png
"""

import argparse
import dataclasses
import os
import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.serving import dialects, report
from benchmarks.serving.contenders import CONTENDERS, DROPNECK, Contender
from benchmarks.serving.dialects import Array, Dialect
from benchmarks.serving.encoders import ROWS, write_compress_model, write_select_model
from benchmarks.serving.load import WORKLOADS, Case, Timing, best, median
from benchmarks.serving.process import LOAD_CORE, Server
from dropneck import Model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[each.key for each in CONTENDERS])
    parser.add_argument("--seconds", type=int, default=3, help="of each run")
    parser.add_argument("--runs", type=int, default=3, help="of each workload; the median counts")
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    contenders = [each for each in CONTENDERS if each.key in (options.only or [each.key])]
    for contender in contenders:
        contender.install(options.environments)
    with TemporaryDirectory() as folder:
        compress, select = (
            write_compress_model(Path(folder, "encoder")),
            write_select_model(Path(folder, "select")),
        )
        os.sched_setaffinity(0, [LOAD_CORE])
        timings = {each.name: _best_settings(each, compress, options) for each in contenders}
        report.print_comparison(timings, _in_process(Model.load(compress)))
        if DROPNECK in timings:
            report.print_row_forms(_row_forms(select, options))
    if options.chart:
        report.draw(timings, options.chart)


def _best_settings(contender: Contender, folder: Path, options: argparse.Namespace) -> dict[str, Timing]:
    model = Model.load(folder)
    found: dict[str, list[Timing]] = {}
    for setting in contender.settings:
        with contender.serving(folder, setting, options.environments) as server:
            for name, workload in WORKLOADS.items():
                dialect = contender.binary if workload.is_binary else contender.json
                # Batching can only gain where there are many small requests to gather.
                if dialect and (setting == "plain" or name == "B"):
                    rows = ROWS[: workload.rows]
                    timing = _time(_case(model, dialect, rows, workload.connections), server, options)
                    print(contender.name, setting, name, timing, file=sys.stderr)
                    found.setdefault(name, []).append(timing)
    return {name: best(timings) for name, timings in found.items()}


def _row_forms(folder: Path, options: argparse.Namespace) -> dict[str, Timing]:
    model = Model.load(folder)
    inputs = model.manifest.inputs
    kept_forms = {
        "kept columns, as lists with `columns`": dialects.json_lists("/encode", columns=inputs.kept_names),
        "kept columns, as objects": dialects.json_objects("/encode", inputs.kept_names),
    }
    full = _case(model, dialects.json_lists("/encode"), ROWS, WORKLOADS["C"].connections)
    cases = {
        "full rows, as lists": full,
        "full rows, as objects": dataclasses.replace(
            full, dialect=dialects.json_objects("/encode", inputs.names)
        ),
    }
    for form, dialect in kept_forms.items():
        cases[form] = dataclasses.replace(full, dialect=dialect, rows=ROWS[:, inputs.kept_positions])
    with CONTENDERS[0].serving(folder, "plain", options.environments) as server:
        return {form: _time(case, server, options) for form, case in cases.items()}


def _case(model: Model, dialect: Dialect, rows: Array, connections: int) -> Case:
    quantiser = model.manifest.code.quantiser
    return Case(dialect, rows, model.encode(rows), 1.01 * quantiser.step if quantiser else 1e-5, connections)


def _time(case: Case, server: Server, options: argparse.Namespace) -> Timing:
    case.time(server, 1)  # to warm up
    timing = median([case.time(server, options.seconds) for _ in range(options.runs)])
    case.check(server)
    return timing


def _in_process(model: Model) -> float:
    """Rows a second of onnxruntime alone, on one thread."""
    import onnxruntime as ort  # after dropneck, which turns its telemetry off

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    session = ort.InferenceSession(model.files["encoder.onnx"], settings)
    feed = {session.get_inputs()[0].name: ROWS}
    seconds = timeit.repeat(lambda: session.run(["codes"], feed), number=200, repeat=5)
    return 200 * len(ROWS) / float(np.median(seconds))


if __name__ == "__main__":
    main()
