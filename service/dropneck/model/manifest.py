"""`manifest.json`: its schema, its identity hash, and reading it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, JsonValue, ValidationError

from dropneck.errors import ModelError
from dropneck.model.codes import CodeLayout
from dropneck.model.inputs import Inputs
from dropneck.model.record import Record

FORMAT_VERSION = 1
MANIFEST, ENCODER, DECODER = "manifest.json", "encoder.onnx", "decoder.onnx"
EXAMPLE, REPORT = "example.json", "report.html"
FILES = (MANIFEST, ENCODER, DECODER, EXAMPLE, REPORT)

Mode = Literal["select", "compress"]
Task = Literal["classify", "regress", "similarity"]
Label = bool | int | float | str

_IDENTITY = ("mode", "task", "inputs", "code", "target", "networks")


class Target(Record):
    name: str
    classes: tuple[Label, ...] | None = None
    """In the order of the decoder's probabilities; `None` for regression."""


class SelfTest(Record):
    """Synthetic rows, and what the trained networks made of them."""

    inputs: list[list[float | None]] = Field(min_length=1)
    values: list[list[float]]
    """The encoder's output before quantisation."""
    codes: list[list[float]]
    outputs: list[list[float]] | None
    """The decoder's output for `codes`."""
    spread: float = Field(ge=1)
    """How widely the decoder's outputs vary. Its rounding errors grow with that, even on an output near 0."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    model_id: str
    mode: Mode
    task: Task
    bottleneck: str
    inputs: Inputs
    code: CodeLayout
    target: Target | None
    networks: str
    """SHA-256 of the ONNX graphs before `model_id` was written into their metadata."""
    files: dict[str, str]
    """SHA-256 of each ONNX file."""
    scores: dict[str, float]
    """On the test rows. The first is the one that training aims at."""
    training: dict[str, JsonValue]
    self_test: SelfTest


def identify(stored: Mapping[str, Any]) -> str:
    """The `model_id`: a hash of the fields that decide a code or its meaning, as JSON stores them."""
    canonical = json.dumps([stored[field] for field in _IDENTITY], sort_keys=True, separators=(",", ":"))
    return digest(canonical.encode())[:16]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse_manifest(content: bytes) -> Manifest:
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{MANIFEST} is not valid JSON: {error}") from None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise ModelError(f"{MANIFEST} has no format version, so dropneck did not write it")
    if version != FORMAT_VERSION:
        raise ModelError(
            f"it has format version {version}, and this release reads version {FORMAT_VERSION}; "
            "upgrade dropneck"
        )
    try:
        manifest = Manifest.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(f"{MANIFEST}, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if identify(stored) != manifest.model_id:
        raise ModelError(f"{MANIFEST} was altered: its content no longer gives its model_id")
    return manifest
