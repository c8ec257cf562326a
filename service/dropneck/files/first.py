"""Whole files in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
import numpy as np

Kind = Literal["number", "date", "boolean", "category"]
Source = Any


class Field:
    def __init__(self, name, series):
        self.name, self.series = name, series

    def __len__(self):
        return len(self.series)

    def infer_kind(self):
        import pandas as pd

        kind = self.series.dtype.kind
        if kind == "O":
            text = self.series.astype(str).str.strip().replace("", None)
            return "number" if pd.to_numeric(text, errors="coerce").count() == text.count() else "category"
        return {"b": "boolean", "M": "date"}.get(kind, "number")

    def cells(self, kind):
        import pandas as pd

        if kind == "number":
            return pd.to_numeric(self.series, errors="coerce").to_numpy(float)
        if kind == "date":
            return self.series.to_numpy("M8[us]")
        return self.series.astype(object).where(self.series.notna(), None).to_numpy(object)

    def labels(self):
        return self.cells("category")


@dataclass
class Chunk:
    name: str
    fields: dict
    array: Any = None

    def __len__(self):
        return len(self.array if self.array is not None else next(iter(self.fields.values())))

    def place(self, row):
        return f"{self.name}, row {row}"


def read_whole(source):
    import pandas as pd

    if isinstance(source, str | Path):
        path = Path(source)
        if path.suffix == ".npy":
            return Chunk(str(path), {}, np.load(path, mmap_mode="r"))
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return Chunk(
                    str(path), {"y": Field("y", pd.Series(arrays["y"]))} if "y" in arrays else {}, arrays["X"]
                )
        source = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    if hasattr(source, "columns"):
        return Chunk("the table", {str(n): Field(str(n), source[n]) for n in source.columns})
    return Chunk("the array", {}, np.asanyarray(source))


def read_labels(source, rows):
    import pandas as pd

    name = getattr(source, "name", None) if hasattr(source, "iloc") else None
    return Field(str(name or "y"), pd.Series(np.load(source) if isinstance(source, Path) else source))


def frame_cells(frame, kinds):
    return {n: Field(n, frame[n]).cells(k) for n, k in kinds.items() if n in frame}
