"""Learning by the least structural risk: the empirical risk plus a charge for capacity."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import comb, log, nan, sqrt
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from cognizance.arrays import Array, Index, Matrix
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.learn.base import PenaltyClassifier, all_or_nothing, check_between
from cognizance.learn.empirical import EmpiricalRiskClassifier
from cognizance.risk import empirical_risk

_ALWAYS_FITTED_TERMS = 64
_LARGEST_EXPANSION = 100_000_000


@dataclass(frozen=True)
class Level:
    """One family. If it was not fitted, its `estimator` is None and its risk and bound are NaN."""

    name: str
    vc_dimension: float
    empirical_risk: float
    capacity_term: float
    bound: float
    vacuous: bool
    """The bound is at least the largest penalty, so it says nothing."""
    estimator: Any


def capacity_term(vc_dimension: float, n_rows: int, eta: float, comparisons: int = 1) -> float:
    """Vapnik's sqrt((h (ln(2 l / h) + 1) - ln(eta / 4)) / l), for penalties between 0 and 1.

    The first product is Sauer's bound on the log of the number of ways to label 2 l rows. A
    strategy that makes several `comparisons` on each row labels that many times more items.
    """
    items = max(2 * n_rows * comparisons, vc_dimension)
    return sqrt((vc_dimension * (log(items / vc_dimension) + 1) - log(eta / 4)) / n_rows)


class StructuralRiskClassifier(PenaltyClassifier):
    """Of nested families of strategies, take the one with the least bound on the true risk.

    The bound is the empirical risk plus `capacity_term`, whose numerator is also that of Eq. 7.46
    in "The Elements of Statistical Learning". It holds for the strategy found, whether or not that
    is its family's best. Three extensions only widen it:

    - eta = 1 - `confidence` is divided among the levels.
    - With other penalties than 0 and 1, the root is multiplied by their range, and eta is also
      divided among the steps between their distinct values.
    - With M > 2 decisions and T polynomial terms, h = (M - 1) T, and 2 l is multiplied by the
      M (M - 1) / 2 comparisons between scores, by Sauer's lemma.

    A degree with more than 64 terms is not fitted if it could not win even with no errors. Its risk
    and bound are then NaN.

    Your own families are fitted as they are, and only scored with `penalties`. With more than two
    decisions, give the VC dimension of the sets of examples on which the family's penalty exceeds
    a threshold.

    Args:
        families: Pairs of a classifier and its VC dimension, simplest first. By default,
            polynomials of degree 1 to `max_degree`, each fitted by `EmpiricalRiskClassifier`.
        max_degree: The highest degree of the built-in families.
        confidence: The probability, over independent training rows, that all the bounds hold.
        penalties: W(y, d), classes by decisions. By default each error costs 1.
        other_decisions: Names of the further columns of `penalties`. By default, their numbers.
        time_limit: Seconds for all built-in families together. Your own are not interrupted.

    Attributes:
        levels_: Each family's `Level`, with its risk and bound.
        best_index_, estimator_: The position and the fitted model of the chosen level.
        empirical_risk_, risk_bound_, vacuous_: Those of the chosen level.
    """

    def __init__(
        self,
        families: Sequence[tuple[Any, float]] | None = None,
        *,
        max_degree: int = 3,
        confidence: float = 0.95,
        penalties: ArrayLike | None = None,
        other_decisions: Sequence[Any] | None = None,
        time_limit: float = 10.0,
    ) -> None:
        self.families = families
        self.max_degree = max_degree
        self.confidence = confidence
        self.penalties = penalties
        self.other_decisions = other_decisions
        self.time_limit = time_limit

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_between("confidence", self.confidence, 0, 1)
        check_between("time_limit", self.time_limit, 0, np.inf)
        deadline = time.monotonic() + self.time_limit
        rows, index = self._examples(X, y)
        if self.families is None:
            self.levels_ = self._polynomials(rows, index, deadline)
        else:
            self.levels_ = self._given_families(self.families, rows, index)

        bounds = np.array([level.bound for level in self.levels_])
        tie = 1e-12 * np.ptp(self.penalties_)
        self.best_index_ = int(np.argmax(bounds <= np.nanmin(bounds) + tie))
        best = self.levels_[self.best_index_]
        self.estimator_, self.empirical_risk_ = best.estimator, best.empirical_risk
        self.risk_bound_, self.vacuous_ = best.bound, best.vacuous
        if best.vacuous:
            warnings.warn(
                f"Every bound is vacuous: the least is {best.bound:.3g}, for {best.name}, and no "
                f"penalty exceeds {self.penalties_.max():.3g}. That level was chosen, but "
                "nothing is promised about its risk. Add rows, or use fewer columns.",
                CognizanceWarning,
                stacklevel=3,
            )
        return self

    def decide(self, X: ArrayLike) -> Index:
        """Each row's decision, as a column of `penalties_`."""
        rows = self._queries(X)
        return self._decide(self.estimator_, rows) if len(rows) else np.empty(0, np.intp)

    def decision_function(self, X: ArrayLike) -> Array:
        """The chosen model's scores, or else its log-probabilities: logits for a `Recognizer`."""
        rows = self._queries(X)
        if not len(rows):  # scikit-learn's own steps refuse to work on no rows
            return np.empty(0 if len(self.decisions_) == 2 else (0, len(self.decisions_)))
        if hasattr(self.estimator_, "decision_function"):
            return np.asarray(self.estimator_.decision_function(rows))
        scores = np.log(np.maximum(self.estimator_.predict_proba(rows), 1e-300))
        return np.asarray(scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores)

    def _decide(self, estimator: Any, rows: Matrix) -> Index:
        names, inverse = self.decisions_.tolist(), estimator.predict(rows).tolist()
        column = {name: place for place, name in enumerate(names)}
        if strangers := set(inverse) - set(names):
            raise CognizanceError(
                f"{estimator!r} answers {strangers.pop()!r}, which is neither a class nor one of "
                "other_decisions. Each family must be a classifier."
            )
        return np.array([column[name] for name in inverse], dtype=np.intp)

    def _charge(self, dimension: float, n_rows: int, n_levels: int, comparisons: int = 1) -> float:
        """The bound must hold for every level, and for every step between penalties, at once."""
        n_steps = max(1, len(np.unique(self.penalties_)) - 1)
        eta = (1 - self.confidence) / (n_levels * n_steps)
        return float(np.ptp(self.penalties_)) * capacity_term(dimension, n_rows, eta, comparisons)

    def _level(self, name: str, dimension: float, risk: float, charge: float, model: Any) -> Level:
        least = charge + (self.penalties_.min() if model is None else risk)
        vacuous = bool(least >= self.penalties_.max())
        return Level(name, dimension, risk, charge, risk + charge, vacuous, model)

    def _given_families(
        self, families: Sequence[tuple[Any, float]], rows: Matrix, index: Index
    ) -> list[Level]:
        if not families or not all(
            isinstance(f, tuple | list) and len(f) == 2 and hasattr(f[0], "fit") for f in families
        ):
            raise CognizanceError("families must be a list of (classifier, VC dimension) pairs.")
        for _, dimension in families:
            check_between("A VC dimension", dimension, 0, np.inf)
        if any(first[1] > second[1] for first, second in pairwise(families)):
            raise CognizanceError(
                f"The VC dimensions {[family[1] for family in families]} fall, "
                "so the families are not nested. List them from the simplest to the richest."
            )
        levels = []
        for estimator, dimension in families:
            model = clone(estimator).fit(rows, self.classes_[index])
            risk = empirical_risk(index, self._decide(model, rows), self.penalties_)
            charge = self._charge(dimension, len(rows), len(families))
            levels.append(self._level(repr(estimator), dimension, risk, charge, model))
        return levels

    def _polynomials(self, rows: Matrix, index: Index, deadline: float) -> list[Level]:
        if not isinstance(self.max_degree, Integral) or not 1 <= self.max_degree <= 30:
            raise CognizanceError(f"max_degree must be from 1 to 30; got {self.max_degree!r}.")
        (n_rows, width), n_decisions = rows.shape, len(self.decisions_)
        degrees = range(1, self.max_degree + 1)
        terms = [comb(width + degree, degree) for degree in degrees]
        dimensions = [max(1, n_decisions - 1) * count for count in terms]
        pairs = max(1, comb(n_decisions, 2))
        charges = [self._charge(each, n_rows, len(degrees), pairs) for each in dimensions]

        def worth_fitting(place: int, bound: float) -> bool:
            could_win = self.penalties_.min() + charges[place] < bound
            return bool(could_win or terms[place] <= _ALWAYS_FITTED_TERMS)

        levels: list[Level] = []
        least, previous = np.inf, None
        for place, degree in enumerate(degrees):
            model, risk, seconds = None, nan, deadline - time.monotonic()
            if not levels or worth_fitting(place, least):
                if levels and (n_rows * terms[place] > _LARGEST_EXPANSION * min(1, seconds / 10)):
                    warnings.warn(
                        f"Degree {degree} was not fitted: its {n_rows} x {terms[place]} terms "
                        "exceed the time or memory allowed. Raise time_limit, or drop columns.",
                        CognizanceWarning,
                        stacklevel=4,
                    )
                else:
                    # Keep time for later levels that would matter even if this one is perfect.
                    hope = min(least, self.penalties_.min() + charges[place])
                    later = sum(
                        worth_fitting(other, hope) for other in range(place + 1, len(terms))
                    )
                    until = deadline - seconds * later / (later + 1)
                    model = self._polynomial(degree, rows, index, until, previous)
                    previous, risk = model[-1], model[-1].empirical_risk_
                    least = min(least, risk + charges[place])
            levels.append(
                self._level(f"degree {degree}", dimensions[place], risk, charges[place], model)
            )
        return levels

    def _polynomial(
        self, degree: int, rows: Matrix, index: Index, deadline: float, previous: Any
    ) -> Pipeline:
        expansion = make_pipeline(StandardScaler(), PolynomialFeatures(degree, include_bias=False))
        features, start = expansion.fit_transform(rows), None
        if previous is not None:
            # Terms come in order of degree, so the last level's plane is a plane of this one too.
            padding = np.zeros((len(previous.coef_), features.shape[1] - previous.n_features_in_))
            start = np.column_stack([previous.coef_, padding, previous.intercept_])
        plane = EmpiricalRiskClassifier(
            penalties=self.penalties,
            other_decisions=self.other_decisions,
            time_limit=max(deadline - time.monotonic(), 1e-3),
            prove=False,
        ).fit(features, self.classes_[index], start=start)
        return Pipeline([*expansion.steps, ("plane", plane)])
