"""Where in a source a trained model's inputs are."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.places import listed
from dropneck.io.source import Chunk, Source


class ModelInputs(Protocol):
    """A manifest's `inputs`, which this package may not import."""

    @property
    def source(self) -> str: ...
    @property
    def names(self) -> Sequence[str]: ...
    @property
    def kept(self) -> Sequence[Any]: ...


class Features:
    """The source's array, its columns that the model kept, or its column of vectors."""

    def __init__(self, source: Source, inputs: ModelInputs) -> None:
        self._kinds = {column.name: column.kind for column in inputs.kept}
        self._width = len(inputs.names) if inputs.source == "array" else None
        self._vectors = None
        self._columns = {}
        if source.array is None and self._width and not all(map(source.names.match, self._kinds)):
            self._vectors = _vector_column(source, self._width)
        if source.array is None and self._vectors is None:
            self._columns = {name: source.find(name) for name in self._kinds}
        others = set(inputs.names)
        for name, own in self._columns.items():
            if own != name and own in others:
                raise DataError(f"{source.title} has no column {name!r}; its {own!r} is another input")
        self.names = list(self._columns.values()) if self._vectors is None else [self._vectors]
        """The columns to ask the source for."""

    def rows(self, chunk: Chunk) -> NDArray[Any] | dict[str, NDArray[Any]]:
        """What `Inputs.read` takes."""
        if chunk.array is not None:
            if self._width not in (None, chunk.array[0].size):
                problem = (
                    f"the model takes {self._width} values a row, and these rows have {chunk.array[0].size}"
                )
                raise chunk.origin.error(problem)
            return chunk.array
        if self._vectors is not None:
            return chunk.fields[self._vectors].matrix(self._width)
        return {name: chunk.fields[own].cells(self._kinds[name]) for name, own in self._columns.items()}


def _vector_column(source: Source, width: int) -> str | None:
    fields = next(source.chunks(source.names)).fields
    vectors = {name: field.vector_length for name, field in fields.items() if field.vector_length}
    fitting = [name for name, length in vectors.items() if length == width] or list(vectors)[:1]
    if len(fitting) > 1:
        raise DataError(f"{source.title} has vectors of {width} numbers in {listed(fitting)}; keep only one")
    return fitting[0] if fitting else None
