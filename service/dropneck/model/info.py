"""A model as `dropneck inspect --json` and `GET /models/{name}` show it."""

import re
from typing import Any, Self

from pydantic import Field, JsonValue

from dropneck.model.answers import Label
from dropneck.model.codes import Code
from dropneck.model.columns import CategoryColumn, Column, RangedColumn
from dropneck.model.findings import Finding
from dropneck.model.heads import ClassificationHead, Head
from dropneck.model.inputs import Inputs, PictureBlock, TextBlock
from dropneck.model.inputs.window import Cutting
from dropneck.model.manifest import Manifest, Mode, Task, Training
from dropneck.model.record import Record

LATER = "_on_later_rows"
"""Ends the name of a score on the test rows that come after all training rows."""

_SCORE_NAMES = {
    "r2": "R²",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "coverage_90": "coverage of the 90% intervals",
    "width_90": "mean width of the 90% intervals",
    "f1": "F1",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "answered": "share answered",
    "accuracy_answered": "accuracy of those answered",
    "d2_mae": "D² of MAE",
    "d2_": "D² of ",
}


class ColumnInfo(Record):
    name: str
    kind: str = Field(
        description="`number`, `category`, `date`, `time`, `boolean`, `text`, `picture` or `vector`."
    )
    has_missing: bool = Field(description="Whether it had missing values in training.")
    range: tuple[JsonValue, JsonValue] | None = Field(
        None, description="For a number, a date or a time: its training values' range, rounded."
    )
    categories: tuple[str, ...] | None = Field(None, description="The spellings that the model knows.")
    has_other: bool = Field(False, description="Whether any further text counts as one more category.")

    @classmethod
    def of(cls, column: Column) -> Self:
        own: dict[str, Any] = {}
        if isinstance(column, RangedColumn):
            own = {"range": tuple(map(column.written, column.ends))}
        if isinstance(column, CategoryColumn):
            own = {"categories": column.categories, "has_other": column.has_other}
        return cls(name=column.name, kind=column.kind, has_missing=column.has_gaps, **own)


class TargetInfo(Record):
    name: str
    task: Task
    classes: tuple[Label, ...] | None = None
    positive: Label | None = Field(None, description="Of two classes, the one that `threshold` is about.")
    threshold: float | None = Field(None, description="The probability from which `positive` is predicted.")
    thresholds: tuple[float, ...] | None = Field(None, description="For sets of labels, each class's own.")
    unsure_below: float | None = Field(None, description="The confidence below which a row is `unsure`.")
    max_interval: float | None = Field(None, description="For regression, the highest `interval` it takes.")

    @classmethod
    def of(cls, head: Head) -> Self:
        if head.kind == "multilabel":
            return cls(name=head.name, task=head.kind, classes=head.classes, thresholds=head.thresholds)
        if not isinstance(head, ClassificationHead):
            level = head.intervals.max_level if head.intervals else None
            return cls(name=head.name, task=head.kind, max_interval=level)
        positive = None if head.positive is None else head.classes[head.positive]
        return cls(
            name=head.name,
            task=head.kind,
            classes=head.classes,
            positive=positive,
            threshold=head.threshold,
            unsure_below=head.unsure_below,
        )


class _EmbedderInfo(Record):
    name: str
    revision: str | None = Field(description="Its commit on the Hugging Face hub, if it came from there.")
    licence: str | None = Field(description="As its model card names it. The model holds its weights.")
    dims: int


class PictureEmbedderInfo(_EmbedderInfo):
    size: tuple[int, int] = Field(description="The height and width to which a picture is resized.")

    @classmethod
    def of(cls, inputs: Inputs) -> Self | None:
        if (block := next((each for each in inputs.blocks if isinstance(each, PictureBlock)), None)) is None:
            return None
        about = block.embedder.model_dump(include={"name", "revision", "licence"})
        return cls(**about, dims=block.width, size=block.embedder.framing.size)


class EmbedderInfo(_EmbedderInfo):
    max_tokens: int = Field(description="A longer text is cut.")
    prompt: str = Field(description="It goes before every text.")
    query_prompt: str = Field(description="It goes before a search query instead.")

    @classmethod
    def of(cls, inputs: Inputs) -> Self | None:
        if (embedder := inputs.text_embedder) is None:
            return None
        return cls(
            name=embedder.name,
            revision=embedder.revision,
            licence=embedder.licence,
            dims=next(block.width for block in inputs.blocks if isinstance(block, TextBlock)),
            max_tokens=embedder.max_tokens,
            prompt=embedder.prompt.text,
            query_prompt=embedder.query_prompt.text,
        )


class TrainingInfo(Record):
    date: str = Field(description="The day in UTC on which the model was made, as YYYY-MM-DD.")
    rows: int = Field(description="How many rows its data had, with those that were held out or left out.")
    data_hash: str = Field(description="The SHA-256 of the data, followed by any labels that came apart.")

    @classmethod
    def of(cls, training: Training) -> Self | None:
        fields = {name: getattr(training, name) for name in cls.model_fields}
        return None if None in fields.values() else cls(**fields)


class ModelInfo(Record):
    name: str
    model_id: str
    code_id: str = Field(
        description="Models that share it make the same codes, and differ only in their heads."
    )
    extends: tuple[str, ...] = Field(
        description="The ids of the models that it extends, the nearest first. It takes their codes."
    )
    mode: Mode
    task: Task
    bottleneck: str
    device: str = Field(
        description="`cpu` or `cuda:N`. Under `auto`, a GPU gets only the batches that it runs faster."
    )
    target: str | None = Field(
        description="The first of `targets`, which `task` and `classes` are about too."
    )
    classes: tuple[Label, ...] | None
    targets: tuple[TargetInfo, ...]
    input_columns: tuple[str, ...] = Field(description="What a list row holds, in order.")
    input_shape: tuple[int, ...] | None = Field(
        description="The shape of a nested row, for images and windows."
    )
    input_bytes: int = Field(description="Bytes a row before encoding, at four a column or embedded value.")
    kept_columns: tuple[str, ...] = Field(description="The columns that the model reads.")
    columns: tuple[ColumnInfo, ...] = Field(
        description="What each of `kept_columns` holds. Over 4,096 values of an array share one entry."
    )
    embedder: EmbedderInfo | None = Field(description="For a model that takes text.")
    picture_embedder: PictureEmbedderInfo | None = Field(description="For a model that takes pictures.")
    window: Cutting | None = Field(description="For a model of windows, whose columns are the channels.")
    explains: bool = Field(description="Whether `/predict` takes `explain`.")
    code: Code
    scores: dict[str, float] = Field(description="On rows held out of training; the main score first.")
    score_names: dict[str, str] = Field(description="Each score's name in words, as the report has it.")
    training: TrainingInfo | None = Field(description="A model of format 1 or 2 has no such record.")
    findings: tuple[Finding, ...] = Field(description="What training found. Warnings come first.")
    notes: tuple[str, ...] = Field(description="The message of each of `findings`.")
    example: dict[str, JsonValue] = Field(description="A request body with one synthetic row.")

    @classmethod
    def of(cls, name: str, manifest: Manifest, device: str) -> Self:
        inputs, target = manifest.inputs, next(iter(manifest.targets), None)
        return cls(
            name=name,
            model_id=manifest.model_id,
            code_id=manifest.code_id,
            extends=tuple(each.model_id for each in manifest.extends),
            mode=manifest.mode,
            task=manifest.task,
            bottleneck=manifest.encoder.bottleneck,
            device=device,
            target=target.name if target else None,
            classes=target.classes if target else None,
            targets=tuple(map(TargetInfo.of, manifest.targets)),
            input_columns=inputs.names,
            input_shape=inputs.nested_shape,
            input_bytes=inputs.raw_bytes,
            kept_columns=inputs.kept_names,
            columns=tuple(ColumnInfo.of(column) for block in inputs.blocks for column in block.described),
            embedder=EmbedderInfo.of(manifest.inputs),
            picture_embedder=PictureEmbedderInfo.of(manifest.inputs),
            window=inputs.window.cutting if inputs.window else None,
            explains=not manifest.why_unexplained,
            code=manifest.code,
            scores=manifest.scores,
            score_names={key: score_name(key) for key in manifest.scores},
            training=TrainingInfo.of(manifest.training),
            findings=manifest.training.findings,
            notes=tuple(finding.message for finding in manifest.training.findings),
            example={"model_id": manifest.model_id, "inputs": [inputs.example()]},
        )


def score_name(key: str) -> str:
    """`roc_auc_from_4_bytes` as `ROC AUC from 4 bytes`."""
    target, _, score = key.rpartition(".")
    named = re.sub("^(" + "|".join(_SCORE_NAMES) + ")", lambda match: _SCORE_NAMES[match[1]], score)
    words = named.replace("_at_", "@").replace("_", " ")
    return f"{target}: {words}" if target else words


def score_text(value: float, interval: tuple[float, float] | None = None) -> str:
    """Three decimals, but none for a large error and three figures for a small one."""
    if interval:
        return "{} ({} to {})".format(*map(score_text, (value, *interval)))
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"
