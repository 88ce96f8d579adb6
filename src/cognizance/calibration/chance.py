"""A learnt chance that an answer is right: p(known) times p(right class | known).

Each factor is a logistic model of a few signs, such as the class margin and the familiarity. One
model of both would let a sure class make up for an unfamiliar row.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.kernels.rows import require_shape
from cognizance.lazy import lazy
from cognizance.modelfile import stored

_FOLDS = 10
_EXTREME = 0.01
"""Signs are clipped to the range of all but this share of the rows on each side."""
_LEAST_SPREAD = 0.01
"""Signs vary by about 1. One that hardly varies must not have its rounding blown up."""
_PRIOR_ROWS = 0.5
"""The weight of an imagined typical row of each kind, which keeps a fit to one kind finite."""


@stored("chance")
@dataclass(frozen=True, eq=False)
class Chance:
    """`weights` has a row for each sign, and `weights` and `bias` a column for each factor."""

    lowest: Vector
    highest: Vector
    weights: Matrix
    bias: Vector

    def __post_init__(self) -> None:
        require_shape(self.weights, len(self.lowest), 2)

    @classmethod
    def fit(cls, signs: Matrix, known: Mask, right: Mask, weight: Vector) -> Self:
        lowest, highest = np.quantile(signs, [_EXTREME, 1 - _EXTREME], axis=0)
        signs = np.clip(signs, lowest, highest)
        centre, spread = signs.mean(0), np.maximum(signs.std(0), _LEAST_SPREAD)
        even = (signs - centre) / spread
        fits = _logistic(even, known, weight), _logistic(even[known], right[known], weight[known])
        weights, bias = np.column_stack([fit[:-1] / spread for fit in fits]), np.array(fits)[:, -1]
        return cls(lowest, highest, weights, bias - centre @ weights)

    @lazy
    def steepest(self) -> float:
        """The most that the log odds move if every sign moves by 1."""
        return float(np.abs(self.weights).sum())

    def log_odds(self, signs: Matrix) -> Vector:
        """The log odds that each row's answer is right."""
        against = (
            -self.bias - np.minimum(np.maximum(signs, self.lowest), self.highest) @ self.weights
        )
        unknown, wrong_class = against.T
        # With the odds a and b against the factors, those against their product are a + b + ab.
        either: Vector = np.logaddexp(np.logaddexp(unknown, wrong_class), unknown + wrong_class)
        return -either


def cross_fitted(signs: Matrix, known: Mask, right: Mask, weight: Vector, groups: Index) -> Vector:
    """Each row's log odds under a `Chance` that was fitted without its group."""
    number = np.unique(groups, return_inverse=True)[1]
    fold = np.random.default_rng(0).permutation(number.max() + 1)[number] % _FOLDS
    log_odds = np.zeros(len(signs))
    for left_out in (fold == each for each in np.unique(fold)):
        if not left_out.all():
            others = (values[~left_out] for values in (signs, known, right, weight))
            log_odds[left_out] = Chance.fit(*others).log_odds(signs[left_out])
    return log_odds


def _logistic(signs: Matrix, target: Mask, weight: Vector) -> Vector:
    """The coefficients of a ridged logistic regression, then its intercept."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky").fit(
        np.pad(signs, ((0, 2), (0, 0))),
        np.append(target, [False, True]),
        np.append(weight, [_PRIOR_ROWS] * 2),
    )
    return np.append(model.coef_, model.intercept_)
