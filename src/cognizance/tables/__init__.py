"""Tables in files and in Arrow: their formats, which column holds what, and writing them."""

from cognizance.tables.chunks import Chunk, Decoder, joined
from cognizance.tables.formats import blaming, read_chunks
from cognizance.tables.options import ColumnOptions, Wanted
from cognizance.tables.writing import table_writer

__all__ = [
    "Chunk",
    "ColumnOptions",
    "Decoder",
    "Wanted",
    "blaming",
    "joined",
    "read_chunks",
    "table_writer",
]
