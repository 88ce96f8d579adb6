"""The cells of a frame, a file or a request, read alike whichever of those they come from."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cognizance.arrays import Index, Mask, Vector
from cognizance.data.labels import MISSING_MARKS, appearance, listing, text_of
from cognizance.data.numbers import is_missing
from cognizance.errors import CognizanceError

GAP_MARKS = (MISSING_MARKS - {"-1"}) | {""}
BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.ASCII | re.I)
_WHOLE = re.compile(r"-?\d+\.0+")


def columns_of(table: Any) -> dict[str, Any]:
    """The columns of anything that users pass as `table=`, by name and not yet converted."""
    if hasattr(table, "iloc"):
        if table.ndim == 1:  # one row of a pandas frame
            return columns_of(table.to_dict())
        pairs = [(f"x{name}" if type(name) is int else name, own) for name, own in table.items()]
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        table = table if isinstance(table, pa.Table) else pa.table(table)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(table, Mapping):
        if not any(map(_is_column, table.values())):
            return columns_of([table])
        pairs = list(table.items())
        if not all(map(_is_column, table.values())) or len(set(map(len, table.values()))) > 1:
            raise CognizanceError("The columns of the table must all have the same length.")
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        pairs = [(f"x{at}", column) for at, column in enumerate(table.T)]
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        names = dict.fromkeys(name for row in table for name in row)
        pairs = [(name, [row.get(name) for row in table]) for name in names]
    else:
        raise CognizanceError(
            "table must be a pandas, Polars or Arrow frame, a dict of columns or a list of "
            f"records; got {type(table).__name__}."
        )
    columns = {str(name).strip(): column for name, column in pairs}
    if len(columns) < len(pairs):
        found = [str(name).strip() for name, _ in pairs]
        twice = [name for name in columns if found.count(name) > 1]
        raise CognizanceError(f"Two columns are named {listing(twice)}. Rename one.")
    return columns


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def as_arrow(column: Any) -> Any:
    """One column as an Arrow array. Values of mixed types become text."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.Array):
        return column
    if hasattr(column, "to_arrow"):
        return as_arrow(column.to_arrow())
    if hasattr(getattr(column, "dtype", None), "fill_value"):  # sparse, which Arrow refuses
        column = np.asarray(column)
    if getattr(column, "dtype", object) == np.dtype(object):
        column = [None if is_missing(cell) else cell for cell in column]
        types = set(map(type, column)) - {type(None)}
        if len(types) > 1 and types != {int, float}:
            return _as_text(column)
    try:
        return as_arrow(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError, UnicodeError):
        return _as_text(column)


def _as_text(cells: Any) -> Any:
    texts = (None if is_missing(cell) else text_of(cell) for cell in cells)
    return pa.array(
        [text and text.encode(errors="replace").decode() for text in texts], pa.string()
    )


def is_number(kind: Any) -> bool:
    """Whether this Arrow type holds numbers or booleans."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def distinct(column: Any) -> tuple[list[Any], Index]:
    """The different values of an Arrow array, with `None` last, and each row's place among them."""
    if not pa.types.is_dictionary(column.type):
        if is_number(column.type) or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64()) if column.type == pa.float16() else column
        elif pa.types.is_binary(column.type) or isinstance(column, pa.ExtensionArray):
            column = _as_text(column.to_pylist())
        else:
            column = column.cast(pa.large_string())
        column = column.dictionary_encode()
    values, places = column.dictionary.to_pylist(), column.indices
    if places.null_count:
        places = places.cast(pa.int64()).fill_null(len(values))
    return [*values, None], places.to_numpy()


def mapped(column: Any, convert: Callable[[Any], Any], kind: Any) -> Any:
    """`convert` of every cell, as a NumPy array. It is called once for each different value."""
    values, places = distinct(column)
    return np.array(list(map(convert, values)), kind)[places]


def level_of(cell: Any) -> str | None:
    """A category as it is compared: 1, 1.0 and " 1.0" are "1", but "007" is not "7"."""
    if is_missing(cell):
        return None
    text = appearance(cell)
    if text.lower() in BOOLEANS:
        return text.lower()
    return text.partition(".")[0] if _WHOLE.fullmatch(text) else text or None


def texts_in(column: Any, spell: Callable[[Any], str | None]) -> Any:
    """The column as Arrow text, with each filled cell as `spell` writes it."""
    values, places = distinct(column)
    texts = [None if value is None or value != value else spell(value) for value in values]
    return pa.array(texts, pa.string()).take(places)


def number_of(cell: Any) -> float | None:
    """A cell's number, NaN for a gap, or `None` if it is neither."""
    text = "" if is_missing(cell) else text_of(cell).strip().replace("\N{MINUS SIGN}", "-")
    if text in GAP_MARKS:
        return np.nan
    return float(text) if _NUMBER.fullmatch(text) else BOOLEANS.get(text.lower())


def numbers_in(column: Any) -> tuple[Vector, Mask | None]:
    """The column's numbers with NaN for gaps, and the cells that are neither, if there are any."""
    if is_number(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64), None
    if column.type == pa.string():
        try:
            return column.cast(pa.float64()).to_numpy(zero_copy_only=False), None
        except pa.ArrowInvalid:
            pass
    values, places = distinct(column)
    found = list(map(number_of, values))
    faults = np.array([number is None for number in found])[places]
    return np.array(found, np.float64)[places], faults if faults.any() else None


def concatenated(tables: Sequence[Any]) -> Any:
    """Arrow tables with the same columns as one. A column whose type varies becomes text."""
    tables = [table for table in tables if len(table)] or tables[:1]
    columns = {}
    for name in tables[0].column_names:
        parts = [as_arrow(table[name]) for table in tables]
        if len({part.type for part in parts}) > 1:
            parts = [_as_text(part.to_pylist()) for part in parts]
        columns[name] = pa.chunked_array(parts)
    return pa.table(columns).combine_chunks()
