"""A sentence embedder as a manifest describes it, and its tokeniser."""

from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dropneck.errors import MissingExtraError, ModelError
from dropneck.model.codes import Distance
from dropneck.model.folder import TOKENIZER, ModelFiles
from dropneck.model.record import Record
from dropneck.model.sharing import Shared

PADDING_STEP = 16
"""An embedder's graph pads its texts to a multiple of this many tokens."""

TokenIds = NDArray[np.object_]
"""An array of int32 for each text."""


class Prompt(Record):
    text: str = ""
    """It goes before every text."""
    unpooled: int = Field(0, ge=0)
    """How many first tokens the embedder reads but leaves out of its pooling."""


class Embedder(Record):
    name: str
    revision: str | None = None
    licence: str | None = None
    distance: Distance = "cosine"
    """The one that its vectors are meant to be compared by."""
    max_tokens: int = Field(gt=0)
    closing_tokens: int = Field(ge=0)
    """How many special tokens end every text. They are kept when a text is cut."""
    prompt: Prompt
    query_prompt: Prompt
    products: Literal["float32", "int8"] = "float32"
    """What its dense layers multiply. A graph of int8 has the further input `on_gpu`."""
    files: dict[str, str]
    """SHA-256 of its graph, of its tokeniser, and of the word scores that follow its vector, if any do."""
    self_test: tuple[float, ...]
    """The first values of the example text's vector."""

    @property
    def words_file(self) -> str | None:
        return next((name for name in self.files if name.startswith("words")), None)

    def prompt_for(self, is_query: bool) -> Prompt:
        return self.query_prompt if is_query else self.prompt


class _Vocabulary(msgspec.Struct):
    """Unigram gives its unknown token by id, and other tokenisers by text. A byte-level one has none."""

    unk_id: int | None = None
    unk_token: str | None = None


class _TokenizerFile(msgspec.Struct):
    model: _Vocabulary


class Tokenizer:
    def __init__(self, content: bytes) -> None:
        try:
            import tokenizers
        except ModuleNotFoundError:
            raise MissingExtraError("text") from None
        try:
            tokenizer = tokenizers.Tokenizer.from_buffer(content)
            vocabulary = msgspec.json.decode(content, type=_TokenizerFile).model
        except Exception as error:  # its errors share no narrower base
            raise ModelError(f"the tokeniser cannot be read: {error}") from error
        self.encode = tokenizer.encode
        token = vocabulary.unk_token
        self.unknown_id: int | None = tokenizer.token_to_id(token) if token else vocabulary.unk_id

    @classmethod
    def shared(cls, embedder: Embedder, files: ModelFiles) -> "Tokenizer":
        return _tokenizers.get(files.check(TOKENIZER, embedder.files), lambda: cls(files[TOKENIZER]))


_tokenizers = Shared[Tokenizer]()
