"""A column of pictures as the array of its vectors."""

from typing import TYPE_CHECKING, Any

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


class PictureSchema(EmbeddedSchema):
    kind = "picture"

    @staticmethod
    def _checked(column: Field, plan: Plan) -> NDArray[Any]:
        """Read each file's header, so that a broken picture is found before minutes of embedding."""
        with column.origin.located():
            cells = read_pictures(column.cells("picture"), column.name, False, plan.joins_inputs)
        if len(distinct := set(cells[:, 0])) < 2:
            raise DataError(f"the column {column.name!r} of --picture has the same picture in every row")
        try:
            for picture in distinct - {None}:
                pictures.pixel_count(picture)
        except ValueError:
            raise _refusal(cells, column.origin, column.name) from None
        return cells

    @staticmethod
    def _embedder(column: Field, cells: NDArray[Any], plan: Plan, device: str) -> "FrozenVision":
        from dropneck_training.embedders.vision import FrozenVision, export_vision  # slow to import

        old, keeps_files = inherited_embedder(plan, "picture")
        if plan.old and keeps_files:
            return FrozenVision.of(column.name, old, plan.old.files)
        name = old.name if old else named_embedder(plan, "picture") or PICTURE_EMBEDDER
        exact = export_vision(name, column.name, old.revision if old else None)
        if plan.speedup == 1 or device != "cpu":
            return exact
        # Choosing int8 needs no labels. Doing it before the split means that each picture is embedded once.
        try:
            rounded, is_harmless = exact.rounded(cells)
        except RowError:
            raise _refusal(cells, column.origin, column.name) from None
        return rounded if is_harmless else exact

    @staticmethod
    def _vectors(
        embedder: "FrozenVision",
        device: str,
        cells: NDArray[Any],
        origin: Origin,
        which: str,
        findings: list[Finding],
    ) -> Array:
        try:
            vectors = embedder.embed(cells, f"Embedding the {which}", device)
        except RowError:
            raise _refusal(cells, origin, embedder.column) from None
        if missing := [row for row, cell in enumerate(cells[:, 0]) if cell is None]:
            first = origin.place(missing[0])
            message = f"Missing, and read as blank: {len(missing):,} of the {which}, from {first}."
            findings.append(Finding.note("missing_pictures", message, columns=[embedder.column]))
        return vectors

    def copies(self, rows: Split) -> Positions | None:
        return near_copies(self.values[rows.rows], self.column_cells[rows.rows, 0])


def _refusal(cells: NDArray[Any], origin: Origin, column: str) -> DataError:
    """An error that lists every broken picture, so that the user can fix them all at once."""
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
