"""Choosing rows of a memory map without bringing them all into memory."""

import mmap
import tempfile
from typing import Any

import numpy as np

from cognizance.arrays import Array, Index

_MOST_BYTES = 1 << 29
"""A larger copy of mapped rows goes to a temporary file."""
_BLOCK_BYTES = 1 << 22


def copy_rows(array: Array, rows: Index) -> Array:
    """`array[rows]`, which is a memory map too if `array` is one and the rows are many."""
    size = len(rows) * array[:1].nbytes
    if size <= _MOST_BYTES or not _is_mapped(array):
        return np.asarray(array[rows])
    # The file has no name, so it goes when the map does, however the process ends.
    with tempfile.TemporaryFile() as file:
        for block in np.array_split(rows, size // _BLOCK_BYTES + 1):
            file.write(array[block].tobytes())
        file.flush()
        return np.asarray(np.memmap(file, array.dtype, "c", shape=(len(rows), *array.shape[1:])))


def _is_mapped(array: Any) -> bool:
    return _is_mapped(array.base) if isinstance(array, np.ndarray) else isinstance(array, mmap.mmap)
