"""The columns that a model reads. Their types are settled once, and later tables are matched."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cognizance.data.dataset import Problems
from cognizance.data.labels import listing, text_of
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored
from cognizance.tabular.cells import as_arrow, columns_of, level_of, numbers_in, texts_in

NUMBER, CATEGORY, TEXT = "number", "category", "text"
"""The types of column. Only a user's own pipeline reads `TEXT`, which is passed on as it is."""
_SHOWN = 40


@stored("schema")
@dataclass(frozen=True)
class Schema:
    """The type of each column, by its name."""

    types: dict[str, str]

    def __post_init__(self) -> None:
        if not self.types or not set(self.types.values()) <= {NUMBER, CATEGORY, TEXT}:
            raise ValueError("the columns are of no known type")

    def spelled_in(self, names: Any) -> list[str]:
        """These columns as a table spells them, whatever their case, or a refusal."""
        loose = {name.strip().casefold(): name for name in names}
        exact = {name.strip(): name for name in names}
        found = {name: exact.get(name, loose.get(name.casefold())) for name in self.types}
        if absent := [name for name, theirs in found.items() if theirs is None]:
            raise CognizanceError(
                f"The model needs the columns {listing(absent)}; the table has "
                f"{listing(list(names)) or 'none'}. Columns are matched by name."
            )
        return [name for name in found.values() if name is not None]

    def typed(self, table: Any) -> tuple[Any, Problems]:
        """These columns as an Arrow table of floats and text, and the rows that are invalid."""
        if isinstance(table, list | tuple) and not table:
            table = dict.fromkeys(self.types, ())
        given = columns_of(table)
        if isinstance(table, np.ndarray) and len(given) != len(self.types):
            raise CognizanceError(f"The table has {len(given)} columns, not {len(self.types)}.")
        columns, problems = [], Problems()
        filled: Any = False
        for (name, kind), theirs in zip(self.types.items(), self.spelled_in(given), strict=True):
            column = as_arrow(given[theirs])
            if pa.types.is_nested(column.type):
                raise CognizanceError(f"The column {name!r} must hold one value a row.")
            if kind == NUMBER:
                values, faults = numbers_in(column)
                for row in () if faults is None else np.flatnonzero(faults).tolist():
                    cell = repr(column[row].as_py())[:_SHOWN]
                    problems.setdefault(row, f"the column {name!r} holds no number: {cell}")
                columns.append(pa.array(values))
                filled = filled | ~np.isnan(values)
            else:
                columns.append(texts_in(column, level_of if kind == CATEGORY else text_of))
                filled = filled | columns[-1].is_valid().to_numpy(zero_copy_only=False)
        empty = dict.fromkeys(np.flatnonzero(~filled).tolist(), "every cell is empty")
        return pa.Table.from_arrays(columns, list(self.types)), empty | problems


def with_texts(table: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """A typed table, with the cells of each column of text as `change` gives them."""
    for at, field in enumerate(table.schema):
        if field.type == pa.string():
            table = table.set_column(at, field, pa.array(change(table[at].to_pylist()), field.type))
    return table


def emptied(table: Any, rows: Any) -> Any:
    """The Arrow table with no value in these rows, so that they are never known."""
    if not rows:
        return table
    marked = np.isin(np.arange(len(table)), list(rows))
    return table.take(pa.array(np.arange(len(table)), mask=marked))
