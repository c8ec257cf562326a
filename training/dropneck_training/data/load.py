"""`load_dataset`."""

from dataclasses import replace
from typing import Any

import numpy as np

from dropneck.errors import OptionError
from dropneck.files import read_labels, read_whole
from dropneck.model.columns import NumberColumn
from dropneck.model.inputs import Inputs
from dropneck.model.rows import to_tensor
from dropneck.train_options import TrainOptions
from dropneck_training.data.dataset import Dataset, Part
from dropneck_training.data.describe import UnusableError, describe, needs_float64, rounded_range
from dropneck_training.data.splits import hold_out
from dropneck_training.data.targets import describe_target, infer_task, read_target


def _read(data, y, options):
    chunk = read_whole(data)
    y = options.labels if y is None else y
    if options.task == "similarity":
        return chunk, None
    if y is None and options.target not in chunk.fields:
        raise OptionError("name the column to predict with --target")
    return chunk, chunk.fields[options.target] if y is None else read_labels(y, len(chunk))


def _part(chunk, field, target, store, dtype):
    if field is None:
        return Part(store, np.arange(len(chunk)), dtype, None)
    y, known = read_target(field, target)
    return Part(store, np.flatnonzero(known), dtype, y[known])


def _store(chunk, inputs):
    if chunk.array is not None:
        return chunk.array.reshape(len(chunk), -1)
    return to_tensor(inputs, {c.name: chunk.fields[c.name].cells(c.kind) for c in inputs.kept})


def load_dataset(data: Any, y: Any, options: TrainOptions, test: Any = None) -> Dataset:
    chunk, field = _read(data, y, options)
    task = options.task or infer_task(field)
    target = None if field is None else describe_target(field, task)
    train = everything = _part(chunk, field, target, np.empty(0), "float32")
    test = options.test if test is None else test
    if test is None:
        train, held = map(everything.take, hold_out(everything, options.seed))
    notes = []
    if chunk.array is not None:
        sample = chunk.array.reshape(len(chunk), -1)[train.sample(5000, 0).rows]
        kept = [
            NumberColumn(name=f"x{i}", **rounded_range(c.min(), c.max(), c)) for i, c in enumerate(sample.T)
        ]
        shape = chunk.array.shape[1:] if chunk.array.ndim > 2 else None
        inputs = Inputs(source="array", names=[c.name for c in kept], kept=kept, shape=shape)
    else:
        names, kept = [name for name in chunk.fields if name != options.target], []
        for name in [name for name in names if name not in options.ignore]:
            kind = chunk.fields[name].infer_kind()
            try:
                kept.append(
                    describe(name, kind, chunk.fields[name].cells(kind)[train.rows], name in options.require)
                )
            except UnusableError as error:
                notes.append(f"Left out as {error}: {name}.")
        inputs = Inputs(source="table", names=names, kept=kept, dtype="float64")
        if not any(needs_float64(column) for column in _store(chunk, inputs)[train.rows].T):
            inputs = Inputs(source="table", names=names, kept=kept)
    train = replace(train, store=_store(chunk, inputs), dtype=inputs.dtype)
    if test is None:
        held = replace(held, store=train.store, dtype=inputs.dtype)
    else:
        chunk, field = _read(*(test if isinstance(test, tuple) else (test, None)), options)
        held = _part(chunk, field, target, _store(chunk, inputs), inputs.dtype)
    required = tuple(inputs.kept_names.index(name) for name in options.require)
    split = f"{len(train):,} rows train and {len(held):,} test."
    return Dataset(inputs, task, target, train, held, required, split, tuple(notes))
