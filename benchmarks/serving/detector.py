"""What does the check for unfamiliar rows cost over HTTP? The same encoder is served with it and without.

python -m benchmarks.serving.detector
"""

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving.__main__ import start_settings
from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.encoders import write_compress_model
from benchmarks.serving.load import WORKLOADS, median
from benchmarks.serving.process import LOAD_CORE
from benchmarks.serving.turns import Servers, take_turns

ROUNDS = 9


def main() -> None:
    os.sched_setaffinity(0, [LOAD_CORE])
    with TemporaryDirectory() as folder, ExitStack() as stack:
        models = [write_compress_model(Path(folder, str(checks)), checks) for checks in (True, False)]
        entries = [start_settings(Servers(stack, Path()), CONTENDERS[0], model)[0] for model in models]
        for name, workload in WORKLOADS.items():
            take_turns([(entry, name) for entry in entries], ROUNDS)
            checked, plain = (median(entry.runs[name]).rows_per_second for entry in entries)
            print(f"{workload.title}: {1 - checked / plain:.1%} of the speed")


if __name__ == "__main__":
    main()
