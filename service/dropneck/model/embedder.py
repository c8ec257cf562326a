"""An embedder of texts or of pictures as a manifest describes it, and a text's tokeniser."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dropneck.errors import MissingExtraError, ModelError
from dropneck.model.codes import Distance
from dropneck.model.folder import TOKENIZER, ModelFiles
from dropneck.model.record import Record
from dropneck.model.session import agree
from dropneck.model.sharing import Shared

PADDING_STEP = 16
"""An embedder's graph pads its texts to a multiple of this many tokens."""

# The self-test's tolerance for an int8 embedder, as a share of the vector's length. Rounding to int8 moves a
# vector by about 0.08, and each device rounds differently.
_INT8_ERROR = 0.3

TokenIds = NDArray[np.object_]
"""An array of int32 for each text."""


class Prompt(Record):
    text: str = ""
    """It goes before every text."""
    unpooled: int = Field(0, ge=0)
    """How many first tokens the embedder reads but leaves out of its pooling."""


class Embedder(Record):
    """What the embedders of texts and of pictures share."""

    reads: ClassVar[str]
    """The kind of column."""

    name: str
    revision: str | None = None
    licence: str | None = None
    distance: Distance = "cosine"
    """The distance that its vectors are meant to be compared by."""
    max_tokens: int = Field(gt=0)
    """The number of tokens to which a text is cut, or the number of patches in a picture."""
    products: Literal["float32", "int8"] = "float32"
    """What its dense layers multiply. A graph of int8 has the further input `on_gpu`."""
    files: dict[str, str]
    """SHA-256 of its graph, and of any tokeniser and word scores."""
    self_test: tuple[float, ...]
    """The first values of an example's vector."""

    @property
    def words_file(self) -> str | None:
        return next((name for name in self.files if name.startswith("words")), None)

    def settings(self, is_gpu: bool) -> dict[str, NDArray[np.bool_]]:
        """The graph's inputs that depend on the device."""
        return {"on_gpu": np.array(is_gpu)} if self.products == "int8" else {}

    def passes_self_test(self, vector: NDArray[Any], share: float = 1) -> bool:
        """Whether the example's vector matches the stored one. `share` scales the tolerance for int8."""
        expected, found = np.array(self.self_test), vector[: len(self.self_test)]
        if self.products == "int8":
            return bool(np.linalg.norm(found - expected) <= share * _INT8_ERROR * np.linalg.norm(expected))
        return agree(found, expected)


class TextEmbedder(Embedder):
    reads: ClassVar[str] = "text"

    closing_tokens: int = Field(ge=0)
    """How many special tokens end every text. They are kept when a text is cut."""
    prompt: Prompt
    query_prompt: Prompt

    def prompt_for(self, is_query: bool) -> Prompt:
        return self.query_prompt if is_query else self.prompt


class Framing(Record):
    """How a picture of any size becomes an embedder's input."""

    size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]]
    """The input's height and width."""
    crop: float | None = Field(gt=0, le=1)
    """How much of the shorter side is kept, around the centre. With `None`, all is squeezed to `size`."""
    resample: int = Field(ge=0, le=5)
    """Pillow's number for the filter."""

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what is kept of a picture."""
        if self.crop is None:
            return 0, 0, width, height
        scale = self.crop * min(height / self.size[0], width / self.size[1])
        top, left = (
            max(0, whole - scale * own) / 2 for whole, own in zip((height, width), self.size, strict=True)
        )
        return left, top, width - left, height - top


class PictureEmbedder(Embedder):
    """Its graph takes pixels as bytes, normalises them itself, and gives vectors of length 1."""

    reads: ClassVar[str] = "picture"

    framing: Framing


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
