"""Choosing a faster embedder for pictures: a lower resolution, int8 products, then tuning and gates."""

from bisect import bisect_right
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dropneck.errors import OptionError
from dropneck_training.data import Dataset
from dropneck_training.embedders.hub import quiet_libraries
from dropneck_training.embedders.transformer import shape_of
from dropneck_training.embedders.vision import FrozenVision, Size, Whole
from dropneck_training.embedders.vision_transformer import VisionTransformer
from dropneck_training.features.judging import ByLabels, ByNeighbours, Judge, Judgement, Vectors
from dropneck_training.features.trials import Choice, Chosen, Entry, per_second, recorded
from dropneck_training.progress import report_progress
from dropneck_training.pruning.cost import token_cost
from dropneck_training.pruning.distillation import PictureDistillation
from dropneck_training.pruning.gates import cut_by_gates
from dropneck_training.pruning.tuning import tuned_on_pictures
from dropneck_training.training_data import TrainingData

# Speed is modelled in multiplications and not measured, so that a busy machine makes the same model. The
# constants are from timings of onnxruntime on one core with AVX-512.
_INT8_SHARE = 0.42  # of the time that a dense layer takes in float32, in the slower of its two forms
_A_PICTURE = 3e8  # decoding a small picture, and reading the weights
_MARGIN = 1.25  # for the code, the heads and a request's fixed cost
# Gates prune to this share of the network's cost, which leaves room for a higher resolution. Pruning to a
# half loses too much accuracy.
_GATED_SHARE = 0.7
_FEWEST_PATCHES = 2  # along a side
_MAX_LEARNED, _TIMED = 4000, 6


class _Candidate(NamedTuple):
    entry: Entry
    embedder: FrozenVision
    vectors: Vectors


def choose_for_pictures(
    dataset: Dataset, data: TrainingData, vectors: Vectors, earlier: Choice | None
) -> Chosen:
    whole, goal = dataset.embedders["picture"], dataset.plan.speedup
    assert isinstance(whole, FrozenVision)
    if goal is None:
        return Chosen(whole, vectors, [], Choice())
    report_progress("Comparing embedders", 0)
    cells = Vectors(data.split.own_cells("picture"), dataset.test.own_cells("picture"))
    judge = ByLabels(data, dataset.test, vectors) if data.heads else ByNeighbours(data, dataset.test, vectors)
    entries, size = [Entry("whole", "", judge(vectors))], whole.record.framing.size
    timed = cells.train[:: 1 + len(cells.train) // _TIMED, :1]
    with quiet_libraries():
        exact = whole if whole.record.products == "float32" else whole.serving(whole.source.at(size), size)
        if goal == 1:
            if exact is not whole:  # a sweep has loaded its data for a higher speed
                vectors = Vectors(*(exact.embed(side, "Embedding in float32") for side in cells))
            return Chosen(exact, vectors, [], recorded("picture", entries, 0, per_second([exact], timed)))
        candidates = _Candidates(exact, cells, judge, goal).tried(entries[0].judgement)
    best = judge.best([each.entry.judgement for each in candidates])
    _, chosen, vectors = candidates[best]
    entries += [each.entry for each in candidates]
    limit = "At this resolution, much of the rest is decoding."
    choice = recorded("picture", entries, 1 + best, per_second([exact, chosen], timed), goal, limit)
    return Chosen(chosen, vectors, [], choice)


class _Candidates:
    """The faster embedders that compete, each at the highest resolution at which it is fast enough."""

    def __init__(self, exact: FrozenVision, cells: Vectors, judge: Judge, goal: float) -> None:
        self._exact, self._cells, self._judge = exact, cells, judge
        self._source: Whole = exact.source
        self._products = cache(self._count_products)
        self._allowed = (sum(self._products(exact.record.framing.size)) + _A_PICTURE) / (goal * _MARGIN)

    def tried(self, of_whole: Judgement) -> list[_Candidate]:
        """Build and judge the candidates, in order of preference.

        Fine-tuning takes minutes, so it is tried only if every candidate so far is far behind the whole
        embedder.
        """
        rounds = self._exact.rounded(self._cells.train)[0] is not self._exact
        plain = {"int8": _INT8_SHARE} if rounds else {}
        found = []
        for name, dense_share in {**plain, "lower resolution": 1}.items():
            size = self._largest(dense_share)
            found.append(self._judged(name, self._source.at(size), size, rounds=dense_share < 1))
        for name, share in {"tuned": 1, "gates": _GATED_SHARE}.items():
            if not all(self._judge.is_far_behind(each.entry.judgement, of_whole) for each in found):
                break
            network = self._source.at(self._largest(_INT8_SHARE if rounds else 1, share))
            if isinstance(network, VisionTransformer):
                network = self._trained(network, share, of_whole)
                found.append(self._judged(name, network, network.size, rounds))
        return found

    def _trained(self, network: VisionTransformer, share: float, of_whole: Judgement) -> VisionTransformer:
        """Cut by gates to a `share` of its cost, and tuned to give the whole embedder's vectors."""
        judge, (rows, columns) = self._judge, self._cells.train.shape
        places = np.arange(rows * columns).reshape(rows, columns)[~judge.validates].ravel()
        places = np.random.default_rng(judge.data.seed).permutation(places)[:_MAX_LEARNED]
        resized = self._exact.with_files({}, framing=self._exact.record.framing.changed(size=network.size))
        examples = PictureDistillation(
            torch.from_numpy(judge.whole.train.reshape(rows * columns, -1)[places]).to(judge.data.device),
            torch.from_numpy(places),
            judge.label_loss(of_whole, columns),
            torch.from_numpy(np.concatenate([*resized.pixels(self._cells.train.ravel(), places)])),
            len(network.start),
        )
        network = network.to(judge.data.device)
        if share < 1:
            cost = share * float(token_cost(network, examples.length))
            network = cut_by_gates(network, examples, cost, network.dims)
        return tuned_on_pictures(network, examples).cpu()

    def _judged(self, name: str, network: Whole | VisionTransformer, size: Size, rounds: bool) -> _Candidate:
        embedder = self._exact.serving(network, size)
        embedder = embedder.rounded(self._cells.train)[0] if rounds else embedder
        stage = "Embedding at {} × {} pixels".format(*size)
        vectors = Vectors(*(embedder.embed(side, stage) for side in self._cells))
        shape = "{} × {} pixels, {}".format(*size, embedder.record.products)
        if name == "gates" and isinstance(network, VisionTransformer):
            shape += f", {shape_of(network.layers)}"
        return _Candidate(Entry(name, shape, self._judge(vectors)), embedder, vectors)

    def _largest(self, dense_share: float, share: float = 1) -> Size:
        """The largest size that is fast enough, or else the smallest that there is.

        Dense layers take `dense_share` of their usual time, and then the whole network takes `share`.
        """
        step, whole = self._source.patch, self._exact.record.framing.size
        sizes = [
            (step * round(patches * whole[0] / min(whole)), step * round(patches * whole[1] / min(whole)))
            for patches in range(_FEWEST_PATCHES, min(whole) // step + 1)
        ]

        def cost(size: Size) -> float:
            dense, others = self._products(size)
            return share * (dense_share * dense + others) + _A_PICTURE

        return sizes[max(0, bisect_right(sizes, self._allowed, key=cost) - 1)] if sizes else whole

    @torch.no_grad()
    def _count_products(self, size: Size) -> tuple[float, float]:
        """The multiplications for one picture: those of dense layers, and all the others."""
        try:
            with FlopCounterMode(display=False) as counter:
                self._source(torch.zeros(1, *size, 3))
        except Exception as error:  # the model's layers may raise anything
            raise OptionError(
                f"--speedup lowers the resolution, and the embedder {self._exact.record.name!r} fails at "
                f"{size[0]} × {size[1]} pixels"
            ) from error
        counts, aten = counter.get_flop_counts()["Global"], torch.ops.aten
        dense = counts.get(aten.addmm, 0) + counts.get(aten.mm, 0)
        return dense / 2, (sum(counts.values()) - dense) / 2
