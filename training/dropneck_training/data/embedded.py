"""A column of texts or of pictures as the array of its vectors."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from dropneck.errors import OptionError
from dropneck.io import Origin
from dropneck.io.field import Field, to_arrow
from dropneck.io.frames import FrameTable, named_series
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array, Inputs, Rows
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.schema import ArraySchema
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.plan import Plan
from dropneck_training.plan.implied import kind_of_list


def as_table(data: Any, column: str) -> Any:
    """A list of texts or of pictures as a table of one column, and anything else as it is."""
    if not kind_of_list(data):
        return data
    values = series[1] if (series := named_series(data)) else to_arrow(list(data))
    return FrameTable([column], len(values), lambda at: values)


@dataclass(frozen=True, eq=False)
class EmbeddedSchema(ArraySchema):
    """Training learns from the cells' vectors, which are the `array`."""

    kind: ClassVar[str]

    embedder: FrozenEmbedder[Any]
    device: str
    column_cells: NDArray[Any]
    """(rows, 1), as the block's `read` gives them."""

    @classmethod
    def of_each(cls, columns: Sequence[Field], plan: Plan, findings: list[Finding]) -> list[Self]:
        """Embed each column. All are checked first, and they share one embedder."""
        cells = [cls._checked(column, plan) for column in columns]
        from dropneck_training.compute import training_device  # only embedding needs torch to read data

        device, schemas = str(training_device(plan.device)), []
        shared = cls._embedder(columns[0], cells[0], plan, device)
        for column, own in zip(columns, cells, strict=True):
            embedder = shared if column is columns[0] else replace(shared, column=column.name)
            which = f"{cls.kind}s" if len(columns) == 1 else f"{cls.kind}s in {column.name!r}"
            vectors = cls._vectors(embedder, device, own, column.origin, which, findings)
            schemas.append(cls(vectors, column.origin, embedder, device, own))
        return schemas

    @staticmethod
    @abstractmethod
    def _checked(column: Field, plan: Plan) -> NDArray[Any]:
        """The column's cells, after the checks that need no embedder."""

    @staticmethod
    @abstractmethod
    def _embedder(column: Field, cells: NDArray[Any], plan: Plan, device: str) -> FrozenEmbedder[Any]: ...

    @staticmethod
    @abstractmethod
    def _vectors(
        embedder: Any, device: str, cells: NDArray[Any], origin: Origin, which: str, findings: list[Finding]
    ) -> Array:
        """Embed the cells. `which` names them in messages, as in "test pictures"."""

    def embed_test(self, cells: NDArray[Any], origin: Origin, findings: list[Finding]) -> Array:
        return self._vectors(self.embedder, self.device, cells, origin, f"test {self.kind}s", findings)

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        return Inputs(blocks=(self.embedder.block(self.block(train.rows)),)), self.values, []

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        with origin.located():
            cells = inputs.read(rows)
        return self.embed_test(cells, origin, findings)

    @property
    def cells(self) -> Mapping[str, NDArray[Any]]:
        return {self.kind: self.column_cells}


def named_embedder(plan: Plan, kind: str) -> str | None:
    """The model that --embedder names for this `kind` of column.

    With both texts and pictures, each model's own files show which of them it takes.
    """
    names: Sequence[str] = plan.embedder
    if names and plan.text and plan.picture:
        from dropneck_training.embedders.hub import takes_pictures  # its libraries take seconds to import

        names = [name for name in names if takes_pictures(name) == (kind == "picture")]
    if len(names) > 1:
        raise OptionError(f"--embedder names {len(names)} models for {kind}s, which share one")
    return next(iter(names), None)


def inherited_embedder(plan: Plan, kind: str) -> tuple[Any, bool]:
    """The --like model's embedder record, or `None`, and whether its stored files can be reused.

    The files need no download and cannot be a later revision. But a cut suits only the task that it was made
    for, and a new cut needs the original, which is then fetched at the old revision.
    """
    if not plan.old or named_embedder(plan, kind) or not (record := plan.old.inputs.embedders.get(kind)):
        return None, False
    contest = plan.old.manifest.training.contests.get(kind)
    if plan.speedup is None and not (contest and contest.is_cut):
        return record, True
    if record.revision is None:
        raise OptionError(
            f"training needs the original of the --like model's embedder {record.name!r}, which came from a "
            "folder; name that folder with --embedder"
        )
    return record, False
