"""Arrays, lists, frames and tensors as NumPy arrays of numbers."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Array, Mask, Vector
from cognizance.data.layers import JoinedLayers, Widths
from cognizance.errors import CognizanceError

_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


class Numbers(NamedTuple):
    """Values, possibly still the caller's memory, and their column names if they had any."""

    values: Array
    columns: tuple[str, ...] | None = None
    layers: Widths = ()


def numbers(value: Any, argument: str) -> Numbers:
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return Numbers(value)
    if isinstance(value, Numbers):
        return value
    if isinstance(value, JoinedLayers):
        return Numbers(np.asarray(value), layers=value.layers)
    if hasattr(value, "toarray"):
        raise CognizanceError(
            f"{argument} is a sparse matrix. Pass it dense, or use OpenSetClassifier, "
            "which takes sparse features."
        )
    names = getattr(value, "column_names", None) or getattr(value, "columns", None)
    try:
        values = _numeric(value)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise CognizanceError(
            f"{argument} must be rows of numbers, all of one length: {str(error)[:200]}"
        ) from error
    if values.ndim == 1 and hasattr(value, "iloc") and value.index.inferred_type == "string":
        return Numbers(values, tuple(value.index))  # one row of a frame
    if names is None or values.ndim != 2 or len(names) != values.shape[1]:
        return Numbers(values)
    columns = tuple(map(str, names))
    if len(columns) > 1 and columns[0] in ("", "Unnamed: 0"):  # a row index, saved by pandas
        values, columns = values[:, 1:], columns[1:]
    if len(set(columns)) < len(columns):
        raise CognizanceError(f"{argument} has two columns of the same name. Rename one.")
    unnamed = columns == tuple(map(str, range(len(columns))))
    return Numbers(values, None if unnamed else columns)


def _numeric(value: Any) -> Array:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [_numeric(row) for row in value]
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    values = np.asarray(value)
    if values.dtype.name == "bfloat16":
        return values.astype(np.float32)
    if values.dtype == object and values.size and np.ndim(values.flat[0]):
        values = np.array(values.ravel().tolist())  # a column of lists
    if values.dtype == object:
        cells = [np.nan if is_missing(cell) else cell for cell in values.flat]
        values = np.array(cells).reshape(values.shape)
    if values.dtype.kind not in "biuf":
        found = "text" if values.dtype.kind in "SUT" else f"values of type {values.dtype}"
        raise TypeError(f"it holds {found}.")
    return values


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, pandas' NA or blank."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def column_numbers(columns: Sequence[str]) -> list[int] | None:
    """The number that ends each name, if all are one prefix and a number."""
    found = [match for name in columns if (match := _NUMBERED.fullmatch(name))]
    if len(found) < len(columns) or len({match[1] for match in found}) > 1:
        return None
    return [int(match[2]) for match in found]


def natural_order(columns: Sequence[str]) -> tuple[str, ...]:
    """Numbered names by their number (`x_2` before `x_10`); other names as they are."""
    if (found := column_numbers(columns)) is None:
        return tuple(columns)
    return tuple(columns[at] for at in sorted(range(len(found)), key=found.__getitem__))


def working_type(values: Array) -> type[np.floating[Any]]:
    """float32 where that holds every value exactly, else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64


def is_negligible(deviation: Vector, usual: Any) -> Mask:
    """Which columns are far too narrow to be in other units, like a network's decayed ones.

    Widening those would magnify rounding, and a file with six decimals holds zeros there.
    """
    return np.asarray(deviation < min(1e-5 * usual, 1e-6))
