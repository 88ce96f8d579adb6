"""Starting a file of reviews, opening one, and making its random sample larger."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.sheet import Sheet, cell_of, unguarded
from cognizance.tables.suffixes import format_of, is_gzipped
from cognizance.workflows.rows import Account, wanted_by
from cognizance.workflows.to_review import FILLED_IN, SPREADSHEETS, Traffic, name_of


def is_spreadsheet(path: Path) -> bool:
    return format_of(path) in SPREADSHEETS and not is_gzipped(path)


def require_spreadsheet(path: Path) -> None:
    if not is_spreadsheet(path):
        raise CognizanceError(f"Reviews are kept in a .csv or .tsv file; got {path}.")


def opened(path: Path, encoding: str | None = None) -> Sheet:
    """An existing file of reviews. Any other file is refused, and so never written to."""
    if (sheet := Sheet.read(path, FILLED_IN, encoding)) is None:
        raise OptionError(
            f"{path} is not a file of reviews: it lacks the columns label and review.",
            "Name a new file for the reviews with {output}.",
            output="reviewed.csv" if path.name != "reviewed.csv" else "reviewed-2.csv",
        )
    return sheet


def random_rows(sheet: Sheet) -> list[int]:
    """The rows that were drawn at random, and not chosen."""
    kinds = sheet.column("sample")
    return [row for row, kind in enumerate(kinds) if kind.strip().casefold() != "chosen"]


def draw(traffic: Traffic, size: int, seed: int) -> Account:
    """Write a new file, with a sample of `size` rows."""
    among = traffic.output.resolve().is_relative_to(traffic.path.resolve())
    if among and wanted_by(traffic.recognizer).raw != "images":
        raise CognizanceError(
            f"In {traffic.path}, the reviews would be read as traffic. Choose another folder."
        )
    table, account = traffic.sample(size, seed)
    traffic.write(table)
    return account


def extend(sheet: Sheet, traffic: Traffic, size: int, seed: int) -> Account:
    """Append the rows that make the file's sample one of `size` rows."""
    table, account = traffic.sample(size, seed)
    drawn = random_rows(sheet)
    if not _starts_with(table, sheet, drawn, name_of("text", traffic.recognizer)):
        raise OptionError(
            f"The sample in {sheet.path} was not drawn from {traffic.path} as it is now, with this "
            "seed. The two together would not be a random sample.",
            "Give the same traffic and {seed}, or start another file with {output}.",
            seed=None,
            output=None,
        )
    records = table.slice(len(drawn)).to_pylist()
    numbers = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    commas = any("," in cell for name in numbers for cell in sheet.column(name))
    names = [name for name in table.column_names if sheet.position(name) is not None]
    cells = {}
    for row, record in enumerate(records, len(sheet.rows)):
        cells[row] = {name: cell_of(record[name]) for name in names}
        if commas:
            cells[row] |= {name: cells[row][name].replace(".", ",") for name in numbers}
    sheet.changed(cells).saved()
    return account


def _starts_with(table: Any, sheet: Sheet, drawn: list[int], text: str) -> bool:
    """Whether the sheet's rows are the first of the table, in any order."""
    start = table.slice(0, len(drawn))
    name = next((name for name in (text, "image") if name in start.column_names), None)
    name = name or start.column_names[-1]
    numbers, cells = sheet.column("row"), sheet.column(name)
    expected = dict(zip(map(str, start["row"].to_pylist()), start[name].to_pylist(), strict=True))
    found = {numbers[row].strip(): cells[row] for row in drawn}
    return found.keys() == expected.keys() and all(_same(found[at], expected[at]) for at in found)


def _same(cell: str, value: Any) -> bool:
    """Whether a cell holds this value, perhaps as a spreadsheet has rounded or spaced it."""
    if isinstance(value, float):
        with suppress(ValueError):
            return bool(np.isclose(float(cell.replace(",", ".")), value, rtol=1e-3, atol=1e-6))
    return cell.split() == unguarded(cell_of(value)).split()
