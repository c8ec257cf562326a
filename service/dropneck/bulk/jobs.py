"""What a bulk job reads from a chunk, and the columns that it makes of that."""

import base64
import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, WrongModelError
from dropneck.io import Chunk, Features, ReadOptions, open_source
from dropneck.model import Plan, Runtime
from dropneck.model.codes import CodeFormat
from dropneck.model.heads import Answer, as_matrix

CODE, MODEL_ID = "code", "model_id"


@dataclass(frozen=True, kw_only=True)
class BulkJob(ABC):
    """What to compute. Its `str` is stored in each finished part, and omits what changes no output."""

    ids: tuple[str, ...] = ()
    """Columns of the input to copy to the output."""
    read: ReadOptions | None = field(default=None, repr=False)
    allow_drift: bool = field(default=False, repr=False)

    def open(self, model: Runtime, data: Path) -> "Features | StoredCodes":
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
        return {CODE: outputs[0], MODEL_ID: np.full(len(outputs[0]), model.model_id, object)}

    def about(self, model: Runtime) -> dict[str, Any]:
        return {MODEL_ID: model.model_id, "holds": f"{self.plan(model).formats[0]} codes"}


@dataclass(frozen=True, kw_only=True)
class Predict(BulkJob):
    interval: float | None = field(default=None, repr=False)
    top_k: int | None = field(default=None, repr=False)

    def __str__(self) -> str:
        given = {"the interval": self.interval, "the top": self.top_k}
        return repr(self) + "".join(f" with {name} {value}" for name, value in given.items() if value)

    def plan(self, model: Runtime) -> Plan:
        return model.plan(predicts=True, interval=self.interval, top_k=self.top_k)

    def columns(self, model: Runtime, outputs: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return _named_columns(model, model.answers(self.plan(model), outputs))

    def matrix(self, model: Runtime, outputs: list[NDArray[Any]]) -> NDArray[Any]:
        return as_matrix(model.answers(self.plan(model), outputs))

    def about(self, model: Runtime) -> dict[str, Any]:
        about: dict[str, Any] = {MODEL_ID: model.model_id, "holds": "predictions"}
        if len(model.heads) > 1 or self.interval is not None:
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
        columns |= {model.field_name(at, name): values for name, values in (own | answer).items()}
    return columns


@dataclass(frozen=True, kw_only=True)
class PredictCodes(Predict):
    def open(self, model: Runtime, data: Path) -> "StoredCodes":
        return StoredCodes(model, data, self.read)

    def plan(self, model: Runtime) -> Plan:
        return model.plan(predicts=True, from_codes=True, interval=self.interval, top_k=self.top_k)


class StoredCodes:
    """A file that `Encode` wrote, read back only for the same model. It stands in for `Features`."""

    def __init__(self, model: Runtime, data: Any, options: ReadOptions | None) -> None:
        self._model = model
        self.source = open_source(data, options, [MODEL_ID])
        match = self.source.names.match
        spread = list(takewhile(bool, (match(f"{CODE}_{at}") for at in count()))) if not match(CODE) else []
        self._is_spread = bool(spread)
        wanted = [match(MODEL_ID), *(spread or [match(CODE)])]
        self.names = [name for name in wanted if name]
        if self.source.array is not None:
            self._check(_recorded_id(data), str(data))
        elif None in wanted:
            raise DataError(
                f"{self.source.title} lacks the columns {CODE!r} and {MODEL_ID!r} that `dropneck encode` "
                "writes; if it holds rows, give it without --codes"
            )

    def rows(self, chunk: Chunk) -> NDArray[Any] | list[bytes]:
        """What `code.read` takes."""
        if chunk.array is not None:
            return chunk.array
        model_ids, *codes = (chunk.fields[name] for name in self.names)
        ids = model_ids.cells("category")
        row = int((ids != self._model.model_id).argmax())
        if ids[row] is None:
            raise chunk.origin.error(
                "every code needs its model_id; delete a row that has none", row, MODEL_ID
            )
        self._check(ids[row], f"{self.source.title}, {chunk.origin.place(row)}")
        if self._is_spread:
            return np.column_stack([field.cells("number") for field in codes])
        if codes[0].is_nested:
            return codes[0].matrix()
        return [_decoded(text, row, chunk) for row, text in enumerate(codes[0].cells("category"))]

    def _check(self, model_id: object, place: str) -> None:
        if model_id != self._model.model_id:
            raise WrongModelError(
                f"{place}: these codes are from the model {model_id}, and {self._model.name!r} is "
                f"{self._model.model_id}; use that model, or encode the rows again"
            )


def sidecars(path: Path) -> list[Path]:
    """The JSON file beside an `.npy` file. For a link there are two: beside its target, and beside itself."""
    arrays = [Path(os.path.realpath(path)), path] if path.is_symlink() else [path]
    return [array.with_name(f"{array.name}.json") for array in arrays]


def _recorded_id(path: Path) -> object:
    try:
        about = json.loads(next(filter(Path.exists, sidecars(path))).read_bytes())
        model_id, holds = about[MODEL_ID], about.get("holds", "codes")
    except (StopIteration, ValueError, KeyError, TypeError):
        raise DataError(
            f"nothing says which model made the codes in {path}; `dropneck encode` writes "
            f'{path.name}.json beside them, with {{"{MODEL_ID}": "…"}}'
        ) from None
    if not str(holds).endswith("codes"):
        raise DataError(f"{path} holds {holds}, not codes")
    return model_id


def _decoded(text: object, row: int, chunk: Chunk) -> bytes:
    try:
        # In CSV, a code that starts with + was escaped like any text that could be a formula.
        return base64.b64decode(str(text or "?").removeprefix("'"), validate=True)
    except ValueError:
        raise chunk.origin.error("expected a packed code in base64", row, CODE) from None
