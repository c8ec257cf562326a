"""Synthetic texts for distillation on small data, without which a cut learns only the words that it saw."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dropneck.model.embedder import TokenIds

_ENOUGH_TOKENS, _MAX_A_TEXT = 100_000, 24
_SWAPPED, _NEIGHBOURS = 0.2, 8


def made_up_texts(texts: TokenIds, table: Tensor, seed: int) -> NDArray[np.object_]:
    """Splice the start of one text to the end of another, and swap some tokens for their nearest neighbours.

    `table` is the embedder's table of tokens. A token that all texts have, such as a prompt's, always stays.
    """
    length = np.mean([len(text) for text in texts])
    count = int(np.clip(_ENOUGH_TOKENS / length - len(texts), 0, _MAX_A_TEXT * len(texts)))
    if not count:
        return texts[:0]
    tokens, text_counts = np.unique(np.concatenate([np.unique(text) for text in texts]), return_counts=True)
    near, random = _nearest(table, tokens), np.random.default_rng(seed)

    def mixed(first: NDArray[np.int32], second: NDArray[np.int32]) -> NDArray[np.int32]:
        share = random.random()
        ids = np.concatenate(
            [first[: 1 + int(share * (len(first) - 1))], second[1 + int(share * (len(second) - 1)) :]]
        )
        at = tokens.searchsorted(ids)
        is_swapped = (random.random(len(ids)) < _SWAPPED) & (text_counts[at] < len(texts))
        others = near[at, random.integers(near.shape[1], size=len(ids))]
        return np.where(is_swapped, others, ids).astype(np.int32)

    return np.fromiter((mixed(*pair) for pair in random.choice(texts, (count, 2))), object, count)


def _nearest(table: Tensor, tokens: NDArray[np.int32]) -> NDArray[np.int64]:
    rows, count = functional.normalize(table - table.mean(dim=0)), min(1 + _NEIGHBOURS, len(table))
    parts = torch.split(torch.from_numpy(tokens).long(), 256)
    return torch.cat([(rows[part] @ rows.T).topk(count).indices[:, 1:] for part in parts]).cpu().numpy()
