"""An integer encoder as C source. Its tables are read from `encoder.onnx`, so the two cannot differ."""

import re
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from dropneck.errors import ExportError, OptionError, OutputError
from dropneck.io.output import whole_files, writing
from dropneck.model import Runtime
from dropneck.model.folder import ENCODER
from dropneck.model.integer_encoders import IntegerShape, WindowEncoder

PREFIX = "encoder"

_KINDS = ("ramp", "bend", "match", "cycle")
_LINE = 108
_MAX_STRING = 4095  # C99 promises no longer one
_MAX_TEST_ROWS, _MAX_TEST_BYTES = 7, 512
_STUCK_AFTER = 256  # for a model that does not record how long its readings stay the same
_IDENTIFIER = re.compile("[A-Za-z][A-Za-z0-9_]{0,19}")
_TABLE = re.compile(rf"({'|'.join(_KINDS)}|hidden|summary|layer\d+|mean|code)_")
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


def export_c(model: Runtime, out: Path, force: bool = False, prefix: str = PREFIX) -> list[Path]:
    """Write a source file and its header into the folder `out`, and leave its other files alone."""
    sources = {out / name: text for name, text in c_sources(model, prefix).items()}
    if out.is_file():
        raise OutputError(f"{out} is a file; --out names a folder")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    with whole_files(list(sources), force=force) as partials:
        for partial, text in zip(partials, sources.values(), strict=True):
            partial.write_text(text, encoding="ascii")
    return list(sources)


def c_sources(model: Runtime, prefix: str = PREFIX) -> dict[str, str]:
    """The files by name. Their names, and those of all their public symbols, start with the `prefix`."""
    if not _IDENTIFIER.fullmatch(prefix):
        raise OptionError(
            f"--prefix starts names in C, so it takes up to 20 letters, digits and underscores, with a "
            f"letter first, and not {prefix!r}"
        )
    if (shape := model.manifest.encoder.integer) is None:
        raise ExportError(
            f"the model {model.name!r} has no integer encoder, and only those can be written as C; "
            "train one for a target with --bytes B --encoder-kb N"
        )
    constants = {
        each.name: onnx.numpy_helper.to_array(each)
        for each in onnx.load_from_string(model.files[ENCODER]).graph.initializer
        if _TABLE.match(each.name)
    }
    tables, limits = {name: table for name, table in constants.items() if table.ndim}, _limits(model, shape)
    values = (value for table in tables.values() for value in table.ravel().tolist())
    readings, codes = _test_cases(model)
    fields = {
        "p": prefix,
        "P": prefix.upper(),
        "model_id": model.stored_id,
        "inputs": model.inputs,
        "columns": model.inputs.kept,
        "window": model.inputs.window and model.inputs.window.cutting,
        "takes_missing": model.inputs.takes_missing,
        "meanings": _MEANINGS,
        "real": _REALS[model.inputs.dtype],
        "code": model.code,
        "shape": shape,
        "features": shape.channels if isinstance(shape, WindowEncoder) else shape.features,
        "units": tables["code_weights"].shape[1],
        "kinds": [kind for kind in _KINDS if f"{kind}_offset" in constants],
        "tables": tables,
        "limits": {name: each for name, each in limits.items() if each.ndim},
        "scalars": {name: int(each) for name, each in (constants | limits).items() if not each.ndim},
        "size": sum(table.nbytes for table in tables.values()),
        "checksum": reduce(lambda total, value: (31 * total + value) % 2**32, values, 0),
        "test_readings": map(_hex, readings),
        "test_codes": map(_hex, codes),
    }
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": _quoted, "rows": _rows}
    return {f"{prefix}.{end}": templates.get_template(f"encoder.{end}.jinja").render(fields) for end in "ch"}


def _limits(model: Runtime, shape: IntegerShape) -> dict[str, NDArray[Any]]:
    """The limits by which the C code detects a faulty reading. One that all readings share is a scalar."""
    inputs, limits = model.inputs, dict[str, NDArray[Any]]()
    for name, values in zip(("usual_low", "usual_high"), inputs.blocks[0].usual_range, strict=True):
        sizes = np.abs(values).view(f"i{values.itemsize}")
        limits[name] = np.where(values < 0, -sizes, sizes)
    if isinstance(shape, WindowEncoder):
        assert inputs.window
        limits["stuck_after"] = np.asarray(inputs.window.may_stick * shape.samples, np.uint16)
    else:
        limits["stuck_after"] = np.array(shape.stuck_after or [_STUCK_AFTER], np.uint16)
    return {name: each if (each != each[0]).any() else each[0] for name, each in limits.items()}


def _test_cases(model: Runtime) -> tuple[NDArray[Any], NDArray[Any]]:
    """Synthetic rows of the manifest, and onnxruntime's codes. A window repeats a few such samples."""
    inputs = model.inputs
    readings = model.manifest.self_test.rows(inputs).reshape(-1, len(inputs.kept))
    rows = readings = readings[-max(1, min(_MAX_TEST_ROWS, _MAX_TEST_BYTES // readings[0].nbytes)) :]
    if inputs.window:
        rows = np.resize(readings, (1, inputs.width))
    return readings, model.run(model.plan("packed"), rows)[0]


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
