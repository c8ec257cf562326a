"""A column of text as the array of its vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io import Origin
from dropneck.io.field import Field
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array
from dropneck.model.inputs.text import read_texts
from dropneck.train_options import EMBEDDER
from dropneck_training.data.embedded import EmbeddedSchema, inherited_embedder, named_embedder
from dropneck_training.embedders.frozen import FrozenText
from dropneck_training.plan import Plan

_FINDINGS = {
    "text_cut": "Cut to the embedder's {tokens:,} tokens",
    "empty_text": "Empty, and used as they are",
    "unknown_tokens": (
        "The embedder does not know some tokens, such as emoji or another script, and reads them all alike; "
        "name an --embedder that knows them. Such tokens make up much of the text"
    ),
}


@dataclass(frozen=True, eq=False)
class TextSchema(EmbeddedSchema):
    embedder: FrozenText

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
        from dropneck_training.compute import training_device  # only embedding needs torch to read data

        shared, device, schemas = _embedder(columns[0].name, plan), str(training_device(plan.device)), []
        for texts, rows in zip(columns, strings, strict=True):
            embedder = replace(shared, column=texts.name)
            which = "texts" if len(columns) == 1 else f"texts in {texts.name!r}"
            vectors = _embedded(embedder, device, rows, texts.origin, which, findings)
            schemas.append(cls(vectors, texts.origin, None, None, embedder, device, rows))
        return schemas

    def embedded(self, cells: NDArray[Any], origin: Origin, findings: list[Finding]) -> Array:
        return _embedded(self.embedder, self.device, cells, origin, "test texts", findings)


def _embedder(column: str, plan: Plan) -> FrozenText:
    old, keeps_files = inherited_embedder(plan, "text")
    if plan.old and keeps_files:
        return FrozenText.of(column, old, plan.old.files)
    from dropneck_training.embedders.text import export_embedder  # its libraries take seconds to import

    name, revision, prompts = named_embedder(plan, "text") or EMBEDDER, None, (plan.prompt, plan.query_prompt)
    if old:
        name, revision, prompts = old.name, old.revision, (old.prompt.text, old.query_prompt.text)
    for_search, will_be_cut = plan.task == "similarity", (plan.speedup or 1) > 1
    return export_embedder(
        name, column, prompts[0], for_search, prompts[1], revision=revision, will_be_cut=will_be_cut
    )


def _embedded(
    embedder: FrozenText,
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
