"""One sheet of an Excel workbook, with each formula's last computed value."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from cognizance.data.labels import listing, text_of
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.chunks import Chunk, Decoder, chunk_rows
from cognizance.tables.formats.cells import TOP_ROWS, Cells, Header, find_header, table_of


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # they are about styles, not values
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            names, title, above = _header(book, decoder)
            binding, width = decoder.settle(names), len(names)
            rows, size = islice(_rows(book[title]), above, None), chunk_rows(width)
            while True:
                # A sheet does not store the empty cells that end a row, so no row is ragged.
                part = [(row + [""] * width)[:width] for row in islice(rows, size)]
                yield from decoder.chunks(*table_of(part, names, binding), float(len(part) < size))
                if len(part) < size:
                    return
        except CognizanceError:
            raise
        except (LookupError, SyntaxError, TypeError, ValueError) as error:
            raise CognizanceError(f"This is not a whole .xlsx workbook ({error}).") from error


def _header(book: Any, decoder: Decoder) -> Header:
    """The header of the one sheet that has the wanted columns."""
    titles, chosen = [sheet.title for sheet in book.worksheets], decoder.options.sheet
    if chosen is not None and chosen not in titles:
        raise CognizanceError(f"There is no sheet {chosen!r} among {listing(titles, 8)}.")
    headers, refusals = [], []
    for title in titles if chosen is None else [chosen]:
        try:
            headers.append(
                find_header({title: list(islice(_rows(book[title]), TOP_ROWS))}, decoder)
            )
        except CognizanceError as refusal:
            refusals.append(refusal.at(f"Sheet {title!r}"))
    if len(headers) > 1:
        raise OptionError(
            f"The sheets {listing([header.reading for header in headers])} all have the columns.",
            "Choose one, as in {sheet}.",
            sheet=headers[0].reading,
        )
    if not headers:
        raise refusals[0]
    return headers[0]


def _rows(sheet: Any) -> Iterator[Cells]:
    """The rows up to the last that has a value."""
    # Some programs record too small a range, which would cut rows off.
    sheet.reset_dimensions()
    empty = 0
    for values in sheet.iter_rows(values_only=True):
        if any(row := ["" if value is None else text_of(value) for value in values]):
            yield from ([] for _ in range(empty))
            yield row
        empty = 0 if any(row) else empty + 1
