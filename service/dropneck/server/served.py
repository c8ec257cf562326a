"""A model in service: running it in chunks, and keeping its metrics and health."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DropneckError, InferenceError, RowError, WrongModelError
from dropneck.model import Plan as RuntimePlan
from dropneck.model import Runtime
from dropneck.model.preprocessing import Array
from dropneck.server import metrics
from dropneck.server.call import Reply
from dropneck.server.failures import quote
from dropneck.server.wire.json_rows import RowReader

Output = Literal["float", "packed", "decoded"]
Results = list[NDArray[Any]]
"""One array for each output of a plan, with one row for each row of the tensor."""

_FAILURES_TOLERATED = 2
_WARM_UP_ROWS = 16
_DRIFT_SAMPLE_CELLS = 16_384
_LONGEST_ON_LOOP = 0.005  # seconds; a hand-over to a thread and back costs about 0.0002


class Plan(NamedTuple):
    """What to compute. Requests with equal plans for one model can share a batch."""

    outputs: tuple[Output, ...]
    bytes: int | None = None
    from_codes: bool = False


class Served:
    def __init__(self, model: Runtime, batch_rows: int) -> None:
        self.model = model
        self.name = name = model.name
        self.inputs = model.manifest.inputs
        self.code = model.manifest.code
        self.reader = RowReader(self.inputs)
        self._batch_rows = batch_rows
        self._failures = 0
        self._batches = metrics.batch_rows.labels(name)
        self._cells = metrics.input_cells.labels(name)
        self._drift = [metrics.drift_cells.labels(name, kind) for kind in ("gap", "unseen", "outside")]
        self.seconds_per_row = min(self._run_example() for _ in range(3)) / _WARM_UP_ROWS

    def check_id(self, model_id: str | None) -> None:
        if model_id is not None and model_id != self.model.model_id:
            raise WrongModelError(
                f"the model {self.name!r} has the model_id {self.model.model_id}, not {quote(model_id)}; "
                "codes mean something only to the model that made them"
            )

    def plan(self, outputs: tuple[Output, ...], bytes: int | None, from_codes: bool = False) -> Plan:
        """Refuse what this model cannot compute, before it reaches the queue."""
        self._runtime_plan(Plan(outputs, bytes, from_codes))
        return Plan(outputs, bytes, from_codes)

    def is_quick(self, rows: int) -> bool:
        """Whether so many rows may run on the event loop."""
        return rows * self.seconds_per_row <= _LONGEST_ON_LOOP

    def run(self, plan: Plan, tensor: Array) -> Results:
        """In chunks, since onnxruntime keeps the memory of the largest batch that it has seen."""
        chunks = []
        for start in range(0, len(tensor), self._batch_rows):
            chunk = tensor[start : start + self._batch_rows]
            try:
                chunks.append(self.run_batch(plan, chunk))
            except RowError as error:
                raise RowError(error.problem, start + (error.row or 0), error.column) from None
            self.count(plan, chunk)
        return (
            chunks[0] if len(chunks) == 1 else [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        )

    def run_batch(self, plan: Plan, tensor: Array) -> Results:
        """One run, which the caller has to `count`."""
        try:
            results = self._compute(plan, tensor)
        except InferenceError as error:
            self._failures += not isinstance(error, RowError)
            raise
        self._failures = 0
        return results

    def count(self, plan: Plan, tensor: Array) -> None:
        self._batches.observe(len(tensor))
        if plan.from_codes:
            return
        self._cells.inc(tensor.size)
        # A table's gaps and categories must never be missed. An array has neither, and can be very wide.
        step = 1 + tensor.size // _DRIFT_SAMPLE_CELLS if self.inputs.source == "array" else 1
        sample = tensor[::step]
        drift = self.inputs.drift(sample)
        for counter, cells in zip(self._drift, (drift.gaps, drift.unseen, drift.outside), strict=True):
            if cells:
                counter.inc(cells * len(tensor) / len(sample))

    def is_healthy(self) -> bool:
        """A failing model gets no traffic to recover by, so it is tried on its own example."""
        if self._failures > _FAILURES_TOLERATED:
            try:
                self._run_example()
            except DropneckError:
                return False
            self._failures = 0
        return True

    def _runtime_plan(self, plan: Plan) -> RuntimePlan:
        formats = (output for output in plan.outputs if output != "decoded")
        return self.model.plan(
            *formats, predicts="decoded" in plan.outputs, bytes=plan.bytes, from_codes=plan.from_codes
        )

    def _compute(self, plan: Plan, tensor: NDArray[Any]) -> Results:
        steps = self._runtime_plan(plan)
        found = dict(zip((*steps.formats, "decoded"), self.model.run(steps, tensor), strict=False))
        return [found[output] for output in plan.outputs]

    def _run_example(self) -> float:
        tensor = self.inputs.read([self.inputs.example()]).repeat(_WARM_UP_ROWS, axis=0)
        start = time.perf_counter()
        self._compute(Plan(("decoded",) if self.model.heads else ("float",)), tensor)
        return time.perf_counter() - start


@dataclass(slots=True, eq=False)
class Job:
    """A request that has passed every check, and the way back from its results to its reply."""

    served: Served
    plan: Plan
    tensor: Array
    render: Callable[[Results], Reply]

    def finish(self) -> Reply:
        return self.render(self.served.run(self.plan, self.tensor))
