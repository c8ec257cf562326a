"""The options of an `/encode` or `/predict` request, from its query and its JSON object."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl

from simdjson import Array, Object

from dropneck.errors import OptionError
from dropneck.model.codes import CodeFormat
from dropneck.server.failures import BodyError, TooLargeError, quote

MOST_COLUMNS = 100_000

_IN_QUERY = ("model", "model_id", "format", "bytes", "columns", "input")
# `warnings` is let through, so that any reply of /encode is a request for /predict.
_IN_BODY = ("model", "model_id", "format", "bytes", "columns", "inputs", "codes", "warnings")


@dataclass(slots=True)
class Fields:
    model: str | None = None
    model_id: str | None = None
    format: CodeFormat = "float"
    bytes: int | None = None
    columns: list[str] | Literal["kept"] | None = None
    input: Literal["rows", "codes"] = "rows"

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | None) or not isinstance(self.model_id, str | None):
            raise OptionError("`model` and `model_id` are strings")
        if self.format not in ("float", "packed"):
            raise OptionError("`format` is 'float' or 'packed'")
        if self.bytes is not None and type(self.bytes) is not int:
            raise OptionError("`bytes` is a whole number")
        if self.input not in ("rows", "codes"):
            raise OptionError("`input` is 'rows' or 'codes'")


def query_fields(query: bytes) -> Fields:
    return Fields(**_parse_query(query))


def json_fields(root: object, query: bytes) -> tuple[Fields, Any]:
    """The options, and the value of `inputs` or `codes`."""
    given = _members(root)
    given.pop("warnings", None)
    if ("inputs" in given) == ("codes" in given):
        raise OptionError("send the rows in `inputs`, or else their `codes` to /predict")
    given["input"] = "codes" if "codes" in given else "rows"
    data = given.pop("codes" if "codes" in given else "inputs")
    if "columns" in given:
        given["columns"] = _names(given["columns"])
    for name, value in _parse_query(query).items():
        if given.setdefault(name, value) != value:
            raise OptionError(f"the query and the body disagree on `{name}`")
    return Fields(**given), data


def _members(root: object) -> dict[str, Any]:
    if type(root) is not Object:
        raise BodyError('the body must be a JSON object, such as {"inputs": [row, …]}')
    members = {}
    for name in root:
        if name not in _IN_BODY:
            raise OptionError(f"unknown field {quote(name)}; the fields are {', '.join(_IN_BODY[:-1])}")
        if name in members:
            raise BodyError(f"the body has `{name}` twice")
        members[name] = root[name]
    return {name: value for name, value in members.items() if value is not None}


def _names(columns: object) -> list[Any]:
    if type(columns) is Array:
        if len(columns) > MOST_COLUMNS:
            raise TooLargeError(f"`columns` holds at most {MOST_COLUMNS:,} names")
        names = list(columns)
        if set(map(type, names)) == {str}:
            return names
    raise OptionError("`columns` is a list of column names")


@lru_cache(maxsize=256)
def _parse_query(query: bytes) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in _IN_QUERY or name in given:
            raise OptionError(f"the query takes {', '.join(_IN_QUERY)}, each once; it has {quote(name)}")
        given[name] = int(value) if name == "bytes" and value.isdecimal() and len(value) < 10 else value
    if given.get("columns", "kept") != "kept":
        raise OptionError("in the query, `columns` can only be 'kept'")
    return given
