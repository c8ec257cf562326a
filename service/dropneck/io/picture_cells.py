"""The pictures that a table's cells name or hold."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dropneck.io.places import Origin
from dropneck.model.pictures import from_base64


def picture_cells(values: pa.Array, origin: Origin) -> NDArray[np.object_]:
    """A cell is a path, a file's bytes or their base64, or `bytes` and `path` as Hugging Face stores them.

    A relative path starts beside the table or, if no file is there, in the working directory.
    """
    folder = origin.folder or (Path(origin.file).parent if origin.file else Path())

    def picture(cell: Any) -> Any:
        if isinstance(cell, dict) and "path" in cell:
            return cell.get("bytes") or (cell["path"] and found(os.fsdecode(cell["path"])))
        if not isinstance(cell, str):
            return cell
        with suppress(ValueError):
            return from_base64(cell) or found(cell)
        return cell

    def found(name: str) -> Path:
        paths = folder / name, folder / name.replace("\\", "/"), Path(name)
        return next(filter(os.path.isfile, paths), paths[0])

    return np.fromiter(map(picture, values.to_pylist()), object, len(values))
