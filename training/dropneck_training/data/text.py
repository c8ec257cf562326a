"""A column of text as the array of its vectors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dropneck.errors import DataError, OptionError
from dropneck.io.field import Field
from dropneck.io.frames import named_series
from dropneck.model import Runtime
from dropneck.model.inputs import Array
from dropneck.model.inputs.text import read_texts
from dropneck.train_options import EMBEDDER, TrainOptions
from dropneck_training.embedder.frozen import FrozenEmbedder

_FINDINGS = {
    "text_cut": "Cut to the embedder's {tokens:,} tokens",
    "empty_text": "Empty, and used as they are",
    "unknown_tokens": (
        "The embedder does not know some tokens, such as emoji or another script, and reads them all alike; "
        "name an --embedder that knows them. Such tokens make up much of the text"
    ),
}


def are_texts(data: Any) -> bool:
    """Whether it is a list, an array or a Series of them."""
    return any(isinstance(each, str) for each in _listed(data))


def _listed(data: Any) -> Sequence[Any]:
    if series := named_series(data):
        return list(series[1].to_pylist())
    return data if isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1 else []


def as_table(data: Any, column: str) -> Any:
    """Texts as a DataFrame, and anything else as it is."""
    if not are_texts(data):
        return data
    import pandas as pd

    return pd.DataFrame({column: list(_listed(data))}, dtype=object)


def embedder_for(field: Field, options: TrainOptions, like: Runtime | None) -> FrozenEmbedder:
    """--like takes the old model's own, so it needs no download and cannot get a later revision."""
    if len(field.text.drop_null().unique()) < 2:
        raise DataError(f"the column {field.name!r} of --text has the same text in every row")
    old = FrozenEmbedder.of(like) if like else None
    if old and options.embedder is None:
        prompts = (options.prompt, old.record.prompt), (options.query_prompt, old.record.query_prompt)
        if any(given not in (None, kept.text) for given, kept in prompts):
            raise OptionError(
                "--like keeps that model's embedder with its prompts; name --embedder to change them"
            )
        return replace(old, column=field.name)
    for_search = options.task == "similarity"
    if options.query_prompt is not None and not for_search:
        raise OptionError("--query-prompt is for search, so it needs --task similarity")
    from dropneck_training.embedder.export import export_embedder  # its libraries take seconds to import

    return export_embedder(
        options.embedder or EMBEDDER, field.name, options.prompt, for_search, options.query_prompt
    )


def with_embedder_distance(options: TrainOptions, embedder: FrozenEmbedder | None) -> TrainOptions:
    """Codebooks for texts keep the embedder's own distance, unless --distance names another."""
    if embedder is None or options.bottleneck != "codebook":
        return options
    return options.model_copy(update={"distance": options.distance or embedder.record.distance})


def embedded(embedder: FrozenEmbedder, field: Field, which: str, notes: list[str]) -> Array:
    """`which` is what the user would call these texts."""
    cells = field.cells("text")
    with field.origin.located():
        vectors, notices = embedder.embed(read_texts(cells, field.name), f"Embedding the {which}")
    for each in notices:
        finding = _FINDINGS[each.code].format(tokens=embedder.record.max_tokens)
        notes.append(f"{finding}: {each.count:,} of the {which}, from {field.origin.place(each.row)}.")
    return vectors
