"""Which cells set a row apart from the nearest known rows, in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cognizance.arrays import Array, Matrix, Vector
from cognizance.data.labels import listing
from cognizance.kernels.nearest import NearestRows
from cognizance.lazy import lazy
from cognizance.tabular.space import UNSEEN, TableSpace

_NEIGHBORS = 5
_MOST_NAMED = 3
_WORTH_NAMING = 0.25
"""A further column is named if it adds this share of what the first adds to the distance."""
_BEYOND_RANGE = 4.0
"""How many times over it counts that a number lies beyond all known ones."""
_BLOCK, _CHARACTERS = 2048, 60
_AMBIGUOUS = "no cell is unusual, but the known rows like this one are of several classes"


@dataclass(frozen=True, eq=False)
class Explainer:
    """Compares rows with the training rows that a space keeps."""

    space: TableSpace

    def __call__(self, table: Any) -> tuple[Array, Array]:
        """For each row of a typed table, the column that is most to blame, and a sentence."""
        columns, reasons = np.full((2, len(table)), None)
        for start in range(0, len(table), _BLOCK):
            part = table.slice(start, _BLOCK)
            values = self.space.values(part)
            count = min(_NEIGHBORS, len(self.space.known))
            nearest = self._index.search(self.space.embed(values), count)[0]
            among_all, beside_first = self._blame(values, nearest)
            for row in range(len(values)):
                # Each cell may suit some neighbour, while none suits them all.
                alone = not among_all[row].any()
                blame = (beside_first if alone else among_all)[row]
                worst = np.argsort(-blame, kind="stable")[:_MOST_NAMED]
                worst = worst[blame[worst] > _WORTH_NAMING * blame[worst[0]]]
                theirs = self.space.known[nearest[row, : 1 if alone else count]]
                clauses = [self._clause(part, row, at, values[row, at], theirs) for at in worst]
                columns[start + row] = self.space.names[worst[0]] if len(worst) else None
                reasons[start + row] = ". ".join(clauses) or _AMBIGUOUS
        return columns, reasons

    def _blame(self, values: Matrix, nearest: Array) -> tuple[Matrix, Matrix]:
        """What each column adds to the squared distance.

        That is to the neighbour that it suits best, and then to the nearest. In the first, a
        number that lies between those of two neighbours adds nothing.
        """
        space, split, gaps = self.space, len(self.space.numbers), np.isnan(values)
        ours, theirs = space.places(values)[:, None], self._places[nearest]
        squares = np.square(ours - theirs)
        for at, points in enumerate(space.level_points, split):
            apart = points[ours[..., at].astype(int)] - points[theirs[..., at].astype(int)]
            squares[..., at] = np.square(apart).sum(-1)
        squares *= ~gaps[:, None]
        squares += 2 * (space.telling_gaps & (gaps[:, None] != np.isnan(space.known[nearest])))
        blame: Matrix = squares.min(1) + gaps * np.square(space.excess_gaps(gaps))[:, None]
        own, others = values[:, None, :split], space.known[nearest][..., :split]
        blame[:, :split] *= ~((others <= own).any(1) & (others >= own).any(1))
        scaled = space.scales(values[:, :split])
        beyond = np.nan_to_num(scaled - np.clip(scaled, *space.ends))
        blame[:, :split] += np.square(_BEYOND_RANGE * beyond)
        return blame, squares[:, 0]

    def _clause(self, table: Any, row: int, at: int, value: float, nearest: Matrix) -> str:
        name, theirs = self.space.names[at], nearest[:, at][~np.isnan(nearest[:, at])]
        if name in self.space.levels:
            own = "empty" if np.isnan(value) else repr(_short(table[name][row].as_py()))
            if value == UNSEEN:
                return f"`{name}` is {own}, which no known row has"
            levels = [self.space.levels[name][int(code)] for code in dict.fromkeys(theirs)]
            usual = listing(list(map(_short, levels)))
        else:
            own, usual = "empty" if np.isnan(value) else _number(value), _range(theirs)
        return f"`{name}` is {own}; the nearest known rows have {usual or 'no value there'}"

    @lazy
    def _places(self) -> Matrix:
        return self.space.places(self.space.known)

    @lazy
    def _index(self) -> NearestRows:
        return NearestRows(self.space.embed(self.space.known))


def shown_cells(table: Any, row: int) -> list[tuple[str, str]]:
    """The name and the text of each filled cell in one row of a typed table."""
    cells = {name: table[name][row].as_py() for name in table.column_names}
    return [
        (name, _short(cell) if isinstance(cell, str) else _number(cell))
        for name, cell in cells.items()
        if cell is not None and cell == cell
    ]


def _range(values: Vector) -> str:
    ends = (values.min(), values.max()) if len(values) else ()
    return " to ".join(dict.fromkeys(map(_number, ends)))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _short(text: str) -> str:
    return text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…"
