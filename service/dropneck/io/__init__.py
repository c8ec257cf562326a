"""Data files in and out, in chunks. Arrays need only numpy; pyarrow is imported when a table is met."""

from dropneck.io.features import Features
from dropneck.io.formats import check_count, frame_cells, open_source, read_labels, read_whole
from dropneck.io.output import whole_file
from dropneck.io.places import Names, Origin, listed
from dropneck.io.source import Chunk, Kind, ReadOptions, Source, rows_for

__all__ = [
    "Chunk",
    "Features",
    "Kind",
    "Names",
    "Origin",
    "ReadOptions",
    "Source",
    "check_count",
    "frame_cells",
    "listed",
    "open_source",
    "read_labels",
    "read_whole",
    "rows_for",
    "whole_file",
]
