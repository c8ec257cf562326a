"""An integer encoder as C source. Its tables are read from `encoder.onnx`, so the two cannot differ."""

import re
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from dropneck.errors import ExportError, OutputError
from dropneck.io.output import whole_files, writing
from dropneck.model import Runtime
from dropneck.model.folder import ENCODER

_KINDS = ("ramp", "bend", "match", "cycle")
_LINE = 108
_MAX_STRING = 4095  # C99 promises no longer one
_MAX_TEST_BYTES = 512
_UNSAFE = re.compile(rb'[^ -~]|["\\]|(?<=\?)\?|(?<=/)\*|(?<=\*)/')
"""What could end a string or a comment, or make a trigraph."""
_MEANINGS = {
    "number": "a number",
    "date": "seconds since 1970, in UTC",
    "time": "seconds since midnight",
    "boolean": "0 for false, 1 for true",
    "category": "one of these numbers",
}


class _Real(NamedTuple):
    name: str
    width: int
    exponent_bits: int


_REALS = {"float32": _Real("float", 32, 8), "float64": _Real("double", 64, 11)}


def export_c(model: Runtime, out: Path, force: bool = False) -> list[Path]:
    """Write `encoder.c` and `encoder.h` into the folder `out`, and leave its other files alone."""
    sources = {out / name: text for name, text in c_sources(model).items()}
    if out.is_file():
        raise OutputError(f"{out} is a file; --out names a folder")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    with whole_files(list(sources), force=force) as partials:
        for partial, text in zip(partials, sources.values(), strict=True):
            partial.write_text(text, encoding="ascii")
    return list(sources)


def c_sources(model: Runtime) -> dict[str, str]:
    if model.manifest.encoder.integer is None:
        raise ExportError(
            f"the model {model.name!r} has no integer encoder, and only those can be written as C; "
            "train one for a target with --bytes B --encoder-kb N"
        )
    constants = {
        each.name: onnx.numpy_helper.to_array(each)
        for each in onnx.load_from_string(model.files[ENCODER]).graph.initializer
        if each.name.partition("_")[0] in (*_KINDS, "hidden", "code")
    }
    tables = {name: table for name, table in constants.items() if table.ndim}
    values = (value for table in tables.values() for value in table.ravel().tolist())
    units, features = tables["hidden_weights"].shape
    fields = {
        "model_id": model.stored_id,
        "inputs": model.inputs,
        "columns": model.inputs.kept,
        "takes_missing": model.inputs.takes_missing,
        "meanings": _MEANINGS,
        "real": _REALS[model.inputs.dtype],
        "code": model.code,
        "features": features,
        "units": units,
        "kinds": [kind for kind in _KINDS if f"{kind}_offset" in constants],
        "tables": tables,
        "scalars": {name: int(value) for name, value in constants.items() if not value.ndim},
        "size": sum(table.nbytes for table in tables.values()),
        "checksum": reduce(lambda total, value: (31 * total + value) % 2**32, values, 0),
        "cases": _cases(model),
    }
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": _quoted, "rows": _rows}
    return {
        name: templates.get_template(f"{name}.jinja").render(fields) for name in ("encoder.c", "encoder.h")
    }


def _cases(model: Runtime) -> list[tuple[list[str], list[str]]]:
    """The manifest's synthetic rows, or the last of wide ones, with onnxruntime's codes."""
    rows = model.manifest.self_test.rows(model.inputs)
    rows = rows[-max(1, _MAX_TEST_BYTES // rows[0].nbytes) :]
    (codes,) = model.run(model.plan("packed"), rows)
    return [(_hex(row), _hex(code)) for row, code in zip(rows, codes, strict=True)]


def _hex(values: NDArray[Any]) -> list[str]:
    size = values.itemsize
    return [f"0x{each:0{2 * size}x}" for each in values.view(f"u{size}").tolist()]


def _quoted(text: str) -> str:
    """A string literal in ASCII, which is as safe inside a comment."""
    content = text.encode(errors="backslashreplace")[:_MAX_STRING]
    return '"' + _UNSAFE.sub(lambda found: b"\\%03o" % found[0][0], content).decode() + '"'


def _rows(values: Iterable[object], end: str = "", indent: int = 4) -> str:
    """The lines of an initialiser. Numbers stand in columns."""
    items = list(values)
    width = max((len(str(each)) for each in items if isinstance(each, int)), default=0)
    lines = [""]
    for item in (f"{each:>{width}}," for each in items):
        if lines[-1] and indent + len(lines[-1]) + len(item) >= _LINE:
            lines.append("")
        lines[-1] += f" {item}"
    return "\n".join(" " * (indent - 1) + line + end for line in lines)
