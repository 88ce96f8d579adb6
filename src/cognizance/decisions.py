"""What a recognizer answers."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.kernels.runners_up import NONE, joined_lists
from cognizance.lazy import lazy

OUTCOMES = ("unknown", "answer", "unsure")
NOT_COLUMNS = ("classes", "explanations", "positions")
MADE_ON_REQUEST = ("outcome", "candidates")
"""The last columns of `Decisions`. Making their Python objects would slow every call down."""
_OUTCOME_ARRAY = np.array(OUTCOMES, object)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fields:
    """One array per field and one entry per row. A field that does not apply is `None`."""

    def columns(self) -> dict[str, Array]:
        """Give the fields that apply, by name.

        Example:
            >>> list(recognizer.decide(embeddings=sevens).columns())[:2]
            ['known', 'label']
        """
        return {name: getattr(self, name) for name in self._names()}

    def _names(self) -> list[str]:
        return [name for name in self.__dataclass_fields__ if getattr(self, name) is not None]

    def __len__(self) -> int:
        return len(getattr(self, self._names()[0]))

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

        return pa.table({name: self._arrow(name) for name in self._names()})

    def _arrow(self, name: str) -> Any:
        array = getattr(self, name)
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


@cache
def _arrow_outcomes() -> Any:
    return _arrow_column(OUTCOMES)


def _arrow_column(values: Any) -> Any:
    import pyarrow as pa

    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # text beside numbers; a column has one type
        return pa.array([None if value is None else str(value) for value in values])


class Positions(NamedTuple):
    """The arrays from which `outcome` and `candidates` are made, once they are asked for."""

    likeliest: Index
    runners_up: Matrix | None
    """The further candidates of each row, with `NONE` in empty places."""
    unsure: Mask | None
    """The known rows that get no answer."""

    def led_by(self, first: Index, known: Mask) -> "Positions":
        """The same lists, with these classes put or moved to their front.

        A limit on wrong answers was tested on the old first classes, so changed rows are unsure.
        """
        if not (moved := first != self.likeliest).any():
            return self
        others = self.likeliest[:, None]
        others = others if self.runners_up is None else np.column_stack([others, self.runners_up])
        others = np.where(others == first[:, None], NONE, others)
        return Positions(
            first, others, None if self.unsure is None else self.unsure | moved & known
        )

    def outcomes(self, known: Mask) -> Array:
        """Each row's position in `OUTCOMES`."""
        codes = known.view(np.int8)
        return codes.copy() if self.unsure is None else codes + self.unsure

    def lists(self, known: Mask) -> tuple[Index, Index]:
        """The candidates of all rows in one array, and where each row's begin and end."""
        return joined_lists(self.likeliest, self.runners_up, known)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Decisions(Fields):
    """The verdict on each row."""

    id: Array | None = None
    """The `ids` that were passed."""
    known: Mask
    label: Array
    """The class, or `None` when the row is unknown or unsure."""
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
    positions: Positions
    """What `outcome` and `candidates` are made from; not a column."""

    @property
    def outcome(self) -> Array:
        """Either "answer", "unsure" or "unknown". No row is unsure without `wrong_answers`."""
        return self._outcome

    @property
    def candidates(self) -> Array:
        """A short list of classes to offer, likeliest first. It is empty for an unknown row."""
        return self._candidates

    @lazy
    def _outcome(self) -> Array:
        return _OUTCOME_ARRAY[self.positions.outcomes(self.known)]

    @lazy
    def _candidates(self) -> Array:
        listed, bounds = self.positions.lists(self.known)
        names = self.classes[listed].tolist()
        lists = (names[start:end] for start, end in pairwise(bounds.tolist()))
        return np.fromiter(lists, object, len(self.known))

    def _names(self) -> list[str]:
        return [name for name in super()._names() if name not in NOT_COLUMNS] + [*MADE_ON_REQUEST]

    def _arrow(self, name: str) -> Any:
        import pyarrow as pa

        if name == "outcome":
            return _arrow_outcomes().take(self.positions.outcomes(self.known))
        if name == "candidates":
            listed, bounds = self.positions.lists(self.known)
            return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), self._named.take(listed))
        # A column keeps its type when this batch happens to hold only None in it.
        if name == "problem":
            return pa.array(self.problem, pa.string())
        column = super()._arrow(name)
        if name in ("label", "best_guess"):
            return column.cast(self._named.type)
        return column

    @lazy
    def _named(self) -> Any:
        return _arrow_column(self.classes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Explanations(Fields):
    """Why each row got its verdict. The `nearest_` fields are n x k, nearest first."""

    id: Array | None = None
    known: Mask
    objection: Array
    """The part of the score that found a rejected row least familiar; `None` for a known row."""
    column: Array | None = None
    """For a table: the column that most sets a rejected row apart from the known rows."""
    reason: Array | None = None
    """For a table: up to three such columns with their values, and those of the nearest rows."""
    nearest_id: Array | None = None
    """The `ids` given to `fit`, or else the training rows' positions."""
    nearest_label: Array | None = None
    nearest_distance: Array | None = None
    nearest_text: Array | None = None
    """With `store_texts`: the training texts themselves."""
