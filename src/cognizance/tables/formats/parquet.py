"""Parquet, page by page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cognizance.errors import CognizanceError
from cognizance.tables.chunks import Chunk, Decoder, chunk_rows, range_index


def read(path: Path, decoder: Decoder, row_groups: Sequence[int] | None = None) -> Iterator[Chunk]:
    # An open file, since Arrow takes a name for a URL.
    with pa.OSFile(str(path)) as source:
        # Without the first two settings Arrow holds a whole row group in memory, however large.
        file = pq.ParquetFile(
            source, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
        )
        chosen = list(range(file.num_row_groups) if row_groups is None else row_groups)
        schema, groups = file.schema_arrow, [file.metadata.row_group(at) for at in chosen]
        index = range_index(schema, file.metadata.num_rows)
        binding = decoder.settle([*schema.names, *index])
        skipped = sum(file.metadata.row_group(at).num_rows for at in range(min(chosen, default=0)))

        def indexed(table: Any, start: int) -> Any:
            for name, values in index.items():
                own = values[skipped + start :][: len(table)]
                table = table.append_column(
                    name, pa.array(np.arange(own.start, own.stop, own.step))
                )
            return table

        if not (total := sum(group.num_rows for group in groups)):
            yield from decoder.chunks(indexed(schema.empty_table(), 0), {}, 1.0)
            return
        first = next(group for group in groups if group.num_rows)
        # Not from a column's own metadata: where that is damaged, Arrow aborts the process.
        width = sum(matrix.width or len(matrix.names) for matrix in binding.matrices)
        size, done = chunk_rows(max(width, first.total_byte_size // 4 // first.num_rows)), 0
        stored = [name for name in binding.columns if name not in index]
        for batch in file.iter_batches(size, chosen, stored, use_threads=False):
            yield from decoder.chunks(indexed(batch, done), {}, (done + len(batch)) / total)
            done += len(batch)
        if done != total:
            raise CognizanceError(f"The file is damaged: it lists {total:,} rows but has {done:,}.")
