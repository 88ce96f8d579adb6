"""The rows on which a recognizer is evaluated."""

from typing import Any

from cognizance.api import Recognizer
from cognizance.files import PathLike
from cognizance.tables import ColumnOptions, joined
from cognizance.workflows.rows import read_table, stream


def evaluation_arguments(
    recognizer: Recognizer, test: PathLike, train: PathLike | None, columns: ColumnOptions
) -> dict[str, Any]:
    """The arguments of `evaluate`, with the bad rows of `test` kept for it to count."""
    rows = joined(stream(test, recognizer, columns, "required"))
    arguments = {**rows.data, "labels": rows.labels, "ids": rows.ids, "keep_invalid": True}
    if train:
        rows = read_table(train, recognizer, columns)
        arguments["train"] = {**rows.data, "labels": rows.labels}
    return arguments
