"""The curve of a user's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma
from scipy.stats.contingency import crosstab

from dropneck.arrays import Floats
from dropneck.errors import DataError, OptionError
from dropneck.io import Names, Source
from dropneck.io.field import Field, infer_kind
from dropneck.model.columns import positions_among
from dropneck_training.data.categories import count_categories
from dropneck_training.theory.curve import Curve
from dropneck_training.theory.discrete import discrete_curve
from dropneck_training.theory.gaussian import GaussianSource, check_variable_count
from dropneck_training.theory.solver import MAX_VALUES, mutual_information

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Sample:
    """The rows that a distribution was estimated from."""

    rows: int
    left_out: int
    """Rows with a missing value."""
    chance: float
    """Roughly the I(X;Y), in bits, that this many rows would show if X and Y were unrelated."""


@dataclass(frozen=True)
class DataCurve:
    curve: Curve
    x: str
    y: str
    sample: Sample | None = None


def curve_of_joint(source: Source, x: str | None) -> DataCurve:
    """The source holds p(x,y). In a table, the column `x` and any column of text are labels."""
    joint = source.array if source.array is not None else _joint_in_table(source, x)
    try:
        curve = discrete_curve(joint)
    except DataError as error:
        hint = ". A table needs a header row or --no-header, and --x for a column of numeric labels"
        raise DataError(f"{source.title}: {error}{hint if source.array is None else ''}") from None
    return DataCurve(curve, f"X ({joint.shape[0]} values)", f"Y ({joint.shape[1]} values)")


def curve_of_categories(source: Source, x: str, y: str) -> DataCurve:
    """Each pair of values has the probability of its share of the rows."""
    (x_field,), (y_field,) = _fields(source, [x], [y])
    pairs = np.column_stack([_categories(x_field), _categories(y_field)])
    xs, ys = _complete(pairs, pairs < 0, source).T
    joint = crosstab(xs, ys).count / len(xs)
    shuffled = crosstab(xs, np.random.default_rng(0).permutation(ys)).count / len(xs)
    return DataCurve(
        discrete_curve(joint),
        f"{x_field.name} ({joint.shape[0]} values)",
        f"{y_field.name} ({joint.shape[1]} values)",
        Sample(len(xs), len(pairs) - len(xs), mutual_information(shuffled)),
    )


def curve_of_numbers(source: Source, x: Sequence[str], y: Sequence[str]) -> DataCurve:
    """The curve of the Gaussian with the columns' covariance. With no `x`, X is every other column."""
    x_fields, y_fields = _fields(source, x, y)
    x_names, y_names = (
        [name for field in side for name in _variable_names(field)] for side in (x_fields, y_fields)
    )
    check_variable_count(len(x_names) + len(y_names))
    values = np.column_stack([_numbers(field) for field in x_fields + y_fields])
    xs, ys = np.hsplit(_complete(values, np.isnan(values), source), [len(x_names)])
    gaussian = GaussianSource.from_samples(xs, ys, x_names + y_names)
    sample = Sample(len(xs), len(values) - len(xs), _gaussian_chance(len(xs), len(x_names), len(y_names)))
    return DataCurve(gaussian.curve(), _listed(x_names), _listed(y_names), sample)


def _gaussian_chance(rows: int, x_dims: int, y_dims: int) -> float:
    """The mean of −½·log₂ of Wilks's lambda, which is the sample's I(X;Y), for unrelated X and Y."""
    freedom = rows - np.arange(1, y_dims + 1)
    return float((digamma(freedom / 2) - digamma((freedom - x_dims) / 2)).sum() / (2 * np.log(2)))


def _joint_in_table(source: Source, x: str | None) -> Floats:
    """If a column of probabilities is mistaken for labels, the rest does not sum to 1, and is refused."""
    labels = None if x is None else source.find(x)
    fields = [field for name, field in source.whole(source.names).fields.items() if name != labels]
    return np.transpose([_probabilities(field) for field in fields if infer_kind(field).kind == "number"])


def _probabilities(field: Field) -> Floats:
    cells = field.cells("number")
    if (wrong := np.flatnonzero(~np.isfinite(cells) | (cells < 0))).size:
        problem = "expected a probability; write 0 for a pair that never occurs"
        raise field.origin.error(problem, int(wrong[0]), field.name)
    return cells


def _fields(source: Source, x: Sequence[str], y: Sequence[str]) -> tuple[list[Field], list[Field]]:
    """The columns of X and of Y, among a source's named columns and its array's."""
    width = 0 if source.array is None else source.array[0].size
    positions = {f"x{position}": position for position in range(width)}
    names = Names([*positions, *source.names])
    y = [names.find(name, source.title) for name in y]
    x = [names.find(name, source.title) for name in x]
    if not x:
        x = [name for name in positions or source.names if name not in y]
    if not x:
        raise OptionError(f"--y leaves no column of {source.title} for X")
    check_variable_count(len(x) + len(y))
    chunk = source.whole([name for name in x + y if name not in positions])
    fields = dict(chunk.fields)
    if chunk.array is not None:
        flat = chunk.array.reshape(len(chunk), width)
        for name in positions.keys() & {*x, *y}:
            fields[name] = Field.of(name, flat[:, positions[name]].astype(np.float64), chunk.origin)
    return [fields[name] for name in x], [fields[name] for name in y]


def _categories(field: Field) -> NDArray[np.int64]:
    """A number for each cell's category, or −1 if it is missing."""
    cells = field.labels().tolist()
    categories = count_categories(cells)
    advice = "put them in bins, or use --gaussian for measurements"
    if len(categories) > MAX_VALUES:
        problem = f"there are {len(categories):,} different values, and the limit is {MAX_VALUES}; {advice}"
        raise field.origin.error(problem, column=field.name)
    if len(categories) > len(cells) / 2 and _has_fractions(field):
        problem = f"{len(categories)} different numbers in {len(cells)} rows are not categories; {advice}"
        raise field.origin.error(problem, column=field.name)
    return positions_among(cells, categories)


def _has_fractions(field: Field) -> bool:
    return infer_kind(field).kind == "number" and bool((np.abs(np.modf(field.cells("number"))[0]) > 0).any())


def _variable_names(field: Field) -> list[str]:
    return [f"{field.name}[{position}]" for position in range(field.vector_length)] or [field.name]


def _numbers(field: Field) -> Floats:
    if field.vector_length:
        return field.matrix()
    if infer_kind(field).kind != "number":
        problem = "--gaussian needs numbers; name the columns to use with --x and --y"
        raise field.origin.error(problem, column=field.name)
    return field.cells("number")


def _complete(rows: NDArray[Any], missing: NDArray[np.bool_], source: Source) -> NDArray[Any]:
    is_complete = ~missing.any(axis=1)
    if not is_complete.any():
        raise DataError(f"every row of {source.title} lacks a value in X or Y")
    return rows[is_complete]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
