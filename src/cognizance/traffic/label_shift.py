"""How often each class occurs among the traffic's known rows.

A class that has merely become more common must not pass for unknowns. The two differ within the
class: more of the class adds rows everywhere, while unknowns leave its most familiar part alone.
"""

import numpy as np

from cognizance.arrays import Index, Matrix, Vector

_CORE, _BULK = 0.25, 0.6
"""The most familiar shares of a class in which its traffic is counted."""
_HEAVIEST = 0.04
_PRIOR_ROWS = 20
"""A class with fewer known rows than this mostly borrows its limit from all classes."""


def known_counts(
    traffic: Vector, traffic_guess: Index, known: Vector, known_guess: Index, n_classes: int
) -> tuple[Vector, bool]:
    """Known traffic rows for each guessed class, from familiarity; and whether they shifted."""
    sizes = np.bincount(known_guess, minlength=n_classes)
    by_class = np.split(known[np.argsort(known_guess)], np.cumsum(sizes)[:-1])
    trust = sizes / (sizes + _PRIOR_ROWS)

    def count(share: float) -> tuple[Vector, Vector]:
        overall = np.quantile(known, 1 - share)
        own = np.array([np.quantile(one, 1 - share) if len(one) else overall for one in by_class])
        floor = np.minimum(own, overall + trust * (own - overall))
        theirs = np.bincount(traffic_guess, traffic >= floor[traffic_guess], n_classes)
        ours = np.bincount(known_guess, known >= floor[known_guess], n_classes)
        covered = (ours + 4 * share) / (sizes + 4)
        return (theirs + 0.1) / covered, 1 / (theirs + 1) + 1 / (ours + 1)

    (core, variance), (bulk, bulk_variance) = count(_CORE), count(_BULK)
    usual = (sizes + 0.5) / (sizes + 0.5).sum()
    # Where the count still falls from the bulk to the core, unknowns reach into the core too. The
    # class may then have its usual frequency after all.
    slope = np.log(bulk / core) - np.sqrt(np.maximum(variance - bulk_variance, 0))
    least = core * np.exp(-3 * np.maximum(slope, 0))
    counts = core
    for _ in range(20):
        counts = np.clip(usual * counts.sum(), least, core)

    expected = usual * counts.sum()
    noise = 1 / (_CORE * (counts + expected) / 2 + 1) + 1 / (_CORE * sizes + 1)
    found = np.sum((counts - expected) ** 2 / ((counts + expected) / 2) ** 2 / noise)
    chance = n_classes + 2 * np.sqrt(2 * n_classes)
    if found <= chance:
        return expected, False
    return counts + (expected - counts) * (chance / found) ** 2, True


def weights_for(counts: Vector, guess: Index, membership: Matrix) -> Vector:
    """A weight for each known row, by its true class, under which the guesses come to `counts`.

    `membership` is one-hot for a labelled row, and the class probabilities for any other.
    """
    mass, factors = membership.sum(0) + 1e-12, np.ones(len(counts))
    for _ in range(30):
        short = counts / (np.bincount(guess, membership @ factors, len(counts)) + 1e-12)
        factors *= short[guess] @ membership / mass
    weights: Vector = membership @ factors + 1e-9
    # One stray row must not stand for a whole class that the known rows lack.
    weights = np.minimum(weights, _HEAVIEST * weights.sum())
    return np.asarray(weights / weights.mean())
