"""Finding rows that are copies or near copies of each other, judged by their numbers alone."""

from collections.abc import Iterator

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data.even_columns import EvenColumns
from cognizance.data.labels import by_class
from cognizance.kernels import jit
from cognizance.kernels.pool import map_blocks
from cognizance.kernels.rows import norms

_CELL_ROWS = 2048
"""Rows are compared with each other in cells of about this many, so that time stays linear."""
_GAP, _GAP_IN_WIDE_ROWS, _WIDE = 2.0, 1.5, 64
"""How many times closer than ordinary neighbours copies are. Distances vary less in wide rows."""
_BY_CHANCE = 1 / 64
"""In D columns, about gap^-D of ordinary rows are that close. Rare copies must stand out more."""
_ROUNDING = 1e-3
"""Rows within this share of the usual distance are copies, whatever the others are like."""
_CHAIN = 3.0
"""A block this many radii across is a chain of ordinary rows in a dense place."""
_TIGHTEST_CLASS = 1 / 8
"""The rows of a real class are at least this many radii apart; closer ones are one row's copies."""
_MORE_THAN_COPIES = 3
"""A real class has over this many times as many rows as other rows have copies."""


def squared_distances_among(points: Matrix) -> Matrix:
    """All pairs, in float64."""
    points = points.astype(np.float64)
    result: Matrix = points @ points.T
    lengths = result.diagonal().copy()
    result *= -2
    result += lengths
    result += lengths[:, None]
    return np.maximum(result, 0, out=result)


def near_copies(
    rows: Matrix, chosen: Index, y: Index, even: EvenColumns, farthest: float = np.inf
) -> tuple[Index, float]:
    """A block number for each `chosen` row, of the classes `y`, and how near copies are.

    Near copies share a block. The distance is in the units of `even`, and at most `farthest`.
    """
    cells = list(_cells(rows, chosen, y, even))

    def search(part: slice) -> list[tuple[Index, float]]:
        return [blocks_of(even(rows[chosen[cell]]), y[cell], farthest) for cell in cells[part]]

    found = [result for part in map_blocks(search, len(cells), 1) for result in part]
    blocks = np.empty(len(chosen), np.intp)
    for cell, (own, _) in zip(cells, found, strict=True):
        blocks[cell] = cell[np.unique(own, return_index=True)[1]][own]
    return np.unique(blocks, return_inverse=True)[1], float(np.median([r for _, r in found]))


def _cells(rows: Matrix, chosen: Index, y: Index, even: EvenColumns) -> Iterator[Index]:
    """Small classes go together. A large one is divided by the nearest of some of its rows."""
    if len(chosen) <= 2 * _CELL_ROWS:
        yield np.arange(len(chosen))
        return
    waiting = chosen[:0]
    for members in by_class(y).values():
        for part in _divided(rows, chosen, members, even):
            if len(waiting) and len(waiting) + len(part) > _CELL_ROWS:
                yield waiting
                waiting = chosen[:0]
            waiting = np.concatenate([waiting, part])
    yield waiting


def _divided(rows: Matrix, chosen: Index, members: Index, even: EvenColumns) -> Iterator[Index]:
    if len(members) <= 2 * _CELL_ROWS:
        yield members
        return
    count = min(2 * len(members) // _CELL_ROWS, 64)
    pivots = even(rows[chosen[np.random.default_rng(0).choice(members, count, replace=False)]])
    halves = norms(pivots) ** 2 / 2
    nearest = np.concatenate(
        [
            np.argmax(even(rows[chosen[block]]) @ pivots.T - halves, 1)
            for block in np.array_split(members, len(members) // _CELL_ROWS)
        ]
    )
    # Rows that are all but equal may share one pivot whichever are drawn.
    nearest = nearest if nearest.min() < nearest.max() else np.arange(len(members)) % 2
    for part in by_class(nearest).values():
        yield from _divided(rows, chosen, members[part], even)


def blocks_of(points: Matrix, y: Index, farthest: float = np.inf) -> tuple[Index, float]:
    """Blocks of near copies and their radius, among points of the classes `y`.

    Every row may have copies, so no fixed distance tells them. The radius is the largest that is
    still far shorter than the longer links between classmates, on the minimum spanning tree.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def within(radius: float) -> Index:
        short = np.flatnonzero(link <= radius)
        graph = coo_array((np.ones(len(short)), (short, parent[short])), squares.shape)
        return np.asarray(connected_components(graph, directed=False)[1], np.intp)

    squares = squared_distances_among(points)
    parent, link = _spanning_tree(squares)
    rounding = _ROUNDING**2 * float(np.median(squares[:: len(squares) // 64 + 1]))
    own = np.sort(link[(y == y[parent]) & (link > rounding)])
    steps = np.arange(max(len(own) - max(len(own) // 20, 10), 0))  # some longer links must remain
    width = points.shape[1]
    if_many = _GAP_IN_WIDE_ROWS if width >= _WIDE else _GAP
    gap = np.where(steps > len(own) / 3, if_many, max(_GAP, _BY_CHANCE ** (-1 / width)))
    limits = own[(steps + 1 + len(own)) // 2] / gap**2
    radius = min(float(limits[own[steps] < limits].max(initial=rounding)), farthest**2)
    while radius > rounding:
        blocks = within(radius)
        reach = np.max(squares, 1, where=blocks[:, None] == blocks, initial=0)
        if np.mean(reach > _CHAIN**2 * radius) <= 1 / 4:
            for members in _tight_classes(blocks, y, squares, radius):
                blocks[members] = blocks.max() + 1 + blocks_of(points[members], y[members])[0]
            return np.unique(blocks, return_inverse=True)[1], radius**0.5
        radius /= 2
    return within(rounding), rounding**0.5


def _tight_classes(blocks: Index, y: Index, squares: Matrix, radius: float) -> list[Index]:
    """The classes that fell into one block only because others are wider. `radius` is squared.

    Left out whole, such a class would score like an unknown one, and drag the cut-off down.
    """
    whole = [rows for rows in by_class(y).values() if np.ptp(blocks[rows]) == 0]
    if not whole or not len(others := np.delete(blocks, np.concatenate(whole))):
        return []
    usual_copies = np.median(np.bincount(others)[others])
    return [
        rows
        for rows in whole
        if len(rows) > _MORE_THAN_COPIES * usual_copies
        and np.median(squares[np.ix_(rows, rows)]) > _TIGHTEST_CLASS**2 * radius
    ]


@jit
def _spanning_tree(squares: Matrix) -> tuple[Index, Vector]:
    """Each row's parent and its squared distance to it, by Prim's algorithm."""
    n = len(squares)
    parent, link, joined = np.zeros(n, np.intp), np.full(n, np.inf), np.zeros(n, np.bool_)
    at, link[0] = 0, 0.0
    for _ in range(n - 1):
        joined[at], nearest = True, -1
        for row in range(n):
            if not joined[row]:
                if squares[at, row] < link[row]:
                    parent[row], link[row] = at, squares[at, row]
                if nearest < 0 or link[row] < link[nearest]:
                    nearest = row
        at = nearest
    return parent, link
