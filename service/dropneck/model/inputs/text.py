"""The block of one column of text, which an embedder turns into a vector."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from dropneck.errors import ModelError, RowError
from dropneck.model.codes import Distance
from dropneck.model.columns import Cells, Column, TextColumn, is_missing, type_name
from dropneck.model.embedder import Embedder, Tokenizer
from dropneck.model.folder import EMBEDDER, ModelFiles
from dropneck.model.inputs.batches import batches
from dropneck.model.inputs.block import Block, Preparer
from dropneck.model.inputs.notices import Notice
from dropneck.model.inputs.rows import EMPTY, Array, Layout
from dropneck.model.inputs.vector import VectorBlock
from dropneck.model.session import Session, agree

_RUN_TOKENS = 512  # in one run of the graph; more would outgrow the processor's cache
CHARACTERS_A_TOKEN = 32
"""At most, on average. It bounds the work on a text of which only the start will be used."""
_MUCH_UNKNOWN = 0.15  # of a text's bytes: one emoji among about four words
_UNKNOWN = "much of the text is tokens that the embedder does not know, and it reads them all alike"

Tokens = NDArray[np.void]
"""(rows, 1) records of `_TOKENS`."""
_TOKENS = np.dtype(
    [
        ("ids", object),
        ("cost", np.int64),
        ("is_cut", bool),
        ("is_empty", bool),
        ("is_unknown", bool),
        ("is_example", bool),
    ]
)


class TextBlock(Block):
    """`read` gives (rows, 1) of `str`. If the text is all that a row holds, the row may be a bare string."""

    has_one_unit: ClassVar[bool] = True

    kind: Literal["text"] = "text"
    name: str
    embedder: Embedder
    vector: VectorBlock
    """What the embedder gives."""

    @property
    def kept(self) -> tuple[Column, ...]:
        return (TextColumn(name=self.name),)

    def example_alone(self) -> JsonValue:
        return TextColumn.example

    @property
    def features(self) -> tuple[Column, ...]:
        return self.vector.features

    @property
    def width(self) -> int:
        return self.vector.width

    @property
    def distance(self) -> Distance:
        return self.embedder.distance

    @property
    def embedded_by(self) -> Embedder:
        return self.embedder

    def open(self, files: ModelFiles, device: str, threads: int) -> "Embedding":
        embedding = Embedding(self.name, self.embedder, files, device, threads)
        (vector,) = embedding.prepare(embedding.measure(read_texts([TextColumn.example], self.name)))
        if not agree(vector[: len(self.embedder.self_test)], np.array(self.embedder.self_test)):
            raise ModelError(f"{EMBEDDER} fails its self-test on {device}")
        return embedding

    def read_array(self, array: NDArray[Any], layout: Layout) -> NDArray[Any]:
        if not array.ndim:
            raise RowError("expected a list of rows, got one text; put it in a list")
        if array.dtype.kind in "fiub":
            raise RowError("this model takes texts, not an array of numbers", 0)
        return self.read_cells(
            [[self.pick(row, index, layout)[0] for index, row in enumerate(array.tolist())]]
        )

    def pick(self, row: object, index: int, layout: Layout) -> Sequence[Any]:
        if layout.names == (self.name,) and not isinstance(row, Mapping):
            if not isinstance(row, list | tuple | np.ndarray):
                return [row]
            if len(row) != 1:
                raise RowError(f"this model takes a text, not a list of {len(row)} values", index)
        return super().pick(row, index, layout)

    def read_cells(self, cells: Sequence[Cells]) -> NDArray[Any]:
        return read_texts(cells[0], self.name)


def read_texts(cells: Cells, column: str) -> NDArray[np.object_]:
    """(rows, 1). A missing text is an empty one, since a CSV file cannot tell them apart."""
    texts = np.empty((len(cells), 1), object)
    if not len(texts):
        raise RowError(EMPTY)
    for row, cell in enumerate(cells):
        if not (isinstance(cell, str) or is_missing(cell)):
            raise RowError(f"this model takes a text, not {type_name(cell)}", row, column)
        texts[row, 0] = cell.strip() if isinstance(cell, str) else ""
    return texts


def token_count(tokens: Tokens) -> int:
    """How many tokens the embedder reads. A text's cost may be higher than that."""
    return sum(map(len, tokens["ids"][:, 0]))


class Embedding(Preparer):
    """A frozen embedder with its tokeniser. Its graph gives a text the same vector in any batch."""

    has_costs: ClassVar[bool] = True

    def __init__(self, column: str, embedder: Embedder, files: ModelFiles, device: str, threads: int) -> None:
        self._column, self._embedder = column, embedder
        # The graph comes first: loading it briefly takes twice the memory of its table of tokens.
        self._session = Session.shared(files, EMBEDDER, embedder.files, device, threads)
        self._tokenizer = Tokenizer.shared(embedder, files)

    def measure(self, part: NDArray[Any], is_query: bool = False) -> Tokens:
        embedder = self._embedder
        prompt, reach = embedder.prompt_for(is_query).text, CHARACTERS_A_TOKEN * embedder.max_tokens
        tokens = np.empty((len(part), 1), _TOKENS)
        for row, text in enumerate(part[:, 0]):
            prompted = prompt + text[:reach]
            try:
                encoding = self._tokenizer.encode(prompted)
            except (TypeError, UnicodeError):
                problem = "the text is not valid Unicode: it holds half of a surrogate pair"
                raise RowError(problem, row, self._column) from None
            ids = encoding.ids
            is_unknown = self._tokenizer.unknown_id in ids and self._is_much_unknown(
                encoding, prompted, prompt
            )
            is_cut = len(text) > reach or len(ids) > embedder.max_tokens
            is_example = text == TextColumn.example
            del ids[embedder.max_tokens - embedder.closing_tokens : len(ids) - embedder.closing_tokens]
            # A long run of spaces or of unknown characters has few tokens, but takes time to tokenise.
            cost = max(len(ids), min(len(text), reach) // CHARACTERS_A_TOKEN)
            tokens[row, 0] = np.array(ids, np.int32), cost, is_cut, not text, is_unknown, is_example
        return tokens

    def costs(self, part: Tokens) -> NDArray[np.int64]:
        return part["cost"][:, 0]

    def prepare(self, part: Tokens, is_query: bool = False) -> Array:
        """The texts go into the graph end to end, so no time is spent on padding."""
        unpooled, runs = np.array(self._embedder.prompt_for(is_query).unpooled), []
        for rows in batches(self.costs(part), len(part), _RUN_TOKENS):
            ids = part["ids"][rows, 0]
            lengths = np.fromiter(map(len, ids), np.int64, len(ids))
            runs += self._session.run(["vectors"], np.concatenate(ids), lengths=lengths, unpooled=unpooled)
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def notices(self, part: Tokens) -> list[Notice]:
        cut = f"the text is longer than the model's {self._embedder.max_tokens:,} tokens, and was cut"
        return [
            *Notice.about(part["is_cut"][:, 0], "text_cut", cut, self._column),
            *Notice.about(part["is_empty"][:, 0], "empty_text", "the text is empty", self._column),
            *Notice.about(part["is_unknown"][:, 0], "unknown_tokens", _UNKNOWN, self._column),
        ]

    def is_exempt(self, part: Tokens) -> NDArray[np.bool_]:
        """Every text model has the same example, which need not be about its subject."""
        return part["is_example"][:, 0]

    def _is_much_unknown(self, encoding: Any, prompted: str, prompt: str) -> bool:
        """Of the part of the text that the embedder reads, without the prompt.

        It counts UTF-8 bytes, since one unknown token may stand for a whole sentence of Thai, and one
        character for an emoji that says as much as a word.
        """
        spans = encoding.offsets[: self._embedder.max_tokens - self._embedder.closing_tokens]
        read = prompted[len(prompt) : max(end for _, end in spans)]
        unknown = "".join(
            prompted[max(first, len(prompt)) : end]
            for token, (first, end) in zip(encoding.ids, spans, strict=False)
            if token == self._tokenizer.unknown_id
        )
        return len(unknown.encode()) > _MUCH_UNKNOWN * len(read.encode())
