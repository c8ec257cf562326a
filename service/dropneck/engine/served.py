"""A model in service: how much work a job is for it, its health, and its metrics."""

from collections.abc import Iterator
from time import perf_counter, time
from typing import Any

from numpy.typing import NDArray

from dropneck.engine.drift import InputCounts, prediction_counts
from dropneck.engine.metrics import ModelMetrics
from dropneck.errors import DropneckError, InferenceError, RowError, WrongModelError
from dropneck.model import Plan, Runtime
from dropneck.model.preprocessing import Familiar

_MAX_FAILURES = 2  # consecutive ones; after more, the model counts as unhealthy
_WARM_UP_ROWS = 16
_GPU_WARM_UP_ROWS = 256  # a smaller batch would time the GPU's fixed cost, and not its speed
_BATCH_SECONDS = 0.25  # about the longest that one batch, or one chunk of a large job, should take
_MAX_PLANS = 64


class ServedModel:
    """Work is counted in the model's own unit: its blocks' cost, such as tokens, or else rows."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self.loaded_at = int(time())
        self.cache: dict[object, Any] = {}
        """Holds what a wire format derives from the model, so that it is freed with the model."""
        self._failures = 0
        self._output_bytes: dict[Plan, int] = {}
        self.seconds_per_work = self._best_time(_WARM_UP_ROWS)
        """The speed in a small batch, which decides whether a batch may run on the event loop."""
        in_large_batch = self.seconds_per_work
        if runtime.device != "cpu":
            in_large_batch = self._best_time(min(_GPU_WARM_UP_ROWS, runtime.most_rows))
        self.batch_work = max(1, int(_BATCH_SECONDS / in_large_batch))
        """The most work in one run."""
        if not runtime.preprocessor.has_costs:
            self.batch_work = min(self.batch_work, runtime.most_rows)
        self.metrics = metrics = ModelMetrics.for_version(runtime.name, runtime.model_id, user=self)
        self._batches = metrics.batch_rows.labels(*metrics.labels)
        self._input_counts = InputCounts(metrics, runtime.preprocessor)
        self._prediction_counts = prediction_counts(metrics, runtime.manifest.targets)

    def check_pin(self, model_id: str | None) -> None:
        """Refuse a request that asks for another model, even one that this one extends."""
        if model_id is not None and model_id != (own := self.runtime.model_id):
            raise WrongModelError(f"the model {self.name!r} has the model_id {own}, not {model_id[:80]!r}")

    def must_measure(self, plan: Plan) -> bool:
        """Whether it takes time to know a job's work, as texts must first be tokenised."""
        return self.runtime.preprocessor.has_costs and not plan.from_codes

    def measure(self, plan: Plan, array: NDArray[Any]) -> tuple[NDArray[Any], int]:
        """The array that `run` takes, and how much work it is."""
        if not self.must_measure(plan):
            return array, len(array) * self.runtime.predictions_a_row(plan)
        preprocessor = self.runtime.preprocessor
        measured = preprocessor.measure(array, plan.is_query)
        return measured, max(1, preprocessor.cost(measured))

    def chunks(self, plan: Plan, array: NDArray[Any], max_rows: int) -> Iterator[slice]:
        """The rows of each run of a large job. Only a single row may be more than `batch_work`."""
        step = max(1, min(max_rows, self.batch_work // self.runtime.predictions_a_row(plan)))
        if plan.from_codes:
            return (slice(start, start + step) for start in range(0, len(array), step))
        return self.runtime.preprocessor.batches(array, step, self.batch_work)

    def output_bytes(self, plan: Plan) -> int:
        """The size of one row's codes and predictions, in binary."""
        if (size := self._output_bytes.get(plan)) is None:
            if len(self._output_bytes) > _MAX_PLANS:  # clients make a new plan with each `interval`
                self._output_bytes = {}
            size = self._output_bytes[plan] = self.runtime.output_bytes(plan)
        return size

    def run(self, plan: Plan, array: NDArray[Any]) -> tuple[list[NDArray[Any]], Familiar]:
        runtime, familiar = self.runtime, None
        try:
            if not plan.from_codes:
                array, familiar = runtime.preprocessor.prepare(array, plan.is_query)
            outputs = runtime.run(plan, array)
        except InferenceError as error:
            if not isinstance(error, RowError):  # a row that overflows is the client's fault
                self._failures += 1
            raise
        self._failures = 0
        return outputs, familiar

    def count(self, plan: Plan, array: NDArray[Any], outputs: list[NDArray[Any]], familiar: Familiar) -> None:
        """Add one run to the metrics. This is separate from `run`, so that replies can be sent first."""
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
                self._time_example(_WARM_UP_ROWS)
            except DropneckError:
                return False
        return True

    def _best_time(self, rows: int) -> float:
        return min(self._time_example(rows) for _ in range(3))

    def _time_example(self, rows: int) -> float:
        """Run a batch of the model's example, and return the seconds that a unit of work took."""
        runtime = self.runtime
        array = runtime.preprocessor.example().repeat(rows, axis=0)
        start = perf_counter()
        self.run(runtime.plan("float", predicts=bool(runtime.heads)), array)
        return (perf_counter() - start) / (runtime.preprocessor.cost(array) or len(array))
