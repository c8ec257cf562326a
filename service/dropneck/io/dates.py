"""Dates and times as people write them."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

DAY_FIRST, MONTH_FIRST = "%d %m", "%m %d"

_PARTS = r"^(?P<day>.{6,20}?)(?:[T ,]+(?P<time>\d{1,2}:\d\d.{0,20}))?$"
_WORDED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
# The shape of a day, and its readings once the separators are spaces. `{}` is the file's order.
_DAYS = {
    re.compile(r"\d{4}([-/.])\d\d?\1\d\d?"): ("%Y %m %d",),
    re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}"): ("%d %m %Y",),
    re.compile(r"\d\d?([-/])\d\d?\1\d{4}"): ("{} %Y",),
    re.compile(r"\d\d?/\d\d?/\d\d"): ("{} %y",),
    re.compile(r"(\d\d?\W{1,2}[A-Za-z]{3,9}|[A-Za-z]{3,9}\W{1,2}\d\d?)\W{1,2}\d{2,4}"): _WORDED,
}
_TIMES = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")


def parse_dates(text: pa.Array, order: str) -> NDArray[np.float64]:
    """Microseconds since 1970 in UTC, and NaN for every cell that is no date in this `order`."""
    day, time = pc.extract_regex(text, _PARTS).flatten()
    return _each_distinct(day, partial(_day, order=order)) + _each_distinct(time, _time)


def _each_distinct(text: pa.Array, parse: Callable[[str], float]) -> NDArray[np.float64]:
    coded = text.dictionary_encode()
    seconds = np.array([*map(parse, coded.dictionary.to_pylist()), math.nan])
    microseconds: NDArray[np.float64] = np.round(seconds * 1e6)[coded.indices.fill_null(-1).to_numpy()]
    return microseconds


def _day(text: str, order: str) -> float:
    formats = next((formats for shape, formats in _DAYS.items() if shape.fullmatch(text)), ())
    return _seconds(re.sub(r"\W+", " ", text), [each.format(order) for each in formats])


def _time(text: str) -> float:
    text = text.replace(" ", "").replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{text or '00'}")
    except ValueError:
        return _seconds(f"1970 {text}", [f"%Y {each}" for each in _TIMES])
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _seconds(text: str, formats: Iterable[str]) -> float:
    for each in formats:
        try:
            return datetime.strptime(text, each).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return math.nan
