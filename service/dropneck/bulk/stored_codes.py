"""Files of codes, read back only for the model that wrote them."""

import base64
import json
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, WrongModelError
from dropneck.io import Chunk, Source
from dropneck.model import Runtime

CODE, MODEL_ID = "code", "model_id"


def sidecar(path: Path) -> Path:
    """An `.npy` file has no room for a `model_id`, so this file beside it has."""
    return path.with_name(f"{path.name}.json")


class StoredCodes:
    def __init__(self, source: Source, model: Runtime) -> None:
        self._model = model
        match = source.names.match
        values = list(takewhile(bool, (match(f"{CODE}_{at}") for at in count())))
        self._is_spread = bool(values)
        wanted = [match(MODEL_ID), *(values or [match(CODE)])]
        self.names = [name for name in wanted if name]
        if source.array is not None:
            self._check(_recorded_id(Path(source.title)), source.title)
        elif None in wanted:
            raise DataError(
                f"{source.title} lacks the columns {CODE!r} and {MODEL_ID!r} that `dropneck encode` writes; "
                "if it holds rows, give it without --codes"
            )

    def rows(self, chunk: Chunk) -> NDArray[Any] | list[bytes]:
        if chunk.array is not None:
            return chunk.array
        model_ids, *codes = (chunk.fields[name] for name in self.names)
        ids = model_ids.cells("category")
        row = int((ids != self._model.model_id).argmax())
        self._check(ids[row], f"{chunk.origin.file}, {chunk.origin.place(row)}")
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
