"""Additive codebooks: a row is the centre plus one entry of each codebook, and a byte names that entry.

Rows and entries lie on a grid of whole numbers, on which float32 adds and multiplies exactly. So the order of
a matrix product's sums, which changes with the batch and the processor, cannot change a code. That matters
more here than for a scalar code: one other choice early in the beam changes every later byte.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.nn.graph import Graph

T = TypeVar("T")

ENTRIES = 256
BEAM = 4
"""Encoding takes time in proportion, and each further path gains less recall than the last."""

_ROWS_A_CHUNK = 512  # so that their options stay in the processor's cache
_TYPICAL_LENGTH = 2048
"""A row's distance from the centre, in grid steps. Sums are exact while a row's length times an entry's is
under 2²⁴, so a finer grid would leave less room for rows that are longer than usual."""
REACH = 2**14 - 1
"""In grid steps. The difference of two such values fits the stored int16."""
_TILT_SHAPE = (torch.arange(9) / 8).square()  # by codebook; all later ones are as the ninth
_TILT_ERROR, _MAX_TILT = 0.04, 0.4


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
        return ((x - self.centre) / self.step).clamp(-REACH, REACH).round()

    def emit(self, graph: Graph, x: str) -> str:
        steps = graph.op("Div", graph.op("Sub", x, self.centre), self.step)
        return graph.op("Round", graph.op("Clip", steps, -REACH, REACH))


class Block:
    """A beam search through a few codebooks, which keeps the best few paths at each.

    Adding the entry c to a path p lowers |x − p|² / 2 by x·c − |c|² / 2 − p·c, and a path's gain is their
    sum. Only x·c takes a product with the row; p·c is summed from tables of the entries' own products.
    """

    def __init__(self, books: Tensor) -> None:
        self.books, self.entries = books, books.flatten(0, 1)
        self.costs = (books.square().sum(dim=2) / 2).ceil()

    def search(self, x: Tensor) -> Tensor:
        """(rows, codebooks) of positions in `entries`."""
        tables = [products(self.entries[: at * ENTRIES], -book) for at, book in enumerate(self.books)]
        return torch.cat([self._search(part, tables) for part in torch.split(x, _ROWS_A_CHUNK)])

    def sums(self, paths: Tensor) -> Tensor:
        return functional.embedding_bag(paths, self.entries, mode="sum")

    def _search(self, x: Tensor, tables: list[Tensor]) -> Tensor:
        rows = torch.arange(len(x), device=x.device)[:, None]
        alone = products(x, self.entries).view(len(x), -1, ENTRIES).sub_(self.costs)
        gains, paths = x.new_zeros(len(x), 1), rows.new_empty(len(x), 1, 0)
        for at, table in enumerate(tables):
            options = alone[:, at, None]
            if at:
                shared = functional.embedding_bag(paths.flatten(0, 1), table, mode="sum")
                options = shared.view(len(x), -1, ENTRIES).add_(options).add_(gains[:, :, None])
            gains, best = _top(options.flatten(1), 1 if at == len(tables) - 1 else BEAM)
            paths = torch.cat(
                [paths[rows, best // ENTRIES], best[:, :, None] % ENTRIES + at * ENTRIES], dim=2
            )
        return paths[:, 0]

    def emit(self, graph: Graph, x: str, rows: str) -> tuple[str, str]:
        """`search`, and the entries that `sums` adds. onnxruntime works the tables out once, as it loads."""
        books = [_stored(graph, book) for book in self.books]
        paths = gains = ""
        for at, (book, costs) in enumerate(zip(books, self.costs, strict=True)):
            options, width = graph.op("Gemm", x, book, -costs, transB=1), BEAM if at else 1
            if at:
                table = graph.op("Gemm", graph.op("Concat", *books[:at], axis=0), book, transB=1, alpha=-1.0)
                shared = graph.op("ReduceSum", graph.op("Gather", table, paths), [2], keepdims=0)
                options = graph.op("Add", shared, graph.op("Unsqueeze", options, [1]))
                options = graph.op("Add", options, graph.op("Unsqueeze", gains, [2]))
            options = graph.op("Reshape", options, [-1, width * ENTRIES])
            gains, best = graph.top(options, 1 if at == len(books) - 1 else BEAM)
            entries = graph.op(
                "Unsqueeze", graph.op("Add", graph.op("Mod", best, [ENTRIES]), [at * ENTRIES]), [2]
            )
            if at:
                parents = graph.op("Add", graph.op("Div", best, [ENTRIES]), rows)
                before = graph.op("Gather", graph.op("Reshape", paths, [-1, at]), parents)
            paths = graph.op("Concat", before, entries, axis=2) if at else entries
        return graph.op("Reshape", paths, [-1, len(books)]), graph.op("Concat", *books, axis=0)


class BeamSearch(nn.Module):
    """(rows, dims) on the grid to (rows, codebooks) entries. Each block codes what those before it left."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__()
        self.blocks = blocks

    def forward(self, x: Tensor) -> Tensor:
        found = []
        for block in self.blocks:
            found.append(block.search(x))
            x = x - block.sums(found[-1])
        return (torch.cat(found, dim=1) % ENTRIES).to(torch.uint8)

    def emit(self, graph: Graph, x: str) -> str:
        count = graph.op("Mul", graph.op("Squeeze", graph.op("Shape", x, end=1)), np.array(BEAM))
        rows, found = graph.op("Unsqueeze", graph.op("Range", np.array(0), count, np.array(BEAM)), [1]), []
        for block in self.blocks:
            paths, entries = block.emit(graph, x, rows)
            found.append(paths)
            if block is not self.blocks[-1]:
                x = graph.op(
                    "Sub", x, graph.op("ReduceSum", graph.op("Gather", entries, paths), [1], keepdims=0)
                )
        return graph.cast(graph.op("Mod", graph.op("Concat", *found, axis=1), [ENTRIES]), np.uint8)


class Lookup(nn.Module):
    """(rows, any first so many codebooks) of entries to the vectors that they stand for.

    Codebook i counts 1 + tilt · `_TILT_SHAPE`[i] times. `tilts` has one for each width of code.
    """

    def __init__(self, books: Tensor, grid: Grid, tilts: Tensor | None = None) -> None:
        super().__init__()
        self.books, self.grid = books, grid
        self.weights = 1 + (torch.zeros(len(books)) if tilts is None else tilts)[:, None] * _TILT_SHAPE

    def forward(self, packed: Tensor) -> Tensor:
        parts = [book[entries] for book, entries in zip(self.books, packed.long().T, strict=False)]
        weights = self.weights[len(parts) - 1]
        total = sum(sum(group) * weight for group, weight in zip(_alike(parts), weights, strict=False))
        return total * self.grid.step + self.grid.centre

    def emit(self, graph: Graph, x: str) -> str:
        """A byte that is absent names a further entry, of zeros."""
        width, add = graph.op("Shape", x, start=1), partial(graph.op, "Add")
        pads = graph.op("Concat", [0, 0, 0], graph.op("Sub", [len(self.books)], width), axis=0)
        entries = graph.op("Pad", graph.cast(x, np.int64), pads, np.array(ENTRIES))
        weights = graph.op("Gather", self.weights, graph.op("Sub", width, [1]))

        def column(table: str, at: int) -> str:
            return graph.op("Gather", table, np.array(at), axis=1)

        books = enumerate(functional.pad(self.books, (0, 0, 0, 1)))
        parts = [graph.op("Gather", _stored(graph, book), column(entries, at)) for at, book in books]
        terms = [
            graph.op("Mul", reduce(add, group), column(weights, at)) for at, group in enumerate(_alike(parts))
        ]
        return add(graph.op("Mul", reduce(add, terms), self.grid.step), self.grid.centre)


def errors_by_size(blocks: Iterable[Block], rows: Tensor) -> Iterator[Tensor]:
    """Yields what is left of `rows`, which are on the grid, after each further byte of their codes."""
    for block in blocks:
        for chosen in block.search(rows).T:
            rows = rows - block.entries[chosen]
            yield rows


def cosine_tilts(blocks: Sequence[Block], rows: Tensor) -> Tensor:
    """For each width, the tilt that raises the squared error of `rows` by the share `_TILT_ERROR`.

    A row shares its first entries with its neighbours and differs from them in the later ones, which least
    squares shrinks. Giving the later entries more weight finds more neighbours by cosine, as long as the
    error that this adds stays small. `rows` are on the grid.
    """
    errors = torch.stack([each.square().mean() for each in chain([rows], errors_by_size(blocks, rows))])
    shape = _TILT_SHAPE[torch.arange(len(errors) - 1).clamp(max=len(_TILT_SHAPE) - 1)]
    added_by_unit_tilt = (shape.square() * -errors.diff().clamp(max=0)).cumsum(0)
    return (_TILT_ERROR * errors[1:] / added_by_unit_tilt.clamp(min=1e-9)).sqrt().clamp(max=_MAX_TILT)


def _alike(parts: list[T]) -> list[list[T]]:
    """In groups that have one weight each."""
    last = len(_TILT_SHAPE) - 1
    return [*([each] for each in parts[:last]), *[parts[last:]] * (len(parts) > last)]


def products(rows: Tensor, others: Tensor) -> Tensor:
    """rows · othersᵀ. On AMD processors, numpy's library takes about half the time of torch's."""
    return torch.from_numpy(rows.numpy() @ others.numpy().T) if rows.is_cpu else rows @ others.T


def argmax(gains: Tensor) -> Tensor:
    """Along the rows. numpy's is vectorised, and torch's on a CPU takes as long as a product before it."""
    return torch.from_numpy(gains.numpy().argmax(axis=1)) if gains.is_cpu else gains.argmax(dim=1)


def _top(options: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of equal options the first wins, as in ONNX's TopK. For a few, this is far quicker than `topk`."""
    gains, positions = [], []
    for _ in range(count):
        positions.append(best := argmax(options)[:, None])
        gains.append(options.gather(1, best))
        options.scatter_(1, best, -torch.inf)
    return torch.cat(gains, dim=1), torch.cat(positions, dim=1)


def _stored(graph: Graph, book: Tensor) -> str:
    """At half the size in the file. onnxruntime widens it once, as it loads."""
    return graph.cast(book.to(torch.int16), np.float32)
