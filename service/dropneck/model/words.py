"""Scores from a text's tokens and pairs of tokens: TF-IDF, and a linear map that training has fitted.

A model stores hashed terms and no word. The scores follow the embedder's vector as further features.
"""

import io
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import ModelError
from dropneck.model.embedder import TokenIds
from dropneck.model.folder import WORDS

_BITS = 20
TERMS = 2**_BITS
_MIXER = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio, for Fibonacci hashing
_TRUE = np.ones(1, bool)


class Terms(NamedTuple):
    """Each text's distinct terms, in the order of the texts."""

    texts: NDArray[np.intp]
    terms: NDArray[np.intp]
    counts: NDArray[np.intp]

    @classmethod
    def of(cls, texts: TokenIds) -> Self:
        """A term is a token, or a token with the one before it. A text's first token makes no pair."""
        tokens = np.concatenate(texts.tolist()).astype(np.uint64) + 1
        owners = np.arange(len(texts)).repeat(list(map(len, texts)))
        is_pair = owners[1:] == owners[:-1]
        keys = np.concatenate([tokens, (tokens[:-1] << 32 | tokens[1:])[is_pair]])
        terms = (keys * _MIXER >> 64 - _BITS).view(np.int64)
        every = np.concatenate([owners, owners[1:][is_pair]]) << _BITS | terms
        # These steps do what `np.unique` does. Its fixed cost would slow a cut model by 3% on a single text.
        every.sort()
        edges = np.concatenate([_TRUE, every[1:] != every[:-1], _TRUE]).nonzero()[0]
        found = every[edges[:-1]]
        return cls(found >> _BITS, found & TERMS - 1, edges[1:] - edges[:-1])


class WordScores:
    def __init__(self, table: NDArray[np.void]) -> None:
        """`table` has the fields of `table_type`, and a row for each known term."""
        self._rows = np.zeros(TERMS, np.int32)
        self._rows[table["term"]] = np.arange(1, len(table) + 1)
        # Row 0 stands for every unknown term, and adds nothing.
        self._idf = np.pad(table["idf"].astype(np.float32), (1, 0))
        self._weights = np.pad(table["weights"].astype(np.float32), ((1, 0), (0, 0)))

    @classmethod
    def read(cls, content: bytes) -> Self:
        try:
            return cls(np.load(io.BytesIO(content), allow_pickle=False))
        except (ValueError, IndexError, EOFError) as error:
            raise ModelError(f"{WORDS} cannot be read: {error}") from error

    def __call__(self, texts: TokenIds) -> NDArray[np.float32]:
        """(texts, scores). Each text needs a token."""
        found = Terms.of(texts)
        rows, starts = self._rows[found.terms], found.texts.searchsorted(np.arange(len(texts)))
        return np.add.reduceat(
            self._weights.take(rows, axis=0) * tf_idf(found, self._idf[rows])[:, None], starts
        )


def tf_idf(found: Terms, idf: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each found term's (1 + log count) × idf, L2-normalised within its text. `idf` follows `found`."""
    values = (1 + np.log(found.counts)) * idf
    lengths = np.sqrt(np.maximum(np.bincount(found.texts, values * values), 1e-30))
    return np.asarray(values / lengths[found.texts], np.float32)


def table_type(scores: int) -> np.dtype[np.void]:
    return np.dtype([("term", "<u4"), ("idf", "<f2"), ("weights", "<f2", (scores,))])
