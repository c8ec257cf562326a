"""Texts a second in one process, on one core, with the contenders taking turns."""

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median

import numpy as np
import psutil

from benchmarks.quality.frame import Figures

Predict = Callable[[list[str]], object]

MODES = ("in batches", "one at a time")
_BATCH_CHARACTERS = 16_000  # of one turn, so that a set of long texts takes no longer than one of short texts
_WARM_UP_TEXTS = 3


def speeds(contenders: Mapping[str, Predict], texts: list[str], rounds: int) -> Figures:
    """Each contender's median speed in each mode, and the median of its ratios to the first contender.

    In a round all get the same texts, in a shuffled order of turns. A ratio is taken within a round, so
    a machine whose speed drifts does not distort it.
    """
    size = min(len(texts), round(_BATCH_CHARACTERS / np.mean([len(text) for text in texts])))
    shuffler, names = random.Random(0), list(contenders)
    turns = {(name, mode): [] for name in names for mode in MODES}
    with _one_core():
        for _ in range(rounds):
            sample = shuffler.sample(texts, size)
            calls = dict(zip(MODES, ([sample], [[text] for text in sample[::4]]), strict=True))
            for name, mode in shuffler.sample(list(turns), len(turns)):
                turns[name, mode].append(_texts_a_second(contenders[name], calls[mode]))
    figures = {}
    for (name, mode), own in turns.items():
        figures[f"{name}, {mode}"] = median(own)
        figures[f"{name}, {mode}, ratio"] = median(np.divide(own, turns[names[0], mode]))
    return figures


def _texts_a_second(predict: Predict, calls: list[list[str]]) -> float:
    """The warm-up brings the weights back into the processor's caches after another contender's turn."""
    for _ in range(_WARM_UP_TEXTS):
        predict(["This text only warms the caches up."])
    start = time.perf_counter()
    for call in calls:
        predict(call)
    return sum(map(len, calls)) / (time.perf_counter() - start)


@contextmanager
def _one_core() -> Iterator[None]:
    """It pins every thread, since a tokeniser may already have started some of its own."""

    def pin(cores: set[int]) -> None:
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, cores)

    allowed = os.sched_getaffinity(0)
    pin({min(allowed)})
    try:
        yield
    finally:
        pin(allowed)
