"""Running an embedder in torch, on batches of texts that are padded to one length."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dropneck.model.embedder import TokenIds
from dropneck.model.inputs.batches import batches
from dropneck_training.progress import report_progress

_TOKENS_A_PASS, _TOKENS_A_PASS_ON_GPU = 2048, 32_768


class Padded(NamedTuple):
    """The inputs of an embedder's network, each as (texts, length)."""

    ids: Tensor
    is_real: Tensor
    is_pooled: Tensor

    @classmethod
    def of(cls, texts: TokenIds, unpooled: Tensor | int) -> Self:
        """`unpooled` is how many first tokens the pooling leaves out, for all texts or as (texts, 1)."""
        ids = pad_sequence([torch.from_numpy(text) for text in texts], batch_first=True)
        places = torch.arange(ids.shape[1])
        is_real = places < torch.tensor([len(text) for text in texts])[:, None]
        return cls(ids, is_real, is_real & (places >= unpooled))

    def thinned(self, share: float) -> Self:
        """Drop a random `share` of the tokens. A text keeps its prompt, and its first and last token."""
        is_inner = self.is_pooled & self.is_pooled.roll(1, 1) & self.is_pooled.roll(-1, 1)
        is_inner[:, [0, -1]] = False
        stays = self.is_real & ~(is_inner & (torch.rand(self.ids.shape) < share))
        order = (~stays).argsort(dim=1, stable=True)[:, : int(stays.sum(dim=1).max())]
        return type(self)(*(each.gather(1, order) for each in (self.ids, stays, self.is_pooled & stays)))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(each.to(device) for each in self))


class Whole(nn.Module):
    """A sentence-transformers model's own modules, on `Padded` inputs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.stages, self.dims = nn.ModuleList(model), model.truncate_dim

    def forward(self, ids: Tensor, is_real: Tensor, is_pooled: Tensor) -> Tensor:
        transformer, *others = self.stages
        features = transformer({"input_ids": ids.long(), "attention_mask": is_real.long()})
        features["attention_mask"] = is_pooled.long()
        for stage in others:
            features = stage(features)
        vector: Tensor = features["sentence_embedding"][:, : self.dims]
        return vector


@torch.no_grad()
def embedded(network: nn.Module, texts: TokenIds, unpooled: int, device: str, stage: str = "") -> Tensor:
    """Embed the texts on `device` in batches of similar length, and return the vectors on the CPU."""
    lengths = np.array([len(text) for text in texts])
    order, vectors = lengths.argsort(kind="stable"), []
    most = _TOKENS_A_PASS if device == "cpu" else _TOKENS_A_PASS_ON_GPU
    for rows in batches(lengths[order], len(order), most):
        vectors.append(network(*Padded.of(texts[order[rows]], unpooled).to(device)).cpu())
        if stage:
            report_progress(stage, lengths[order[: rows.stop]].sum() / lengths.sum())
    return torch.cat(vectors)[order.argsort()]
