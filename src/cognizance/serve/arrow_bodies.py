"""Arrow requests, measured before they are unpacked: a few bytes can declare gigabytes."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cognizance.serve.settings import Limits, Refusal, too_large, too_many_rows
from cognizance.tables.matrices import is_text

_UNPACKED = "Unpacked, the Arrow stream"


def read_arrow(body: bytes, limits: Limits) -> Any:
    """The table in an Arrow IPC stream."""
    if body.startswith((b"ARROW1", b"PAR1")):
        raise Refusal(400, "The body is an Arrow or Parquet file. Send the Arrow stream format.")
    try:
        _check_declared_size(body, limits)
        return _unpack(body, limits)
    except (pa.ArrowException, OSError, ValueError, OverflowError, struct.error):
        # Arrow's own message can quote the data.
        raise Refusal(400, "The body is not a whole, valid Arrow IPC stream.") from None


def write_arrow(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


class _Header:
    """A table in a flatbuffer. PyArrow does not show a message's header before it acts on it."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)
        self._slots = self._start - self._read("<i", self._start)

    def _read(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self._data, at)[0])

    def place(self, field: int) -> int:
        """Where a field is, or 0 if it is absent."""
        slot = 4 + 2 * field
        offset = slot < self._read("<H", self._slots) and self._read("<H", self._slots + slot)
        return offset and self._start + offset

    def table(self, field: int) -> "_Header":
        return _Header(self._data, self.place(field))

    def integer(self, field: int) -> int:
        return (at := self.place(field)) and self._read("<Q", at)

    def pairs(self, field: int) -> list[list[int]]:
        if not (at := self.place(field)):
            return []
        at += self._read("<I", at)
        pairs = np.frombuffer(self._data, "<u8", 2 * self._read("<I", at), at + 4)
        return list(pairs.reshape(-1, 2).tolist())


# Positions of fields in Arrow's Message.fbs.
_HEADER, _DICTIONARY_DATA = 2, 1
_LENGTH, _NODES, _BUFFERS, _COMPRESSION = range(4)


def _check_declared_size(body: bytes, limits: Limits) -> None:
    rows = values = size = 0
    source = pa.BufferReader(body)
    for count, message in enumerate(pa.ipc.MessageReader.open_stream(source)):
        if message.metadata_version < pa.ipc.MetadataVersion.V5:  # it marks compression elsewhere
            raise Refusal(400, "The stream has the format from before Arrow 1.0. Use a newer one.")
        if message.type == "schema":
            continue
        batch = _Header(message.metadata.to_pybytes()).table(_HEADER)
        if message.type == "dictionary":
            batch = batch.table(_DICTIONARY_DATA)
        else:
            rows += batch.integer(_LENGTH)
        values += sum(length for length, _ in batch.pairs(_NODES))
        packed, buffers = batch.place(_COMPRESSION), message.body or b""
        for offset, length in batch.pairs(_BUFFERS):
            # A compressed buffer starts with its full length, or with -1 if it was left as it is.
            full = struct.unpack_from("<q", buffers, offset)[0] if packed and length else 0
            size += max(full, length)
        if rows > limits.rows or count > 4 * limits.rows:
            raise too_many_rows(limits)
        if max(size, 2 * values) > limits.body_bytes:
            raise too_large(limits, _UNPACKED)
    # Arrow stops reading at the first end-of-stream marker, and says nothing of what follows.
    if source.tell() < len(body):
        raise Refusal(
            400, "More bytes follow the end of the Arrow stream. Send one stream in each request."
        )


def _unpack(body: bytes, limits: Limits) -> Any:
    # Threads would oversubscribe the workers' cores.
    reader = pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False))
    # Arrow checks that the names are UTF-8 only when they are read, so read them here.
    for at, (_, kind) in enumerate(zip(reader.schema.names, reader.schema.types, strict=True)):
        if not _is_plain(kind):
            raise Refusal(
                422,
                f"Column {at} has an Arrow type that the service does not read. "
                "Send numbers, text and lists of numbers.",
            )
    shared = [
        at
        for at, kind in enumerate(reader.schema.types)
        if pa.types.is_dictionary(kind) or pa.types.is_string_view(kind)
    ]
    batches, size = [], 0
    for batch in reader:
        batch.validate()
        size += batch.get_total_buffer_size()
        size += sum(_text_bytes(batch.column(at)) for at in shared)
        if size > limits.body_bytes:
            raise too_large(limits, _UNPACKED)
        batch.validate(full=True)
        batches.append(batch)
    return pa.Table.from_batches(batches, reader.schema)


def _is_plain(kind: Any) -> bool:
    types = pa.types
    if isinstance(kind, pa.UuidType | pa.FixedShapeTensorType):
        kind = kind.storage_type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return bool(types.is_primitive(kind.value_type))
    if types.is_dictionary(kind):
        kind = kind.value_type
        return bool(is_text(kind) or types.is_string_view(kind) or types.is_primitive(kind))
    binary = (
        types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)
    )
    text = is_text(kind) or types.is_string_view(kind)
    return bool(
        text or binary or types.is_primitive(kind) or types.is_decimal(kind) or kind == pa.null()
    )


def _text_bytes(column: Any) -> int:
    """The size of a column whose rows may all point at one long text, once each has its own."""
    if pa.types.is_dictionary(column.type):
        return int(pc.sum(pa.array(_lengths(column.dictionary)).take(column.indices)).as_py() or 0)
    return int(_lengths(column).sum())


def _lengths(column: Any) -> Any:
    if pa.types.is_string_view(column.type) and len(column):
        return np.frombuffer(column.buffers()[1], "<u4", 4 * len(column))[::4].astype(np.int64)
    if is_text(column.type):
        return np.abs(pc.binary_length(column).fill_null(0).to_numpy().astype(np.int64))
    return np.zeros(len(column), np.int64)
