"""A model in service: its speed, its health and its metrics."""

import time
from typing import Any

from numpy.typing import NDArray

from dropneck.engine import metrics
from dropneck.errors import DropneckError, InferenceError, RowError
from dropneck.model import Plan, Runtime
from dropneck.model.preprocessing import Array

_MAX_FAILURES = 2  # in a row, before the model counts as unhealthy
_WARM_UP_ROWS = 16
_MAX_PLANS = 64
_DRIFT_SAMPLE_CELLS = 16_384


class ServedModel:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = name = runtime.name
        self.cache: dict[type, Any] = {}
        """For what a wire format derives from the model, so that it goes when the model does."""
        self._failures = 0
        self._output_bytes: dict[Plan, int] = {}
        self._batches = metrics.batch_rows.labels(name)
        self._cells = metrics.input_cells.labels(name)
        self._drift = [metrics.drift_cells.labels(name, kind) for kind in ("gap", "unseen", "outside")]
        self.seconds_per_row = min(self._time_example() for _ in range(3)) / _WARM_UP_ROWS

    def output_bytes(self, plan: Plan) -> int:
        """Of one row's codes and predictions, in binary."""
        if (size := self._output_bytes.get(plan)) is None:
            if len(self._output_bytes) > _MAX_PLANS:  # each level of interval makes another
                self._output_bytes = {}
            code, heads = self.runtime.code, self.runtime.heads if plan.predicts else ()
            sizes = [code.width(each, plan.bytes) * (4 if each == "float" else 1) for each in plan.formats]
            for head in heads:
                sizes += [4 * head.width, max((len(str(each)) for each in head.classes or ()), default=4)]
                sizes += [16] * (head.kind == "regress" and plan.options.interval is not None)
            size = self._output_bytes[plan] = sum(sizes)
        return size

    def run(self, plan: Plan, array: Array) -> list[NDArray[Any]]:
        try:
            outputs = self.runtime.run(plan, array)
        except InferenceError as error:
            self._failures += not isinstance(error, RowError)
            raise
        self._failures = 0
        return outputs

    def count(self, plan: Plan, array: Array) -> None:
        """Add one run to the metrics. It is apart from `run`, so that replies need not wait for it."""
        self._batches.observe(len(array))
        if plan.from_codes:
            return
        self._cells.inc(array.size)
        inputs = self.runtime.inputs
        # Tables are counted exactly. Arrays can be very wide, so a sample of their rows stands for all.
        sample = array[:: 1 + array.size // _DRIFT_SAMPLE_CELLS] if inputs.source == "array" else array
        drift = inputs.drift(sample)
        for counter, cells in zip(self._drift, (drift.gaps, drift.unseen, drift.outside), strict=True):
            if cells:
                counter.inc(cells * len(array) / len(sample))

    def is_healthy(self) -> bool:
        """An unhealthy model gets no traffic that could show its recovery, so it is tried on its example."""
        if self._failures > _MAX_FAILURES:
            try:
                self._time_example()
            except DropneckError:
                return False
        return True

    def _time_example(self) -> float:
        runtime = self.runtime
        array = runtime.inputs.read([runtime.inputs.example()]).repeat(_WARM_UP_ROWS, axis=0)
        start = time.perf_counter()
        self.run(runtime.plan("float", predicts=bool(runtime.heads)), array)
        return time.perf_counter() - start
