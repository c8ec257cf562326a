"""Additive codebooks: a row is the centre plus one entry of each codebook, and a byte names that entry.

Rows and entries lie on a grid of whole numbers, which float32 adds and multiplies exactly. The order in which
a matrix product adds its terms changes with the batch and the processor, but on the grid it cannot change a
code. That matters more here than for a scalar code, because one different choice early in the beam search
changes every later byte.

Whole numbers also save memory: a table that is only looked up is held in the smallest type that fits it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.nn.graph import Graph

ENTRIES = 256
BEAM = 4
"""How many paths the search keeps. Encoding time grows in proportion, and each further path gains less
recall."""

_ROWS_A_CHUNK = 512  # so that the candidates' gains for these rows stay in the processor's cache
_BOOKS_A_LOOKUP = 8  # the decoder reads this many codebooks at once, for the same reason
_TYPICAL_LENGTH = 2048
"""A row's usual distance from the centre, in grid steps. Sums are exact while a row's length times an entry's
is under 2²⁴, so a finer grid would leave less room for rows that are longer than usual."""
REACH = 2**14 - 1
"""The largest value on the grid. The difference of two such values still fits in an int16."""
_TILTED_BOOKS = 8
_TILT_SHAPE = (torch.arange(_TILTED_BOOKS + 1) / _TILTED_BOOKS).square()
"""How much of the tilt each codebook gets. The last value is for all codebooks after the first eight."""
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
    """A few codebooks that are searched together, by a beam search that keeps the best few paths at each.

    A path p is a sum of one entry from each codebook so far. Adding the entry c lowers the error |x − p|² / 2
    by x·c − |c|² / 2 − p·c, and a path's gain is the sum of those amounts. Only x·c involves the row. p·c is
    added up from tables of the products between entries.
    """

    def __init__(self, books: Tensor) -> None:
        self.books, self.entries = books, books.flatten(0, 1)
        self.costs = (books.square().sum(dim=2) / 2).ceil()

    def search(self, x: Tensor) -> Tensor:
        """(rows, dims) on the grid to each row's best path, as (rows, codebooks) positions in `entries`."""
        tables = self._tables()
        return torch.cat([self._search(part, tables) for part in torch.split(x, _ROWS_A_CHUNK)])

    def sums(self, paths: Tensor) -> Tensor:
        return functional.embedding_bag(paths, self.entries, mode="sum")

    def _tables(self) -> list[Tensor]:
        """For each codebook, a table of −p·c, with a row for each earlier entry and a column for each own."""
        return [products(self.entries[: at * ENTRIES], -book) for at, book in enumerate(self.books)]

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

    def emit(self, graph: Graph, x: str) -> tuple[str, str]:
        """Add the nodes of `search` and `sums`, and return the paths and their sums.

        The tables would make the file several times as large, so the graph says how to compute them, and
        onnxruntime does that once, as it loads.
        """
        entries = _stored(graph, self.entries)
        books = [
            graph.cast(graph.op("Slice", entries, [start], [start + ENTRIES]), np.float32)
            for start in range(0, len(self.entries), ENTRIES)
        ]
        paths = gains = ""  # (rows, beam, codebooks so far) and (rows, beam)
        for at, (book, costs, table) in enumerate(zip(books, self.costs, self._tables(), strict=True)):
            options = graph.op("Gemm", x, book, -costs, transB=1)
            if at:
                overlaps = graph.op(
                    "Gather", _emit_table(graph, books[:at], book, _smallest_type(table)), paths
                )
                overlaps = graph.op("ReduceSum", graph.cast(overlaps, np.float32), [2], keepdims=0)
                options = graph.op("Add", overlaps, graph.op("Unsqueeze", options, [1]))
                options = graph.op("Add", options, graph.op("Unsqueeze", gains, [2]))
                options = graph.op("Reshape", options, [-1, BEAM * ENTRIES])
            gains, best = graph.top(options, 1 if at == len(books) - 1 else BEAM)
            best = graph.op("Unsqueeze", best, [2])
            if at:
                parents = graph.op("GatherND", paths, graph.op("Div", best, [ENTRIES]), batch_dims=1)
                chosen = graph.op("Add", graph.op("Mod", best, [ENTRIES]), [at * ENTRIES])
                paths = graph.op("Concat", parents, chosen, axis=2)
            else:
                paths = best
        paths = graph.op("Reshape", paths, [-1, len(books)])
        chosen = graph.cast(graph.op("Gather", entries, paths), np.float32)
        return paths, graph.op("ReduceSum", chosen, [1], keepdims=0)


class BeamSearch(nn.Module):
    """(rows, dims) on the grid to (rows, codebooks) bytes. Each block codes the error of those before it."""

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
        found = []
        for block in self.blocks:
            paths, sums = block.emit(graph, x)
            found.append(paths)
            x = graph.op("Sub", x, sums)
        return graph.cast(graph.op("Mod", graph.op("Concat", *found, axis=1), [ENTRIES]), np.uint8)


class Lookup(nn.Module):
    """The decoder: (rows, bytes) codes of any width to the vectors that they stand for.

    Codebook i has the weight 1 + tilt · `_TILT_SHAPE`[i]. `tilts` holds one tilt for each width of code.
    """

    def __init__(self, books: Tensor, grid: Grid, tilts: Tensor | None = None) -> None:
        super().__init__()
        self.books, self.grid = books, grid
        self.weights = 1 + (torch.zeros(len(books)) if tilts is None else tilts)[:, None] * _TILT_SHAPE

    def forward(self, packed: Tensor) -> Tensor:
        chosen = [book[entries] for book, entries in zip(self.books, packed.long().T, strict=False)]
        terms = [*chosen[:_TILTED_BOOKS], sum(chosen[_TILTED_BOOKS:])]
        total = sum(term * weight for term, weight in zip(terms, self.weights[len(chosen) - 1], strict=False))
        return total * self.grid.step + self.grid.centre

    def emit(self, graph: Graph, x: str) -> str:
        # A shorter code is padded to the full width with the number of an extra entry, which is all zeros.
        books, width = functional.pad(self.books, (0, 0, 0, 1)), graph.op("Shape", x, start=1)
        pads = graph.op("Concat", [0, 0, 0], graph.op("Sub", [len(books)], width), axis=0)
        entries = graph.op("Transpose", graph.op("Pad", graph.cast(x, np.int64), pads, np.array(ENTRIES)))
        add, terms, later = partial(graph.op, "Add"), [], []
        for at, book in enumerate(books[:_TILTED_BOOKS]):
            table = graph.cast(_stored(graph, book), np.float32)
            terms.append(graph.op("Gather", table, graph.op("Gather", entries, np.array(at))))
        # The later codebooks share one weight, so their sum is a single term.
        for start in range(_TILTED_BOOKS, len(books), _BOOKS_A_LOOKUP):
            stop = start + _BOOKS_A_LOOKUP
            later.append(_emit_sum(graph, books[start:stop], graph.op("Slice", entries, [start], [stop])))
        if later:
            terms.append(graph.op("Reshape", reduce(add, later), [-1, books.shape[2]]))
        weights = graph.op("Gather", self.weights, graph.op("Sub", width, [1]))
        weighted = [
            graph.op("Mul", term, graph.op("Gather", weights, np.array(at), axis=1))
            for at, term in enumerate(terms)
        ]
        return add(graph.op("Mul", reduce(add, weighted), self.grid.step), self.grid.centre)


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


def products(rows: Tensor, others: Tensor) -> Tensor:
    """rows · othersᵀ. On AMD processors, numpy's library takes about half the time of torch's."""
    return torch.from_numpy(rows.numpy() @ others.numpy().T) if rows.is_cpu else rows @ others.T


def argmax(gains: Tensor) -> Tensor:
    """The position of each row's largest value. On a CPU, numpy finds it several times as fast as torch."""
    return torch.from_numpy(gains.numpy().argmax(axis=1)) if gains.is_cpu else gains.argmax(dim=1)


def _top(options: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` largest values and their positions. It overwrites those values in `options`.

    Of equal values the first wins, as in ONNX's TopK. For so few, this is far quicker than `torch.topk`.
    """
    gains, positions = [], []
    for _ in range(count):
        positions.append(best := argmax(options)[:, None])
        gains.append(options.gather(1, best))
        options.scatter_(1, best, -torch.inf)
    return torch.cat(gains, dim=1), torch.cat(positions, dim=1)


def _smallest_type(values: Tensor) -> type[np.number]:
    """The smallest type that holds these whole numbers exactly. Later codebooks have ever smaller ones."""
    largest = float(values.abs().max())
    if largest < 2**7:
        return np.int8
    return np.int16 if largest < 2**15 else np.float32


def _stored(graph: Graph, values: Tensor) -> str:
    """A constant of whole numbers in the smallest type, stored once however many nodes read it."""
    return graph.op("Identity", values.numpy().astype(_smallest_type(values)))


def _emit_table(graph: Graph, earlier: list[str], book: str, dtype: type[np.number]) -> str:
    """One of `Block._tables`. It is made in parts, because joining `earlier` first takes more memory."""
    parts = [graph.cast(graph.op("Gemm", each, book, transB=1, alpha=-1.0), dtype) for each in earlier]
    return graph.op("Concat", *parts, axis=0)


def _emit_sum(graph: Graph, books: Tensor, entries: str) -> str:
    """The sum of each row's entries, as (1, rows · dims). `entries` is (codebooks, rows)."""
    count, size, _ = books.shape
    positions = graph.op("Add", entries, size * torch.arange(count)[:, None])
    chosen = graph.cast(graph.op("Gather", _stored(graph, books.flatten(0, 1)), positions), np.float32)
    # onnxruntime adds rows up faster by a product with ones than by ReduceSum.
    return graph.op("MatMul", torch.ones(1, count), graph.op("Flatten", chosen, axis=1))
