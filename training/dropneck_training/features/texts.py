"""Choosing a text model's features on the validation rows."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from dropneck.model.folder import EMBEDDER, WORDS
from dropneck_training.data import Dataset
from dropneck_training.embedders.architectures import why_not_cuttable
from dropneck_training.embedders.frozen import FrozenText
from dropneck_training.embedders.int8 import with_int8_products, with_int8_table
from dropneck_training.features.judging import ByLabels, ByNeighbours, Judge, Judgement, Vectors
from dropneck_training.features.text_cuts import Cut, cuts_for, exported
from dropneck_training.features.trials import Choice, Chosen, Entry, ScoredWords, per_second, recorded
from dropneck_training.features.words import fit_words
from dropneck_training.progress import report_progress
from dropneck_training.training_data import TrainingData

_TIMED_TOKENS = 3000
_WORTH_ROUNDING = 1.2  # int8 must be so many times as fast, which is well past the noise of the timing


def choose_for_texts(
    dataset: Dataset, data: TrainingData, vectors: Vectors, earlier: Choice | None
) -> Chosen:
    """Choose among the whole embedder, its int8 form and its cuts, with or without word scores.

    A refit or a later fold is cut only if the `earlier` choice was, so that all are the same kind of model.
    """
    whole, speedup = dataset.embedders["text"], dataset.plan.speedup
    assert isinstance(whole, FrozenText)
    report_progress("Comparing text features", 0)
    strings = Vectors(data.split.own_cells("text"), dataset.test.own_cells("text"))
    tokens = Vectors(*(whole.embedding.measure(side.reshape(-1, 1)).reshape(side.shape) for side in strings))
    ids, words = Vectors(*(side["ids"] for side in tokens)), list[ScoredWords]()
    judge: Judge = ByNeighbours(data, dataset.test, vectors)
    if data.heads:
        variance = float(vectors.train.var(axis=0).sum()) / ids.train.shape[1]
        columns = map(Vectors, *(side["uncut_ids"].T for side in tokens))
        words = [fit_words(column, data, variance) for column in columns]
        judge = ByLabels(data, dataset.test, vectors, reduce(Vectors.beside, (each.scores for each in words)))
    of_whole = judge(vectors)

    goal = speedup
    if earlier is not None:  # the first trial is the whole embedder's
        goal = 1 if earlier.trials[0].is_chosen else speedup or math.inf
    cuts, best = _cuts(goal, whole, ids, judge, of_whole)
    chosen, judgement = whole, best.judgement if best else of_whole
    timed = _to_time(strings.train.reshape(-1, 1), ids.train.ravel(), judge)
    if best:
        chosen = exported(best, whole)
        vectors = Vectors(*(chosen.embed(side, "Embedding with the cut embedder") for side in ids))
    elif speedup is None and whole.record.products == "float32":
        chosen, vectors = _rounded_if_harmless(whole, ids, timed, judge, of_whole)

    entries = [Entry("whole", "", of_whole)]
    entries += [Entry(cut.name, cut.network.shape, cut.judgement) for cut in cuts]
    served = chosen.with_files({WORDS: words[0].file}) if judgement.has_words else chosen
    speeds = per_second([whole, served], timed) if speedup or best else []
    is_bare = best and not best.network.layers
    limit = "It has no transformer left; the rest is mostly tokenising." if is_bare else ""
    choice = recorded("text", entries, 1 + cuts.index(best) if best else 0, speeds, speedup, limit)
    return Chosen(chosen, vectors, words if judgement.has_words else [], choice)


def _cuts(
    speedup: float | None, whole: FrozenText, ids: Vectors, judge: Judge, of_whole: Judgement
) -> tuple[list[Cut], Cut | None]:
    """Return the cuts that were tried, and the one that replaces the whole embedder, if any does."""
    if speedup and speedup > 1:
        cuts = cuts_for(speedup, whole, ids, judge, of_whole)
        return cuts, cuts[judge.best([cut.judgement for cut in cuts])]  # the first is cut by gates
    # If the word scores alone beat the embedder, try dropping its transformer. The mean of the token
    # embeddings stays, because the detector needs it to recognise unfamiliar texts.
    may_cut = speedup is None and whole.source is not None and not why_not_cuttable(whole.source)
    if (
        may_cut
        and isinstance(judge, ByLabels)
        and judge.words
        and judge.clearly_beats(judge.probe(judge.words), of_whole)
    ):
        (cut,) = cuts_for(math.inf, whole, ids, judge, of_whole)
        return [cut], cut if cut.judgement.loss < of_whole.loss else None
    return [], None


def _rounded_if_harmless(
    whole: FrozenText, ids: Vectors, timed: NDArray[Any], judge: Judge, of_whole: Judgement
) -> tuple[FrozenText, Vectors]:
    """Use int8 if it is faster and as accurate. Only validation and test rows are then embedded again."""
    graph = with_int8_products(with_int8_table(onnx.load_from_string(whole.files[EMBEDDER])))
    rounded = replace(whole, source=None).with_files({EMBEDDER: graph.SerializeToString()}, products="int8")
    before, after = per_second([whole, rounded], timed)
    if after >= _WORTH_ROUNDING * before:
        train = judge.whole.train.copy()
        train[judge.validates] = rounded.embed(ids.train[judge.validates], "Trying int8 products")
        if judge.is_harmless(train[judge.validates], of_whole):
            return rounded, Vectors(train, rounded.embed(ids.test, "Embedding with int8 products"))
    return whole, judge.whole


def _to_time(strings: NDArray[Any], ids: NDArray[Any], judge: Judge) -> NDArray[Any]:
    """A random sample of the texts."""
    drawn = np.random.default_rng(judge.data.seed).permutation(len(strings))[:_TIMED_TOKENS]
    return np.asarray(
        strings[drawn[: 1 + np.cumsum([len(ids[at]) for at in drawn]).searchsorted(_TIMED_TOKENS)]]
    )
