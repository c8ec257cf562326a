"""What a cut network learns from: texts, the whole embedder's vectors of them, and their labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dropneck.model.embedder import TokenIds
from dropneck_training.embedders.padding import Padded

DISTILLATION = 10.0
"""The weight of 1 − cosine with the whole embedder's vector, beside the labels' loss in nats."""
_SORTED_BATCHES = 16  # texts are sorted by length within so many batches, which spares most padding


@dataclass(frozen=True, eq=False)
class Lesson:
    texts: TokenIds
    """Each one's token ids."""
    unpooled: Tensor
    """(texts,): how many first tokens the pooling leaves out."""
    vectors: Tensor
    """The whole embedder's, at length 1, on the training device."""
    rows: Tensor
    """(texts,): each one's position among the training rows' texts, or −1 for a text that has no label."""
    label_loss: Callable[[Tensor, Tensor], Tensor] | None
    """From vectors and those positions to the mean loss in nats."""

    @cached_property
    def lengths(self) -> Tensor:
        return torch.tensor([len(text) for text in self.texts])

    @cached_property
    def length(self) -> float:
        """In tokens, on average."""
        return float(self.lengths.float().mean())

    def batches(self, size: int) -> Iterator[Tensor]:
        """Endless batches of positions in `texts`. A batch's texts have similar lengths."""
        while True:
            parts = torch.split(torch.randperm(len(self.texts)), size * _SORTED_BATCHES)
            found = torch.split(torch.cat([part[self.lengths[part].argsort()] for part in parts]), size)
            yield from (found[at] for at in torch.randperm(len(found)).tolist())

    def padded(self, batch: Tensor, dropped: float = 0.0) -> Padded:
        """`dropped` is the share of the tokens to leave out at random."""
        texts = Padded.of(self.texts[batch.numpy()], self.unpooled[batch, None])
        return (texts.thinned(dropped) if dropped else texts).to(self.vectors.device)

    def loss(self, vectors: Tensor, batch: Tensor) -> Tensor:
        loss = DISTILLATION * (1 - (vectors * self.vectors[batch]).sum(dim=1).mean())
        rows = self.rows[batch].to(vectors.device)
        if self.label_loss is None or not (has_label := rows >= 0).any():
            return loss
        return loss + self.label_loss(vectors[has_label], rows[has_label]) * has_label.float().mean()
