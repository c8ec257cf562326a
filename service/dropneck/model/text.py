"""Temporary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dropneck.model.inputs import batches as _b
from dropneck.model.inputs.batches import BATCH_COST as BATCH_TOKENS

__all__ = ["BATCH_TOKENS", "batches", "token_count"]


def token_count(array: Any) -> int:
    return int(array["cost"].sum()) if array.dtype.kind == "V" else 0


def batches(array: Any, rows: int) -> Iterator[slice]:
    return _b.batches(array["cost"][:, 0] if array.dtype.kind == "V" else np.zeros(len(array), int), rows)
