"""The groups in a file of traffic, and the table in which a person names them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from cognizance.api import Recognizer
from cognizance.errors import CognizanceError
from cognizance.tables import ColumnOptions, blaming
from cognizance.tables.sheet import Sheet
from cognizance.tables.suffixes import format_of
from cognizance.tables.writing import output_format
from cognizance.traffic.discovery import Discovery
from cognizance.workflows.rows import Account, encoded, read_table
from cognizance.workflows.to_review import FILLED_IN, SPREADSHEETS, Traffic, holding


def discover_in_file(
    recognizer: Recognizer,
    path: Path,
    output: Path | None,
    columns: ColumnOptions,
    show: Sequence[str] = (),
    **settings: Any,
) -> tuple[Discovery, Account]:
    """Group the rejected rows, and list them in `output`. `settings` go to `discover`."""
    with ExitStack() as stack:
        if output:
            output_format(output)
            traffic = Traffic(recognizer, path, output, columns, show)
            stack.enter_context(holding(output))
            _refuse_losing_reviews(output)
        whole = read_table(path, recognizer, columns, "ignored", encode=False)
        # Encoding leaves out blank texts, and these ids say which rows remain.
        table = encoded(replace(whole, id_column=pa.array(np.arange(len(whole)))), recognizer, path)
        kept = np.asarray(table.id_column)
        ids = [whole.ids[row] for row in kept] if whole.ids else kept + 1
        found = recognizer.discover(**table.data, ids=ids, **settings)
        if output:
            groups = found.ranked
            rows = np.concatenate([np.zeros(0, np.intp), *(group.rows for group in groups)])
            group = np.repeat(np.arange(len(groups)), [group.size for group in groups])
            evidence = pa.array([each.evidence for each in groups], pa.string()).take(group)
            traffic.write(traffic.chosen(kept[rows], group=group, evidence=evidence))
    return found, Account.of(table, path, recognizer)


def _refuse_losing_reviews(path: Path) -> None:
    """An earlier list of groups is replaced, unless somebody has filled it in."""
    if not path.exists():
        return
    if (form := format_of(path)) in SPREADSHEETS:
        sheet = Sheet.read(path, FILLED_IN, "latin-1")  # which reads any bytes
        cells = [cell for name in FILLED_IN for cell in sheet.column(name)] if sheet else []
    else:
        with blaming(path), pa.OSFile(str(path)) as file:
            read = pyarrow.parquet.read_table if form == "parquet" else pyarrow.json.read_json
            table = read(file) if file.size() else pa.table({})
        filled = FILLED_IN if set(FILLED_IN) <= set(table.column_names) else ()
        cells = [cell for name in filled for cell in table.column(name).to_pylist()]
    if any(cell not in (None, "") for cell in cells):
        raise CognizanceError(f"{path} holds reviews, which would be lost. Choose another path.")
