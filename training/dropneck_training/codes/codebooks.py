"""A code for search in which each byte names an entry of one codebook, and the entries' sum rebuilds the row.

This file chooses the space that the codebooks live in, and how many there are. `bottlenecks/codebook.py` has
the encoder and the decoder, and `bottlenecks/codebook_fitting.py` fits the entries.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dropneck.arrays import Positions
from dropneck.errors import OptionError
from dropneck.evaluation.recall import NEIGHBOURS, nearest_at_any_scale, overlap
from dropneck.model.codes import CodebookCode, Distance
from dropneck.model.heads import AnyHead, ReconstructionHead
from dropneck.model.runtime import SUMS
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.codebook import (
    ENTRIES,
    BeamSearch,
    Block,
    Grid,
    Lookup,
    cosine_tilts,
    errors_by_size,
)
from dropneck_training.bottlenecks.codebook_fitting import blocks
from dropneck_training.codes.base import CodeMethod, FittedCode, SizeSearch
from dropneck_training.data.usual import usual_rows
from dropneck_training.nn import extractors
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import Cast, UnitLength, in_chunks
from dropneck_training.progress import report_progress
from dropneck_training.training_data import TrainingData

_MAX_VALUES = 2**26  # in all the codebooks together; a loaded encoder holds them as 256 MB of float32
_MAX_BYTES = 512  # the beam search's tables take further memory for each byte, however short the rows are
_MAX_PRODUCTS = 5e11  # multiplications in one pass over the rows; a fit then takes about two minutes
_MIN_SAMPLE_ROWS = 20_000  # a smaller sample loses too much recall, however much time it would save
_MAX_BYTES_SEARCHED = 128  # when the user names no size; each further byte makes encoding slower


class CodebookMethod(CodeMethod):
    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        self._distance = options.distance or data.inputs.distance
        self._front = _space(data, self._distance)
        dims = data.through(self._front, data.split.take(slice(1))).shape[1]
        limit = max(1, min(_MAX_BYTES, _MAX_VALUES // (ENTRIES * dims)))
        self._most_bytes = max(options.widths, default=min(limit, dims, _MAX_BYTES_SEARCHED))
        if self._most_bytes > limit:
            raise OptionError(
                f"codebooks for {dims:,} values a row take too much memory beyond {limit:,} bytes; "
                f"for {self._most_bytes:,}, use --bottleneck drop"
            )
        affordable_rows = int(_MAX_PRODUCTS / (self._most_bytes * ENTRIES * dims))
        super().__init__(data.sample(max(_MIN_SAMPLE_ROWS, affordable_rows)), options)
        self._vectors = self.data.through(self._front).cpu()

    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        return options.bottleneck == "codebook"

    def fit(self, widths: tuple[int, ...]) -> "Codebooks":
        """Every prefix of a codebook code is a code too, so only the largest width matters."""
        size, vectors = widths[-1], self._vectors
        grid, unfitted = _start_fitting(vectors, size, self.data.device)
        fitted: list[Block] = []
        report_progress("Fitting the codebooks", 0)
        for block in unfitted:
            fitted.append(block)
            report_progress("Fitting the codebooks", sum(len(each.books) for each in fitted) / size)
        sample = grid(vectors[:: 1 + len(vectors) // 512])
        tilts = cosine_tilts(fitted, sample) if self._distance == "cosine" else None
        return Codebooks(self.data, self._distance, self._front, grid, fitted, tilts)

    def size_search(self) -> SizeSearch:
        """A fifth of the validation rows query the rest. One fit, a codebook at a time, scores every size."""
        validates = self.data.validates.cpu()
        grid, unfitted = _start_fitting(self._vectors[~validates], self._most_bytes, self.data.device)
        rows = self._vectors[validates][torch.randperm(int(validates.sum()))]
        queries, collection = rows[: max(1, len(rows) // 5)], rows[len(rows) // 5 :]

        def found_among(candidates: Tensor) -> Positions:
            return nearest_at_any_scale(queries.numpy(), candidates.numpy(), NEIGHBOURS, self._distance)

        truth, recalls = found_among(collection), list[float]()
        errors = errors_by_size(unfitted, grid(collection))

        def recall(size: int) -> float:
            report_progress("Finding the fewest bytes", size / self._most_bytes)
            while len(recalls) < size:
                rebuilt = _as_compared(self._distance)(collection - next(errors) * grid.step)
                recalls.append(overlap(found_among(rebuilt), truth))
            return recalls[size - 1]

        return SizeSearch(
            list(range(1, self._most_bytes + 1)),
            recall,
            1.0,
            "the full rows",
            describe=lambda found: f"a recall of {found:.3f} among {len(collection):,} validation rows",
        )


@dataclass(frozen=True)
class Codebooks(FittedCode):
    data: TrainingData
    distance: Distance
    front: nn.Module
    """Maps raw rows to the vectors that the codebooks rebuild."""
    grid: Grid
    blocks: list[Block]
    tilts: Tensor | None

    def networks(self) -> Networks:
        books = torch.cat([block.books for block in self.blocks])
        size, _, dims = books.shape
        code = CodebookCode.of(dims, size, self.distance)
        quantiser = nn.Sequential(self.grid, BeamSearch(self.blocks))
        lookup = Lookup(books, self.grid, self.tilts)
        decoder = nn.Sequential(lookup, _as_compared(self.distance))
        heads: dict[AnyHead, nn.Module] = {ReconstructionHead(dims=dims): decoder}
        return Networks(self.data.inputs, code, self.front, quantiser, heads, {SUMS: lookup})


def _space(data: TrainingData, distance: Distance) -> nn.Module:
    """The module that maps raw rows to the vectors that the codebooks rebuild."""
    if data.inputs.has_one_unit:
        return _as_compared(distance)
    return extractors.search_space(data.scaler, data.raw())


def _as_compared(distance: Distance) -> nn.Module:
    """Casts vectors to float32, and for cosine scales them to unit length first.

    The length is computed in float64, so that the order of its sum cannot change the float32 result.
    """
    if distance == "cosine":
        return nn.Sequential(Cast("float64"), UnitLength("float64"), Cast("float32"))
    return nn.Sequential(Cast("float32"))


def _start_fitting(vectors: Tensor, size: int, device: torch.device) -> tuple[Grid, Iterator[Block]]:
    """The grid for these vectors, and an iterator that fits each block of codebooks when it is asked for."""
    rows = torch.from_numpy(usual_rows(vectors.numpy()))  # an outlier would make the grid coarser for all
    grid = Grid.around(rows)
    return grid, blocks(in_chunks(grid, rows).to(device), size)
