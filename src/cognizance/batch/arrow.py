"""A recognizer as a function from Arrow to Arrow, for engines that bring their own workers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from cognizance.api import Recognizer
from cognizance.errors import CognizanceError
from cognizance.tables import ColumnOptions
from cognizance.workflows.decide import decide_arrow


class ArrowDecider:
    """Arrow in, Arrow out, and picklable: pass it to Spark's `mapInArrow`, for example.

    A `pyarrow.Table` or `RecordBatch` gives a `Table`; an iterator of them gives an iterator of
    `RecordBatch`. The columns are those of the command line, in and out. A bad row is not known,
    and has a `problem`. `settings` are `explain=`, the command line's column options, as in
    `id_column=`, and those of `Recognizer.decide`.
    """

    def __init__(
        self, recognizer: Recognizer, columns: ColumnOptions | None = None, **settings: Any
    ) -> None:
        recognizer.require_cutoff()
        self.recognizer = recognizer
        self.columns = (columns or ColumnOptions()).taking(settings)
        self.settings = settings

    def __call__(self, rows: Any) -> Any:
        if isinstance(rows, pa.Table | pa.RecordBatch):
            return _with_plain_lists(
                decide_arrow(self.recognizer, rows, self.columns, **self.settings)
            )
        if isinstance(rows, Mapping) or hasattr(rows, "shape"):
            raise CognizanceError(
                f"ArrowDecider takes Arrow, and got a {type(rows).__name__}. Convert it with "
                'pyarrow.table, or ask your engine for Arrow (batch_format="pyarrow" in Ray).'
            )
        return self._each(rows)

    def schema(self, given: Any) -> Any:
        """The Arrow schema of the decisions on rows of the schema `given`."""
        return self(given.empty_table()).schema

    def _each(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            yield from self(batch).to_batches()


def _with_plain_lists(table: Any) -> Any:
    """The table without lists of a fixed size, which Spark does not take."""
    fields = [
        field.with_type(pa.list_(field.type.value_type))
        if pa.types.is_fixed_size_list(field.type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))
