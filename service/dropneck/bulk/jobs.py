"""What a bulk job reads from a chunk, and the columns that it makes of that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.io import Features, ReadOptions
from dropneck.io.codes import CODE, MODEL_ID, StoredCodes
from dropneck.model import Plan, Runtime
from dropneck.model.answers import Answer, AnswerOptions
from dropneck.model.codes import CodeFormat
from dropneck.model.heads import as_matrix


@dataclass(frozen=True, kw_only=True)
class BulkJob(ABC):
    """What to compute. Its `str` is stored in each finished part, and omits what changes no output."""

    ids: tuple[str, ...] = ()
    """Columns of the input to copy to the output."""
    read: ReadOptions | None = field(default=None, repr=False)
    allow_drift: bool = field(default=False, repr=False)

    def open(self, model: Runtime, data: Path) -> Features | StoredCodes:
        return Features.open(data, model.inputs, self.read)

    @abstractmethod
    def plan(self, model: Runtime) -> Plan: ...

    @abstractmethod
    def columns(self, model: Runtime, outputs: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The plan's outputs by name."""

    def matrix(self, model: Runtime, outputs: list[NDArray[Any]]) -> NDArray[Any]:
        """What an `.npy` file gets."""
        return outputs[0]

    @abstractmethod
    def about(self, model: Runtime) -> dict[str, Any]:
        """What a reader of an `.npy` file must know, for its sidecar."""


@dataclass(frozen=True, kw_only=True)
class Encode(BulkJob):
    format: CodeFormat | None = None
    """`None` is packed, if the model has a packed form."""
    bytes: int | None = None

    def plan(self, model: Runtime) -> Plan:
        return model.plan(self.format or ("packed" if model.code.widths else "float"), bytes=self.bytes)

    def columns(self, model: Runtime, outputs: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return {CODE: outputs[0], MODEL_ID: np.full(len(outputs[0]), model.stored_id, object)}

    def about(self, model: Runtime) -> dict[str, Any]:
        return {MODEL_ID: model.stored_id, "holds": f"{self.plan(model).formats[0]} codes"}


@dataclass(frozen=True, kw_only=True)
class Predict(BulkJob):
    options: AnswerOptions = field(default=AnswerOptions(), repr=False)

    def __str__(self) -> str:
        given = zip(("the interval", "the top", "the threshold", "explanations"), self.options, strict=True)
        return repr(self) + "".join(
            f" with {name} {value}" for name, value in given if value is not None and value is not False
        )

    def plan(self, model: Runtime) -> Plan:
        return model.plan(predicts=True, **self.options._asdict())

    def columns(self, model: Runtime, outputs: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return _named_columns(model, model.answers(self.plan(model), outputs))

    def matrix(self, model: Runtime, outputs: list[NDArray[Any]]) -> NDArray[Any]:
        return as_matrix(model.answers(self.plan(model), outputs))

    def about(self, model: Runtime) -> dict[str, Any]:
        about: dict[str, Any] = {MODEL_ID: model.model_id, "holds": "predictions"}
        if len(model.heads) > 1 or self.options.interval is not None or self.options.explain:
            labels = {
                model.field_name(at, name)
                for at, head in enumerate(model.heads)
                if head.classes
                for name in ("prediction", "unsure")
            }
            names = _named_columns(model, model.blank_answers(self.plan(model).options))
            about["columns"] = [name for name in names if name not in labels]
        elif classes := model.heads[0].classes:
            about |= {"holds": "probabilities", "classes": classes}
        return about


def _named_columns(model: Runtime, answers: list[Answer]) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {}
    for at, (head, answer) in enumerate(zip(model.heads, answers, strict=True)):
        own = {"prediction": answer.pop("predictions")}
        if head.classes and "probabilities" in answer:
            for label, values in zip(head.classes, answer.pop("probabilities").T, strict=True):
                own[f"probability_{str(label).lower() if isinstance(label, bool) else label}"] = values
        elif head.classes:
            pairs = zip(answer.pop("top_classes").T, answer.pop("top_probabilities").T, strict=True)
            for rank, (labels, values) in enumerate(pairs, 1):
                own |= {f"top_{rank}_class": labels, f"top_{rank}_probability": values}
        if "contributions" in answer:
            pairs = zip(model.inputs.kept_names, answer.pop("contributions").T, strict=True)
            answer |= {f"contribution_{name}": values for name, values in pairs}
            answer["baseline"] = answer.pop("baseline")  # this moves it to the last column
        columns |= {model.field_name(at, name): values for name, values in (own | answer).items()}
    return columns


@dataclass(frozen=True, kw_only=True)
class PredictCodes(Predict):
    def open(self, model: Runtime, data: Path) -> StoredCodes:
        return StoredCodes(model, data, self.read)

    def plan(self, model: Runtime) -> Plan:
        return model.plan(predicts=True, from_codes=True, **self.options._asdict())
