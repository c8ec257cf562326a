"""Which kind of column some cells make."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dropneck.io.field import Field
from dropneck.io.source import Kind
from dropneck.io.spelling import DATES, NUMBERS, Notation, quoted
from dropneck.io.values import is_number

_SAMPLE = 500
_FEW_LEVELS = 20
_MEASURE = re.compile(r"-?[$€£¥₹]? ?-?\d[\d.,]* ?(?P<unit>[^\d\s.,:_-]{0,8})")


@dataclass(frozen=True)
class Inference:
    kind: Kind
    remark: str | None = None
    """Why a column that is mostly numbers or dates was taken as categories."""


def infer_kind(field: Field) -> Inference:
    """A few odd cells among numbers or dates leave the kind as it is, so that reading them is an error."""
    stored = field.values.type
    if pa.types.is_dictionary(stored):
        return Inference("category")
    if is_number(stored) or pa.types.is_duration(stored):
        return Inference("number")
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return Inference("date")
    words = field.filled.drop_null()
    if not len(words):
        return Inference("number")
    if pc.all(pc.is_in(pc.ascii_lower(words), pa.array(["true", "false"]))).as_py():
        return Inference("boolean")
    sample = words.take(np.random.default_rng(0).choice(len(words), min(len(words), _SAMPLE), replace=False))
    if NUMBERS.readable(sample).mean() >= 0.5:
        return Inference("category") if _are_codes(words) else _mostly("number", NUMBERS, words)
    if DATES.readable(sample).mean() >= 0.5:
        return _mostly("date", DATES, words)
    return Inference("number" if _are_measures(sample) else "category")


def _are_codes(words: pa.Array) -> bool:
    """Leading zeros mark a code, such as a postcode, and not an amount."""
    if not pc.any(pc.starts_with(words, "0")).as_py() or not pc.all(pc.ascii_is_decimal(words)).as_py():
        return False
    return bool(pc.any(pc.match_substring_regex(words, r"^0\d")).as_py())


def _mostly(kind: Kind, notation: Notation, words: pa.Array) -> Inference:
    odd = words.filter(~notation.readable(words))
    if not len(odd):
        return Inference(kind)
    are_few = len(odd) <= len(words) / 10 or len(pc.unique(odd)) <= 3
    if are_few and not (len(odd) > 1 and _has_few_levels(words)):
        return Inference(kind)
    return Inference("category", f"{quoted(odd, 0)} is not {notation.noun}")


def _has_few_levels(words: pa.Array) -> bool:
    """As in 1, 2, 3+."""
    return len(pc.unique(words)) <= min(_FEW_LEVELS, len(words) / 3)


def _are_measures(words: pa.Array) -> bool:
    """Many different numbers with one unit or currency, which as categories would be lost."""
    units = [match["unit"] for match in map(_MEASURE.fullmatch, words.to_pylist()) if match]
    return len(units) >= 0.9 * len(words) and len(set(units)) <= 2 and not _has_few_levels(words)
