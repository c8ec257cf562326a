"""A column of text as the array of its vectors."""

from typing import Any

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


class TextSchema(EmbeddedSchema):
    kind = "text"

    @staticmethod
    def _checked(column: Field, plan: Plan) -> NDArray[Any]:
        if len(column.text.drop_null().unique()) < 2:
            raise DataError(f"the column {column.name!r} of --text has the same text in every row")
        cells = column.cells("text")
        with column.origin.located():
            return read_texts(cells, column.name)

    @staticmethod
    def _embedder(column: Field, cells: NDArray[Any], plan: Plan, device: str) -> FrozenText:
        old, keeps_files = inherited_embedder(plan, "text")
        if plan.old and keeps_files:
            return FrozenText.of(column.name, old, plan.old.files)
        from dropneck_training.embedders.text import export_embedder  # its libraries take seconds to import

        name, revision = named_embedder(plan, "text") or EMBEDDER, None
        prompt, query_prompt = plan.prompt, plan.query_prompt
        if old:
            name, revision = old.name, old.revision
            prompt, query_prompt = old.prompt.text, old.query_prompt.text
        for_search, will_be_cut = plan.task == "similarity", (plan.speedup or 1) > 1
        return export_embedder(
            name, column.name, prompt, for_search, query_prompt, revision=revision, will_be_cut=will_be_cut
        )

    @staticmethod
    def _vectors(
        embedder: FrozenText,
        device: str,
        cells: NDArray[Any],
        origin: Origin,
        which: str,
        findings: list[Finding],
    ) -> Array:
        with origin.located():
            tokens = embedder.embedding.measure(cells)
            vectors = embedder.embed(tokens["ids"][:, 0], f"Embedding the {which}", device)
        for each in embedder.embedding.notices(tokens):
            what = _FINDINGS[each.code].format(tokens=embedder.record.max_tokens)
            message = f"{what}: {each.count:,} of the {which}, from {origin.place(each.row)}."
            findings.append(Finding.note("unusual_texts", message, columns=[embedder.column]))
        return vectors
