"""A few numbers that stand for a text, a picture or a vector, where it is one of several inputs."""

import io
from collections.abc import Callable

import numpy as np
from pydantic import Field

from dropneck.errors import ModelError
from dropneck.model.columns import NumberColumn
from dropneck.model.folder import ModelFiles
from dropneck.model.inputs.rows import Array
from dropneck.model.record import Record


class Summary(Record):
    """A linear projection of the block's features."""

    files: dict[str, str] = Field(min_length=1, max_length=1)
    """The SHA-256 of the .npy file that holds the matrix."""
    features: tuple[NumberColumn, ...] = Field(min_length=1)

    def open(self, files: ModelFiles, width: int) -> Callable[[Array], Array]:
        (name,) = self.files
        files.check(name, self.files)
        try:
            matrix = np.load(io.BytesIO(files[name])).astype(np.float64)
        except (ValueError, EOFError, AttributeError) as error:
            raise ModelError(f"{name} cannot be read: {error}") from error
        if matrix.shape != (width, len(self.features)):
            raise ModelError(f"{name} has the shape {matrix.shape}, not {(width, len(self.features))}")
        # Summing in float64 hides the order of the additions, so a row gets the same result in any batch.
        return lambda values: np.einsum("rv,vf->rf", values, matrix).clip(-3e38, 3e38).astype(np.float32)
