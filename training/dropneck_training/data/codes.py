"""The data of --extend: rows or stored codes, as the frozen model's codes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.api import codes_for, tagged
from dropneck.arrays import Positions
from dropneck.errors import DataError, OptionError
from dropneck.io import Chunk, Features, Findings, Origin, ReadOptions, Source, counted, open_source
from dropneck.io.codes import CODE, MODEL_ID, StoredCodes, maker_of
from dropneck.model import Runtime
from dropneck.model.findings import Finding
from dropneck.model.inputs import Array, ColumnsBlock, Inputs, Notice
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.embedded import as_table
from dropneck_training.data.near_copies import near_copies
from dropneck_training.data.schema import ArraySchema, TableSchema
from dropneck_training.data.spans import Spans
from dropneck_training.data.splits import Split
from dropneck_training.data.table_column import TableColumn
from dropneck_training.graphs.builder import applied
from dropneck_training.graphs.code_features import KeptColumns, SomeValues
from dropneck_training.progress import report_progress

_DISTINCT_BYTES = 8  # different rows often share a shorter code, so equal ones are no sign of a copy
_ROWS_A_PIECE = 1024
_DRIFT_SHARE = 1 / 3


def refuse_codes(data: Any, source: Source, ignored: Sequence[str]) -> None:
    """Refuse stored codes without --extend, since their bytes would be read as numbers.

    Float codes in memory are allowed, because they are an ordinary array.
    """
    if isinstance(data, np.ndarray) and data.dtype.kind == "f":
        return
    if (maker := maker_of(data, source)) and CODE not in map(str.casefold, ignored):
        raise OptionError(
            f"{source.title} holds codes of the model {maker}; to learn from them, name that model's folder "
            "with --extend"
        )


def features_of(model: Runtime, read: Inputs) -> SomeValues | KeptColumns:
    """The graph stage that maps the model's float codes to the features that a new head reads."""
    if not holds_columns(model):
        return SomeValues(read.kept_positions)
    positions = {name: at for at, name in enumerate(model.inputs.feature_names)}
    return KeptColumns(model, [positions[name] for name in read.feature_names])


def holds_columns(model: Runtime) -> bool:
    """Whether the model's code is just its selected columns, scaled."""
    return model.manifest.mode == "select" and not model.manifest.is_imported


class CodedRows:
    """A source of rows or of stored codes, which is read as float codes. It stands in for `Features`."""

    def __init__(self, model: Runtime, data: Any, options: ReadOptions, keys: Sequence[str]) -> None:
        self.keys = keys
        """The columns that keep one value within a window."""
        self.model, self.findings = model, Findings()
        self.bytes = model.code.bytes
        """The width of the codes in bytes. `rows` lowers it if the stored codes are shorter."""
        self.raw: NDArray[Any] | None = None
        """The encoder's input, which `rows` sets unless the data holds codes."""
        if isinstance(data, Mapping) and data.keys() >= {"codes", MODEL_ID}:
            data = tagged(model.code.stacked(codes_for(model, data)), model.stored_id)
        if model.inputs.embedders:
            data = as_table(data, model.inputs.kept_names[0])
        # A file of codes has a `model_id` column, so that name is used to find its header.
        self.are_codes = maker_of(data, open_source(data, options, [MODEL_ID])) is not None
        self._reader = (
            StoredCodes(model, data, options)
            if self.are_codes
            else Features.open(data, model.inputs, options, keys)
        )
        self.source, self.names = self._reader.source, self._reader.names
        if not self.are_codes and (array := self.source.array) is not None and _fits_codes(model, array):
            raise DataError(
                f"{self.source.title} has {array.shape[1]} values a row, as this model's codes do, and "
                'nothing says that it holds codes. Give codes as {"model_id": …, "codes": …}, or in a file '
                "with their model_id, as `dropneck encode` writes it. If these are rows, encode them first"
            )

    def rows(self, chunk: Chunk) -> Array:
        model, rows = self.model, self._reader.rows(chunk)
        with chunk.origin.located():
            if isinstance(self._reader, Features):
                return self._encoded(rows, chunk.origin)
            stored = model.code.stacked(rows)  # type: ignore[arg-type]
            codes = model.code.read(stored)
        for width in reversed(model.code.widths):
            if stored.shape[1] == (width if stored.dtype == np.uint8 else model.code.dims_at(width)):
                self.bytes = width
                break
        if codes.dtype == np.uint8:
            return model.run_all(model.plan(predicts=True, from_codes=True), codes)[-1]
        return codes

    def _encoded(self, rows: Any, origin: Origin) -> Array:
        model, notices, pieces = self.model, list[Notice](), list[Array]()
        array, features = model.inputs.read(rows), list[Array]()
        for piece in model.preprocessor.pieces(array, notices):
            report_progress("Encoding the rows", len(pieces) * _ROWS_A_PIECE / len(array))
            features.append(piece)
            pieces += model.run_all(model.plan("float"), piece)
        self.findings = Findings.of(model.inputs, rows, array, notices, origin)
        self.raw = np.concatenate(features) if model.preprocessor.has_costs else array
        return np.concatenate(pieces)

    def spans(self, chunk: Chunk) -> Spans | None:
        """Where each window lies in its recording, or `None` if that is unknown or does not apply."""
        if (block := self.model.inputs.window) is None:
            return None
        found = Spans.in_table(chunk, block.cutting.series and self.source.names.match(block.cutting.series))
        if found or self.raw is None:
            return found
        return Spans.found(self.raw.reshape(len(self.raw), block.samples, -1))

    def notes(self) -> list[Finding]:
        """The frozen model's notices about the rows. One about over a third of them is a warning."""
        notices = (notice for _, notice in self.findings.notices.values())
        return [
            (Finding.warning if notice.count > _DRIFT_SHARE * self.findings.rows else Finding.note)(
                "unusual_rows", f"For the frozen encoder, {message}.", columns=filter(None, [notice.column])
            )
            for notice, message in zip(notices, self.findings.warnings, strict=True)
        ]


def _fits_codes(model: Runtime, array: NDArray[Any]) -> bool:
    code = model.code
    is_packed = array.dtype == np.uint8 or (code.is_signed and array.dtype == np.int8)
    if code.decoded_from == "packed" and not is_packed:  # a rebuilt row is much the same as the row
        return False
    sizes = code.widths if is_packed else {code.dims, *map(code.dims_at, code.widths)}
    return array.ndim == 2 and array.shape[1] in sizes


class CodeSchema(TableSchema):
    """The frozen model's codes as the input. The table's `columns` only supply groups and dates."""

    def __init__(
        self, reader: CodedRows, chunk: Chunk, columns: Sequence[TableColumn], findings: list[Finding]
    ) -> None:
        super().__init__(columns, (), chunk.origin)
        self._model, codes, code = reader.model, reader.rows(chunk), reader.model.code
        self._dims, self._keys = code.dims_at(reader.bytes), reader.keys
        self._features = self._features_of(codes)
        self.shows_copies = reader.bytes >= _DISTINCT_BYTES or not code.widths
        self._has_near_copies = len(blocks := reader.model.inputs.blocks) == 1 and blocks[0].has_near_copies
        self._raw = None if self.shows_copies and not self._has_near_copies else reader.raw
        findings += reader.notes()
        if reader.bytes < code.bytes:
            message = (
                f"The stored codes have {counted(reader.bytes, 'byte')} of the model's {code.bytes}, so "
                "the new head learned from that many, and its scores are for that many."
            )
            findings.append(Finding.note("shorter_codes", message))

    @property
    def values(self) -> NDArray[Any]:
        return self._features

    @property
    def stamps(self) -> Mapping[str, int]:
        return {}

    def copies(self, rows: Split) -> Positions | None:
        if self._raw is None:
            return super().copies(rows) if self.shows_copies else None
        if self._has_near_copies:
            return near_copies(self._raw[rows.rows])
        return super().copies(replace(rows, store=self._raw, dtype=self._raw.dtype.name))

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        if holds_columns(self._model):
            inputs = self._model.inputs
            if inputs.files:  # a summary's numbers are then columns like the others
                inputs = Inputs(blocks=(ColumnsBlock(columns=inputs.features, dtype=inputs.dtype),))
            return inputs, self._features, []
        return ArraySchema(self._features, self._origin).describe(train)

    def open_test(self, data: Any, inputs: Inputs, options: ReadOptions) -> CodedRows:
        return CodedRows(self._model, data, options, self._keys)

    def read_test(self, inputs: Inputs, rows: Any, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        if len(self._model.code.widths) > 1 and not rows[:, self._dims - 1].any():
            raise DataError("the codes of --test are shorter than those to train on; give both at one width")
        return self._features_of(rows)

    def _features_of(self, codes: Array) -> Array:
        if not holds_columns(model := self._model):
            return np.ascontiguousarray(codes[:, : self._dims])
        return applied(features_of(model, model.inputs), codes, model.inputs.dtype)

    def _attributes(self, candidates: Sequence[TableColumn]) -> NDArray[Any]:
        return self._features
