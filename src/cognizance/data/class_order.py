"""Noticing labels that name the classifier's columns in the wrong order."""

import numpy as np

from cognizance.data.dataset import Dataset
from cognizance.errors import CognizanceError

_FEWEST, _MOST = 40, 2000


def check_class_order(rows: Dataset, n_columns: int) -> None:
    """Refuse labels that the classifier gets right far more often under another order."""
    classes, own = rows.classes, np.flatnonzero(rows.index < n_columns)
    some = np.random.default_rng(0).permutation(own)[:_MOST]
    if len(some) < _FEWEST:
        return
    truth, best = rows.index[some], rows.take(some).values(lambda batch: batch.best)
    if (right := float(np.mean(best == truth))) > 0.7:
        return
    from scipy.optimize import linear_sum_assignment

    # Choose the order on one half and judge it on the other, or chance would always find one.
    (columns, column), (labels, label) = (np.unique(x, return_inverse=True) for x in (best, truth))
    counts = np.zeros((len(columns), len(labels)))
    np.add.at(counts, (column[::2], label[::2]), 1)
    chosen, renamed = linear_sum_assignment(counts, maximize=True), np.full(len(columns), -1)
    renamed[chosen[0]] = chosen[1]
    hits = renamed[column] == label
    better = float(hits[1::2].mean())
    if better > max(0.7, right + 0.3) and len(set(label[hits])) > 1:
        row = int(np.argmax(hits & (best != truth)))
        raise CognizanceError(
            f"The classifier agrees with {right:.0%} of the labels, but would with {better:.0%} "
            f"if its columns had other names: column {best[row]} is taken for "
            f"{classes[best[row]]!r}, and looks like {classes[truth[row]]!r}. "
            "Give classes in the order of the classifier's own columns."
        )
