"""What a cut network learns from: texts or pictures, the whole embedder's vectors, and the labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from dropneck.model.embedder import TokenIds
from dropneck_training.embedders.padding import Padded

_COSINE_WEIGHT = 10.0
"""The weight of 1 − cosine with the whole embedder's vector, beside the labels' loss in nats."""
_SORTED_BATCHES = 16  # texts are sorted by length within so many batches, which spares most padding
_DROPPED_TOKENS = 0.08
_ZOOM, _SHIFT = 0.2, 0.15  # the most, as shares of a picture's side and of half of it


@dataclass(frozen=True, eq=False)
class Distillation(ABC):
    gated_rate: ClassVar[float]
    """The weights' learning rate while gates are closing."""

    vectors: Tensor
    """The teacher's vectors: those of the whole embedder, at length 1, on the training device."""
    rows: Tensor
    """Each example's position among the training rows' cells, or −1 for one that has no label."""
    label_loss: Callable[[Tensor, Tensor], Tensor] | None
    """Maps a batch's vectors and its `rows` to the mean task loss in nats."""

    @property
    @abstractmethod
    def length(self) -> float:
        """The mean number of tokens in an example."""

    @abstractmethod
    def batches(self, size: int) -> Iterator[Tensor]:
        """Endless batches of positions among the examples."""

    @abstractmethod
    def inputs(self, batch: Tensor, is_varied: bool = False) -> Sequence[Tensor]:
        """The network's inputs for a batch, with random augmentation if `is_varied`."""

    def loss(self, vectors: Tensor, batch: Tensor) -> Tensor:
        loss = _COSINE_WEIGHT * (1 - (vectors * self.vectors[batch]).sum(dim=1).mean())
        rows = self.rows[batch].to(vectors.device)
        if self.label_loss is None or not (has_label := rows >= 0).any():
            return loss
        return loss + self.label_loss(vectors[has_label], rows[has_label]) * has_label.float().mean()


@dataclass(frozen=True, eq=False)
class TextDistillation(Distillation):
    gated_rate = 3e-4

    texts: TokenIds
    """Each text's token ids."""
    unpooled: Tensor
    """(texts,): how many first tokens the pooling leaves out."""

    @cached_property
    def lengths(self) -> Tensor:
        return torch.tensor([len(text) for text in self.texts])

    @cached_property
    def length(self) -> float:
        return float(self.lengths.float().mean())

    def batches(self, size: int) -> Iterator[Tensor]:
        """A batch's texts have similar lengths."""
        while True:
            parts = torch.split(torch.randperm(len(self.texts)), size * _SORTED_BATCHES)
            found = torch.split(torch.cat([part[self.lengths[part].argsort()] for part in parts]), size)
            yield from (found[at] for at in torch.randperm(len(found)).tolist())

    def inputs(self, batch: Tensor, is_varied: bool = False) -> Padded:
        texts = Padded.of(self.texts[batch.numpy()], self.unpooled[batch, None])
        return (texts.thinned(_DROPPED_TOKENS) if is_varied else texts).to(self.vectors.device)


@dataclass(frozen=True, eq=False)
class PictureDistillation(Distillation):
    gated_rate = 1e-5  # at five times this, a vision transformer forgets more than it learns

    pixels: Tensor
    """(pictures, height, width, 3) bytes."""
    tokens: int

    @property
    def length(self) -> float:
        return self.tokens

    def batches(self, size: int) -> Iterator[Tensor]:
        while True:
            yield from torch.split(torch.randperm(len(self.pixels)), size)

    def inputs(self, batch: Tensor, is_varied: bool = False) -> tuple[Tensor]:
        """Augmentation shifts and zooms a picture. It never mirrors one, which could change the label."""
        pixels = self.pixels[batch].to(self.vectors.device)
        if not is_varied:
            return (pixels,)
        zooms = 1 - _ZOOM * torch.rand(len(batch), 1, 1)
        moves = torch.cat([zooms * torch.eye(2), _SHIFT * (2 * torch.rand(len(batch), 2, 1) - 1)], dim=2)
        planes = pixels.permute(0, 3, 1, 2).float()
        grid = functional.affine_grid(moves.to(planes.device), list(planes.shape), align_corners=False)
        return (functional.grid_sample(planes, grid, "bicubic", "reflection", False).permute(0, 2, 3, 1),)
