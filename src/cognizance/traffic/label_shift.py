"""How often each class occurs among the traffic's known rows.

A class that has merely become more common must not pass for unknowns. The two differ within the
class: more of the class adds rows everywhere, while unknowns leave its most familiar part alone.

The setting is that of Garg, Balakrishnan and Lipton (2022), "Domain Adaptation under Open Set Label
Shift". Weighting known rows until their guessed classes match the traffic's follows Lipton, Wang
and Smola (2018), "Detecting and Correcting for Label Shift with Black Box Predictors".
"""

import numpy as np

from cognizance.arrays import Index, Matrix, Vector

_CORE, _BULK = 0.25, 0.6  # the most familiar shares of a class, in which its traffic is counted
_PRIOR_ROWS = 20  # a class with fewer known rows mostly borrows its quantiles from all classes
_PRIOR_COVERED, _PRIOR_TRAFFIC = 4, 0.1  # pseudo-counts of known and traffic rows in each class
_EXTRAPOLATION = 3  # a count that falls from bulk to core may fall this many times as far again
_CHANCE_DEVIATIONS = 2  # by which the chi-squared statistic must pass its mean to show a shift
_COUNT_ROUNDS, _WEIGHT_ROUNDS = 20, 30  # of the two fixed-point iterations
_HEAVIEST = 0.04  # the largest share of all weight that one row may have


def known_counts(
    traffic: Vector, traffic_guess: Index, known: Vector, known_guess: Index, n_classes: int
) -> tuple[Vector, bool]:
    """How many known rows the traffic has of each guessed class, and whether that mix has shifted.

    `traffic` and `known` are familiarities.
    """
    sizes = np.bincount(known_guess, minlength=n_classes)
    by_class = np.split(known[np.argsort(known_guess)], np.cumsum(sizes)[:-1])
    trust = sizes / (sizes + _PRIOR_ROWS)

    def count(share: float) -> tuple[Vector, Vector]:
        overall = np.quantile(known, 1 - share)
        own = np.array([np.quantile(one, 1 - share) if len(one) else overall for one in by_class])
        floor = np.minimum(own, overall + trust * (own - overall))
        theirs = np.bincount(traffic_guess, traffic >= floor[traffic_guess], n_classes)
        ours = np.bincount(known_guess, known >= floor[known_guess], n_classes)
        covered = (ours + _PRIOR_COVERED * share) / (sizes + _PRIOR_COVERED)
        return (theirs + _PRIOR_TRAFFIC) / covered, 1 / (theirs + 1) + 1 / (ours + 1)

    (core, variance), (bulk, bulk_variance) = count(_CORE), count(_BULK)
    usual = (sizes + 0.5) / (sizes + 0.5).sum()
    # Where the count still falls from the bulk to the core, unknowns reach into the core too. The
    # class may then have its usual frequency after all.
    slope = np.log(bulk / core) - np.sqrt(np.maximum(variance - bulk_variance, 0))
    least = core * np.exp(-_EXTRAPOLATION * np.maximum(slope, 0))
    counts = core
    for _ in range(_COUNT_ROUNDS):
        counts = np.clip(usual * counts.sum(), least, core)

    expected = usual * counts.sum()
    noise = 1 / (_CORE * (counts + expected) / 2 + 1) + 1 / (_CORE * sizes + 1)
    chi_squared = np.sum((counts - expected) ** 2 / ((counts + expected) / 2) ** 2 / noise)
    chance = n_classes + _CHANCE_DEVIATIONS * np.sqrt(2 * n_classes)
    if chi_squared <= chance:
        return expected, False
    return counts + (expected - counts) * (chance / chi_squared) ** 2, True


def weights_for(counts: Vector, guess: Index, membership: Matrix) -> Vector:
    """A weight for each known row, by its true class, under which the guesses come to `counts`.

    `membership` is one-hot for a labelled row, and the class probabilities for any other.
    """
    mass, factors = membership.sum(0) + 1e-12, np.ones(len(counts))
    for _ in range(_WEIGHT_ROUNDS):
        shortfall = counts / (np.bincount(guess, membership @ factors, len(counts)) + 1e-12)
        factors *= shortfall[guess] @ membership / mass
    weights: Vector = membership @ factors + 1e-9
    # One stray row must not stand for a whole class that the known rows lack.
    weights = np.minimum(weights, _HEAVIEST * weights.sum())
    return np.asarray(weights / weights.mean())
