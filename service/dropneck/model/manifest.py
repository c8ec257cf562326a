"""`manifest.json`: its schema, its ids, and reading it."""

import json
from collections.abc import Mapping
from itertools import groupby
from operator import not_
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, JsonValue, ValidationError, model_validator

from dropneck.errors import ModelError
from dropneck.model.codes import Code
from dropneck.model.findings import Finding
from dropneck.model.folder import MANIFEST, digest
from dropneck.model.heads import AnyHead, Head
from dropneck.model.inputs import Array, Inputs
from dropneck.model.integer_encoders import IntegerShape
from dropneck.model.migrations import migrated
from dropneck.model.record import Record

FORMAT_VERSION = 3
KB = 1024
IMPORTED = "imported"

Mode = Literal["select", "compress"]
Task = Literal["classify", "multilabel", "regress", "similarity"]

_IDENTITY = {
    1: ("mode", "task", "inputs", "code", "target", "networks"),
    2: ("inputs", "code", "heads", "networks"),
    3: ("code_id", "inputs", "code", "heads", "networks"),
}


class Encoder(Record):
    bottleneck: str
    integer: IntegerShape | None = None


class HeadTest(Record):
    outputs: list[list[float]]
    spread: float = Field(ge=1)
    """How widely the head's outputs vary. Its rounding errors grow with that, even on an output near 0."""
    intervals: list[list[float]] = Field(default_factory=list)
    """The spreads below and above those outputs, if the head has intervals."""


class SelfTest(Record):
    """Synthetic rows, and what the trained networks made of them at each stage."""

    inputs: list[list[float | None]] = Field(min_length=1)
    """A row that is shorter than the encoder's input is repeated until it fills that."""
    values: list[list[float]]
    """The encoder's output before quantisation."""
    codes: list[list[float]]
    """The decoder's input."""
    heads: list[HeadTest]

    def rows(self, inputs: Inputs) -> Array:
        return repeated_to_width(np.array(self.inputs, inputs.dtype), inputs.width)


def repeated_to_width(rows: Array, width: int) -> Array:
    return rows.take(np.arange(width), axis=1, mode="wrap")


class EmbedderTrial(Record):
    """One of the embedders that competed for a model's texts or pictures."""

    reads: Literal["text", "picture"] = "text"
    name: str
    """Such as `whole`, `gates`, `first layers` or `lower resolution`."""
    shape: str = ""
    """What is left of the embedder after pruning, in words."""
    has_words: bool = False
    score: float
    """On the validation rows: a linear model's main score, or recall of the whole embedder's neighbours."""
    test_score: float
    per_second: float | None = None
    """Texts or pictures embedded in a second, on one core of the machine that trained it. Only two embedders
    are timed: the whole one in float32, and the chosen one."""
    is_chosen: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} with word scores" if self.has_words else self.name


class Contest(NamedTuple):
    """The embedders that competed for one kind of column. The first is the whole one."""

    trials: tuple[EmbedderTrial, ...]

    @property
    def whole(self) -> EmbedderTrial:
        return self.trials[0]

    @property
    def chosen(self) -> EmbedderTrial:
        return next(each for each in self.trials if each.is_chosen)

    @property
    def is_cut(self) -> bool:
        """Whether a reduced embedder was chosen in place of the whole one."""
        return not self.whole.is_chosen

    @property
    def speedup(self) -> float | None:
        """The chosen embedder's measured speed over the whole one's in float32, if they were timed."""
        after, before = self.chosen.per_second, self.whole.per_second
        return after / before if after and before else None


class Training(Record):
    """How the model came about. None of it affects an answer."""

    model_config = ConfigDict(extra="ignore")

    dropneck: str = ""
    date: str | None = None
    rows: int | None = None
    data_hash: str | None = None
    """These three are described in `ModelInfo`. Formats 1 and 2 lack them."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    split: str = ""
    groups: str | None = None
    """The column that gave the split's groups, if training found it by itself."""
    folds: int = 0
    """The number of cross-validation folds that gave the scores, if no rows were held out."""
    chosen: dict[str, int] = Field(default_factory=dict)
    """How many of those folds chose each column."""
    method: str = ""
    """Which of the competing selectors and heads won."""
    embedders: tuple[EmbedderTrial, ...] = ()
    cost: float | None = None
    """The total cost of the kept columns, if columns have costs."""
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Each score's 95% confidence interval."""
    searched: int | None = None
    """How many rows its recall was measured among. Recall falls as they grow."""
    findings: tuple[Finding, ...] = ()
    """Warnings come first."""
    bounds: dict[str, float] = Field(default_factory=dict)

    @property
    def contests(self) -> dict[str, Contest]:
        """By the kind of column: `text` or `picture`."""
        return {reads: Contest(tuple(own)) for reads, own in groupby(self.embedders, lambda each: each.reads)}

    @property
    def group_by(self) -> JsonValue:
        return self.options.get("group_by") or self.groups


class Ancestor(Record):
    """A model whose encoder was taken over with `--extend`."""

    model_id: str
    targets: tuple[str, ...]
    replaced: tuple[str, ...] = ()
    """Those of its `targets` whose heads have been fitted again since."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    model_id: str
    code_id: str
    """A hash of what decides a code. Models that share it differ only in their heads."""
    extends: tuple[Ancestor, ...] = Field((), exclude_if=not_)
    """The model that it extends, then the one that that extends, and so on."""
    inputs: Inputs
    encoder: Encoder
    code: Code
    heads: tuple[AnyHead, ...]
    reference: list[list[float | None]] = Field([], exclude_if=not_)
    """The made-up rows that explanations compare with, as the encoder reads them."""
    networks: str
    """SHA-256 of the ONNX graphs before `model_id` was written into their metadata."""
    files: dict[str, str]
    """SHA-256 of each ONNX file that training made."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The scores on the test rows. The first is the one that training aims at."""
    training: Training = Training()
    self_test: SelfTest

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.heads) == len({head.name for head in self.heads}) == len(self.self_test.heads):
            raise ValueError("each head needs a name of its own, and a self-test")
        rebuilding = ["reconstruct"] if self.code.decoded_from == "packed" else []
        if [head.kind for head in self.heads[len(self.targets) :]] != rebuilding:
            raise ValueError("a codebook code, and no other, has a last head that rebuilds the row")
        if any(len(row) != self.inputs.width for row in self.reference):
            raise ValueError("a row of the reference does not have the encoder's width")
        return self

    @property
    def why_unexplained(self) -> str | None:
        """Why its predictions cannot be split among its columns, or `None` if they can."""
        if not any(head.kind in ("classify", "regress") for head in self.heads):
            return "it predicts no single class or number"
        return self.inputs.why_unexplained

    @property
    def mode(self) -> Mode:
        return "compress" if self.code.widths or (self.is_imported and self.inputs.keeps_all) else "select"

    @property
    def is_imported(self) -> bool:
        """Whether its encoder is a user's own network."""
        return self.encoder.bottleneck == IMPORTED

    @property
    def task(self) -> Task:
        return self.targets[0].kind if self.targets else "similarity"

    @property
    def targets(self) -> tuple[Head, ...]:
        """The heads that predict a label."""
        return tuple(head for head in self.heads if isinstance(head, Head))


def identify(stored: Mapping[str, Any]) -> str:
    """The `model_id`: a hash of the fields that decide an answer, as its format stores them."""
    names = [*_IDENTITY[stored["format_version"]], *stored.keys() & {"reference"}]
    return short_hash([stored[name] for name in names])


def short_hash(fields: JsonValue) -> str:
    return digest(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())[:16]


def parse_manifest(content: bytes) -> Manifest:
    """An older format is migrated in memory. Its files and its `model_id` stay as they are."""
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{MANIFEST} is not valid JSON: {error}") from None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise ModelError(f"{MANIFEST} has no format version, so dropneck did not write it")
    if version not in _IDENTITY:
        raise ModelError(
            f"it has format version {version}, and this release reads up to version {FORMAT_VERSION}; "
            "upgrade dropneck"
        )
    try:
        manifest = Manifest.model_validate(migrated(stored))
        model_id = identify(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(f"{MANIFEST}, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except KeyError as error:
        raise ModelError(f"{MANIFEST}, {error.args[0]}: Field required") from None
    except (AttributeError, TypeError, ValueError):
        raise ModelError(f"{MANIFEST} was altered: a field has the wrong type") from None
    if model_id != manifest.model_id:
        raise ModelError(f"{MANIFEST} was altered: its content no longer gives its model_id")
    return manifest
