"""A column of pictures as the array of its vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Positions
from dropneck.errors import DataError, RowError
from dropneck.io import Origin, counted
from dropneck.io.field import Field
from dropneck.model import pictures
from dropneck.model.embedder import Framing
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array
from dropneck.model.inputs.picture import read_pictures
from dropneck.train_options import PICTURE_EMBEDDER
from dropneck_training.data.embedded import EmbeddedSchema, inherited_embedder, named_embedder
from dropneck_training.data.near_copies import near_copies
from dropneck_training.data.splits import Split
from dropneck_training.plan import Plan

if TYPE_CHECKING:
    from dropneck_training.embedders.vision import FrozenVision

_MAX_BROKEN_NAMED = 20
_THUMBNAIL = Framing(size=(8, 8), crop=None, resample=0)


@dataclass(frozen=True, eq=False)
class PictureSchema(EmbeddedSchema):
    embedder: "FrozenVision"

    @classmethod
    def of_each(cls, columns: Sequence[Field], plan: Plan, findings: list[Finding]) -> list[Self]:
        """They share one embedder."""
        cells = list(map(_checked, columns, [plan.joins_inputs] * len(columns)))
        from dropneck_training.compute import training_device  # only embedding needs torch to read data

        device, schemas = str(training_device(plan.device)), []
        shared = _embedder(columns[0].name, plan)
        if plan.speedup != 1 and device == "cpu" and shared.source:
            # This needs no label and comes before the split, so that each picture is embedded only once.
            try:
                rounded, is_harmless = shared.rounded(cells[0])
            except RowError:
                raise _refusal(cells[0], columns[0].origin, columns[0].name) from None
            shared = rounded if is_harmless else shared
        for column, own in zip(columns, cells, strict=True):
            embedder = shared if column is columns[0] else replace(shared, column=column.name)
            which = "pictures" if len(columns) == 1 else f"pictures in {column.name!r}"
            vectors = _embedded(embedder, device, own, column.origin, which, findings)
            schemas.append(cls(vectors, column.origin, None, None, embedder, device, own))
        return schemas

    def embedded(self, cells: NDArray[Any], origin: Origin, findings: list[Finding]) -> Array:
        return _embedded(self.embedder, self.device, cells, origin, "test pictures", findings)

    def copies(self, rows: Split) -> Positions | None:
        return near_copies(self.values[rows.rows], self.column_cells[rows.rows, 0])


def _checked(column: Field, may_be_missing: bool) -> NDArray[Any]:
    """The cells, after a look at each file's header. That is quick, and embedding may take many minutes."""
    with column.origin.located():
        cells = read_pictures(column.cells("picture"), column.name, False, may_be_missing)
    if len(distinct := set(cells[:, 0])) < 2:
        raise DataError(f"the column {column.name!r} of --picture has the same picture in every row")
    try:
        for picture in distinct - {None}:
            pictures.pixel_count(picture)
    except ValueError:
        raise _refusal(cells, column.origin, column.name) from None
    return cells


def _refusal(cells: NDArray[Any], origin: Origin, column: str) -> DataError:
    """It names all the broken pictures, so that they need not be found one training at a time."""
    errors = []
    for row, picture in enumerate(cells[:, 0]):
        try:
            if picture is not None:
                pictures.decoded(picture, _THUMBNAIL)
        except ValueError as error:
            errors.append(origin.error(str(error), row, column))
    if len(errors) == 1:
        return errors[0]
    lines = [*map(str, errors[:_MAX_BROKEN_NAMED]), *(["…"] if len(errors) > _MAX_BROKEN_NAMED else [])]
    return DataError("\n  ".join([f"{counted(len(errors), 'picture')} cannot be read:", *lines]))


def _embedder(column: str, plan: Plan) -> "FrozenVision":
    from dropneck_training.embedders.vision import FrozenVision, export_vision  # it takes seconds to import

    old, keeps_files = inherited_embedder(plan, "picture")
    if plan.old and keeps_files:
        return FrozenVision.of(column, old, plan.old.files)
    if old:
        return export_vision(old.name, column, old.revision)
    return export_vision(named_embedder(plan, "picture") or PICTURE_EMBEDDER, column)


def _embedded(
    embedder: "FrozenVision",
    device: str,
    cells: NDArray[Any],
    origin: Origin,
    which: str,
    findings: list[Finding],
) -> Array:
    """`which` is what the user would call these pictures."""
    try:
        vectors = embedder.embed(cells, f"Embedding the {which}", device)
    except RowError:
        raise _refusal(cells, origin, embedder.column) from None
    if missing := [row for row, cell in enumerate(cells[:, 0]) if cell is None]:
        message = (
            f"Missing, and read as blank: {len(missing):,} of the {which}, from {origin.place(missing[0])}."
        )
        findings.append(Finding.note("missing_pictures", message, columns=[embedder.column]))
    return np.asarray(vectors)
