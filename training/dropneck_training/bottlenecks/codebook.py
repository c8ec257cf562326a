"""Additive codebooks: a row is the centre plus one entry of each codebook, and a byte names that entry.

Rows and entries lie on a grid of whole numbers, on which float32 adds and multiplies exactly. So the order of
a matrix product's sums, which changes with the batch and the processor, cannot change a code. That matters
more here than for a scalar code: one other choice early in the beam changes every later byte.
"""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import in_chunks

ENTRIES = 256
MIN_ROWS = 5
"""Distinct rows behind a centroid. One of fewer would be nearly a row of the data, and generalises badly."""

_BEAM = 4  # encoding takes time in proportion, and each further path gains less recall than the last
_ROUNDS = 6  # of k-means; more fit the training rows better, and unseen rows hardly
_START = 0.3  # of a random row, as a first centroid; a whole row would attract only itself
_PRIOR_ROWS = 10  # imagined at the origin in each cluster; more suit noisy rows, and fewer tight clusters
_TYPICAL_LENGTH = 2048
"""A row's distance from the centre, in grid steps. Sums are exact while a row's length times an entry's is
under 2²⁴, so a finer grid would leave less room for rows that are longer than usual."""
_REACH = 2**14 - 1  # in grid steps; the difference of two such values fits the stored int16
_WILD = 16  # times the length that nine rows in ten stay within; longer ones would coarsen the grid for all


class Grid(nn.Module):
    """Vectors to whole numbers: round((x − centre) / step)."""

    def __init__(self, centre: Tensor, step: float) -> None:
        super().__init__()
        self.centre, self.step = centre.float().cpu(), torch.tensor(step)

    @classmethod
    def around(cls, vectors: Tensor) -> Self:
        sample = vectors[:: 1 + len(vectors) // 8192].double()
        length = float(sample.var(dim=0, correction=0).sum().sqrt()) or 1.0
        return cls(sample.mean(dim=0), min(max(length / _TYPICAL_LENGTH, 1e-37), 1e33))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.centre) / self.step).clamp(-_REACH, _REACH).round()

    def emit(self, graph: Graph, x: str) -> str:
        steps = graph.op("Div", graph.op("Sub", x, self.centre), self.step)
        return graph.op("Round", graph.op("Clip", steps, -_REACH, _REACH))


class BeamSearch(nn.Module):
    """(rows, dims) on the grid to (rows, codebooks) entries, keeping the best few paths at each codebook.

    Taking the entry c from the residual r lowers |r|² / 2 by r·c − |c|² / 2, and a path's gain is their sum.
    """

    def __init__(self, books: Tensor) -> None:
        super().__init__()
        self.books, self.costs = books, _costs(books)

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.arange(len(x))[:, None]
        residuals, gains, paths = x[:, None], x.new_zeros(len(x), 1), rows.new_empty(len(x), 1, 0)
        for book, costs in zip(self.books, self.costs, strict=True):
            options = (residuals @ book.T - costs + gains[:, :, None]).flatten(1)
            # Of equal gains the first wins, as in ONNX's TopK.
            best = (options.double() - torch.arange(options.shape[1]) / options.shape[1]).topk(_BEAM).indices
            gains, parents, entries = options.gather(1, best), best // ENTRIES, best % ENTRIES
            residuals = residuals[rows, parents] - book[entries]
            paths = torch.cat([paths[rows, parents], entries[:, :, None]], dim=2)
        return paths[:, 0].to(torch.uint8)

    def emit(self, graph: Graph, x: str) -> str:
        """All rows' paths form one matrix. The best path is read backwards at the end."""
        count = graph.op("Squeeze", graph.op("Shape", x, end=1))
        rows = graph.op("Unsqueeze", graph.op("Range", np.array(0), count, np.array(1)), [1])
        residuals, gains, width, choices = x, "", 1, []
        for at, (book, costs) in enumerate(zip(self.books, self.costs, strict=True)):
            is_last, stored = at == len(self.books) - 1, _stored(graph, book)
            options = graph.op("Gemm", residuals, stored, -costs, transB=1)
            options = graph.op("Add", options, graph.op("Reshape", gains, [-1, 1])) if gains else options
            gains, best = graph.top(
                graph.op("Reshape", options, [-1, width * ENTRIES]), 1 if is_last else _BEAM
            )
            best = graph.op("Reshape", graph.op("Add", best, graph.op("Mul", rows, [width * ENTRIES])), [-1])
            parents, entries = graph.op("Div", best, [ENTRIES]), graph.op("Mod", best, [ENTRIES])
            choices.append((parents, entries))
            if not is_last:
                taken = graph.op("Gather", stored, entries)
                residuals, width = graph.op("Sub", graph.op("Gather", residuals, parents), taken), _BEAM
        path, code = rows, []
        for parents, entries in reversed(choices):
            code.append(graph.op("Gather", entries, path))
            path = graph.op("Gather", parents, path)
        return graph.cast(graph.op("Concat", *reversed(code), axis=1), np.uint8)


class Lookup(nn.Module):
    """(rows, any first so many codebooks) of entries to the vectors that they stand for."""

    def __init__(self, books: Tensor, grid: Grid) -> None:
        super().__init__()
        self.books, self.grid = books, grid

    def forward(self, packed: Tensor) -> Tensor:
        total = sum(book[entries] for book, entries in zip(self.books, packed.long().T, strict=False))
        return total * self.grid.step + self.grid.centre

    def emit(self, graph: Graph, x: str) -> str:
        """A byte that is absent names a further entry, of zeros."""
        absent = graph.op("Sub", [len(self.books)], graph.op("Shape", x, start=1))
        pads = graph.op("Concat", [0, 0, 0], absent, axis=0)
        entries, total = graph.op("Pad", graph.cast(x, np.int64), pads, np.array(ENTRIES)), ""
        for at, book in enumerate(nn.functional.pad(self.books, (0, 0, 0, 1))):
            part = graph.op("Gather", _stored(graph, book), graph.op("Gather", entries, np.array(at), axis=1))
            total = graph.op("Add", total, part) if total else part
        return graph.op("Add", graph.op("Mul", total, self.grid.step), self.grid.centre)


def usual_rows(vectors: Tensor) -> Tensor:
    """Each row once, so that copies cannot pass for the rows that a centroid needs; and no wild one."""
    last = {hash(row.tobytes()): at for at, row in enumerate(vectors.numpy())}
    rows = vectors if len(last) == len(vectors) else vectors[list(last.values())]
    middle = rows[:: 1 + len(rows) // 1024].double().median(dim=0).values
    lengths = in_chunks(lambda part: (part - middle).norm(dim=1), rows)
    is_usual = lengths <= _WILD * lengths.quantile(0.9)
    return rows if is_usual.all() else rows[is_usual]


def codebooks(residuals: Tensor) -> Iterator[Tensor]:
    """(256, dims) codebooks without end, each fitted to what those before it left of rows on the grid.

    Each is subtracted from `residuals` in place. A row's own centroid is computed without it, so that
    later codebooks see errors nearly as large as those of unseen rows.
    """
    while True:
        sums, counts, members = _k_means(residuals)
        squares = torch.linalg.vector_norm(residuals, dim=1).square()
        longest, total = (
            sums.new_zeros(ENTRIES).scatter_reduce_(0, members, squares, how) for how in ("amax", "sum")
        )
        is_learned = (counts >= MIN_ROWS) & (longest <= total / 2)  # one long row can outweigh several
        book = _random_entries(residuals)
        book[is_learned] = (sums / (counts + _PRIOR_ROWS)[:, None])[is_learned]
        book = book.round().clamp(-2 * _REACH, 2 * _REACH)
        costs = _costs(book)
        for rows, own in zip(torch.split(residuals, 2048), torch.split(members, 2048), strict=True):
            without = (sums[own] - rows) / (counts[own] - 1 + _PRIOR_ROWS)[:, None]
            without = torch.where(is_learned[own, None], without, book[own])
            gains = torch.addmm(-costs, rows, book.T)
            gains.scatter_(1, own[:, None], ((rows - without / 2) * without).sum(dim=1, keepdim=True))
            best = _argmax(gains)
            rows -= torch.where((best == own)[:, None], without, book[best])
        yield book.cpu()


def _k_means(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each cluster's sum and count, and each row's cluster."""
    clusters = max(1, min(ENTRIES, len(rows) // (2 * MIN_ROWS)))
    centroids = _START * rows[torch.randperm(len(rows))[:clusters]]
    for _ in range(_ROUNDS):
        members = nearest_entries(rows, centroids)
        sums = rows.new_zeros(ENTRIES, rows.shape[1]).index_add_(0, members, rows)
        counts = torch.bincount(members, minlength=ENTRIES)
        centroids = (sums / (counts + _PRIOR_ROWS)[:, None])[:clusters]
        # A cluster that is too small starts again, as half of one of the largest.
        small = (counts[:clusters] < MIN_ROWS).nonzero()[:, 0]
        large = counts.topk(len(small)).indices.clamp(max=clusters - 1)
        nudges = 0.01 * rows[torch.randint(len(rows), (len(small),))]
        centroids[small] = centroids[large] + nudges
    return sums, counts, members


def _random_entries(rows: Tensor) -> Tensor:
    """Stand-ins for the centroids that there are too few rows for: noise, shaped like the rows.

    The fewer the rows, the more of it is spread evenly, over directions that they miss too. Its variance is
    that of the best code of 8 bits for a Gaussian of as many effective dimensions. One entry is zero, so that
    no byte need make a code worse.
    """
    sample = rows[torch.randperm(len(rows))[:512]]
    (count, dims), variance = sample.shape, sample.square().mean()
    even = dims / (dims + len(rows))
    shaped = torch.randn(ENTRIES, count, device=rows.device) @ sample / math.sqrt(count)
    noise = math.sqrt(1 - even) * shaped + (even * variance).sqrt() * torch.randn_like(shaped)
    gram = (noise @ noise.T).double()
    overlaps = (gram - gram.diag().diag()).square().sum() / (ENTRIES * (ENTRIES - 1))
    effective = float(gram.diag().mean().square() / overlaps) if overlaps else 1.0
    noise[-1] = 0
    return noise * math.sqrt(1 - ENTRIES ** (-2 / effective))


def nearest_entries(rows: Tensor, centroids: Tensor) -> Tensor:
    costs = centroids.square().sum(dim=1) / 2
    return in_chunks(lambda part: _argmax(torch.addmm(-costs, part, centroids.T)), rows)


def _argmax(gains: Tensor) -> Tensor:
    """numpy's is vectorised, and torch's on a CPU takes as long as the product before it."""
    return torch.from_numpy(gains.numpy().argmax(axis=1)) if gains.is_cpu else gains.argmax(dim=1)


def _costs(books: Tensor) -> Tensor:
    """|c|² / 2 for each entry, as a whole number."""
    return (books.square().sum(dim=-1) / 2).ceil()


def _stored(graph: Graph, book: Tensor) -> str:
    """At half the size in the file. onnxruntime widens it once, as it loads."""
    return graph.cast(book.to(torch.int16), np.float32)
