"""Files of codes, read back only for the model that wrote them."""

import base64
import json
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, WrongModelError
from dropneck.files import Chunk, Source
from dropneck.model import Model

CODE, MODEL_ID = "code", "model_id"


def sidecar(path: Path) -> Path:
    """An `.npy` file has no room for a `model_id`, so this file beside it has."""
    return path.with_name(f"{path.name}.json")


class StoredCodes:
    def __init__(self, source: Source, model: Model) -> None:
        self._model = model
        self._values = list(takewhile(source.names.__contains__, (f"{CODE}_{at}" for at in count())))
        self.names = []
        if source.array is not None:
            self._check(_recorded_id(Path(source.title)), source.title)
        elif MODEL_ID in source.names and (self._values or CODE in source.names):
            self.names = [MODEL_ID, *(self._values or [CODE])]
        else:
            raise DataError(
                f"{source.title} lacks the columns {CODE!r} and {MODEL_ID!r} that `dropneck encode` writes; "
                "if it holds rows, give it without --codes"
            )

    def rows(self, chunk: Chunk) -> NDArray[Any] | list[bytes]:
        if chunk.array is not None:
            return chunk.array
        ids = chunk.fields[MODEL_ID].cells("category")
        row = int((ids != self._model.model_id).argmax())
        self._check(ids[row], f"{chunk.origin.file}, {chunk.origin.place(row)}")
        if self._values:
            return np.column_stack([chunk.fields[name].cells("number") for name in self._values])
        if chunk.fields[CODE].is_nested:
            return chunk.fields[CODE].matrix()
        return [_decoded(text, row, chunk) for row, text in enumerate(chunk.fields[CODE].cells("category"))]

    def _check(self, model_id: object, place: str) -> None:
        if model_id != self._model.model_id:
            raise WrongModelError(
                f"{place}: these codes are from the model {model_id}, and {self._model.name!r} is "
                f"{self._model.model_id}; use that model, or encode the rows again"
            )


def _recorded_id(path: Path) -> object:
    try:
        about = json.loads(sidecar(path).read_bytes())
        model_id, holds = about[MODEL_ID], about.get("holds", "codes")
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise DataError(
            f"nothing says which model made the codes in {path}; `dropneck encode` writes "
            f'{sidecar(path).name} beside them, with {{"{MODEL_ID}": "…"}}'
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
