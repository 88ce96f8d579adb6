"""A matrix that grows by rows, and moves to a temporary file once it is large."""

import tempfile
from typing import IO, Any

import numpy as np

from cognizance.arrays import Matrix
from cognizance.data.memory_maps import mapped
from cognizance.errors import CognizanceError

MOST_IN_MEMORY = 256 << 20
"""In bytes."""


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
        if self._file is None:
            return np.frombuffer(self._memory, self._dtype).reshape(-1, self._width)
        with self._file:
            return mapped(self._file, self._dtype).reshape(-1, self._width)
