"""What a bulk job reads from a chunk, and the columns that it makes of that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dropneck.bulk.stored_codes import CODE, MODEL_ID, StoredCodes
from dropneck.io import Chunk, Features, Source
from dropneck.model import Runtime
from dropneck.model.codes import CodeFormat
from dropneck.model.preprocessing import Notice

Results = dict[str, NDArray[Any]]


class Reader(Protocol):
    names: list[str]

    def rows(self, chunk: Chunk) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    ids: tuple[str, ...] = ()
    """Columns of the input to copy to the output."""

    def reader(self, model: Runtime, source: Source) -> Reader:
        return Features(source, model.manifest.inputs)

    @abstractmethod
    def check(self, model: Runtime) -> None:
        """Refuse a model that cannot do this job, before any row is read."""

    @abstractmethod
    def compute(self, model: Runtime, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        """The array that an `.npy` file gets."""

    @abstractmethod
    def columns(self, model: Runtime, values: NDArray[Any]) -> Results:
        """The same as named columns, for every other format."""

    @abstractmethod
    def about(self, model: Runtime) -> dict[str, Any]:
        """What a reader of the bare array must know."""


@dataclass(frozen=True, kw_only=True)
class Encode(Job):
    format: CodeFormat | None = None
    """`None` is packed, if the model has a packed form."""
    bytes: int | None = None

    def check(self, model: Runtime) -> None:
        model.plan(self._format(model), bytes=self.bytes)

    def compute(self, model: Runtime, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        tensor = model.manifest.inputs.read(rows)
        codes = model.run(model.plan(self._format(model), bytes=self.bytes), tensor)[0]
        return codes, model.manifest.inputs.notices(tensor)

    def columns(self, model: Runtime, values: NDArray[Any]) -> Results:
        return {CODE: values, MODEL_ID: np.full(len(values), model.model_id, object)}

    def about(self, model: Runtime) -> dict[str, Any]:
        return {MODEL_ID: model.model_id, "holds": f"{self._format(model)} codes"}

    def _format(self, model: Runtime) -> CodeFormat:
        return self.format or ("packed" if model.manifest.code.quantiser else "float")


@dataclass(frozen=True, kw_only=True)
class Predict(Job):
    def check(self, model: Runtime) -> None:
        model.plan(predicts=True)

    def compute(self, model: Runtime, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        tensor = model.manifest.inputs.read(rows)
        return model.run(model.plan(predicts=True), tensor)[0], model.manifest.inputs.notices(tensor)

    def columns(self, model: Runtime, values: NDArray[Any]) -> Results:
        chances = {
            f"probability_{_spelled(label)}": values[:, at]
            for at, label in enumerate(model.heads[0].classes or ())
        }
        return {"prediction": model.heads[0].predictions(values).predictions, **chances}

    def about(self, model: Runtime) -> dict[str, Any]:
        if model.heads[0].classes is None:
            return {MODEL_ID: model.model_id, "holds": "predictions"}
        return {MODEL_ID: model.model_id, "holds": "probabilities", "classes": model.heads[0].classes}


@dataclass(frozen=True, kw_only=True)
class PredictCodes(Predict):
    def reader(self, model: Runtime, source: Source) -> Reader:
        return StoredCodes(source, model)

    def compute(self, model: Runtime, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        return model.run(model.plan(predicts=True, from_codes=True), model.code.read(rows))[0], []


def _spelled(label: object) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
