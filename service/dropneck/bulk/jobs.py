"""What a bulk job reads from a chunk, and the columns that it makes of that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dropneck.bulk.stored_codes import CODE, MODEL_ID, StoredCodes
from dropneck.io import Chunk, Features, Source
from dropneck.model import Model
from dropneck.model.codes import CodeFormat
from dropneck.model.inputs import Notice
from dropneck.model.rows import to_tensor

Results = dict[str, NDArray[Any]]


class Reader(Protocol):
    names: list[str]

    def rows(self, chunk: Chunk) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    ids: tuple[str, ...] = ()
    """Columns of the input to copy to the output."""

    def reader(self, model: Model, source: Source) -> Reader:
        return Features(source, model.manifest.inputs)

    @abstractmethod
    def check(self, model: Model) -> None:
        """Refuse a model that cannot do this job, before any row is read."""

    @abstractmethod
    def compute(self, model: Model, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        """The array that an `.npy` file gets."""

    @abstractmethod
    def columns(self, model: Model, values: NDArray[Any]) -> Results:
        """The same as named columns, for every other format."""

    @abstractmethod
    def about(self, model: Model) -> dict[str, Any]:
        """What a reader of the bare array must know."""


@dataclass(frozen=True, kw_only=True)
class Encode(Job):
    format: CodeFormat | None = None
    """`None` is packed, if the model has a packed form."""
    bytes: int | None = None

    def check(self, model: Model) -> None:
        model.manifest.code.width(self._format(model), self.bytes)

    def compute(self, model: Model, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        tensor = to_tensor(model.manifest.inputs, rows)
        codes = model.run_encoder(tensor, self._format(model), self.bytes)
        return codes, model.manifest.inputs.notices(tensor)

    def columns(self, model: Model, values: NDArray[Any]) -> Results:
        return {CODE: values, MODEL_ID: np.full(len(values), model.model_id, object)}

    def about(self, model: Model) -> dict[str, Any]:
        return {MODEL_ID: model.model_id, "holds": f"{self._format(model)} codes"}

    def _format(self, model: Model) -> CodeFormat:
        return self.format or ("packed" if model.manifest.code.quantiser else "float")


@dataclass(frozen=True, kw_only=True)
class Predict(Job):
    def check(self, model: Model) -> None:
        model.run_decoder(np.zeros((1, model.manifest.code.dims), np.float32))

    def compute(self, model: Model, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        tensor = to_tensor(model.manifest.inputs, rows)
        return model.run_decoder(model.run_encoder(tensor)), model.manifest.inputs.notices(tensor)

    def columns(self, model: Model, values: NDArray[Any]) -> Results:
        chances = {
            f"probability_{_spelled(label)}": values[:, at] for at, label in enumerate(model.classes or ())
        }
        return {"prediction": model.label(values).predictions, **chances}

    def about(self, model: Model) -> dict[str, Any]:
        if model.classes is None:
            return {MODEL_ID: model.model_id, "holds": "predictions"}
        return {MODEL_ID: model.model_id, "holds": "probabilities", "classes": model.classes}


@dataclass(frozen=True, kw_only=True)
class PredictCodes(Predict):
    def reader(self, model: Model, source: Source) -> Reader:
        return StoredCodes(source, model)

    def compute(self, model: Model, rows: Any) -> tuple[NDArray[Any], list[Notice]]:
        return model.run_decoder(model.manifest.code.to_tensor(rows)), []


def _spelled(label: object) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
