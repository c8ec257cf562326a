"""How large each network is, and how long it trains. Only the size of the data decides.

Each setting has a value for few rows and one for many, and moves from the first to the second with the log of
the number of rows. Few rows need small, strongly regularised networks, and several restarts, since one run
can go wrong by chance. Many rows justify one large network and a long training.
"""

import math
from dataclasses import replace
from itertools import pairwise

from dropneck_training.heads.supervised import CODE_HEAD_UNITS
from dropneck_training.nn.fitting import Settings
from dropneck_training.training_data import TrainingData

ROWS_FOR_NETWORKS = 1000
"""With fewer rows than this, a linear model helps the networks to judge sets of columns."""

_FEW_ROWS, _MANY_ROWS = 8_000, 48_000
_MAX_PRODUCTS = 1.1e12
"""Multiplications in the forward passes of one fit: about a minute of one core. Past it, steps are cut."""
_CLASS_COST = 3  # an output costs about three times as much as a hidden unit, because of the softmax
_SAMPLE_COST = 30  # varying and summarising one reading takes as long as 30 multiplications
_MAX_MASK = 1_024_000
"""The most values in a batch's gate masks. More do not fit the cache, and then cost more than the network."""


def largeness(data: TrainingData) -> float:
    """From 0 for few rows to 1 for many."""
    return min(1.0, max(0.0, math.log(data.rows / _FEW_ROWS) / math.log(_MANY_ROWS / _FEW_ROWS)))


def between(data: TrainingData, few: float, many: float) -> float:
    """A setting between its value for `few` rows and for `many`: geometric, or linear if one is zero."""
    share = largeness(data)
    return few * math.pow(many / few, share) if few and many else few + (many - few) * share


def suits_gates(data: TrainingData) -> bool:
    """Whether there are enough rows for gates, which overfit on fewer. 2,000 columns need 230 rows."""
    return data.rows >= 4 * math.log(data.columns) ** 2


def restarts(data: TrainingData) -> int:
    """How many copies of the gates to train, each from its own random start."""
    return max(1, min(round(between(data, 4, 1)), _MAX_MASK // (128 * data.columns)))


def for_gates(data: TrainingData, copies: int) -> Settings:
    """For the network behind the gates that choose columns."""
    steps = min(1000, min(500, 100 + data.rows) + 2 * data.columns)  # each gate takes a while to close
    settings = Settings(
        steps=round(between(data, steps, 4400)),
        learning_rate=5e-3,
        weight_decay=between(data, 0.5, 0.05),  # strong decay makes a useless column cost something
        batch=min(round(between(data, 128, 256)), max(32, _MAX_MASK // (copies * data.columns))),
        hidden=(_units(between(data, 64, 256)),) * 2,
        bins=4 if data.columns <= 100 else 0,  # they sharpen a skewed column, and multiply the cost
        dropout=between(data, 0.1, 0),
        in_bfloat16=True,
    )
    return _affordable(settings, copies, data.columns, data.labels.width)


def for_comparing(data: TrainingData, columns: int, members: int, effort: float = 1.0) -> Settings:
    """For quick networks, trained just long enough to tell one set of columns from another."""
    steps = min(round(400 * effort), 60 + data.rows // 3)
    settings = Settings(
        steps=steps,
        learning_rate=2e-2,
        weight_decay=0.3,
        batch=128,
        hidden=(64, 64),
        bins=min(8, 200 // columns),
        dropout=0.1,
        in_bfloat16=True,
        checks=round(8 * effort),
        patience=3,
    )
    return _affordable(settings, members, columns, data.labels.width, share=0.05 * effort)


def for_heads(data: TrainingData, columns: int, members: int) -> Settings:
    """For a select model's final networks.

    They are validated only a few times, because stopping early on a noisy plateau would miss interactions.
    """
    mixes = all(loss.takes_mixup for loss in data.losses)
    settings = Settings(
        steps=round(between(data, min(1500, 150 + data.rows // 4), 4500)),
        learning_rate=between(data, 2e-2, 8e-3),
        weight_decay=between(data, 0.3, 0.1),
        batch=round(between(data, 128, 256)),
        hidden=(_units(between(data, 64, 192)),) * round(between(data, 2, 3)),
        bins=min(32, 320 // columns, data.rows // 120),  # a bin of fewer rows would learn their noise
        dropout=between(data, 0.25, 0.1),
        # Dropout pulls a regression's extreme predictions towards the mean, so there it ends early.
        dropout_until=1.0 if mixes else 0.7,
        noise=between(data, 0, 0.17) if mixes else 0.0,
        mixup=between(data, 0, 0.5) if mixes else 0.0,
        checks=round(between(data, 6, 4)),
        patience=4,
    )
    return _affordable(settings, members, columns, data.labels.width)


def for_stored_codes(data: TrainingData, members: int) -> Settings:
    """For wide networks that learn new classes from a frozen code, with noise on its values."""
    settings = Settings(
        steps=min(3000, 300 + data.rows // 3),
        learning_rate=1e-2,
        weight_decay=0.05,
        batch=256,
        hidden=(256,),
        noise=0.35,  # a standard deviation of 0.2
        mixup=0.25,
        checks=1,
    )
    return _affordable(settings, members, data.columns, data.labels.width)


def for_code(data: TrainingData, regularised: bool) -> Settings:
    """For a compressor. `regularised` adds noise and label smoothing.

    Those help wide data with few rows, and hurt narrow data or a precise target, so pilot runs decide.
    """
    rows = int((~data.validates).sum())
    batch = min(data.extractor.batch, max(32, rows))
    settings = Settings(
        steps=data.objective.steps(rows, batch),
        learning_rate=data.extractor.learning_rate,
        weight_decay=0.05,
        batch=batch,
        noise=1.2 if regularised else 0.0,  # a standard deviation of 0.7, on features of unit variance
        label_smoothing=0.1 if regularised else 0.0,
        is_heavy=data.extractor.is_heavy,
        patience=8,
    )
    features = data.features.shape[1]
    layers = features * (data.extractor.width - features) + CODE_HEAD_UNITS * _CLASS_COST * data.labels.width
    return _cut_to(settings, batch * max(1, layers), share=0.75)  # the rest is for its last run, on all rows


def for_windows(data: TrainingData, products: float, mixes: bool) -> Settings:
    """For an encoder of `products` multiplications a window. With `mixes`, training may use mixup."""
    settings = Settings(
        steps=min(4000, 1200 + 3 * data.rows),
        learning_rate=2e-2,
        weight_decay=0.05,
        batch=64,
        mixup=0.5 if mixes and all(loss.takes_mixup for loss in data.losses) else 0.0,
        label_smoothing=0.1,
    )
    return _cut_to(settings, round(settings.batch * (products + _SAMPLE_COST * data.columns)), share=0.1)


def for_distilling(data: TrainingData, dims: int) -> Settings:
    """For a code of `dims` values that learns to repeat a linear model's outputs."""
    outputs = data.labels.width
    settings = Settings(steps=600, learning_rate=2e-2, batch=256, mixup=0.5)
    return _cut_to(settings, settings.batch * _CLASS_COST * outputs * (CODE_HEAD_UNITS + 2 * dims), share=0.1)


def _units(count: float) -> int:
    return 16 * round(count / 16)  # a multiple of 16 fills whole vector registers


def _affordable(settings: Settings, members: int, inputs: int, outputs: int, share: float = 1.0) -> Settings:
    sizes = [inputs, *settings.hidden, _CLASS_COST * outputs]
    return _cut_to(settings, members * settings.batch * sum(a * b for a, b in pairwise(sizes)), share)


def _cut_to(settings: Settings, products: int, share: float) -> Settings:
    """Cut the steps if, at `products` multiplications each, they would exceed `share` of the limit."""
    return replace(settings, steps=min(settings.steps, max(60, int(share * _MAX_PRODUCTS / products))))
