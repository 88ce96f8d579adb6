"""The columns that a recognizer was given at first, to which all later input is matched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cognizance.arrays import Matrix
from cognizance.data.labels import Label, appearance, listing, text_of
from cognizance.data.layers import Widths, names_of
from cognizance.data.numbers import Numbers, natural_order, working_type
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored

CLASS_PREFIX = re.compile(r"^(logit|probability)_", re.IGNORECASE)


@stored("columns")
@dataclass(frozen=True)
class Columns:
    """The width of a matrix, its column names if it had any, and whether float32 holds it."""

    width: int
    names: tuple[str, ...] | None = None
    single: bool = False
    shuffled: bool = False
    """Whether they first came in another order, which leaves that of a plain array in doubt."""
    layers: Widths = ()
    """The inner layers of a network that the columns hold."""

    @classmethod
    def of(cls, given: Numbers, argument: str, classes: Sequence[Label] = ()) -> "Columns":
        names = (
            _in_order(given.columns, classes) if given.columns and given.values.ndim > 1 else None
        )
        single, shuffled = (
            working_type(given.values) is np.float32,
            names not in (None, given.columns),
        )
        return cls(width_of(given, argument), names, single, shuffled, given.layers)

    def match(self, given: Numbers, argument: str, classes: Sequence[Label] = ()) -> Matrix:
        """`given` as a matrix with these columns, in this order."""
        values = given.values
        if given.layers not in ((), self.layers) and (
            self.layers or values.shape[-1] != self.width
        ):
            raise CognizanceError(
                f"{argument} holds the layers {names_of(given.layers)}, but the recognizer was "
                f"made with layers={names_of(self.layers)}. Extract those."
            )
        if values.ndim == 1 and (self.width == 1 or len(values) in (0, self.width)):
            values = values.reshape(-1, self.width)
        if values.ndim != 2:
            raise CognizanceError(
                f"{argument} must be rows x {self.width} columns; got shape {values.shape}."
            )
        if values.shape[1] != self.width:
            raise CognizanceError(
                f"{argument} must have {self.width} columns, as when the recognizer was made; "
                f"got {values.shape[1]}."
                + f" It was made with layers={names_of(self.layers)}."
                * bool(self.layers)
            )
        if given.columns is None and self.shuffled:
            raise CognizanceError(
                f"The {argument} first came as a frame whose columns were out of order, so it is "
                "unclear which order a plain array has. Pass a frame, or start again with the "
                f"columns in the order {listing(self.names or ())}."
            )
        if given.columns in (None, self.names) or len(given.columns or ()) != self.width:
            return values
        assert given.columns is not None
        wanted = self.names or _in_order(given.columns, classes)
        if wanted == given.columns:
            return values
        return values[:, require_names(wanted, given.columns, f"{argument} lacks the columns")]


def positions_by_name(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, ...] | None:
    """Where each wanted name stands. Padding is ignored, and case where that leaves no doubt."""
    for spell in (str, appearance, lambda name: appearance(name).casefold()):
        position = {spell(name): at for at, name in enumerate(names)}
        spelled = list(map(spell, wanted))
        if wanted and len(set(spelled)) == len(spelled) and position.keys() >= set(spelled):
            return tuple(position[name] for name in spelled)
    return None


def require_names(wanted: Sequence[str], names: Sequence[str], complaint: str) -> list[int]:
    """As `positions_by_name` for a frame, or a refusal that starts with `complaint`."""
    if (found := positions_by_name(wanted, names)) is None:
        missing = [name for name in wanted if name not in names]
        raise CognizanceError(
            f"{complaint} {listing(missing)}. A frame is matched by name; pass a plain array to "
            "match by position."
        )
    return list(found)


def width_of(given: Numbers, argument: str) -> int:
    """Columns in a matrix. Flat logits are one column, as from a binary `decision_function`."""
    shape = given.values.shape
    if len(shape) == 1 and argument != "embeddings":
        return 1
    if len(shape) != 2 or not shape[1]:
        raise CognizanceError(f"{argument} must be rows x columns; got shape {shape}.")
    return int(shape[1])


def named_after(columns: Sequence[str], classes: Sequence[Label]) -> tuple[int, ...] | None:
    """Each class's column, if the columns are named after the classes."""
    wanted = [text_of(name) for name in classes]
    for names in (columns, [CLASS_PREFIX.sub("", name) for name in columns]):
        if len(wanted) == len(columns) and (order := positions_by_name(wanted, names)):
            return order
    return None


def _in_order(columns: tuple[str, ...], classes: Sequence[Label]) -> tuple[str, ...]:
    """Columns in the order of the classes that they are named after, or else of their numbers."""
    order = named_after(columns, classes)
    return tuple(columns[at] for at in order) if order else natural_order(columns)
