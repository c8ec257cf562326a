"""Data files in and out, in chunks."""

from dropneck.files.first import Chunk, Field, Kind, Source, frame_cells, read_labels, read_whole
from dropneck.files.output import whole_file

__all__ = ["Chunk", "Field", "Kind", "Source", "frame_cells", "read_labels", "read_whole", "whole_file"]
