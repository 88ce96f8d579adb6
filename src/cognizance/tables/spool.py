"""A matrix that grows by rows, and moves to a temporary file once it is large."""

import mmap
import tempfile
import threading
import time
import weakref
from typing import IO, Any

import numpy as np

from cognizance.arrays import Matrix
from cognizance.errors import CognizanceError

MOST_IN_MEMORY = 256 << 20
"""In bytes."""
_RELEASE_SECONDS = 0.02


class Spool:
    """Collects rows of one width and number type."""

    def __init__(self, dtype: Any) -> None:
        # A bytearray grows in place, where joining matrices would hold them twice.
        self._dtype, self._memory, self._width = dtype, bytearray(), 1
        self._file: IO[bytes] | None = None

    def append(self, rows: Matrix) -> None:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(rows, self._dtype)
        self._memory.extend(rows.reshape(-1).view(np.uint8).data)
        self._width = rows.shape[1]
        if self._file or len(self._memory) > MOST_IN_MEMORY:
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(self._memory)
                self._file.flush()
            except OSError as error:
                raise CognizanceError(
                    f"A table this large is kept in a temporary file, which cannot be written: "
                    f"{error.strerror}. Set TMPDIR to a folder with room."
                ) from error
            self._memory.clear()

    def matrix(self) -> Matrix:
        """All the rows. Call it once, after the last `append`."""
        content: Any = self._memory
        if self._file:
            with self._file:
                content = mmap.mmap(self._file.fileno(), 0)
            if hasattr(mmap, "MADV_DONTNEED"):
                threading.Thread(target=_release, args=[weakref.ref(content)], daemon=True).start()
        return np.frombuffer(content, self._dtype).reshape(-1, self._width)


def _release(reference: "weakref.ref[mmap.mmap]") -> None:
    """Hand the pages that have been read back to the system's file cache, while the map lives.

    They would otherwise count as this process's memory. The next read of a page brings it back.
    """
    while (mapped := reference()) is not None:
        mapped.madvise(mmap.MADV_DONTNEED)
        del mapped
        time.sleep(_RELEASE_SECONDS)
