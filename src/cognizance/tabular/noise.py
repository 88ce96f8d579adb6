"""Telling the columns that are only noise: those that depend on no other, nor on the class."""

from collections.abc import Sequence

import numpy as np

from cognizance.arrays import Index, Mask, Vector

BINS = 6
_LEVEL = 1e-3
"""The chance that a column of noise passes for one that matters."""
_FEWEST_IN_BIN = 5


def quantile_bins(numbers: Vector) -> Index:
    """Bins of about equal size. A value that many rows share has its own, and a gap has -1."""
    seen = numbers[~np.isnan(numbers)]
    edges = np.unique(np.quantile(seen, np.arange(1, BINS) / BINS)) if len(seen) else seen
    ties = [edge for edge in edges if np.mean(seen == edge) > 1 / BINS]
    bins = np.searchsorted(edges, numbers) + np.searchsorted(ties, numbers, "right")
    return np.where(np.isnan(numbers), -1, bins)


def commonest_bins(codes: Index, most: int = BINS) -> Index:
    """A bin for each of the commonest codes, and one for the rest. A negative code gets -1."""
    counts = np.bincount(codes[codes >= 0], minlength=1)
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    return np.where(codes < 0, -1, np.minimum(rank[np.maximum(codes, 0)], most))


def class_of_previous(codes: Index, y: Index) -> Index:
    """The class of the previous row with the same code, or -1.

    It foretells a row's own class if the codes do, however many of them there are.
    """
    order = np.argsort(codes, kind="stable")
    follows = (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)
    result = np.full(len(codes), -1)
    result[order[1:][follows]] = y[order[:-1][follows]]
    return result


def dependent(binned: Sequence[Index], owners: Sequence[int]) -> Mask:
    """Which of these binned columns depend on one of another owner, by Pearson's chi-squared."""
    from scipy.special import chdtrc

    flags, column_of = [], []
    for at, bins in enumerate(binned):
        kept = np.flatnonzero(np.bincount(bins[bins >= 0], minlength=1) >= _FEWEST_IN_BIN)
        flags.append(bins[:, None] == kept)
        column_of += [at] * len(kept)
    ones = np.hstack(flags).astype(np.float32)
    member = (np.array(column_of, int)[:, None] == np.arange(len(binned))).astype(np.float32)
    observed = ones.T @ ones
    # The margins of each pair of columns count the rows that have a bin in both.
    margins = observed @ member
    totals, margin = member.T @ margins, margins[:, column_of]
    expected = margin * margin.T / np.maximum(totals[np.ix_(column_of, column_of)], 1)
    # Without the floor, two rare values that meet by chance would pass for dependence.
    statistic = (
        member.T @ (np.square(observed - expected) / np.maximum(expected, _FEWEST_IN_BIN)) @ member
    )
    free = np.maximum(member.sum(0) - 1, 0)
    chance = chdtrc(np.maximum(np.outer(free, free), 1), statistic.astype(np.float64))
    return np.asarray(((chance < _LEVEL / len(binned)) & np.not_equal.outer(owners, owners)).any(1))
