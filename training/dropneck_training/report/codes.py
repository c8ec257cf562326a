"""The evidence for a compress model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dropneck.model import Model
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.bottlenecks.uniform import UniformChannel
from dropneck_training.compression.compress import Compression
from dropneck_training.data import Dataset
from dropneck_training.export.assemble import export
from dropneck_training.networks.apply import in_chunks
from dropneck_training.objectives import labelled_objective
from dropneck_training.report.charts import HALF, WIDE, Line, lines
from dropneck_training.report.page import Section, Table, score_name
from dropneck_training.scoring.exported import answers_on
from dropneck_training.scoring.metrics import main_score
from dropneck_training.scoring.projections import PrincipalCodes
from dropneck_training.scoring.search import Search
from dropneck_training.selection.committee import quick_answers
from dropneck_training.selection.problem import QUICK_ROWS, Problem

_MOST_PEER_BYTES = 256


@dataclass(frozen=True)
class _Point:
    bytes: int
    recall: float
    score: float | None


def code_sections(model: Model, dataset: Dataset, compression: Compression, seed: int) -> list[Section]:
    widths = model.manifest.code.widths
    around = sorted({*widths, max(1, widths[0] // 2), min(2 * widths[-1], max(widths[-1], _MOST_PEER_BYTES))})
    bench = _Bench(dataset, compression, around[-1], seed)
    curves = {
        "this model": bench.of_model(model),
        "plain narrow layer": bench.of_model(_plain_layer(model, dataset, compression)),
        "PCA, 4 bits a value": [bench.of_codes(PrincipalCodes.scalar, size) for size in around],
        "sign bits after PCA": [bench.of_codes(PrincipalCodes.signs, size) for size in around],
    }
    measures = {"recall": "recall@10"}
    text = (
        "Recall@10 is the share of a test row's ten nearest neighbours, among "
        f"{len(bench.search.collection):,} training rows, that the codes still find. The plain narrow layer "
        "is the same network trained without a bottleneck's gates or noise; at one fixed size it often "
        "ties."
    )
    if dataset.target:
        measures = {"score": score_name(next(iter(model.manifest.scores))), **measures}
        text += (
            " PCA and sign bits get a small network to predict with. This code is trained for its label, "
            f"and loses {1 - curves['this model'][-1].recall:.0%} of those neighbours: for general search, "
            "train with --task similarity. If all you will ever need is the prediction, store that "
            "instead."
        )
    return [Section("At equal bytes", text, _charts(curves, measures), _table(curves, measures, widths))]


def _charts(curves: dict[str, list[_Point]], measures: dict[str, str]) -> list[str]:
    def series(field: str) -> list[Line]:
        return [
            Line(name, [each.bytes for each in points], [getattr(each, field) for each in points])
            for name, points in curves.items()
        ]

    size = HALF if len(measures) > 1 else WIDE
    return [lines(series(field), "bytes a row", name, size) for field, name in measures.items()]


def _table(curves: dict[str, list[_Point]], measures: dict[str, str], widths: tuple[int, ...]) -> Table:
    rows = [
        (str(width), name, *(getattr(point, field) for field in measures))
        for width in widths
        for name, points in curves.items()
        for point in points
        if point.bytes == width
    ]
    return Table(("Bytes", "Code", *measures.values()), rows)


def _plain_layer(model: Model, dataset: Dataset, compression: Compression) -> Model:
    recipe, code = compression.recipe, model.manifest.code
    channel = UniformChannel(replace(recipe.budget, widths=code.widths, beta=None))
    compressor = compression.workshop.compressor(channel, recipe.regularised).learn(
        "Training a plain layer to compare"
    )
    return export(
        compressor.networks(dataset.inputs), dataset.task, dataset.target, dataset.train.sample(8, 0).tensor()
    )


class _Bench:
    """Measures any code on the same rows."""

    def __init__(self, dataset: Dataset, compression: Compression, most_bytes: int, seed: int) -> None:
        """PCA is fitted twice, for its best at each job: in the search's space, and on scaled features."""
        self.dataset, self.seed, self.device = dataset, seed, compression.workshop.device
        self.search = Search.of(dataset, seed)
        self.for_search = PrincipalCodes(self.search.places[1], most_bytes)
        if dataset.target:
            self.train, front = dataset.train.sample(QUICK_ROWS, seed), compression.workshop.extractor.front
            parts = (self.train, dataset.test)
            self.features = [in_chunks(front, torch.from_numpy(part.tensor())).numpy() for part in parts]
            self.for_labels = PrincipalCodes(self.features[0], most_bytes)

    def of_model(self, model: Model) -> list[_Point]:
        def score(width: int) -> float | None:
            return self._score(answers_on(model, self.dataset, width)) if self.dataset.target else None

        return [
            _Point(width, self.search.recall_of(model, width), score(width))
            for width in model.manifest.code.widths
        ]

    def of_codes(self, encode: Callable[[PrincipalCodes, NDArray[Any], int], Raw], size: int) -> _Point:
        queries, collection = (encode(self.for_search, rows, size) for rows in self.search.places)
        recall = self.search.recall(queries, collection)
        if not self.dataset.target:
            return _Point(size, recall, None)
        train, test = (encode(self.for_labels, rows, size) for rows in self.features)
        objective = labelled_objective(self.dataset)
        problem = Problem.of_numbers(train, self.train, objective, self.seed, self.device)
        codes = in_chunks(problem.scaler, torch.from_numpy(test))
        return _Point(size, recall, self._score(quick_answers(problem, tuple(range(problem.columns)), codes)))

    def _score(self, outputs: NDArray[Any]) -> float:
        return main_score(outputs, np.asarray(self.dataset.test.y))
