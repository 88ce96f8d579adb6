"""A first pass over a training table, which settles the columns that later passes read."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.errors import OptionError
from cognizance.files import PathLike
from cognizance.recognizer.fit_table import with_schema
from cognizance.tables import ColumnOptions, blaming
from cognizance.tabular.cells import as_arrow, distinct, mapped, number_of
from cognizance.tabular.encoder import ForestEncoder
from cognizance.workflows.rows import read_table

_WITH_COMMA = re.compile(r"\s*[+\-\N{MINUS SIGN}]?[\d.]*\d(,\d+)+(\.\d+)?([eE][+-]?\d+)?\s*")


def settle_columns(recognizer: Recognizer, path: PathLike, columns: ColumnOptions) -> None:
    """Give a new recognizer the schema of this file."""
    encoder = recognizer.model.encoder or ForestEncoder()
    if not isinstance(encoder, ForestEncoder):
        raise OptionError(
            "A table needs no encoder or classifier.", "Leave out those, or {table}.", table=True
        )
    recognizer.model = replace(recognizer.model, encoder=encoder)
    rows = read_table(path, recognizer, columns, encode=False)
    table = rows.data["table"]
    plain = {name: _without_commas(as_arrow(table[name])) for name in table.column_names}
    with blaming(path):
        recognizer.model = with_schema(recognizer.model, plain, rows.labels)


def _without_commas(column: Any) -> Any:
    """Numbers such as 1,5 in a form that counts as numbers. Their reader settles their value."""
    if column.type != pa.string():
        return column
    words = {cell for cell in distinct(column)[0] if number_of(cell) is None}
    with_comma = set(filter(_WITH_COMMA.fullmatch, words))
    if len(with_comma) <= len(words) / 2:
        return column
    plain = {cell: re.sub("[.,](?=.*[.,])", "", cell).replace(",", ".") for cell in with_comma}
    return pa.array(mapped(column, lambda cell: plain.get(cell, cell), object), pa.string())
