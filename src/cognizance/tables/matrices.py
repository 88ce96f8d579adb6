"""Arrow columns as matrices. A cell that is not a number becomes NaN, and its row's problem."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cognizance.arrays import Array, Matrix
from cognizance.data.dataset import Problems
from cognizance.errors import CognizanceError
from cognizance.tables.columns import MatrixColumns

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"


def matrix(table: Any, columns: MatrixColumns, width: int) -> tuple[Matrix, Problems]:
    """Some columns of a `pyarrow.Table`, as rows x `width`."""
    if len(columns.names) == 1 and (lists := _lists(table.column(columns.names[0]))) is not None:
        values, problems = _from_lists(lists, columns.names[0].strip(), width)
        return values[:, list(columns.order)] if columns.order else values, problems
    read = [_numbers(table.column(name), name) for name in columns.names]
    problems = {}
    for name, (_, faults) in zip(reversed(columns.names), reversed(read), strict=True):
        problems |= {row: f"{name.strip()} {why}" for row, why in faults.items()}
    return np.array([values for values, _ in read]).T, problems


def width_in(table: Any, columns: MatrixColumns) -> int | None:
    """The wanted width if any row has it, or else the commonest; `None` if no row tells."""
    if len(columns.names) > 1:
        return len(columns.names)
    column = table.column(columns.names[0])
    if (lists := _lists(column)) is None:
        return 1 if column.null_count < len(column) else None
    lengths, counts = np.unique(_lengths(lists), return_counts=True)
    if columns.width in lengths:
        return columns.width
    return int(lengths[np.argmax(counts * (lengths > 0))]) if lengths.any() else None


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def plain(column: Any) -> Any:
    """One array, without the encodings that Arrow's functions do not all take."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [plain(chunk) for chunk in column.chunks or [column.combine_chunks()]]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(column, pa.ExtensionArray) and pa.types.is_nested(column.storage.type):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        # Polars' categories are dictionaries of views, which Arrow cannot decode as they are.
        column = plain(column.dictionary).take(column.indices)
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def _lists(column: Any) -> Any:
    """The column as lists, if it holds lists or their printed form, such as "[0.5, 1]"."""
    column = plain(column)
    if hasattr(column.type, "value_type"):
        return column
    if not (is_text(column.type) and pc.any(pc.match_substring(column, "[")).as_py()):
        return None
    # A number alone is a list of one, so that "0,5" is not taken for two.
    spaced = pc.if_else(
        pc.match_substring_regex(column, r"(?s)^\s*\[.*\]\s*$"),
        pc.replace_substring(pc.utf8_trim(column, "[] \t\r\n"), ",", " "),
        column,
    )
    return pc.utf8_split_whitespace(spaced)


def _lengths(lists: Any) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _from_lists(lists: Any, name: str, width: int) -> tuple[Matrix, Problems]:
    lengths = _lengths(lists)
    fits = lengths == width
    flat, faults = _numbers((lists if fits.all() else lists.filter(fits)).flatten(), name)
    rows = np.flatnonzero(fits)
    problems = {
        int(rows[at // width]): f"{name}[{at % width}] {faults[at]}" for at in reversed(faults)
    }
    if fits.all():
        return flat.reshape(-1, width), problems
    values = np.full((len(lists), width), np.nan, flat.dtype)
    values[fits] = flat.reshape(-1, width)
    for row in np.flatnonzero(~fits).tolist():
        found = lengths[row]
        problems[row] = f"{name} has {found} values, not {width}" if found else f"{name} is empty"
    return values, problems


def _numbers(column: Any, name: str) -> tuple[Array, Problems]:
    """A flat column as floats, and what is wrong with each cell that is not one."""
    column = plain(column)
    if column.type in (pa.float32(), pa.float64()):
        values = column
    elif is_text(column.type):
        values = _parsed(column)
    else:
        kind = column.type
        if not (
            pa.types.is_integer(kind)
            or pa.types.is_floating(kind)
            or pa.types.is_decimal(kind)
            or kind in (pa.bool_(), pa.null())
        ):
            raise CognizanceError(f"The column {name!r} holds {kind}, not numbers.")
        narrow = kind == pa.null() or kind.bit_width <= 16
        values = column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    faults = {}
    if values.null_count:
        rows = pc.indices_nonzero(values.is_null())
        for row, cell in zip(rows.to_pylist(), column.take(rows).to_pylist(), strict=True):
            faults[row] = f"is not a number: {cell[:40]!r}" if cell and cell.strip() else "is empty"
    return values.to_numpy(zero_copy_only=False), faults


def _parsed(column: Any) -> Any:
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.replace_substring(pc.utf8_trim_whitespace(column), "\N{MINUS SIGN}", "-")
        return pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())
