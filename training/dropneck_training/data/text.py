"""A column of text as the array of its vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.io import Origin
from dropneck.io.field import Field
from dropneck.io.frames import named_series
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array, Inputs, Rows
from dropneck.model.inputs.text import read_texts
from dropneck.train_options import EMBEDDER
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.schema import ArraySchema
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.plan import Plan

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


@dataclass(frozen=True, eq=False)
class TextSchema(ArraySchema):
    """Training learns from the texts' vectors, which are the `array`."""

    embedder: FrozenEmbedder
    device: str
    strings: NDArray[Any]

    @classmethod
    def of_each(cls, columns: Sequence[Field], plan: Plan, findings: list[Finding]) -> list[Self]:
        """They share one embedder."""
        strings = []
        for texts in columns:
            if len(texts.text.drop_null().unique()) < 2:
                raise DataError(f"the column {texts.name!r} of --text has the same text in every row")
            cells = texts.cells("text")
            with texts.origin.located():
                strings.append(read_texts(cells, texts.name))
        from dropneck_training.compute import training_device  # only a text needs torch to be read

        shared, device, schemas = _embedder(columns[0].name, plan), str(training_device(plan.device)), []
        for texts, rows in zip(columns, strings, strict=True):
            embedder = replace(shared, column=texts.name)
            which = "texts" if len(columns) == 1 else f"texts in {texts.name!r}"
            vectors = _embedded(embedder, device, rows, texts.origin, which, findings)
            schemas.append(cls(vectors, texts.origin, None, None, embedder, device, rows))
        return schemas

    @property
    def texts(self) -> NDArray[Any]:
        return self.strings

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        return Inputs(blocks=(self.embedder.block(self.block(train.rows)),)), self.values, []

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        with origin.located():
            texts = inputs.read(rows)
        return self.embedded(texts, origin, findings)

    def embedded(self, texts: NDArray[Any], origin: Origin, findings: list[Finding]) -> Array:
        """The vectors of test texts."""
        return _embedded(self.embedder, self.device, texts, origin, "test texts", findings)


def _embedder(column: str, plan: Plan) -> FrozenEmbedder:
    """--like takes the old model's own, so it needs no download and cannot get a later revision.

    A cut suits only the task that it was made for, so the original is then fetched at the old revision.
    """
    old = FrozenEmbedder.of(plan.old) if plan.old and plan.embedder is None else None
    if plan.old and old and plan.speedup is None and not plan.old.manifest.training.is_cut:
        return replace(old, column=column)
    from dropneck_training.embedders.export import export_embedder  # its libraries take seconds to import

    name, revision, prompts = plan.embedder or EMBEDDER, None, (plan.prompt, plan.query_prompt)
    if old:
        name, revision = old.record.name, old.record.revision
        prompts = old.record.prompt.text, old.record.query_prompt.text
        if revision is None:
            raise OptionError(
                f"training needs the original of the --like model's embedder {name!r}, which came from a "
                "folder; name that folder with --embedder"
            )
    for_search, will_be_cut = plan.task == "similarity", (plan.speedup or 1) > 1
    return export_embedder(
        name, column, prompts[0], for_search, prompts[1], revision=revision, will_be_cut=will_be_cut
    )


def _embedded(
    embedder: FrozenEmbedder,
    device: str,
    texts: NDArray[Any],
    origin: Origin,
    which: str,
    findings: list[Finding],
) -> Array:
    """`which` is what the user would call these texts."""
    with origin.located():
        tokens = embedder.embedding.measure(texts)
        vectors = embedder.embed(tokens["ids"][:, 0], f"Embedding the {which}", device)
    for each in embedder.embedding.notices(tokens):
        what = _FINDINGS[each.code].format(tokens=embedder.record.max_tokens)
        message = f"{what}: {each.count:,} of the {which}, from {origin.place(each.row)}."
        findings.append(Finding.note("unusual_texts", message, columns=[embedder.column]))
    return vectors
