"""A model in service: its speed, its health and its metrics."""

import time
from typing import Any

from numpy.typing import NDArray

from dropneck.engine import metrics
from dropneck.engine.drift import InputCounts, prediction_counts
from dropneck.errors import DropneckError, InferenceError, RowError
from dropneck.model import Plan, Runtime
from dropneck.model.preprocessing import Familiar
from dropneck.model.text import token_count

_MAX_FAILURES = 2  # in a row, before the model counts as unhealthy
_WARM_UP_ROWS = 16
_MAX_PLANS = 64


class ServedModel:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = name = runtime.name
        self.loaded_at = int(time.time())
        self.cache: dict[type, Any] = {}
        """For what a wire format derives from the model, so that it goes when the model does."""
        self._failures = 0
        self._output_bytes: dict[Plan, int] = {}
        self._batches = metrics.batch_rows.labels(name)
        self._input_counts, self._prediction_counts = InputCounts(runtime), prediction_counts(runtime)
        self.seconds_per_step = min(self._time_example() for _ in range(3))
        """For one row, or for one token of a text."""

    def output_bytes(self, plan: Plan) -> int:
        """Of one row's codes and predictions, in binary."""
        if (size := self._output_bytes.get(plan)) is None:
            if len(self._output_bytes) > _MAX_PLANS:  # each level of interval makes another
                self._output_bytes = {}
            code, heads = self.runtime.code, self.runtime.heads if plan.predicts else ()
            sizes = [code.width(each, plan.bytes) * (4 if each == "float" else 1) for each in plan.formats]
            for head in heads:
                label = max((len(str(each)) for each in head.classes or ()), default=4)
                sizes += [4 * head.width, label * (1 + min(plan.options.top_k or 0, head.width))]
                sizes += [16] * (head.kind == "regress" and plan.options.interval is not None)
            size = self._output_bytes[plan] = sum(sizes)
        return size

    def run(self, plan: Plan, array: NDArray[Any]) -> tuple[list[NDArray[Any]], Familiar]:
        runtime, familiar = self.runtime, None
        try:
            if not plan.from_codes:
                array, familiar = runtime.preprocessor.prepare(array, plan.is_query)
            outputs = runtime.run(plan, array)
        except InferenceError as error:
            self._failures += not isinstance(error, RowError)
            raise
        self._failures = 0
        return outputs, familiar

    def count(self, plan: Plan, array: NDArray[Any], outputs: list[NDArray[Any]], familiar: Familiar) -> None:
        """Add one run to the metrics. It is apart from `run`, so that replies need not wait for it."""
        self._batches.observe(len(array))
        if not plan.from_codes:
            self._input_counts.add(array, familiar)
        if plan.predicts:
            for counts, own in zip(self._prediction_counts, outputs[len(plan.formats) :], strict=False):
                counts.add(own)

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
        array = runtime.preprocessor.example().repeat(_WARM_UP_ROWS, axis=0)
        start = time.perf_counter()
        self.run(runtime.plan("float", predicts=bool(runtime.heads)), array)
        return (time.perf_counter() - start) / (token_count(array) or len(array))
