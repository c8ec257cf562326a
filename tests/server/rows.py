"""Seeded rows that fit a model, made from its manifest."""

from pathlib import Path

import numpy as np


def cell(column, generator):
    match column.kind:
        case "number":
            return float(generator.uniform(max(column.low, column.floor or column.low), column.high))
        case "date":
            return str(np.datetime64(int(generator.uniform(column.low, column.high)), "s"))
        case "boolean":
            return bool(generator.integers(2))
    return column.categories[generator.integers(len(column.categories))]


def object_rows(model, count, seed=0):
    """Only the kept columns."""
    generator = np.random.default_rng(seed)
    return [{each.name: cell(each, generator) for each in model.manifest.inputs.kept} for _ in range(count)]


def list_rows(model, count, seed=0):
    """Every input column, with 0 in those that were dropped."""
    names = model.manifest.inputs.names
    return [[row.get(name, 0) for name in names] for row in object_rows(model, count, seed)]


def real_digits(count):
    return np.load(Path(__file__).parents[2] / "training/examples/digits.npz")["X"][:count]


def without_unfamiliar(reply):
    """Rows that are drawn column by column are unlike any that a compress model was trained on."""
    warnings = [each for each in reply.pop("warnings", []) if each["code"] != "unfamiliar_row"]
    return reply | ({"warnings": warnings} if warnings else {})


def column_of(model, kind):
    return next(column for column in model.manifest.inputs.kept if column.kind == kind)


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-5)
