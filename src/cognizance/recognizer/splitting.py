"""Setting calibration rows aside, for the interfaces that do so by themselves."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.calibration import Promise
from cognizance.data.labels import UNKNOWN, cells, distinct_labels, positions_of, turns_in_class
from cognizance.errors import CognizanceError

_MOST = 20_000
_FOR_THE_SCORER = 20


def split(labels: Any, promise: Promise, share: float = 0.2, rows: Any = None) -> tuple[Mask, Mask]:
    """Which known rows to train on, and which to calibrate on: a fixed random draw.

    It holds out `share` of them, or more where the promise needs more, and leaves every class a
    training row. Copies of a held-out row among `rows` are used for neither: after oversampling
    they would make it look more familiar than any fresh row.
    """
    labels = cells(labels, "labels")
    classes = [label for label in distinct_labels(labels) if label != UNKNOWN]
    index = positions_of(labels, classes)
    known = index != UNKNOWN
    needed = promise.rows_needed * (len(classes) if promise.per_class else 1) + _FOR_THE_SCORER
    own = np.arange(len(index))
    # Data with only a few distinct rows is discrete, and fresh rows will repeat them too.
    for group in [own] if rows is None else [_first_equal(rows), own]:
        # A row that is a large share of the input will come again, so it stays in training.
        rare = np.bincount(group)[group] <= max(10, len(index) // 200)
        order = np.random.default_rng(0).permutation(np.flatnonzero(known & rare & (group == own)))
        turns = turns_in_class(index[order])
        first = (turns <= promise.rows_needed) & promise.per_class
        order = np.concatenate([order[(turns > 0) & first], order[(turns > 0) & ~first]])
        wanted = max(min(round(share * len(turns)), max(_MOST, 2 * needed)), needed)
        if len(order) >= wanted:
            return known & ~np.isin(group, order[:wanted]), np.isin(own, order[:wanted])
    raise CognizanceError(
        f"Promising {promise} takes {wanted} calibration rows besides the training rows; "
        f"there are {known.sum()} labelled rows in all. Add rows, or raise false_rejection."
    )


def _first_equal(rows: Any) -> Index:
    """For each row of an array, a frame, a sparse matrix or a list: the first that equals it."""
    keys: Iterable[Hashable]
    if hasattr(rows, "tocsr"):
        rows = rows.tocsr()
        parts = map(slice, rows.indptr[:-1], rows.indptr[1:])
        keys = ((rows.indices[part].tobytes(), rows.data[part].tobytes()) for part in parts)
    else:
        keys = map(_key, rows if isinstance(rows, list | tuple) else np.asarray(rows))
    firsts: dict[int, int] = {}
    return np.array([firsts.setdefault(hash(key), at) for at, key in enumerate(keys)], np.intp)


def _key(row: Any) -> Hashable:
    if isinstance(row, np.ndarray):
        return repr(row.tolist()) if row.dtype == object else row.tobytes()
    return row if isinstance(row, bytes) else repr(row)
