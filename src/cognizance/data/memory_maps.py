"""Large arrays in temporary files, and choosing their rows without bringing all into memory."""

import mmap
import tempfile
import threading
import time
import weakref
from typing import IO, Any

import numpy as np

from cognizance.arrays import Array, Index

_MOST_BYTES = 1 << 29
"""A larger copy of mapped rows goes to a temporary file."""
_BLOCK_BYTES = 1 << 22
_RELEASE_SECONDS = 0.02


def copy_rows(array: Array, rows: Index) -> Array:
    """`array[rows]`, which is a memory map too if `array` is one and the rows are many."""
    size = len(rows) * array[:1].nbytes
    if size <= _MOST_BYTES or not _is_mapped(array):
        return np.asarray(array[rows])
    # The file has no name, so it goes when the map does, however the process ends.
    with tempfile.TemporaryFile() as file:
        for block in np.array_split(rows, size // _BLOCK_BYTES + 1):
            file.write(array[block].tobytes())
        return mapped(file, array.dtype).reshape(len(rows), *array.shape[1:])


def mapped(file: IO[bytes], dtype: Any) -> Array:
    """The contents of a temporary file as a flat array, which outlives the file's closing."""
    file.flush()
    content = mmap.mmap(file.fileno(), 0)
    if hasattr(mmap, "MADV_DONTNEED"):
        threading.Thread(target=_release, args=[weakref.ref(content)], daemon=True).start()
    return np.ndarray(len(content) // np.dtype(dtype).itemsize, dtype, content)


def _release(reference: "weakref.ref[mmap.mmap]") -> None:
    """Hand the pages that have been read back to the system's file cache, while the map lives.

    They would otherwise count as this process's memory. The next read of a page brings it back.
    """
    while (content := reference()) is not None:
        content.madvise(mmap.MADV_DONTNEED)
        del content
        time.sleep(_RELEASE_SECONDS)


def _is_mapped(array: Any) -> bool:
    return _is_mapped(array.base) if isinstance(array, np.ndarray) else isinstance(array, mmap.mmap)
