"""Every training option, declared once for the command line, the config file and Python.

They live outside the training package so that `dropneck train --help` works without torch.
"""

import csv
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, model_validator

from dropneck.errors import OptionError
from dropneck.io import Kind, ReadOptions
from dropneck.model import Runtime
from dropneck.model.codes import Distance
from dropneck.model.heads import ClassMetric, Head, Label, RegressionMetric
from dropneck.model.manifest import Manifest, Mode, Task

MAX_BYTES = 1024
TOLERANCE = 0.01
PATH_OPTIONS = {"labels", "test", "like"}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

_MAX_COST = 1e15
_CHOOSING = {"keep", "max_cost", "cost", "together", "ignore", "require"}
_OF_TARGET = {"task", "metric", "positive", "min_recall", "min_precision", "abstain"}


def _as_names(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str) else value


def _as_labels(value: Any) -> Any:
    return _as_names(value) if value is None or isinstance(value, list | tuple) else (value,)


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if value is None or isinstance(value, list | tuple) else (value,)


def _by_column(value: Any, form: str, read: Callable[[str], Any]) -> Any:
    """From a mapping, or from `COLUMN=…` once or in a list. A column's name may hold `=` too."""
    if not isinstance(value, str | Mapping | list | tuple):
        return () if value is None else value
    found: dict[str, Any] = {}
    for each in value.items() if isinstance(value, Mapping) else _as_names(value):
        pair = each if isinstance(each, list | tuple) else str(each).rpartition("=")[::2]
        name, text = (str(part).strip() for part in pair)
        if not name or (given := read(text)) is None:
            raise ValueError(f"expected COLUMN={form}, got {each!r}")
        if found.setdefault(name, given) != given:
            raise ValueError(f"{name!r} is given as both {found[name]} and {given}")
    return tuple(found.items())


def _as_kinds(value: Any) -> Any:
    kinds = {kind: kind for kind in get_args(Kind)}
    return _by_column(value, "|".join(kinds), lambda text: kinds.get(text.lower()))


def _as_costs(value: Any) -> Any:
    def cost(text: str) -> float | None:
        with suppress(ValueError):
            return float(text) if 0 <= float(text) <= _MAX_COST else None
        return None

    return _by_column(value, f"NUMBER, from 0 to {_MAX_COST:g}", cost)


def _as_groups(value: Any) -> Any:
    """From `A,B,C` once or in a list, from a list of lists, or from one list of names."""
    if not isinstance(given := _as_names(value), list | tuple):
        return value
    if given and all(isinstance(each, str) and "," not in each for each in given):
        given = [given]
    groups = [
        next(csv.reader([each], skipinitialspace=True), []) if isinstance(each, str) else each
        for each in given
    ]
    if short := [each for each in groups if isinstance(each, list | tuple) and len(set(map(str, each))) < 2]:
        raise ValueError(f"expected two or more columns, as A,B,C, and got {list(short[0])}")
    return groups


Kinds = Annotated[
    tuple[tuple[str, Kind], ...],
    BeforeValidator(_as_kinds),
    PlainSerializer(dict, return_type=dict[str, str]),
]
Costs = Annotated[
    tuple[tuple[str, float], ...],
    BeforeValidator(_as_costs),
    PlainSerializer(dict, return_type=dict[str, float]),
]
Groups = Annotated[tuple[tuple[str, ...], ...], BeforeValidator(_as_groups)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Labels = Annotated[tuple[Label, ...], BeforeValidator(_as_labels)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_BYTES)], ...] | None, BeforeValidator(_as_numbers)]


class TrainOptions(ReadOptions):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    target: ColumnNames = Field(
        (), description="The column to predict; `y` in an .npz file. May be repeated."
    )
    labels: Path | None = Field(None, description="A file with one label a row, for an .npy array.")
    text: str | None = Field(None, description="A column of text to embed and compress, as the only input.")
    embedder: str | None = Field(
        None, description=f"For --text: a sentence-transformers model's name or folder. Default: {EMBEDDER}."
    )
    prompt: str | None = Field(
        None, description="For --text: put this before each text, in place of the embedder's own."
    )
    query_prompt: str | None = Field(None, description="For --text: put this before a search query instead.")
    keep: int | None = Field(
        None, ge=1, description="Select exactly this many input columns; with --bytes, compress those."
    )
    max_cost: float | None = Field(
        None, gt=0, description="Select columns that cost at most this in all, with or without --keep."
    )
    bytes: Widths = Field(
        None, min_length=1, description="Compress to this many bytes a row; 4,8,16 gives nested codes."
    )
    bits: int | None = Field(
        None, ge=1, le=8, description="Fix a scalar code's bits a value: 1 is a bit vector, and 8 is int8."
    )
    encoder_kb: float | None = Field(
        None, gt=0, le=65_536, description="With --bytes: an integer encoder of at most this many kilobytes."
    )
    beta: float | None = Field(
        None, ge=0, description="Keep what pays for itself: minimise loss + beta × rate, both in nats."
    )
    tolerance: float = Field(
        TOLERANCE, ge=0, lt=1, description="With no budget: the score to give up against the full model."
    )
    mode: Mode | None = Field(
        None, description="Where the budget does not say: tables select and arrays compress."
    )
    task: Task | None = Field(None, description="Inferred from the target; similarity needs none.")
    bottleneck: Literal["drop", "codebook", "gaussian", "categorical"] = Field(
        "drop", description="Only drop can select. Similarity takes codebook instead, except with --beta."
    )
    distance: Distance | None = Field(
        None, description="What a codebook code keeps: by default cosine for an array, and l2 for a table."
    )
    metric: Literal[ClassMetric, RegressionMetric] | None = Field(
        None, description="The score that sizing aims at, and that comes first."
    )
    positive: Labels = Field((), description="Of two classes, the one to find: LABEL or TARGET=LABEL.")
    min_recall: float | None = Field(
        None, gt=0, le=1, description="Store the threshold that finds this share of the positive class."
    )
    min_precision: float | None = Field(
        None, gt=0, le=1, description="Store the threshold at which this share of the positives are right."
    )
    abstain: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Mark rows as unsure, at the confidence that marks this share of validation rows.",
    )
    weight: str | None = Field(None, description="The column that says how much each row counts.")
    test: Path | None = Field(None, description="Score on this file, and train on every row of the data.")
    group_by: str | None = Field(None, description="Rows that share this column stay on one side of a split.")
    order_by: str | None = Field(None, description="Hold out the last rows by this column, such as a date.")
    ignore: ColumnNames = Field((), description="Never use this column. May be repeated.")
    require: ColumnNames = Field(
        (), description="Always keep this column, as one of --keep. May be repeated."
    )
    together: Groups = Field(
        (), description="A,B,C: keep or drop these columns as one, and pay for them once. May be repeated."
    )
    cost: Costs = Field((), description="COLUMN=NUMBER: its cost, where others cost 1. May be repeated.")
    kind: Kinds = Field(
        (), description="COLUMN=KIND: number, category, date, time or boolean. May be repeated."
    )
    like: Path | None = Field(None, description="A model folder: repeat its options, and keep its columns.")
    seed: int = Field(
        0, ge=0, lt=2**32, description="On one CPU machine, the same seed and data give the same model."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Like `model_validate`, with an `OptionError` that names the option as the command line does."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise option_error(error) from None

    @model_validator(mode="before")
    @classmethod
    def _default_bottleneck(cls, given: Any) -> Any:
        return {"bottleneck": _usual_bottleneck(given), **given} if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.min_recall and self.min_precision:
            raise ValueError("one threshold holds either --min-recall or --min-precision; give one")
        return self

    @model_validator(mode="after")
    def _check_codebook(self) -> Self:
        if self.bottleneck != "codebook" and self.distance:
            raise ValueError("--distance is for --task similarity with the codebook bottleneck")
        if self.bottleneck == "codebook" and self.task != "similarity":
            raise ValueError("--bottleneck codebook rebuilds rows for search, so it needs --task similarity")
        if self.bottleneck == "codebook" and self.beta is not None:
            raise ValueError("--bottleneck codebook takes --bytes or --tolerance, not --beta")
        if self.bottleneck == "codebook" and self.bits:
            raise ValueError("--bits is the depth of a scalar code, so it needs --bottleneck drop")
        return self

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.encoder_kb and not self.bytes:
            raise ValueError("--encoder-kb needs --bytes, the size of the code that the encoder makes")
        if self.encoder_kb and self.task == "similarity":
            raise ValueError("--encoder-kb learns what a target needs, and --task similarity has none")
        if self.encoder_kb and self.bottleneck != "drop":
            raise ValueError("--encoder-kb prunes with --bottleneck drop, and takes no other")
        return self

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if not self.text and (self.embedder or self.prompt is not None or self.query_prompt is not None):
            raise ValueError("--embedder, --prompt and --query-prompt need --text, the column to embed")
        if self.text and (selects := self._reasons_to_select()):
            raise ValueError(f"{selects[0]} selects columns, and --text reads only one; give --bytes")
        if self.text and self.encoder_kb:
            raise ValueError("--encoder-kb is for a device, which has no room for the embedder of --text")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.beta is not None and (self.keep or self.max_cost or self.bytes):
            raise ValueError("give one budget: --beta, or else --keep, --max-cost and --bytes")
        if self.cost and self.beta is not None:
            raise ValueError(
                "--beta prices a column by its entropy; with --cost, give --max-cost or no budget"
            )
        selects, compresses = self._reasons_to_select(), self._reasons_to_compress()
        does_both = (
            (self.keep or self.max_cost) and self.bytes and self.mode is None and self.task != "similarity"
        )
        if selects and compresses and not does_both:
            raise ValueError(f"{selects[0]} selects columns, and {compresses[-1]} compresses; choose one")
        if self.keep and len(set(self.require)) > self.keep:
            raise ValueError(f"--require names {len(set(self.require))} columns, and --keep is {self.keep}")
        if self.task == "similarity" and (self.weight or self.abstain):
            option = "--weight" if self.weight else "--abstain"
            raise ValueError(f"{option} is for a target, and --task similarity has none")
        return self

    @model_validator(mode="wrap")  # it wraps only the validators above it
    @classmethod
    def _repeat_like(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Typed options win: as few of the old model's are dropped as it takes to pass the checks."""
        if not (isinstance(given, Mapping) and isinstance(given.get("like"), str | Path)):
            return validate(given)
        options = _repeated(Runtime.load(given["like"]).manifest, given) | dict(given)
        optional = [name for name in options if name not in {*given, "target", "task", "text"}]

        def without(dropped: Collection[str]) -> dict[str, Any]:
            return {name: value for name, value in options.items() if name not in dropped}

        for count in range(len(optional)):
            for dropped in combinations(optional, count):
                with suppress(ValidationError):
                    return validate(without(dropped))
        return validate(without(optional))

    def _reasons_to_select(self) -> list[str]:
        reasons = {
            "--keep": self.keep,
            "--max-cost": self.max_cost,
            "--require": self.require and not (self.like or self.encoder_kb),
            "--together": self.together and not self.like,
            "--cost": self.cost and not self.like,
            "--mode select": self.mode == "select",
        }
        return [name for name, given in reasons.items() if given]

    def _reasons_to_compress(self) -> list[str]:
        reasons = {
            "--bytes": self.bytes,
            "--bits": self.bits,
            "--mode compress": self.mode == "compress",
            f"--bottleneck {self.bottleneck}": self.bottleneck != "drop",
            "--task similarity": self.task == "similarity",
        }
        return [name for name, given in reasons.items() if given]

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes that `bytes` names, rising and each once."""
        return tuple(sorted(set(self.bytes or ())))

    def selects(self, source: Literal["table", "array"]) -> bool:
        """Where no option says, a table's columns are selected and an array is compressed."""
        by_default = source == "table" and not self._reasons_to_compress()
        return bool(self._reasons_to_select() or by_default)

    def compresses(self, source: Literal["table", "array"]) -> bool:
        return bool(self._reasons_to_compress()) or not self.selects(source)


def _usual_bottleneck(options: Mapping[str, Any]) -> str:
    """β and a depth in bits are both about a scalar code's values, and mean nothing to codebooks."""
    is_scalar = options.get("beta") is not None or options.get("bits") is not None
    return "codebook" if options.get("task") == "similarity" and not is_scalar else "drop"


def _repeated(old: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """For --like: the options that were chosen for the old model, with what it found in place of a search.

    A manifest stores every option, so one that has its default value is taken as not chosen.
    """
    choosing = _CHOOSING | {"beta"} if old.mode == "select" else _CHOOSING
    if typed := sorted(name for name in choosing if given.get(name) not in (None, (), [])):
        raise ValueError(f"--like keeps that model's columns, so it takes no --{typed[0].replace('_', '-')}")
    stored = old.training.options
    defaults = TrainOptions().model_dump(mode="json") | {"bottleneck": _usual_bottleneck(stored)}
    # The old model itself has its columns, its targets and its prompt; and the machine may be another.
    skipped = {"keep", "ignore", "target", "prompt", "query_prompt", "device", *(choosing - _CHOOSING)}
    if old.targets and not any(_is_still_wanted(head, given) for head in old.targets):
        skipped |= _OF_TARGET
    options: dict[str, Any] = {"mode": old.mode}
    for name, default in defaults.items():
        if name not in skipped and stored.get(name, default) != default:
            options[name] = stored[name]
    if old.code.widths and "beta" not in options:
        options.setdefault("bytes", old.code.bytes)
    if given.get("task") != "similarity":
        options["target"] = [head.name for head in old.targets]
    return options


def _is_still_wanted(head: Head, given: Mapping[str, Any]) -> bool:
    """Whether the typed options leave this a target, with the same task."""
    names = {str(name).casefold() for name in _as_names(given.get("target"))}
    return (not names or head.name.casefold() in names) and given.get("task") in (None, head.kind)


def option_error(error: ValidationError) -> OptionError:
    first = error.errors()[0]
    problem = "there is no such option" if first["type"] == "extra_forbidden" else first["msg"]
    option = f"--{str(first['loc'][0]).replace('_', '-')}: " if first["loc"] else ""
    return OptionError(option + problem.removeprefix("Value error, "))
