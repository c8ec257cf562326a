"""Numbers as people write them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

POINT, COMMA = ".", ","

_NEGATIVES = (r"^[−–](.+)$", r"^\((.+)\)$", r"^(.+)-$")


def parse_numbers(text: pa.Array, mark: str) -> NDArray[np.float64]:
    """The numbers that have `mark` before their decimals, and NaN for every other cell."""
    if mark == POINT:
        try:
            return _floats(text)
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_normalize(text, "NFKC")  # full-width digits and no-break spaces
    for negative in _NEGATIVES:
        text = pc.replace_substring_regex(text, negative, r"-\1")
    group = f"[{COMMA if mark == POINT else POINT} '’]"
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)"
    number = rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    return _floats(pc.replace_substring(pc.replace_substring_regex(text, group, ""), mark, POINT))


def _floats(text: pa.Array) -> NDArray[Any]:
    numbers: NDArray[Any] = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers
