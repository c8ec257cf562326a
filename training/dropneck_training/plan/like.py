"""What `--like` takes over from an old model."""

from typing import Any

from dropneck.model.heads import Head
from dropneck.model.manifest import Manifest
from dropneck.train_options import TrainOptions
from dropneck_training.plan.rules import (
    JOINED,
    NEW_PROMPTS,
    OLD_SELECTS,
    OLD_WITHOUT_PICTURES,
    OLD_WITHOUT_TEXT,
    OLD_WITHOUT_WINDOWS,
)

# These are not inherited. The manifest already gives the old columns, targets and prompts, and the new
# machine may have another device.
_NEVER_REPEATED = {
    "keep",
    "max_cost",
    "ignore",
    "columns",
    "text",
    "picture",
    "target",
    "prompt",
    "query_prompt",
    "device",
}
_ABOUT_THE_TARGET = {"task", "metric", "positive", "min_recall", "min_precision", "abstain"}


def repeated_options(old: Manifest, typed: TrainOptions, has_labels: bool) -> dict[str, Any]:
    """The options that were chosen for the old model, with the size that it found in place of a search.

    A manifest stores every option, so one that has its default value counts as not chosen.
    """
    stored, skipped = old.training.options, set(_NEVER_REPEATED)
    if old.mode == "select":
        skipped.add("beta")  # it chose the columns, and those stay
    if stored.get("bottleneck") == "codebook":
        skipped.add("bottleneck")  # the default for similarity
    if not _has_the_same_job(old, typed, has_labels):
        skipped |= _ABOUT_THE_TARGET
    options: dict[str, Any] = {"mode": old.mode}
    for name, default in TrainOptions().model_dump(mode="json").items():
        if name not in skipped and stored.get(name, default) != default:
            options[name] = stored[name]
    options |= {kind: old.inputs.names_of(kind) for kind in old.inputs.embedders}
    if not old.inputs.embedders:  # selection may have dropped every text and picture
        options.pop("speedup", None)
    is_scalar_by_choice = not {"beta", "bits"} & options.keys()
    if not old.targets and stored.get("bottleneck") == "drop" and is_scalar_by_choice:
        options["bottleneck"] = "drop"
    if old.code.widths and "beta" not in options:
        options.setdefault("bytes", old.code.bytes)
    if old.targets and typed.task != "similarity":
        options["target"] = [head.name for head in old.targets]
    return options


def facts_about(old: Manifest, typed: TrainOptions) -> set[str]:
    """What the rules need to know of the old model."""
    facts = {OLD_SELECTS} if old.mode == "select" else set()
    if any(block.summary for block in old.inputs.blocks):
        facts.add(JOINED)
    if not old.inputs.window:
        facts.add(OLD_WITHOUT_WINDOWS)
    if "picture" not in old.inputs.embedders:
        facts.add(OLD_WITHOUT_PICTURES)
    embedder = old.inputs.text_embedder
    if embedder is None:
        return facts | {OLD_WITHOUT_TEXT}
    prompts = (typed.prompt, embedder.prompt), (typed.query_prompt, embedder.query_prompt)
    if any(given not in (None, kept.text) for given, kept in prompts):
        facts.add(NEW_PROMPTS)
    return facts


def _has_the_same_job(old: Manifest, typed: TrainOptions, has_labels: bool) -> bool:
    """Whether the typed options still ask for one of the old targets, or still for similarity."""
    if not old.targets:
        return not (typed.target or has_labels)
    return any(_is_still_wanted(head, typed) for head in old.targets)


def _is_still_wanted(head: Head, typed: TrainOptions) -> bool:
    names = {name.casefold() for name in typed.target}
    return (not names or head.name.casefold() in names) and typed.task in (None, head.kind)
