"""Stored codes: the files that `dropneck encode` writes, and the arrays that `encode` returns."""

import base64
import json
import os
import re
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, WrongModelError
from dropneck.io.formats import open_source
from dropneck.io.source import Chunk, ReadOptions, Source
from dropneck.model.contract import Contract

CODE, MODEL_ID = "code", "model_id"


class StoredCodes:
    """Reads stored codes as `Features` reads rows. Codes from another encoder are refused."""

    def __init__(self, model: Contract, data: Any, options: ReadOptions | None) -> None:
        self._model = model
        self.source = open_source(data, options, [MODEL_ID])
        self.names = _code_columns(self.source)
        if self.source.array is not None:
            self._check(getattr(data, MODEL_ID, None) or _recorded_id(Path(data)), self.source.title)
        elif not self.names:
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
        row = int(np.any([ids == known for known in self._model.known_ids], axis=0).argmin())
        if ids[row] is None:
            raise chunk.origin.error(
                "every code needs its model_id; delete a row that has none", row, MODEL_ID
            )
        self._check(ids[row], f"{self.source.title}, {chunk.origin.place(row)}")
        if not self.source.names.match(CODE):
            return np.column_stack([field.cells("number") for field in codes])
        if codes[0].is_nested:
            return codes[0].matrix()
        return [_decoded(text, row, chunk) for row, text in enumerate(codes[0].cells("category"))]

    def _check(self, model_id: object, place: str) -> None:
        if model_id not in self._model.known_ids:
            raise WrongModelError(
                f"{place}: these codes are from the model {model_id}, and {self._model.name!r} is "
                f"{self._model.model_id}; use that model, or encode the rows again"
            )


def maker_of(data: Any, source: Source) -> str | None:
    """The `model_id` that `data`, opened as `source`, is marked with if it holds codes; else `None`."""
    found = getattr(data, MODEL_ID, None) if isinstance(data, np.ndarray) else None
    if source.array is not None and isinstance(data, str | os.PathLike):
        with suppress(DataError):
            found = _recorded_id(Path(data))
    elif source.array is None and (names := _code_columns(source)):
        found = next(source.chunks(names[:1])).fields[names[0]].text[0].as_py()
    return found if isinstance(found, str) and re.fullmatch(r"[0-9a-f]{16}( and \w+)*", found) else None


def _code_columns(source: Source) -> list[str]:
    """The column of ids and then those of the code, or none. In CSV, a float code has a column a value."""
    match = source.names.match
    spread = (match(f"{CODE}_{at}") for at in count())
    names = [match(MODEL_ID), *([match(CODE)] if match(CODE) else takewhile(bool, spread))]
    return [] if None in names or len(names) < 2 else list(map(str, names))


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
