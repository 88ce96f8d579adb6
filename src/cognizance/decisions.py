"""What a recognizer answers."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from cognizance.arrays import Array, Mask, Vector
from cognizance.errors import CognizanceError


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fields:
    """One array per field and one entry per row. A field that does not apply is `None`."""

    def columns(self) -> dict[str, Array]:
        """Give the fields that apply, by name.

        Example:
            >>> list(recognizer.decide(embeddings=sevens).columns())[:2]
            ['known', 'label']
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in values.items() if array is not None}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __repr__(self) -> str:
        with np.printoptions(precision=3, threshold=6, edgeitems=3):
            lines = [f"  {name}={array}," for name, array in self.columns().items()]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])

    def to_records(self) -> list[dict[str, Any]]:
        """Give one dict of plain Python values for each row, with `None` for NaN.

        Example:
            >>> recognizer.decide(embeddings=sevens).to_records()[0]
            {'known': False, 'label': None, ...}
        """
        columns = {name: array.tolist() for name, array in self.columns().items()}
        return [
            {name: None if cell != cell else cell for name, cell in zip(columns, row, strict=True)}
            for row in zip(*columns.values(), strict=True)
        ]

    def to_arrow(self) -> Any:
        """Give the fields as a `pyarrow.Table`.

        Example:
            >>> recognizer.decide(embeddings=sevens).to_arrow().num_rows
            179
        """
        import pyarrow as pa

        return pa.table({name: self._arrow(name, array) for name, array in self.columns().items()})

    def _arrow(self, name: str, array: Array) -> Any:
        return _arrow_column(array.tolist() if array.ndim > 1 else array)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """Give the fields as a pandas frame.

        Example:
            >>> rejected = recognizer.decide(embeddings=traffic).to_pandas().query("not known")
        """
        try:
            return self.to_arrow().to_pandas(integer_object_nulls=True)
        except ImportError as error:
            raise CognizanceError("to_pandas needs pandas: pip install pandas") from error

    def to_polars(self) -> Any:
        """Give the fields as a Polars frame.

        Example:
            >>> rejected = recognizer.decide(embeddings=traffic).to_polars().filter(known=False)
        """
        try:
            import polars
        except ImportError as error:
            raise CognizanceError("to_polars needs Polars: pip install polars") from error
        return polars.from_arrow(self.to_arrow())


def _arrow_column(values: Any) -> Any:
    import pyarrow as pa

    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # text beside numbers; a column has one type
        return pa.array([None if value is None else str(value) for value in values])


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Decisions(Fields):
    """The verdict on each row."""

    id: Array | None = None
    """The `ids` that were passed."""
    known: Mask
    label: Array
    """The class, or `None` when unknown."""
    best_guess: Array
    """The classifier's own class."""
    class_probability: Vector
    """p(best_guess | x, seen)."""
    familiarity: Vector
    """The score. Higher is more familiar."""
    p_value: Vector
    """Conformal rank among held-out known rows; not the probability of being known."""
    known_probability: Vector | None = None
    """p(seen | x), after `update` or `adapt`."""
    truncated: Mask | None = None
    """For texts: whether the text was longer than the encoder reads, so that its end was cut."""
    problem: Array | None = None
    """With `keep_invalid`: why a row is invalid, or `None`. Such a row's numbers are NaN."""

    classes: Array
    """Every class of the recognizer; not a column."""
    explanations: "Explanations | None" = None
    """With `explain=True`: why each row got its verdict; not a column."""

    def columns(self) -> dict[str, Array]:
        others = ("classes", "explanations")
        return {name: array for name, array in super().columns().items() if name not in others}

    def _arrow(self, name: str, array: Array) -> Any:
        import pyarrow as pa

        # A column keeps its type when this batch happens to hold only None in it.
        if name == "problem":
            return pa.array(array, pa.string())
        column = super()._arrow(name, array)
        if name in ("label", "best_guess"):
            return column.cast(_arrow_column(self.classes).type)
        return column


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Explanations(Fields):
    """Why each row got its verdict. The `nearest_` fields are n x k, nearest first."""

    id: Array | None = None
    known: Mask
    objection: Array
    """The part of the score that found a rejected row least familiar; `None` for a known row."""
    nearest_id: Array | None = None
    """The `ids` given to `fit`, or else the training rows' positions."""
    nearest_label: Array | None = None
    nearest_distance: Array | None = None
