"""Rows of text cells, as in CSV and spreadsheets: finding the header, and reading the rest."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from cognizance.data.dataset import Problems
from cognizance.errors import CognizanceError, OptionError
from cognizance.tables.binding import Binding
from cognizance.tables.chunks import Decoder

TOP_ROWS = 50
"""The header is among this many rows."""
_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_SHORTEST_SPECTRUM = 8

Cells = list[str]


class Header(NamedTuple):
    """The column names, the reading that gave them, and how many rows precede the data."""

    names: Cells
    reading: str
    n_rows: int


def find_header(readings: Mapping[str, Sequence[Cells]], decoder: Decoder) -> Header:
    """The row that holds the most wanted columns, among those with only a title above them.

    `readings` has the top rows as each separator splits them, with the usual separator last.
    """
    candidates = [
        (Header(rows[at], reading, at + 1), fewest)
        for reading, rows in reversed(list(readings.items()))
        for at, fewest in _possible_headers(rows).items()
    ]
    if not candidates:
        raise CognizanceError("The file is empty.")
    if decoder.options.header:
        return _given_header(decoder.options.header, readings)

    # The likeliest come first, to win ties and to be the one that a refusal speaks of.
    candidates.sort(key=lambda pair: _unlikeliness(pair[0]))
    bound, refusals = [], []
    for candidate, fewest in candidates:
        try:
            binding = decoder.bind(candidate.names)
        except CognizanceError as refusal:
            refusals.append(refusal)
        else:
            if len(binding.columns) >= fewest and not _are_measurements(binding.number_columns):
                bound.append((len(binding.columns), candidate))
    if bound:
        return max(bound, key=lambda pair: pair[0])[1]

    numbers = [cell.strip() for cell in candidates[0][0].names if _NUMBER.fullmatch(cell)]
    if refusals and numbers == [str(at) for at in range(len(numbers))]:  # none, or pandas' names
        if not isinstance(first := refusals[0], OptionError):
            raise first
        advice = f"{first.advice} A file with no header needs {{header}}."
        raise OptionError(first.cause, advice, **first.options, header=None)
    if remembered := decoder.wanted.remembered.get("header"):
        return _given_header(remembered, readings)
    raise OptionError(
        "The header is missing: the first row holds numbers, where column names belong.",
        "Add one, or name the columns in order, as in {header}; * stands for as many as are left.",
        header="label,embedding_*",
    )


def _width(row: Cells) -> int:
    """The number of cells up to the last that is filled."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _unlikeliness(header: Header) -> tuple[bool, int, int]:
    return _width(header.names) < 2, header.n_rows, -len(header.names)


def _possible_headers(rows: Sequence[Cells]) -> dict[int, int]:
    """The rows that may have only a title above them, and how many wanted names each must hold."""
    widths = list(map(_width, rows))
    filled = [at for at, width in enumerate(widths) if width]
    wider = [at for at in filled if widths[at] > max(widths[:at], default=0)]
    after_gap = [at for before, at in pairwise(filled) if at > before + 1]
    # Right below a row that is as wide, one name proves nothing: a class may be called "text".
    second = {at: min(widths[at], 2) for at in filled[1:2]}
    return second | dict.fromkeys(wider + after_gap[:1], 1)


def _are_measurements(names: Cells) -> bool:
    """Whether these are a row of data, which a pattern such as `*` would take for names."""
    if not all(map(_NUMBER.fullmatch, names)):
        return False
    values = [float(name.replace(",", ".")) for name in names]
    # The columns of a spectrum are rightly named after its wavelengths.
    ordered = values in (sorted(set(values)), sorted(set(values), reverse=True))
    spectrum = ordered and len(values) >= _SHORTEST_SPECTRUM
    return not spectrum and not all(name.strip().lstrip("-").isdecimal() for name in names)


def _given_header(option: str, readings: Mapping[str, Sequence[Cells]]) -> Header:
    """The user's names, for the first reading that splits most rows."""
    for reading in readings:
        widths = sorted(len(row) for row in readings[reading] if _width(row))
        if (width := widths[len(widths) // 2] if widths else 0) > 1:
            break
    names = [name.strip() for name in option.split(",")]
    for at, name in enumerate(names):
        if name.endswith("*"):
            numbered = [f"{name[:-1]}{number}" for number in range(width - len(names) + 1)]
            return Header(names[:at] + numbered + names[at + 1 :], reading, 0)
    return Header(names, reading, 0)


def table_of(rows: Iterable[Cells], names: Cells, binding: Binding) -> tuple[Any, Problems]:
    """The bound columns as a table of text, and the rows that have too few or too many cells."""
    kept, problems, named = list[Cells](), {}, _width(names)
    for row in rows:
        # Where a table holds numbers alone, a row of empty cells is how NaN is saved, and
        # skipping it would shift every later row.
        if not _width(row) and not len(row) == (len(binding.number_columns) or 1) == named:
            continue
        if is_ragged(row, names):
            problems[len(kept)] = f"the row has {len(row)} cells, but the header has {len(names)}"
        kept.append(row + [""] * (len(names) - len(row)))
    columns = {
        name: pa.array([row[at] or None for row in kept], pa.string())
        for name, at in positions(names, binding).items()
    }
    return pa.table(columns), problems


def is_ragged(row: Cells, names: Cells) -> bool:
    """Whether the row's cells may have shifted. Unnamed columns at the end are optional."""
    named = _width(names)
    return len(row) < named or (len(row) > len(names) and _width(row) > named)


def positions(names: Cells, binding: Binding) -> dict[str, int]:
    """The position of each bound column."""
    position = {name: at for at, name in enumerate(names)}
    return {name: position[name] for name in binding.columns}
