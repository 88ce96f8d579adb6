"""Loops in the graph, which keep its memory flat however many rows it is given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import spox
import spox.opset.ai.onnx.v18 as op

from cognizance.export.symbols import Tensor


def row_by_row(work: Callable[..., Sequence[Tensor]], *arrays: Tensor) -> list[Tensor]:
    """Each result of `work` on one row of each array at a time, stacked. There must be a row.

    Pass all that is costly as `arrays`: Spox moves into the loop what only `work` reads.
    """
    first = arrays[0]

    def body(*rows: spox.Var) -> list[spox.Var]:
        return [result.var for result in work(*map(first.beside, rows))]

    results = op.scan([each.var for each in arrays], body=body, num_scan_inputs=len(arrays))
    return [first.beside(result) for result in results]


def _length(rows: Tensor) -> Tensor:
    """`len(rows)`."""
    return rows.then(op.shape)[0]


def in_blocks(work: Callable[..., Sequence[Tensor]], most: int, *arrays: Tensor) -> list[Tensor]:
    """Each result of `work` on at most `most` rows of the arrays at a time, joined.

    A loop stacks only results of one shape, so the last block is filled up with its last row.
    Zeros would be slow, since they are equally near to all directions. Only for no rows at all is
    `work` given a row of zeros.
    """
    n_rows = _length(arrays[0])
    n_blocks = _divided_up(np.maximum(n_rows, 1), most)
    size = _divided_up(np.maximum(n_rows, 1), n_blocks)

    def block(rows: Tensor, turn: Tensor) -> Tensor:
        start = turn * size
        some = rows.then(op.slice, start[None], (start + size)[None], [0])
        filled = _lengthened(_lengthened(some, 1, "constant"), size, "edge")
        return _of_width(filled, rows.shape[1:])

    def joined(stack: Tensor) -> Tensor:
        rows = stack.then(op.reshape, [-1, *stack.shape[2:]])
        return _of_width(rows.then(op.slice, [0], n_rows[None], [0]), stack.shape[2:])

    turns = n_blocks.beside(0).then(op.range, n_blocks, 1)
    stacks = row_by_row(lambda turn: work(*(block(rows, turn) for rows in arrays)), turns)
    return list(map(joined, stacks))


def _lengthened(rows: Tensor, least: Tensor, mode: str) -> Tensor:
    ends = np.maximum(least - _length(rows), 0) * np.array([0, 1])
    return rows.beside(op.pad(rows.var, ends.var, axes=op.const([0]), mode=mode))


def _of_width(rows: Tensor, width: tuple[Any, ...]) -> Tensor:
    """State again the width that a slice hides from shape inference. A 0 keeps an axis as it is."""
    return rows.then(op.reshape, [0, *(n if isinstance(n, int) else 0 for n in width)])


def _divided_up(count: Tensor, divisor: Tensor) -> Tensor:
    return (count + divisor - 1).then(op.div, divisor)
