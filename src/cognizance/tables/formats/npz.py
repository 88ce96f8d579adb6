"""NumPy's .npz, streamed from the archive. Nothing in it is ever unpickled."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from cognizance.arrays import Array
from cognizance.data.labels import class_names
from cognizance.errors import CognizanceError
from cognizance.tables.chunks import Chunk, Decoder, chunk_rows
from cognizance.tables.columns import key


class _Member:
    """One array of the archive, read some rows at a time."""

    def __init__(self, archive: ZipFile, name: str, stack: ExitStack) -> None:
        self._file: Any = stack.enter_context(archive.open(f"{name}.npy"))
        try:
            old = npy.read_magic(self._file) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, by_column, self._dtype = header(self._file)
        except (ValueError, SyntaxError, TokenError) as error:
            raise CognizanceError(f"{name!r} is not a NumPy array ({error}).") from error
        if self._dtype.hasobject:
            raise CognizanceError(
                f"{name!r} holds Python objects, and loading those can run code. Save it with "
                ".astype(str) or .astype(float), with '' for an unknown label."
            )
        if (
            len(self.shape) not in (1, 2)
            or self._dtype.kind not in "biufSUM"
            or 0 in self.shape[1:]
        ):
            raise CognizanceError(
                f"{name!r} must be rows of numbers or text; got {self._dtype}, shape {self.shape}."
            )
        if math.prod(self.shape) * self._dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
            raise CognizanceError(f"{name!r} is truncated. Copy or save the file again.")
        self.width, self._at = math.prod(self.shape[1:]), 0
        self._whole = self._values(self.shape[0]).reshape(self.shape[::-1]).T if by_column else None

    def _values(self, n_rows: int) -> Array:
        size = n_rows * self.width * self._dtype.itemsize
        return np.frombuffer(self._file.read(size), self._dtype)

    def read(self, n_rows: int) -> Any:
        start, self._at = self._at, min(self._at + n_rows, self.shape[0])
        whole = self._whole
        flat = self._values(self._at - start) if whole is None else whole[start : self._at].ravel()
        if flat.dtype.kind == "S":
            flat = np.strings.decode(flat, "utf-8")
        values = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
        return values if self.width == 1 else pa.FixedSizeListArray.from_arrays(values, self.width)


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    with ZipFile(path) as archive, ExitStack() as stack:
        every = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        names, classes = [name for name in every if key(name) != "classes"], None
        for name in set(every) - set(names):
            member = _Member(archive, name, stack)
            classes = class_names(member.read(member.shape[0]))
        wanted = decoder.settle(names, classes).columns
        members = {name: _Member(archive, name, stack) for name in wanted}
        lengths = {name: member.shape[0] for name, member in members.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise CognizanceError(f"The arrays must have as many rows as each other: {found}.")
        total = max(*lengths.values(), 1)
        size = chunk_rows(sum(member.width for member in members.values()))
        for start in range(0, total, size):
            table = pa.table({name: member.read(size) for name, member in members.items()})
            yield from decoder.chunks(table, {}, min((start + size) / total, 1))
