"""Data files in and out, in chunks. Arrays need only numpy; pyarrow is imported when a table is met."""

from dropneck.io.features import Features
from dropneck.io.formats import frame_cells, open_source, read_whole
from dropneck.io.output import whole_file
from dropneck.io.source import Chunk, Kind, Source

__all__ = ["Chunk", "Features", "Kind", "Source", "frame_cells", "open_source", "read_whole", "whole_file"]
