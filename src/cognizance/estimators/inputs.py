"""The form in which an estimator took its rows, so that any table can be handed to it so."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cognizance.data.numbers import is_missing
from cognizance.encoders.extras import needing
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.tabular.cells import (
    GAP_MARKS,
    as_arrow,
    columns_of,
    distinct,
    is_number,
    level_of,
    mapped,
)
from cognizance.tabular.schema import CATEGORY, NUMBER, TEXT, Schema
from cognizance.tabular.survey import unsuitable

_WIDEST_TABLE = 250
"""A frame with more columns holds embeddings, pixels or spectra."""


def is_frame(X: Any) -> bool:
    """Whether X is a pandas or Polars frame whose columns have names."""
    return hasattr(X, "dtypes") and all(
        isinstance(name, str) for name in getattr(X, "columns", [0])
    )


def read_columns(X: Any, first_step: Any) -> dict[str, Any]:
    """The columns of X, less those that a fitted `ColumnTransformer` drops."""
    columns = columns_of(X if is_frame(X) else np.asarray(X))
    if not hasattr(first_step, "transformers_"):
        return columns
    names, read = list(columns), set[str]()
    for _, transformer, chosen in first_step.transformers_:
        if isinstance(transformer, str) and transformer == "drop":
            continue
        if len(chosen := np.atleast_1d(_sliced(names, chosen))):
            by_name = chosen.dtype.kind in "OU"
            read.update(map(str.strip, chosen if by_name else np.array(names)[chosen]))
    return {name: column for name, column in columns.items() if name in read}


def _sliced(names: list[str], chosen: Any) -> Any:
    """The names that a slice stands for. One of names includes its end, as in pandas."""
    if not isinstance(chosen, slice):
        return chosen
    start = names.index(chosen.start.strip()) if isinstance(chosen.start, str) else chosen.start
    stop = names.index(chosen.stop.strip()) + 1 if isinstance(chosen.stop, str) else chosen.stop
    return names[start : stop : chosen.step]


def distance_schema(columns: dict[str, Any]) -> Schema | None:
    """The columns to measure distances in, or `None` unless all are numbers and categories."""
    if len(columns) > _WIDEST_TABLE:
        return None
    types, left_out = {}, {}
    for name, given in columns.items():
        column = as_arrow(given)
        if pa.types.is_nested(column.type):
            return None
        kind = NUMBER if is_number(column.type) else CATEGORY
        if not (why := unsuitable(name, column, kind)) or why == "is empty":
            types[name] = kind
        elif kind == CATEGORY:
            return None  # only the estimator knows what to make of prose or a date
        else:
            left_out[name] = why
    if types and left_out:
        causes = "; ".join(f"{name!r} {why}" for name, why in left_out.items())
        warnings.warn(
            f"The estimator reads columns that say nothing of later rows: {causes}. They do not "
            "count towards the distance. Drop them from the estimator too.",
            CognizanceWarning,
            stacklevel=2,
        )
    return Schema(types) if types else None


@stored("input_column")
@dataclass(frozen=True)
class InputColumn:
    """One column of a training frame.

    Attributes:
        dtype: "float32", "float64", "object" or "category"; or "unread" if it is dropped.
        values: Its categories, in their own types and order.
        gap_is_none: Whether a gap was `None` and not NaN, which encoders tell apart.
    """

    dtype: str
    values: tuple[Any, ...] = ()
    gap_is_none: bool = False

    @classmethod
    def of(cls, given: Any, with_values: bool) -> Self:
        column, is_object = as_arrow(given), getattr(given, "dtype", None) == np.dtype(object)
        if is_number(column.type) and not (is_object and column.type == pa.bool_()):
            return cls("float32" if column.type == pa.float32() else "float64")
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            return cls(str(column.type))
        if pa.types.is_dictionary(column.type):
            return cls("category", tuple(distinct(column)[0][:-1]))
        none = is_object and any(cell is None for cell in given)
        return cls("object", tuple(distinct(column)[0][:-1]) if with_values else (), none)

    def cells(self, column: Any) -> Any:
        """A typed Arrow column as the array that the estimator would have got."""
        if self.dtype.startswith("float"):
            with np.errstate(over="ignore"):
                return column.to_numpy().astype(self.dtype)
        return mapped(as_arrow(column), self._spelled, object)

    def _spelled(self, cell: str | None) -> Any:
        for form in (cell, level_of(cell)):
            if form in self._spellings:
                return self._spellings[form]
        if is_missing(cell) or (self.values and level_of(cell) in GAP_MARKS):
            return None if self.gap_is_none else np.nan
        return cell

    @lazy
    def _spellings(self) -> dict[Any, Any]:
        loose = {level_of(value): value for value in self.values if level_of(value)}
        return loose | {value: value for value in self.values}


@stored("input_form")
@dataclass(frozen=True)
class InputForm:
    """The `library` of a table, "pandas", "polars" or "numpy", and its columns by name."""

    library: str
    columns: dict[str, InputColumn]

    @classmethod
    def of(cls, X: Any, read: dict[str, Any], with_values: bool) -> Self:
        library = "numpy" if not is_frame(X) else "pandas" if hasattr(X, "iloc") else "polars"
        names = X.columns if is_frame(X) else columns_of(np.asarray(X))
        columns = {
            str(name): InputColumn.of(read[name.strip()], with_values)
            if name.strip() in read
            else InputColumn("unread")
            for name in names
        }
        return cls(library, columns)

    def schema(self) -> Schema:
        """The columns that a saved model asks for, or a refusal if one cannot be stored."""
        kinds = {"float32": NUMBER, "float64": NUMBER, "object": TEXT, "category": TEXT}
        read = {name: own for name, own in self.columns.items() if own.dtype != "unread"}
        for name, own in read.items():
            if own.dtype not in kinds or not all(
                isinstance(v, str | int | float) for v in own.values
            ):
                raise CognizanceError(
                    f"Cannot save an estimator that reads the column {name!r}, which holds neither "
                    "numbers nor text. Turn it into those before the pipeline."
                )
        return Schema({name.strip(): kinds[own.dtype] for name, own in read.items()})

    def rebuilt(self, table: Any) -> Any:
        """A typed Arrow table as the frame or array that the estimator takes."""
        nothing = np.full(len(table), np.nan)
        cells = {
            name: nothing if own.dtype == "unread" else own.cells(table[name.strip()])
            for name, own in self.columns.items()
        }
        if self.library == "numpy":
            return np.column_stack(list(cells.values()))
        return self._pandas(cells) if self.library == "pandas" else self._polars(cells)

    def _pandas(self, cells: dict[str, Any]) -> Any:
        with needing("tables"):
            import pandas as pd

        for name, own in self.columns.items():
            if own.dtype == "category":
                codes = pd.Index(own.values).get_indexer(cells[name])
                cells[name] = pd.Categorical.from_codes(codes, own.values)
            elif own.dtype == "object":
                cells[name] = pd.Series(cells[name], dtype=object)
        return pd.DataFrame(cells)

    def _polars(self, cells: dict[str, Any]) -> Any:
        with needing("tables"):
            import polars as pl

        for name, own in self.columns.items():
            if own.dtype in ("category", "object"):
                texts = [None if is_missing(cell) else cell for cell in cells[name]]
                kind = pl.Categorical if own.dtype == "category" else pl.String
                cells[name] = pl.Series(texts, dtype=kind)
        return pl.DataFrame(cells)
