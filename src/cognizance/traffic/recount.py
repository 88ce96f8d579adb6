"""The share of unknowns in unlabelled traffic, judged by a reviewed sample of earlier traffic.

The traffic's mean probability of "known" lies between those of the sample's known and unknown rows,
in proportion to the share: the adjusted count of Bella and others (2010), "Quantification via
Probability Estimators". The odds of "known" then change as the prior odds do. Both assume that
known rows, and unknown ones, still look as they did.
"""

from dataclasses import replace

import numpy as np

from cognizance.arrays import Vector
from cognizance.data.labels import UNKNOWN
from cognizance.traffic.prevalence import Prevalence
from cognizance.traffic.reviews import ReviewedScore, Reviews

_ERRORS = 2.2  # standard errors to each end of the interval
_SHARES = np.linspace(0, 1, 1001)
_LEAST_SHARE = 0.005  # of either kind of row, so that the odds stay finite


def recount(reviews: Reviews, traffic: Vector) -> tuple[Prevalence, ReviewedScore]:
    """The share among rows of this familiarity, and the score whose probabilities suit it."""
    unknown = reviews.rows.index == UNKNOWN
    as_reviewed = -_log_odds(float(np.mean(unknown)))
    even = replace(reviews.score, shift=-as_reviewed)
    # A row that came several times will come again, and then get the score of a reviewed row.
    repeated = (np.bincount(reviews.unit)[reviews.unit] > 1) & (reviews.counts == "rows")
    sample = even.known_probability(np.where(repeated, reviews.served, reviews.familiarity))
    # One doubtful row more keeps a sample without unknowns from being sure what they look like.
    parts = even.known_probability(traffic), sample[~unknown], np.r_[sample[unknown], 0.25]
    theirs, of_known, of_unknown = (part.mean() for part in parts)
    errors = [(part.var() + 0.25 / len(part)) / len(part) for part in parts]
    gap = np.abs((1 - _SHARES) * of_known + _SHARES * of_unknown - theirs)
    error = np.sqrt(errors[0] + (1 - _SHARES) ** 2 * errors[1] + _SHARES**2 * errors[2])
    share = float(_SHARES[gap.argmin()])
    plausible = _SHARES[gap - gap.min() <= _ERRORS * error]
    found = Prevalence(share, float(plausible.min()), float(plausible.max()))
    return found, replace(even, shift=even.shift - _log_odds(share))


def _log_odds(share: float) -> float:
    share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return float(np.log(share / (1 - share)))
