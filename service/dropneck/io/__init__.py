"""Data files in and out, in chunks. Arrays need only numpy; pyarrow is imported when a table is met."""

from dropneck.io.features import Features, Findings, frame_cells, read_rows
from dropneck.io.formats import check_count, is_frame, open_source, read_labels, read_whole
from dropneck.io.output import whole_files
from dropneck.io.places import Names, Origin, counted, listed
from dropneck.io.source import Chunk, ReadOptions, Source, rows_for
from dropneck.model.columns import Kind

__all__ = [
    "Chunk",
    "Features",
    "Findings",
    "Kind",
    "Names",
    "Origin",
    "ReadOptions",
    "Source",
    "check_count",
    "counted",
    "frame_cells",
    "is_frame",
    "listed",
    "open_source",
    "read_labels",
    "read_rows",
    "read_whole",
    "rows_for",
    "whole_files",
]
