"""A codebook code for the training rows: the space that it lives in, and how many codebooks it takes."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dropneck.arrays import Positions
from dropneck.errors import OptionError
from dropneck.evaluation.recall import NEIGHBOURS, nearest_at_any_scale, overlap
from dropneck.model.codes import CodebookCode, Distance
from dropneck.model.heads import ReconstructionHead
from dropneck.model.runtime import SUMS
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.codebook import ENTRIES, BeamSearch, Block, Grid, Lookup, cosine_tilts
from dropneck_training.bottlenecks.codebook_fitting import blocks, usual_rows
from dropneck_training.data import Split
from dropneck_training.nn import extractors
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import Cast, UnitLength, in_chunks
from dropneck_training.progress import report_progress
from dropneck_training.smallest import bytes_note
from dropneck_training.training_data import TrainingData

_MAX_VALUES = 2**26  # in all the codebooks: 128 MB in each ONNX file, and several times that once loaded
_MAX_BYTES = 512  # the beam search's tables take nearly 1 MB for each, once loaded
_MAX_PRODUCTS = 5e11  # in one pass of the rows through all the codebooks; a fit then takes about two minutes
_ENOUGH_ROWS = 20_000  # fewer cost more recall than the time is worth, whatever the budget
_MAX_BYTES_SEARCHED = 128  # with no budget; encoding slows with each byte, which a scalar code's does not


@dataclass(frozen=True)
class Codebooks:
    data: TrainingData
    distance: Distance
    front: nn.Module
    grid: Grid
    blocks: list[Block]
    tilts: Tensor | None

    def networks(self) -> Networks:
        books = torch.cat([block.books for block in self.blocks])
        size, _, dims = books.shape
        code = CodebookCode.of(dims, size, self.distance)
        quantiser = nn.Sequential(self.grid, BeamSearch(self.blocks))
        lookup = Lookup(books, self.grid, self.tilts)
        head = ReconstructionHead(dims=dims), nn.Sequential(lookup, _as_compared(self.distance))
        return Networks(self.data.inputs, code, self.front, quantiser, dict([head]), {SUMS: lookup})

    def bounds(self, test: Split) -> dict[str, float]:
        """None: its rate is its size, and there is no label to be relevant to."""
        return {}


def fit_codebooks(data: TrainingData, options: TrainOptions) -> tuple[Codebooks, list[str]]:
    """The trained code, and a note if its size was searched for."""
    distance, front = _space(data, options.distance)
    dims = data.through(front, data.split.take(slice(1))).shape[1]
    limit = max(1, min(_MAX_BYTES, _MAX_VALUES // (ENTRIES * dims)))
    size = max(options.bytes) if options.bytes else min(limit, dims, _MAX_BYTES_SEARCHED)
    if size > limit:
        raise OptionError(
            f"codebooks for {dims:,} values a row take too much memory beyond {limit:,} bytes; "
            f"for {size:,}, use --bottleneck drop"
        )
    data = data.sample(max(_ENOUGH_ROWS, int(_MAX_PRODUCTS / (size * ENTRIES * dims))))
    vectors, notes = data.through(front).cpu(), list[str]()
    if not options.bytes:
        size, notes = _fewest_bytes(data, vectors, distance, size, options.tolerance)
    (grid, coming), fitted = _fit(vectors, size, data.device), list[Block]()
    report_progress("Fitting the codebooks", 0)
    for block in coming:
        fitted.append(block)
        report_progress("Fitting the codebooks", sum(len(each.books) for each in fitted) / size)
    tilts = cosine_tilts(fitted, grid(vectors[:: 1 + len(vectors) // 512])) if distance == "cosine" else None
    return Codebooks(data, distance, front, grid, fitted, tilts), notes


def _space(data: TrainingData, asked: Distance | None) -> tuple[Distance, nn.Module]:
    """How rows are compared, and the map from raw rows to the vectors that are."""
    if data.inputs.source == "array":
        return asked or "cosine", _as_compared(asked or "cosine")
    if asked not in (None, "l2"):
        raise OptionError(
            f"--distance {asked} is for vectors, and a table's rows are compared by l2 between scaled "
            "columns; give the vectors as an array, or as one column of lists"
        )
    return "l2", extractors.search_space(data.scaler, data.raw())


def _as_compared(distance: Distance) -> nn.Module:
    """Lengths are summed in float64, so that the order of the sum leaves no trace in float32."""
    unit = [Cast("float64"), UnitLength("float64")] if distance == "cosine" else []
    return nn.Sequential(*unit, Cast("float32"))


def _fit(vectors: Tensor, size: int, device: torch.device) -> tuple[Grid, Iterator[Block]]:
    rows = usual_rows(vectors)
    grid = Grid.around(rows)
    return grid, blocks(in_chunks(grid, rows).to(device), size)


def _fewest_bytes(
    data: TrainingData, vectors: Tensor, distance: Distance, most: int, tolerance: float
) -> tuple[int, list[str]]:
    """Add codebooks until recall among validation rows is within `tolerance` of 1."""
    validates = data.validates.cpu()
    grid, coming = _fit(vectors[~validates], most, data.device)
    rows = vectors[validates][torch.randperm(int(validates.sum()))]
    queries, collection = rows[: max(1, len(rows) // 5)], rows[len(rows) // 5 :]

    def found_among(candidates: Tensor) -> Positions:
        return nearest_at_any_scale(queries.numpy(), candidates.numpy(), NEIGHBOURS, distance)

    truth, residuals, size, score = found_among(collection), grid(collection), 0, 0.0
    entries = (block.sums(column[:, None]) for block in coming for column in block.search(residuals).T)
    for size, entry in enumerate(entries, 1):
        report_progress("Finding the fewest bytes", size / most)
        residuals -= entry
        rebuilt = _as_compared(distance)(collection - residuals * grid.step)
        if (score := overlap(found_among(rebuilt), truth)) >= 1 - tolerance:
            break
    recall = f"a recall of {score:.3f} among {len(collection):,} validation rows"
    return size, [bytes_note(size, score >= 1 - tolerance, tolerance, "the full rows", recall)]
