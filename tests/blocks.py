"""Inputs of one block, for tests that need no trained model."""

from dropneck.model.inputs import ColumnsBlock, Inputs, Ranges, VectorBlock


def table_of(*kept, names=None, dtype="float32"):
    names = names or tuple(column.name for column in kept)
    return Inputs(blocks=[ColumnsBlock(columns=kept, dtype=dtype)], columns=names)


def array_of(*shape, low=0, high=1, **fields):
    """`low` and `high` are numbers, or tuples with one for each kept value."""
    low, high = (each if isinstance(each, tuple) else (each,) for each in (low, high))
    ranges = Ranges(low=low, high=high, typical=[(a + b) / 2 for a, b in zip(low, high, strict=True)])
    return Inputs(blocks=[VectorBlock(shape=shape, ranges=ranges, **fields)])
