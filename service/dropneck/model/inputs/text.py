"""The block of one column of text, which an embedder turns into a vector."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import ModelError, RowError
from dropneck.model.columns import Cells, Column, TextColumn, is_missing, type_name
from dropneck.model.embedder import PADDING_STEP, TextEmbedder, TokenIds, Tokenizer
from dropneck.model.folder import EMBEDDER, ModelFiles
from dropneck.model.inputs.block import Preparer
from dropneck.model.inputs.embedded import EmbeddedBlock
from dropneck.model.inputs.notices import Notice
from dropneck.model.inputs.rows import EMPTY, Array
from dropneck.model.session import Session
from dropneck.model.words import WordScores

_RUN_TOKENS = 768  # in one run of the graph; more would outgrow the processor's cache
_RUN_TOKENS_ON_GPU, _STEP_ON_GPU = 65_536, 128  # on a GPU, padding is cheaper than a further run
CHARACTERS_A_TOKEN = 32
"""Only this many characters for each of `max_tokens` are tokenised, which limits the work on a long text."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_MUCH_UNKNOWN = 0.15  # of a text's bytes: one emoji among about four words
_UNKNOWN = "much of the text is tokens that the embedder does not know, and it reads them all alike"

Tokens = NDArray[np.void]
"""(rows, 1) records of `_TOKENS`."""
_TOKENS = np.dtype(
    [
        ("ids", object),
        ("uncut_ids", object),
        ("cost", np.int64),
        ("is_cut", bool),
        ("is_empty", bool),
        ("is_unknown", bool),
        ("is_example", bool),
    ]
)


class TextBlock(EmbeddedBlock):
    kind: Literal["text"] = "text"
    embedder: TextEmbedder

    @property
    def kept(self) -> tuple[Column, ...]:
        return (TextColumn(name=self.name),)

    @property
    def embedded_by(self) -> TextEmbedder:
        return self.embedder

    def open(self, files: ModelFiles, device: str, threads: int) -> "Embedding":
        embedding = Embedding(self.name, self.embedder, files, device, threads)
        (vector,) = embedding.prepare(embedding.measure(read_texts([TextColumn.example], self.name)))
        if not self.embedder.passes_self_test(vector):
            raise ModelError(f"{EMBEDDER} fails its self-test on {device}")
        return embedding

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
        texts[row, 0] = text = cell.strip() if isinstance(cell, str) else ""
        if not text.isascii() and _SURROGATE.search(text):
            raise RowError("the text is not valid Unicode: it holds half of a surrogate pair", row, column)
    return texts


def token_count(tokens: Tokens) -> int:
    """How many tokens the embedder reads. A text's cost may be higher than that."""
    return sum(map(len, tokens["ids"][:, 0]))


class Embedding(Preparer):
    """An embedder with its tokeniser and its word scores. A text gets the same features in any batch."""

    has_costs: ClassVar[bool] = True

    def __init__(
        self, column: str, embedder: TextEmbedder, files: ModelFiles, device: str, threads: int
    ) -> None:
        self._column, self._embedder = column, embedder
        # The graph comes first: loading it briefly takes twice the memory of its table of tokens.
        self._session = Session.shared(files, EMBEDDER, embedder.files, device, threads)
        self._tokenizer = Tokenizer.shared(embedder, files)
        is_gpu = self._session.is_gpu
        self._run_tokens = _RUN_TOKENS_ON_GPU if is_gpu else _RUN_TOKENS
        self._step = _STEP_ON_GPU if is_gpu else PADDING_STEP
        self._settings = embedder.settings(is_gpu)
        self._words = None
        if name := embedder.words_file:
            files.check(name, embedder.files)
            self._words = WordScores.read(files[name])

    def measure(self, part: NDArray[Any], is_query: bool = False) -> Tokens:
        embedder = self._embedder
        prompt, reach = embedder.prompt_for(is_query).text, CHARACTERS_A_TOKEN * embedder.max_tokens
        tokens = np.empty((len(part), 1), _TOKENS)
        for row, text in enumerate(part[:, 0]):
            prompted = prompt + text[:reach]
            encoding = self._tokenizer.encode(prompted)
            ids = encoding.ids
            is_unknown = self._tokenizer.unknown_id in ids and self._is_much_unknown(
                encoding, prompted, prompt
            )
            is_cut = len(text) > reach or len(ids) > embedder.max_tokens
            is_example = text == TextColumn.example
            read = uncut = np.array(ids, np.int32)
            if len(ids) > embedder.max_tokens:
                closing = embedder.closing_tokens
                read = np.delete(uncut, slice(embedder.max_tokens - closing, len(ids) - closing))
            # A long run of spaces or of unknown characters has few tokens, but takes time to tokenise.
            cost = max(len(read), min(len(text), reach) // CHARACTERS_A_TOKEN)
            tokens[row, 0] = read, uncut, cost, is_cut, not text, is_unknown, is_example
        return tokens

    def costs(self, part: Tokens) -> NDArray[np.int64]:
        return part["cost"][:, 0]

    def prepare(self, part: Tokens, is_query: bool = False) -> Array:
        vectors = self.embed(part["ids"][:, 0], is_query)
        if self._words is None:
            return vectors
        return np.concatenate([vectors, self._words(part["uncut_ids"][:, 0])], axis=1)

    def embed(self, texts: TokenIds, is_query: bool = False) -> Array:
        """On the CPU, each run has only texts that the graph pads as it would pad each one alone."""
        settings = {"unpooled": np.array(self._embedder.prompt_for(is_query).unpooled), **self._settings}
        by_steps = defaultdict[int, list[int]](list)
        for row, ids in enumerate(texts):
            by_steps[-(-len(ids) // self._step)].append(row)
        order, runs = [], []
        for steps, rows in by_steps.items():
            size = max(1, self._run_tokens // (steps * self._step))
            for start in range(0, len(rows), size):
                some = texts[rows[start : start + size]]
                lengths = np.fromiter(map(len, some), np.int64, len(some))
                runs += self._session.run(["vectors"], np.concatenate(some), lengths=lengths, **settings)
            order += rows
        return runs[0] if len(runs) == 1 else np.concatenate(runs)[np.argsort(order)]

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
        """Whether unknown tokens make up much of the text that the embedder reads, without the prompt.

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
