"""Choosing a text model's features on the validation rows, and giving the dataset those."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from time import thread_time
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from dropneck.arrays import Values
from dropneck.model.embedder import TokenIds
from dropneck.model.findings import Finding
from dropneck.model.folder import EMBEDDER, WORDS
from dropneck.model.inputs import Array, Inputs
from dropneck.model.inputs.text import Embedding
from dropneck.model.manifest import EmbedderTrial
from dropneck.model.words import WordScores
from dropneck_training.data import Dataset, Split, Unit
from dropneck_training.data.schema import vector_block
from dropneck_training.embedders.architectures import why_not_cuttable
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.embedders.int8 import with_int8_products, with_int8_table
from dropneck_training.progress import report_progress
from dropneck_training.texts.cuts import Cut, cuts_for, exported
from dropneck_training.texts.judging import ByLabels, ByNeighbours, Judge, Judgement, Vectors
from dropneck_training.texts.words import fit_words
from dropneck_training.training_data import TrainingData

_TIMED_TOKENS, _TIMED_ROUNDS = 3000, 2
_WORTH_ROUNDING = 1.2  # int8 must be so many times as fast, which is well past the noise of the timing
_NEAR_ENOUGH = 0.8  # of the speed that was asked for


@dataclass(frozen=True)
class Choice:
    trials: tuple[EmbedderTrial, ...] = ()
    findings: tuple[Finding, ...] = ()
    whole_outputs: list[Values] | None = None
    """For the test rows, from a linear model on the whole embedder, if another embedder was chosen."""


class ScoredWords(NamedTuple):
    file: bytes
    scores: Vectors


class Chosen(NamedTuple):
    embedder: FrozenEmbedder
    vectors: Vectors
    words: list[ScoredWords]
    """For each column of text, or else none."""
    choice: Choice


def choose_features(dataset: Dataset, data: TrainingData) -> tuple[Dataset, TrainingData, Choice]:
    """For a lone text. Both come with the whole embedder's vectors, and get the features that won."""
    embedder, vectors, words, choice = choose_embedder(
        dataset, data, Vectors(data.raw(), data.raw(dataset.test))
    )
    for file, scores in words:
        embedder, vectors = embedder.with_files({WORDS: file}), vectors.beside(scores)
    if embedder is dataset.embedder:
        return replace(dataset, files=embedder.files), data, choice
    inputs = Inputs(blocks=(embedder.block(vector_block(vectors.train)),))
    every = tuple(range(inputs.width))
    dataset = replace(
        dataset,
        train=replace(dataset.train, whole=dataset.train.store),
        test=replace(dataset.test, whole=dataset.test.store),
        files=embedder.files,
        units=tuple(Unit((at,)) for at in every),
        required=every if data.required else (),
    )
    return *with_features(dataset, data, inputs, vectors), choice


def choose_embedder(
    dataset: Dataset, data: TrainingData, vectors: Vectors, earlier: Choice | None = None
) -> Chosen:
    """One for all the columns of text. `vectors` are the whole embedder's, each column's in turn.

    A refit or a later fold is cut only if the `earlier` choice was, so that all are the same kind of model.
    """
    whole, speedup = dataset.embedder, dataset.plan.speedup
    assert whole
    report_progress("Comparing text features", 0)
    strings = Vectors(data.split.own_texts, dataset.test.own_texts)
    tokens = Vectors(*(whole.embedding.measure(side.reshape(-1, 1)).reshape(side.shape) for side in strings))
    ids, words = Vectors(*(side["ids"] for side in tokens)), list[ScoredWords]()
    judge: Judge = ByNeighbours(data, dataset.test, vectors)
    if data.heads:
        variance = float(vectors.train.var(axis=0).sum()) / ids.train.shape[1]
        for train, test in zip(*(side["uncut_ids"].T for side in tokens), strict=True):
            file, out_of_fold = fit_words(train, data, variance)
            words.append(ScoredWords(file, Vectors(out_of_fold, _in_parts(WordScores.read(file), test))))
        judge = ByLabels(data, dataset.test, vectors, reduce(Vectors.beside, (each.scores for each in words)))
    of_whole = judge(vectors)

    goal = speedup if earlier is None else 1 if earlier.trials[0].is_chosen else speedup or math.inf
    cuts, best = _cuts(goal, whole, ids, judge, of_whole)
    chosen, judgement, timed = (
        whole,
        best.judgement if best else of_whole,
        _to_time(strings.train.reshape(-1, 1), ids.train.ravel(), judge),
    )
    if best:
        chosen = exported(best, whole)
        vectors = Vectors(*(chosen.embed(side, "Embedding with the cut embedder") for side in ids))
    elif speedup is None and whole.record.products == "float32":
        chosen, vectors = _rounded_if_harmless(whole, ids, timed, judge, of_whole)

    trials = [
        _trial("whole", "", of_whole),
        *(_trial(cut.name, cut.network.shape, cut.judgement) for cut in cuts),
    ]
    at = 1 + cuts.index(best) if best else 0
    trials[at], findings = trials[at].changed(is_chosen=True), []
    if speedup or best:
        served = chosen.with_files({WORDS: words[0].file}) if judgement.has_words else chosen
        before, after = _texts_a_second([whole, served], timed)
        trials[at] = trials[at].changed(texts_a_second=round(after))
        trials[0] = trials[0].changed(texts_a_second=round(before))
        if speedup and best and after < _NEAR_ENOUGH * speedup * before:
            message = f"The embedder is {after / before:.3g} times as fast as the whole one, not {speedup:g}."
            reason = (
                "" if best.network.layers else " It has no transformer left; the rest is mostly tokenising."
            )
            findings.append(Finding.warning("speedup_missed", message + reason))
    outputs = of_whole.probed.test_outputs if best and of_whole.probed else None
    choice = Choice(tuple(trials), tuple(findings), outputs)
    return Chosen(chosen, vectors, words if judgement.has_words else [], choice)


def _cuts(
    speedup: float | None, whole: FrozenEmbedder, ids: Vectors, judge: Judge, of_whole: Judgement
) -> tuple[list[Cut], Cut | None]:
    """All that were tried, and the one to use in place of the whole embedder."""
    if speedup and speedup > 1:
        cuts = cuts_for(speedup, whole, ids, judge, of_whole)
        # A tie goes to the first, which is cut by gates. On few rows, another's small lead is chance.
        best = min(cuts, key=lambda cut: cut.judgement.loss)
        return cuts, best if judge.clearly_beats(best.judgement, cuts[0].judgement) else cuts[0]
    # Where the vector only distracts from the word scores, these take its place. They keep the mean of the
    # tokens beside them, by which unfamiliar texts are known.
    may_cut = speedup is None and whole.source is not None and not why_not_cuttable(whole.source)
    if may_cut and isinstance(judge, ByLabels) and judge.clearly_beats(judge.probe(judge.words), of_whole):
        (cut,) = cuts_for(math.inf, whole, ids, judge, of_whole)
        return [cut], cut if cut.judgement.loss < of_whole.loss else None
    return [], None


def _rounded_if_harmless(
    whole: FrozenEmbedder, ids: Vectors, timed: NDArray[Any], judge: Judge, of_whole: Judgement
) -> tuple[FrozenEmbedder, Vectors]:
    """With int8, the rows that validate and test get its vectors. Those that train keep the exact ones."""
    graph = with_int8_products(with_int8_table(onnx.load_from_string(whole.files[EMBEDDER])))
    rounded = replace(whole, source=None).with_files({EMBEDDER: graph.SerializeToString()}, products="int8")
    before, after = _texts_a_second([whole, rounded], timed)
    if after >= _WORTH_ROUNDING * before:
        train = judge.whole.train.copy()
        train[judge.validates] = rounded.embed(ids.train[judge.validates], "Trying int8 products")
        if judge.is_harmless(train[judge.validates], of_whole):
            return rounded, Vectors(train, rounded.embed(ids.test, "Embedding with int8 products"))
    return whole, judge.whole


def _in_parts(words: WordScores, texts: TokenIds) -> Array:
    return np.concatenate([words(texts[start : start + 1024]) for start in range(0, len(texts), 1024)])


def _to_time(strings: NDArray[Any], ids: NDArray[Any], judge: Judge) -> NDArray[Any]:
    """A random sample of the texts."""
    drawn = np.random.default_rng(judge.data.seed).permutation(len(strings))[:_TIMED_TOKENS]
    return np.asarray(
        strings[drawn[: 1 + np.cumsum([len(ids[at]) for at in drawn]).searchsorted(_TIMED_TOKENS)]]
    )


def _texts_a_second(embedders: list[FrozenEmbedder], texts: NDArray[Any]) -> list[float]:
    """With tokenising and word scores, on one core. They take turns, so that other load slows them alike."""

    def seconds(embedding: Embedding) -> float:
        start = thread_time()
        embedding.prepare(embedding.measure(texts))
        return max(thread_time() - start, 1e-6)

    # A turn has two runs, since the first finds the processor's caches full of another embedder's weights.
    rounds = [
        [min(seconds(each.embedding), seconds(each.embedding)) for each in embedders]
        for _ in range(_TIMED_ROUNDS)
    ]
    return [len(texts) / min(own) for own in zip(*rounds, strict=True)]


def _trial(name: str, shape: str, judgement: Judgement) -> EmbedderTrial:
    return EmbedderTrial(
        name=name,
        shape=shape,
        has_words=judgement.has_words,
        score=judgement.score,
        test_score=judgement.test_score,
    )


def with_features(
    dataset: Dataset, data: TrainingData, inputs: Inputs, features: Vectors
) -> tuple[Dataset, TrainingData]:
    """`features` are those of `inputs`, for the rows of `data` and for the test rows."""

    def stored(split: Split, rows: NDArray[np.intp], values: Array) -> Split:
        store = np.zeros((len(split.store), values.shape[1]), inputs.dtype)
        store[rows] = values
        return replace(split, store=store, dtype=inputs.dtype)

    train = stored(dataset.train, data.split.rows, features.train)
    dataset = replace(
        dataset, inputs=inputs, train=train, test=stored(dataset.test, dataset.test.rows, features.test)
    )
    return dataset, data.with_features(dataset)
