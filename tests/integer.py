"""Integer encoders with nearly random weights, which use every kind of feature and of layer."""

import numpy as np
import torch
from torch import nn

from dropneck.model.integer_encoders import IntegerEncoder
from dropneck_training.bottlenecks import Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.windows.encoder import Design, Encoder, Windows
from dropneck_training.codes.windows.shapes import Outline
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.export.model import export
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.integer_features import IntegerFeatures
from dropneck_training.nn.integer_layers import integer_layers
from dropneck_training.nn.layers import Affine
from dropneck_training.nn.scaler import Scaler
from dropneck_training.nn.window_layers import Variation
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData
from tests.samples import bars, clusters, customers, movements

AWKWARD = ['a "*/ b /* \\', "??/\n#error größe %s {{ x }}\\"]


def _table():
    table = customers().drop(columns="spend").rename(columns={"noise": AWKWARD[0]})
    table["colour"] = table["colour"].replace({"red": AWKWARD[1], "blue": None})
    return table


def _timed():
    table, random = _table(), np.random.default_rng(0)
    table["joined"] = table["joined"].mask(random.random(len(table)) < 0.1)
    table["opens"] = [f"{hour}:{minute:02}" for hour, minute in random.integers(24, size=(len(table), 2))]
    table["counter"] = 1e12 + random.normal(size=len(table))
    return table


def _uneven():
    X, y = clusters(columns=6)
    return X * np.float32([1e-20, 1e-3, 1, 1, 1e4, 1e30]), y


KINDS = {
    "pixels": lambda: (*bars(), {}),
    "dark pixels": lambda: (bars()[0] ** np.float32(3) / 2**16, bars()[1], {}),
    "uneven array": lambda: (*_uneven(), {}),
    "table": lambda: (_table().drop(columns="joined"), None, {"target": "churn"}),
    "table of doubles": lambda: (_timed(), None, {"target": "churn"}),
}


def random_encoder(kind, bits=4):
    """The model, its encoder in torch, and rows of its kept columns."""
    torch.manual_seed(0)
    data, y, options = KINDS[kind]()
    dataset = load_dataset(data, make_plan(y=y, **options))
    rows = dataset.train.array()
    features = IntegerFeatures.candidates(Scaler.by_column(dataset.inputs, rows), rows)
    sample, served = features(torch.from_numpy(rows)), ScalarBottleneck(Budget(bits, (5,))).deterministic()
    first, last = nn.Linear(sample.shape[1], 12), nn.Linear(12, served.code.dims)
    with torch.no_grad():
        first.weight[0] = 1  # every product as large as it can be
        first.bias -= first(sample.float()).mean(dim=0)
        last.weight *= 2**bits / 4 / last(first(sample.float()).relu()).std(dim=0)[:, None]
        last.bias += 2**bits / 2 - last(first(sample.float()).relu()).mean(dim=0)
    low, step = torch.tensor([served.code.quantiser.low, served.code.quantiser.step])
    encoder = nn.Sequential(features, *integer_layers(first, last, sample, bits), Affine(step, low))
    shape = IntegerEncoder(features=sample.shape[1], units=12, bytes=0)
    networks = Networks(dataset.inputs, served.code, encoder, served.quantiser, integer=shape)
    return export(networks, rows), encoder, rows


STREAMS = {
    "means": (Outline(3), 100, 7),
    "samples": (Outline(1), 41, 50),
    "aligned": (Outline(1, is_aligned=True), 30, 1),
    "statistics of segments": (Outline(8, has_statistics=True), 64, 32),
    "window statistics": (Outline(130, has_statistics=True), 130, 10),
}
"""Each is an outline, a window's length and its step."""


def stream_encoder(kind, bits=4):
    """A barely trained model of windows, its encoder in torch, and a stream of its channels."""
    torch.manual_seed(0)
    (outline, length, step), table = STREAMS[kind], movements().drop(columns=["pace", "person"])
    table["gy"] = table.gy * 1e-6 + 1
    dataset = load_dataset(table, make_plan(target="move", series="take", window=length, step=step))
    design = Design(outline, Variation(0, 0), Budget(bits, (5,)), 2048)
    (encoder := Encoder(Windows(TrainingData.of(dataset, 0, CPU)), design)).pilot("", 0.03)
    with torch.no_grad():
        networks = encoder.networks()
    stream = table[list(dataset.inputs.kept_names)].to_numpy("f")
    return export(networks, dataset.train.array()), networks.encoder, stream


def windows_of(model, stream):
    cutting = model.info.window
    starts = range(0, len(stream) - cutting.length + 1, cutting.step)
    return np.array([stream[at : at + cutting.length] for at in starts])


def awkward_rows(model, rows, count=1000):
    """Real rows, with cells that are swapped for extremes, or for the float on either side of a step."""
    random, info = np.random.default_rng(0), np.finfo(np.float32)
    rows = rows[random.integers(len(rows), size=count)]
    scale = 2.0 ** random.integers(-8, 8, rows.shape)
    steps = (np.round(rows * scale) / scale).astype(rows.dtype)
    beside = np.nextafter(steps, random.choice([-np.inf, np.inf], rows.shape).astype(rows.dtype))
    extremes = [0, -0.0, 1e-45, -1e-45, -info.tiny, info.max, info.min, -1, 0.5, 2**30, -(2**31), 2.0**62]
    extremes += [np.nan] * 3 * model.inputs.takes_missing
    choices = [rows, steps, beside, random.choice(extremes, rows.shape).astype(rows.dtype)]
    return np.choose(random.choice(4, rows.shape, p=[0.5, 0.2, 0.2, 0.1]), choices)
