"""Text as a model's input: reading it, cutting it into tokens, and embedding those."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from dropneck.errors import MissingExtraError, ModelError, RowError
from dropneck.model.columns import Cells, TextColumn, is_missing, type_name
from dropneck.model.inputs import EMPTY, Array, Drift, Embedder, Inputs, Notice, Rows
from dropneck.model.session import Session

if TYPE_CHECKING:
    from tokenizers import Encoding

BATCH_TOKENS = 2048
"""In a batch of texts, which then takes a small embedder a third of a second."""
_RUN_TOKENS = 512  # in one run of the graph; more would outgrow the processor's cache
CHARACTERS_A_TOKEN = 32
"""At most, on average. It bounds the work on a text of which only the start will be used."""
_MUCH_UNKNOWN = 0.15  # of a text's bytes: one emoji among about four words

Tokens = NDArray[np.void]
"""(rows, 1) records of `TOKENS`."""
TOKENS = np.dtype(
    [
        ("ids", object),
        ("count", np.int64),
        ("is_cut", bool),
        ("is_empty", bool),
        ("is_unknown", bool),
        ("is_example", bool),
    ]
)


class TextInputs(Inputs):
    """A table of one column, whose rows may also be bare strings. `read` gives (rows, 1) of `str`."""

    @classmethod
    def of(cls, column: str) -> Self:
        return cls(source="table", names=(column,), kept=(TextColumn(name=column),))

    def example(self) -> JsonValue:
        return TextColumn.example

    def read(self, rows: Rows, columns: Sequence[str] | None = None) -> Array:
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub":
            raise RowError("this model takes texts, not an array of numbers", 0)
        return super().read(rows.tolist() if isinstance(rows, np.ndarray) else rows, columns)

    def drift(self, array: Array) -> Drift:
        return Drift(0, 0, 0)

    def _kept_cells(
        self, row: object, index: int, columns: Sequence[str] | None, positions: list[int]
    ) -> list[Any]:
        if not isinstance(row, Mapping | list | tuple | np.ndarray):
            return [row]
        if not isinstance(row, Mapping) and columns is None and len(row) != 1:
            raise RowError(f"this model takes a text, not a list of {len(row)} values", index)
        return super()._kept_cells(row, index, columns, positions)

    def _from_columns(self, cells: Sequence[Cells]) -> Array:
        """A missing text is an empty one, since a CSV file cannot tell them apart."""
        texts = np.empty((len(cells[0]), 1), object)
        if not len(texts):
            raise RowError(EMPTY)
        for row, cell in enumerate(cells[0]):
            if not (isinstance(cell, str) or is_missing(cell)):
                raise RowError(f"this model takes a text, not {type_name(cell)}", row, self.names[0])
            texts[row, 0] = cell.strip() if isinstance(cell, str) else ""
        return texts


class _Vocabulary(msgspec.Struct):
    """Unigram gives its unknown token by id, and other tokenisers by text. A byte-level one has none."""

    unk_id: int | None = None
    unk_token: str | None = None


class _TokenizerFile(msgspec.Struct):
    model: _Vocabulary


class Embedding:
    """A frozen embedder with its tokeniser. Its graph gives a text the same vector in any batch."""

    def __init__(self, embedder: Embedder, tokenizer: bytes, session: Session) -> None:
        try:
            from tokenizers import Tokenizer
        except ModuleNotFoundError:
            raise MissingExtraError("text") from None
        self._embedder, self._session = embedder, session
        try:
            self._tokenizer = Tokenizer.from_buffer(tokenizer)
            vocabulary = msgspec.json.decode(tokenizer, type=_TokenizerFile).model
        except Exception as error:  # its errors share no narrower base
            raise ModelError(f"the tokeniser cannot be read: {error}") from error
        token = vocabulary.unk_token
        self._unknown_id = self._tokenizer.token_to_id(token) if token else vocabulary.unk_id

    def tokenise(
        self, texts: NDArray[Any], is_query: bool = False, admit: Callable[[int], None] | None = None
    ) -> Tokens:
        """`admit` is told the number of tokens so far, and may raise to stop the work."""
        embedder, total = self._embedder, 0
        prompt, reach = embedder.prompt_for(is_query).text, CHARACTERS_A_TOKEN * embedder.max_tokens
        tokens = np.empty((len(texts), 1), TOKENS)
        for row, text in enumerate(texts[:, 0]):
            prompted = prompt + text[:reach]
            try:
                encoding = self._tokenizer.encode(prompted)
            except (TypeError, UnicodeError):
                problem = "the text is not valid Unicode: it holds half of a surrogate pair"
                raise RowError(problem, row, embedder.column) from None
            ids = encoding.ids
            is_unknown = self._unknown_id in ids and self._is_much_unknown(encoding, prompted, len(prompt))
            is_cut = len(text) > reach or len(ids) > embedder.max_tokens
            is_example = text == TextColumn.example
            del ids[embedder.max_tokens - embedder.closing_tokens : len(ids) - embedder.closing_tokens]
            tokens[row, 0] = np.array(ids, np.int32), len(ids), is_cut, not text, is_unknown, is_example
            if admit:
                admit(total := total + max(len(ids), min(len(text), reach) // CHARACTERS_A_TOKEN))
        return tokens

    def embed(self, tokens: Tokens, is_query: bool = False) -> Array:
        """The texts go in end to end, so no time is spent on padding."""
        skipped = np.array(self._embedder.prompt_for(is_query).unpooled)
        parts = [
            self._session.run(
                ["vectors"], np.concatenate(part["ids"]), lengths=part["count"].copy(), unpooled=skipped
            )[0]
            for part in (tokens[rows, 0] for rows in batches(tokens, len(tokens), _RUN_TOKENS))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def notices(self, tokens: Tokens) -> list[Notice]:
        embedder = self._embedder
        cut = f"the text is longer than the model's {embedder.max_tokens:,} tokens, and was cut"
        unknown = "much of the text is tokens that the embedder does not know, and it reads them all alike"
        return [
            *Notice.about(tokens["is_cut"][:, 0], "text_cut", cut, embedder.column),
            *Notice.about(tokens["is_empty"][:, 0], "empty_text", "the text is empty", embedder.column),
            *Notice.about(tokens["is_unknown"][:, 0], "unknown_tokens", unknown, embedder.column),
        ]

    def _is_much_unknown(self, encoding: "Encoding", prompted: str, start: int) -> bool:
        """Of the part that the embedder reads, after the prompt that ends at `start`.

        It counts UTF-8 bytes, since one unknown token may stand for a whole sentence of Thai, and one
        character for an emoji that says as much as a word.
        """
        spans = encoding.offsets[: self._embedder.max_tokens - self._embedder.closing_tokens]
        read = prompted[start : max(end for _, end in spans)]
        unknown = "".join(
            prompted[max(first, start) : end]
            for token, (first, end) in zip(encoding.ids, spans, strict=False)
            if token == self._unknown_id
        )
        return len(unknown.encode()) > _MUCH_UNKNOWN * len(read.encode())


def token_count(array: NDArray[Any]) -> int:
    """0 for an array of anything but tokens."""
    return int(array["count"].sum()) if array.dtype.kind == "V" else 0


def batches(array: NDArray[Any], rows: int, tokens: int = BATCH_TOKENS) -> Iterator[slice]:
    """Runs of at most so many rows, and of at most so many tokens unless one text has more."""
    start = 0
    while start < len(array):
        size = rows
        if array.dtype.kind == "V":
            ends = array["count"][start : start + min(rows, tokens), 0].cumsum()
            size = max(1, int(ends.searchsorted(tokens, "right")))
        yield slice(start, start := start + size)
