"""Parquet, page by page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cognizance.errors import CognizanceError
from cognizance.tables.chunks import Chunk, Decoder, chunk_rows


def read(path: Path, decoder: Decoder, row_groups: Sequence[int] | None = None) -> Iterator[Chunk]:
    # An open file, since Arrow takes a name for a URL.
    with pa.OSFile(str(path)) as source:
        # Without these two settings Arrow holds a whole row group in memory, however large.
        file = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 16)
        chosen = list(range(file.num_row_groups) if row_groups is None else row_groups)
        binding = decoder.settle(file.schema_arrow.names)
        groups = [file.metadata.row_group(at) for at in chosen]
        if not (total := sum(group.num_rows for group in groups)):
            yield from decoder.chunks(file.schema_arrow.empty_table(), {}, 1.0)
            return
        first = next(group for group in groups if group.num_rows)
        # Not from a column's own metadata: where that is damaged, Arrow aborts the process.
        width = sum(matrix.width or len(matrix.names) for matrix in binding.matrices)
        size, done = chunk_rows(max(width, first.total_byte_size // 4 // first.num_rows)), 0
        for batch in file.iter_batches(size, chosen, binding.columns, use_threads=False):
            done += len(batch)
            yield from decoder.chunks(batch, {}, done / total)
        if done != total:
            raise CognizanceError(f"The file is damaged: it lists {total:,} rows but has {done:,}.")
