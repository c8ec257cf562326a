"""Every training option, declared once for the command line, the config file and Python.

They live outside the training package so that `dropneck train --help` works without torch.
"""

import csv
import os
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from dropneck.errors import OptionError
from dropneck.io import Kind, ReadOptions
from dropneck.model.answers import Label
from dropneck.model.codes import Distance
from dropneck.model.heads import ClassMetric, RegressionMetric
from dropneck.model.label_sets import SetMetric
from dropneck.model.manifest import Mode, Task

MAX_BYTES, MAX_WINDOW = 1024, 16_384
TOLERANCE = 0.01
PATH_OPTIONS = {"labels", "test", "like", "extend"}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PICTURE_EMBEDDER = "facebook/dinov2-small"

# The headings of `--help`.
_TARGET = "What to predict"
BUDGET = "The budget"
_COLUMNS = "Which columns"
_CODE = "The kind of code"
_TEXT = "Text and pictures"
_WINDOWS = "Sensor streams"
_DECISIONS = "Scores and decisions"
READING = "Reading and splitting the data"
_RUN = "Building on a model, and repeating a training"

_MAX_COST = 1e15


def _as_names(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str) else value


def _as_model_names(value: Any) -> Any:
    return _as_names(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _as_labels(value: Any) -> Any:
    return _as_names(value) if value is None or isinstance(value, list | tuple) else (value,)


def _as_list(value: Any) -> Any:
    """Read a comma-separated text or any array as a list. A set is refused, since it has no order."""
    if isinstance(value, Set):
        raise ValueError("give a list, whose order counts")
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, str):
        return [cell.strip() for cell in next(csv.reader([value], skipinitialspace=True))]
    if isinstance(value, list | tuple):
        return [each.tolist() if hasattr(each, "tolist") else each for each in value]
    return () if value is None else value.tolist() if hasattr(value, "tolist") else value


def _as_classes(value: Any) -> Any:
    """Classes that are typed as `0,1,2` become numbers, as they would in a CSV file."""
    from dropneck.io.field import literals

    classes = _as_list(value)
    is_typed = isinstance(value, str) or (isinstance(value, list) and len(value) == 1)
    return list(map(read, classes)) if is_typed and (read := literals(classes)) else classes


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if value is None or isinstance(value, list | tuple) else (value,)


def _by_column(value: Any, form: str, read: Callable[[str], Any]) -> Any:
    """Read a mapping, or `COLUMN=…` once or in a list. A column's name may hold `=` too."""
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
    """Read `A,B,C` once or in a list, a list of lists, or one list of names."""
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
ColumnName = Annotated[str | None, Field(min_length=1)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
ColumnList = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Labels = Annotated[tuple[Label, ...], BeforeValidator(_as_labels)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_BYTES)], ...] | None, BeforeValidator(_as_numbers)]


def _option(job: str, default: Any, description: str, **limits: Any) -> Any:
    """A field that `--help` lists under the heading `job`."""
    return Field(default, description=description, json_schema_extra={"job": job}, **limits)


class _Options(ReadOptions):
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Like `model_validate`, with an `OptionError` that names the option as the command line does."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _option_error(error) from None


class TrainOptions(_Options):
    """Each option is checked alone here. `dropneck_training.plan` has the rules for combining them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    target: ColumnNames = _option(_TARGET, (), "The column to predict; `y` in an .npz file. May be repeated.")
    labels: Path | None = _option(_TARGET, None, "A file with one label a row, for an .npy array.")
    task: Task | None = _option(_TARGET, None, "Inferred from the target; similarity needs none.")
    weight: ColumnName = _option(_TARGET, None, "The column that says how much each row counts.")

    keep: int | None = _option(
        BUDGET, None, "Select exactly this many input columns; with --bytes, compress those.", ge=1
    )
    max_cost: float | None = _option(
        BUDGET, None, "Select columns that cost at most this in all, with or without --keep.", gt=0
    )
    bytes: Widths = _option(
        BUDGET, None, "Compress to this many bytes a row; 4,8,16 gives nested codes.", min_length=1
    )
    beta: float | None = _option(
        BUDGET, None, "Keep what pays for itself: minimise loss + beta × rate, both in nats.", ge=0
    )
    speedup: float | None = _option(
        BUDGET,
        None,
        "Make the embedder of texts or pictures about this many times as fast. 1 keeps it whole, in float32.",
        ge=1,
        le=1000,
    )
    tolerance: float = _option(
        BUDGET,
        TOLERANCE,
        "The score to give up against the full model. With a budget, only the report's verdict uses it.",
        ge=0,
        lt=1,
    )
    mode: Mode | None = _option(
        BUDGET, None, "Where the budget does not say: tables select and arrays compress."
    )

    columns: ColumnList = _option(
        _COLUMNS, (), "A,B,C: use only these columns, beside any --text or --picture. `all` uses every one."
    )
    ignore: ColumnNames = _option(_COLUMNS, (), "Never use this column. May be repeated.")
    require: ColumnNames = _option(
        _COLUMNS, (), "Always keep this column, as one of --keep. May be repeated."
    )
    together: Groups = _option(
        _COLUMNS, (), "A,B,C: keep or drop these columns as one, and pay for them once. May be repeated."
    )
    cost: Costs = _option(_COLUMNS, (), "COLUMN=NUMBER: its cost, where others cost 1. May be repeated.")

    bits: int | None = _option(
        _CODE, None, "Fix a scalar code's bits a value: 1 is a bit vector, and 8 is int8.", ge=1, le=8
    )
    encoder_kb: float | None = _option(
        _CODE, None, "With --bytes: an integer encoder of at most this many kilobytes.", gt=0, le=65_536
    )
    bottleneck: Literal["drop", "codebook", "gaussian", "categorical"] = _option(
        _CODE, "drop", "Only drop can select. Similarity takes codebook, except with --beta or --bits."
    )
    distance: Distance | None = _option(
        _CODE, None, "What a codebook code keeps: by default cosine for an array, and l2 for a table."
    )

    text: ColumnNames = _option(
        _TEXT, (), "A column of text to embed. May be repeated; --columns adds others."
    )
    picture: ColumnNames = _option(
        _TEXT, (), "A column of paths to pictures. May be repeated. A folder of pictures needs none."
    )
    embedder: Annotated[tuple[str, ...], BeforeValidator(_as_model_names)] = _option(
        _TEXT,
        (),
        f"A model on the Hugging Face hub, or its folder. Default: {EMBEDDER} for texts, and "
        f"{PICTURE_EMBEDDER} for pictures. With both, it may be repeated.",
    )
    prompt: str | None = _option(_TEXT, None, "Put this before each text, in place of the embedder's own.")
    query_prompt: str | None = _option(_TEXT, None, "Put this before a search query instead.")

    window: int | None = _option(
        _WINDOWS, None, "Learn from windows of this many consecutive samples.", ge=4, le=MAX_WINDOW
    )
    step: int | None = _option(
        _WINDOWS, None, "Start a window every so many samples. Default: half a window.", ge=1, le=2**30
    )
    series: ColumnName = _option(_WINDOWS, None, "The column that names each sample's recording.")

    metric: Literal[ClassMetric, SetMetric, RegressionMetric] | None = _option(
        _DECISIONS, None, "The score that sizing aims at, and that comes first."
    )
    positive: Labels = _option(_DECISIONS, (), "Of two classes, the one to find: LABEL or TARGET=LABEL.")
    min_recall: float | None = _option(
        _DECISIONS, None, "Store the threshold that finds this share of the positive class.", gt=0, le=1
    )
    min_precision: float | None = _option(
        _DECISIONS, None, "Store the threshold at which this share of the positives are right.", gt=0, le=1
    )
    abstain: float | None = _option(
        _DECISIONS,
        None,
        "Mark rows as unsure, at the confidence that marks this share of validation rows.",
        gt=0,
        lt=1,
    )

    test: Path | None = _option(READING, None, "Score on this file, and train on every row of the data.")
    group_by: ColumnName = _option(READING, None, "Rows that share this column stay on one side of a split.")
    order_by: ColumnName = _option(READING, None, "Hold out the last rows by this column, such as a date.")
    kind: Kinds = _option(
        READING, (), "COLUMN=KIND: number, category, date, time or boolean. May be repeated."
    )

    extend: Path | None = _option(
        _RUN, None, "A model folder: keep its encoder and heads, and fit --target from rows or stored codes."
    )
    like: Path | None = _option(_RUN, None, "A model folder: repeat its options, and keep its columns.")
    seed: int = _option(
        _RUN, 0, "On one CPU machine, the same seed and data give the same model.", ge=0, lt=2**32
    )
    device: Literal["auto", "cpu", "cuda"] = _option(_RUN, "auto", "Where to train.")

    @property
    def embedded(self) -> tuple[str, ...]:
        """The columns of texts, and then those of pictures."""
        return (*self.text, *self.picture)

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes that `bytes` names, rising and each once."""
        return tuple(sorted(set(self.bytes or ())))


class ImportOptions(_Options):
    """The options of `dropneck import` and `from_torch`."""

    classes: Annotated[tuple[Label, ...], BeforeValidator(_as_classes)] = Field(
        (), description="The class of each of the decoder's outputs, in order, with commas between them."
    )
    columns: ColumnList = Field(
        (), description="The encoder's inputs in order, with commas. Default: all columns but the targets."
    )
    target: ColumnNames = Field(
        (), description="What is predicted, and the sample's column for it. Repeat it for several amounts."
    )
    bits: int | None = Field(None, ge=1, le=8, description="Add a packed code, of so many bits a value.")


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return f"--{name.replace('_', '-')}"


def _option_error(error: ValidationError) -> OptionError:
    first = error.errors()[0]
    problem = "there is no such option" if first["type"] == "extra_forbidden" else first["msg"]
    option = f"{flag(str(first['loc'][0]))}: " if first["loc"] else ""
    return OptionError(option + problem.removeprefix("Value error, "))
