"""A model as a Python program uses it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataWarning
from dropneck.io import is_frame, read_rows
from dropneck.io.codes import StoredCodes
from dropneck.model import Plan, Runtime
from dropneck.model.answers import Answer, Label
from dropneck.model.codes import CodeFormat, Codes
from dropneck.model.contract import Contract
from dropneck.model.inputs import Array, Notice, Rows


class DataFrame(Protocol):
    """A table of pandas, polars, Arrow, or another library that narwhals knows. It is read by name."""

    @property
    def columns(self) -> Any: ...


AnyCodes = Codes | Mapping[str, Any] | DataFrame | str | Path


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """What `predict` and `decode` return. A field that does not apply to the model or the call is `None`."""

    predictions: NDArray[Any]
    """(rows,): labels in their own type and spelling, or lists of those, or numbers, or records with a field
    for each of several targets. Or (rows, dims) rebuilt rows."""
    classes: tuple[Label, ...] | None = None
    """A classifier's labels, in the order of `probabilities`."""
    probabilities: NDArray[np.float32] | None = None
    """(rows, classes)."""
    lower: NDArray[np.float64] | None = None
    """(rows,): the lower end of the `interval` that was asked for."""
    upper: NDArray[np.float64] | None = None
    """(rows,): its upper end."""
    targets: Mapping[str, "Predictions"] = field(default_factory=dict)
    """For a model with several targets, each target's own `Predictions`, by its name."""
    top_classes: NDArray[Any] | None = None
    """(rows, `top_k`): each row's likeliest classes, the likeliest first."""
    top_probabilities: NDArray[np.float32] | None = None
    """(rows, `top_k`): their probabilities, which take the place of `probabilities`."""
    unsure: NDArray[np.bool_] | None = None
    """(rows,), for a model that was trained to `abstain`."""
    contributions: list[dict[str, float]] | None = None
    """With `explain`: for each row, how much each kept column moves the prediction."""
    baseline: NDArray[np.float64] | None = None
    """(rows,): the mean prediction for the model's `reference`, to which the contributions add."""

    @classmethod
    def of(cls, model: Contract, answers: Sequence[Answer]) -> "Predictions":
        pairs = zip(model.heads, map(model.with_names, answers), strict=True)
        targets = {head.name: cls(classes=head.classes, **answer) for head, answer in pairs}
        if len(targets) == 1:
            return targets.popitem()[1]
        types = [(name, each.predictions.dtype, each.predictions.shape[1:]) for name, each in targets.items()]
        return cls(np.rec.fromarrays([each.predictions for each in targets.values()], types), targets=targets)


class Model(Runtime):
    """A trained model. Get one from `Model.load` or from `train`. Several threads may share it.

    `rows` may be an array, a data frame, or a list of dicts, lists or texts. `columns` names the values of
    rows that are lists or an array, if they do not hold every input column. `bytes` picks one of a nested
    code's widths, and by default the widest.
    """

    @property
    def kept_columns(self) -> list[str]:
        """The columns that the model reads."""
        return list(self.inputs.kept_names)

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The labels of a model that has one target and classifies it."""
        return self.heads[0].classes if len(self.heads) == 1 else None

    def encode(
        self,
        rows: Rows | DataFrame,
        *,
        columns: Sequence[str] | None = None,
        format: CodeFormat = "float",
        bytes: int | None = None,
    ) -> NDArray[Any]:
        """Float codes as (rows, dims) `float32`, or packed ones as (rows, bytes) `uint8`."""
        plan = self.plan(format, bytes=bytes)
        with self._reading(rows, columns) as pieces:
            return tagged(self.run_all(plan, pieces)[0], self.stored_id)

    def queries(
        self, rows: Rows | DataFrame, *, columns: Sequence[str] | None = None, bytes: int | None = None
    ) -> NDArray[np.float32]:
        """Query vectors for searching float codes. They are not quantised, which gives a higher recall."""
        dims = self.code.width("float", bytes)
        with self._reading(rows, columns, self.takes_queries) as pieces:
            return np.concatenate([self.query_vectors(piece)[:, :dims] for piece in pieces])

    def predict(
        self,
        rows: Rows | DataFrame,
        *,
        columns: Sequence[str] | None = None,
        bytes: int | None = None,
        interval: float | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> Predictions:
        """Predict from rows. The result is the same as that of `decode(encode(rows))`.

        `interval=0.9` adds `lower` and `upper` to a regression, and `top_k` keeps only the likeliest classes.
        `threshold` replaces the stored one, and `explain` adds each column's Shapley value.
        """
        plan = self.plan(
            predicts=True, bytes=bytes, interval=interval, top_k=top_k, threshold=threshold, explain=explain
        )
        with self._reading(rows, columns) as pieces:
            return self._predict(plan, pieces)

    def decode(
        self,
        codes: AnyCodes,
        *,
        model_id: str | None = None,
        interval: float | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Predictions:
        """Predictions from float or packed codes, of any width that this model serves.

        Another model's codes are refused wherever their origin is known: in what `encode` returned, in a
        reply of `/encode`, in a file that `dropneck encode` wrote or a DataFrame of it, and by `model_id`.
        """
        plan = self.plan(predicts=True, from_codes=True, interval=interval, top_k=top_k, threshold=threshold)
        return self._predict(plan, self.code.read(codes_for(self, codes, model_id)))

    def _predict(self, plan: Plan, rows: Array | Iterator[Array]) -> Predictions:
        return Predictions.of(self, self.answers(plan, self.run_all(plan, rows)))

    @contextmanager
    def _reading(
        self, rows: Rows | DataFrame, columns: Sequence[str] | None, is_query: bool = False
    ) -> Iterator[Iterator[Array]]:
        """The encoder's input in pieces. Once they are used, it warns of what was odd in the rows."""
        array, cells = read_rows(rows, columns, self.inputs)
        notices: list[Notice] = []
        yield self.preprocessor.pieces(array, notices, is_query)
        warn_of(self.inputs.explained(notices, cells, columns), stacklevel=4)


def warn_of(notices: Sequence[Notice], stacklevel: int) -> None:
    for notice in notices:
        column = f"column {notice.column!r}, " if notice.column else ""
        place = f"{column}{notice.count} of the rows from row {notice.row}"
        warnings.warn(f"{notice.code}: {place}: {notice.message}", DataWarning, stacklevel=stacklevel + 1)


def codes_for(model: Contract, codes: Any, model_id: str | None = None, assumed: str | None = None) -> Codes:
    """The codes in any of the forms of `AnyCodes`, unless they are known to be another model's.

    If nothing says which model made them, they are taken to be from the one with the `assumed` id.
    """
    model.check_id(model_id)
    if isinstance(codes, str | Path) or is_frame(codes):
        stored = StoredCodes(model, Path(codes) if isinstance(codes, str) else codes, None)
        return stored.rows(stored.source.whole(stored.names))
    origins = [model_id]
    if isinstance(codes, Mapping):
        origins.append(codes.get("model_id"))
        codes = codes.get("codes", ())
    origins += [
        getattr(each, "model_id", None) for each in (codes if isinstance(codes, list | tuple) else [codes])
    ]
    for origin in dict.fromkeys(origins if any(origins) else [assumed]):
        model.check_id(origin)
    return cast(Codes, codes)


class CodeArray(np.ndarray[Any, Any]):
    """Codes that remember their model when they are indexed, copied, joined or pickled.

    Arithmetic gives plain arrays, since its results are no longer codes.
    """

    model_id: str | None

    def __array_finalize__(self, source: NDArray[Any] | None) -> None:
        self.model_id = getattr(source, "model_id", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.concatenate, np.vstack, np.stack) and args:
            origins = {getattr(part, "model_id", None) or "" for part in args[0]} - {""}
            result = tagged(result, " and ".join(sorted(origins)) or None)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _tagged, (np.asarray(self), self.model_id)


def tagged(array: NDArray[Any], model_id: str | None) -> CodeArray:
    codes = array.view(CodeArray)
    codes.model_id = model_id
    return codes


def _tagged(array: NDArray[Any], model_id: str | None) -> CodeArray:
    """Users' pickles of codes call this function, so it keeps its name and its module."""
    return tagged(array, model_id)
