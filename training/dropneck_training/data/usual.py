"""Removing copies and outliers from vectors, before principal axes or codebooks are fitted to them."""

import numpy as np

from dropneck.model.inputs import Array

_OUTLIER = 16
"""A row is an outlier if it lies this many times as far from the middle as nine in ten rows do."""
_CELLS_A_PIECE = 1 << 19


def usual_rows(vectors: Array) -> Array:
    """Drop the outliers, and the copies, which would give one row too much weight."""
    last = {hash(row.tobytes()): at for at, row in enumerate(vectors)}
    rows = vectors if len(last) == len(vectors) else vectors[list(last.values())]
    middle = np.quantile(rows[:: 1 + len(rows) // 1024], 0.5, axis=0, method="lower").astype(np.float64)
    pieces = np.array_split(rows, 1 + rows.size // _CELLS_A_PIECE)
    lengths = np.concatenate([np.linalg.norm(piece - middle, axis=1) for piece in pieces])
    is_usual = lengths <= _OUTLIER * np.quantile(lengths, 0.9)
    return rows if is_usual.all() else rows[is_usual]
