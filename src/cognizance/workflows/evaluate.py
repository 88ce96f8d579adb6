"""The rows on which a recognizer is evaluated."""

from typing import Any

from cognizance.api import Recognizer
from cognizance.files import PathLike
from cognizance.tables import ColumnOptions, joined
from cognizance.workflows.rows import Account, read_table, stream


def evaluation_arguments(
    recognizer: Recognizer, test: PathLike, train: PathLike | None, columns: ColumnOptions
) -> tuple[dict[str, Any], list[Account]]:
    """The arguments of `evaluate`, with the bad rows of `test` kept for it to count.

    With them comes the account of `train`, if it is given.
    """
    rows = joined(stream(test, recognizer, columns, "required"))
    arguments = {**rows.data, "labels": rows.labels, "ids": rows.ids, "keep_invalid": True}
    if not train:
        return arguments, []
    rows = read_table(train, recognizer, columns)
    arguments["train"] = {**rows.data, "labels": rows.labels}
    return arguments, [Account.of(rows, train, recognizer)]
