"""The fields of a request to `/encode` or `/predict`, from its JSON body and its query."""

import re
import secrets
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta
from numpy.typing import NDArray

from dropneck.errors import DropneckError, OptionError
from dropneck.http import json_text
from dropneck.http.errors import BodyError, TooLargeError, quote
from dropneck.http.inference import InputType
from dropneck.http.json_numbers import read_numbers
from dropneck.model.codes import CodeFormat

_MAX_COLUMNS = 100_000
_MAX_CACHED_BYTES = 8192
_LIST_OF_LISTS = re.compile(rb'"(?:inputs|codes)"\s*+:\s*+(\[\s*+\[)?')
_DECIMAL = re.compile(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?")
_NULL = msgspec.Raw(b"null")
_PLACEHOLDER = b'"%b"' % secrets.token_hex(8).encode()


class _SharedOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What both the body and the query may hold. The OpenAPI document is made from these classes."""

    model: Annotated[str | None, Meta(description="Optional if one is served, or `model_id` picks it.")] = (
        None
    )
    model_id: Annotated[str | None, Meta(description="Answer only with this very model.")] = None
    format: Annotated[CodeFormat | None, Meta(description="For /encode: `float`, or base64 bytes.")] = None
    bytes: Annotated[int | None, Meta(description="One of a nested model's widths. Default: widest.")] = None
    interval: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="For /predict: add `lower` and `upper`, which hold this share of true values."),
    ] = None
    top_k: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="For /predict: give only so many classes, the likeliest."),
    ] = None
    threshold: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="For /predict: predict the positive class, or a label, from this probability."),
    ] = None
    explain: Annotated[
        bool | None,
        Meta(description="For /predict: add each kept column's `contributions`, and the `baseline`."),
    ] = None
    input_type: InputType = None


class BodyOptions(_SharedOptions, frozen=True):
    columns: Annotated[
        Annotated[tuple[str, ...], Meta(min_length=1, max_length=_MAX_COLUMNS)] | None,
        Meta(description="What a list row holds, if not every column."),
    ] = None


class _QueryOnlyOptions(_SharedOptions, frozen=True):
    input: Annotated[Literal["rows", "codes"] | None, Meta(description="What a binary body holds.")] = None
    cells: Annotated[
        Literal["numbers"] | None,
        Meta(description="Categories, booleans, dates and times come as the numbers that the encoder reads."),
    ] = None
    warnings: Annotated[
        Literal["appended"] | None, Meta(description="In an .npy reply, their JSON list follows the array.")
    ] = None


class QueryOptions(_QueryOnlyOptions, frozen=True):
    columns: Annotated[Literal["kept"] | None, Meta(description="Rows hold only the kept columns.")] = None


class Options(_QueryOnlyOptions, frozen=True):
    """The options of the body and of the query together."""

    columns: tuple[str, ...] | Literal["kept"] | None = None


# `warnings` is let through, so that any reply of /encode is a request for /predict.
_BODY_FIELDS = (*BodyOptions.__struct_fields__, "inputs", "codes", "warnings")
_decode_options = msgspec.json.Decoder(BodyOptions).decode


def read_matrix(body: bytes, query: bytes) -> tuple[Options, NDArray[Any]] | None:
    """The options, and `inputs` or `codes` as an array. It is `None` unless those are a matrix of numbers.

    The matrix is cut out of the body, and a placeholder is put in its place. What remains is short, and is
    usually the same from one request to the next, so its options are cached.
    """
    found = _LIST_OF_LISTS.search(body)
    if not found or (start := found.start(1)) < 0:
        return None
    next_key = body.find(b'"', start)
    end = body.rfind(b"]", start, None if next_key < 0 else next_key) + 1
    if not end:
        return None
    rest = body[:start] + _PLACEHOLDER + body[end:]
    read_options = _cached_options_around if len(rest) <= _MAX_CACHED_BYTES else _options_around
    if (options := read_options(rest, query)) is None or (matrix := read_numbers(body[start:end])) is None:
        return None
    return options, matrix


def _options_around(rest: bytes, query: bytes) -> Options | None:
    try:
        options, data = read_object(rest, query)
    except DropneckError:
        return None  # the caller then reads the whole body, which gives the error its true position
    return options if bytes(data) == _PLACEHOLDER else None


_cached_options_around = lru_cache(maxsize=64)(_options_around)


def read_object(body: bytes, query: bytes) -> tuple[Options, msgspec.Raw]:
    """The options, and the text of `inputs` or `codes`."""
    try:
        members = json_text.decode(_members, body)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, OptionError):
            raise error.__cause__ from None
        raise BodyError('the body must be a JSON object, such as {"inputs": [row, …]}') from None
    members.pop("warnings", None)
    rows, codes = members.pop("inputs", None), members.pop("codes", None)
    names = json_text.split(members["columns"]) if "columns" in members else None
    if isinstance(names, list) and len(names) > _MAX_COLUMNS:
        raise TooLargeError(f"`columns` holds at most {_MAX_COLUMNS:,} names")
    try:
        given = msgspec.structs.asdict(json_text.decode(_decode_options, msgspec.json.encode(members)))
    except msgspec.ValidationError as error:
        raise _bad_option(error) from None
    data = rows or codes
    if not data or (rows and codes):
        raise OptionError("send the rows in `inputs`, or else their `codes` to /predict")
    given["input"] = "codes" if codes else "rows"
    for name, value in msgspec.structs.asdict(query_options(query)).items() if query else ():
        if given.get(name) is None:
            given[name] = value
        elif value not in (None, given[name]):
            raise OptionError(f"the query and the body disagree on `{name}`")
    return Options(**given), data


class _Field(str):
    """A key of the body. msgspec passes each value of an unknown type to a hook, which checks the keys."""


def _members(body: json_text.Text) -> dict[str, msgspec.Raw]:
    seen: set[str] = set()

    def check(kind: type, name: str) -> _Field:
        if name not in _BODY_FIELDS:
            raise OptionError(f"unknown field {quote(name)}; the fields are {', '.join(_BODY_FIELDS[:-1])}")
        if name in seen:
            raise BodyError(f"the body has `{name}` twice")
        seen.add(name)
        return _Field(name)

    members = msgspec.json.decode(body, type=dict[_Field, msgspec.Raw], dec_hook=check)
    return {str(name): value for name, value in members.items() if value != _NULL}


@lru_cache(maxsize=64)
def query_options(query: bytes) -> Options:
    given: dict[str, object] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in QueryOptions.__struct_fields__ or name in given:
            fields = ", ".join(QueryOptions.__struct_fields__)
            raise OptionError(f"the query takes {fields}, each once; it has {quote(name)}")
        if name in ("bytes", "top_k") and value.isdecimal() and len(value) < 10:
            given[name] = int(value)
        elif name in ("interval", "threshold") and _DECIMAL.fullmatch(value):
            given[name] = float(value)
        elif name == "explain" and value.lower() in ("true", "false"):
            given[name] = value.lower() == "true"
        else:
            given[name] = value
    try:
        return Options(**msgspec.structs.asdict(msgspec.convert(given, QueryOptions)))
    except msgspec.ValidationError as error:
        raise _bad_option(error) from None


def _bad_option(error: msgspec.ValidationError) -> OptionError:
    problem, _, place = str(error).rpartition(" - at `$.")
    name = re.split(r"\W", place)[0]
    return OptionError(f"`{name}` is not valid: {problem[:120]}")
