"""The two criteria that learn p(x | y), and then take the decision of least Bayesian risk."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.utils.validation import check_is_fitted

from cognizance.arrays import Array, Index, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.gaussians import moments
from cognizance.kernels.pool import map_blocks, one_blas_thread
from cognizance.learn.ball import smallest_ball
from cognizance.learn.base import PenaltyClassifier, all_or_nothing, check_between, distinct_rows
from cognizance.learn.densities import Densities, Diagonal, Full, Shared
from cognizance.learn.ellipsoid import smallest_ellipsoid
from cognizance.risk import finite_numbers, frequencies, least_risk_decision

_BLOCK_VALUES = 1 << 16


class _GaussianClassifier(PenaltyClassifier):
    covariance: str
    priors: ArrayLike | None
    floor: float
    priors_: Vector
    _densities: Densities

    @property
    def covariances_(self) -> Array:
        """Classes x columns x columns, floor included. Built on each use."""
        check_is_fitted(self)
        return self._densities.covariances()

    def predict_joint_log_proba(self, X: ArrayLike) -> Matrix:
        """log p(x, y), rows by classes. These are the logits for a `Recognizer`."""
        return self._joint(X, relative=False)

    def score_samples(self, X: ArrayLike) -> Vector:
        """log p(x | seen). It is a density, not the probability that x is known."""
        return np.asarray(logsumexp(self.predict_joint_log_proba(X), axis=1))

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """log p(y | x, seen)."""
        return np.asarray(log_softmax(self._joint(X), axis=1))

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """p(y | x, seen)."""
        return np.asarray(softmax(self._joint(X), axis=1))

    def decide(self, X: ArrayLike) -> Index:
        """Each row's decision of least risk, as a column of `penalties_`."""
        if self.penalties is None:
            return np.asarray(self._joint(X).argmax(axis=1))
        return least_risk_decision(self.predict_proba(X), self.penalties_)

    def _joint(self, X: ArrayLike, *, relative: bool = True) -> Matrix:
        rows = self._queries(X)
        densities = self._densities.relative if relative else self._densities.log_densities
        joint = np.empty((len(rows), len(self.classes_)))
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors_)

        def fill(part: slice) -> None:
            np.add(densities(rows[part]), log_priors, out=joint[part])

        step = max(256, _BLOCK_VALUES // rows.shape[1])
        map_blocks(fill, len(rows), step, step // 2)
        return joint

    def _check_settings(self, *covariances: str) -> None:
        check_between("floor", self.floor, 0, np.inf)
        if self.covariance not in covariances:
            raise CognizanceError(
                f"covariance must be one of {', '.join(covariances)}; got {self.covariance!r}."
            )

    def _priors(self, default: Vector) -> Vector:
        if self.priors is None:
            return np.asarray(default / default.sum())
        priors = finite_numbers(self.priors, "priors")
        if priors.shape != default.shape or priors.min() < 0 or not np.isclose(priors.sum(), 1):
            raise CognizanceError(
                f"priors must be {len(default)} probabilities that sum to 1, "
                f"one for each class in sorted order; got {self.priors!r}."
            )
        if priors[default == 0].any():
            raise CognizanceError(
                "A class has a prior, but every row of it has a sample_weight of zero. "
                "Give its rows some weight, or give it a prior of 0."
            )
        return np.asarray(priors / priors.sum())


class MaximumLikelihoodClassifier(_GaussianClassifier):
    """Fit each class the Gaussian under which its examples are likeliest.

    A class with fewer rows than columns, or with rows on a plane, has no finite maximum of the
    likelihood. So, with columns measured in their usual standard deviation within classes, a
    direction whose variance is below 1e-12 (times the class's largest, if that is above 1) gets the
    variance `floor`. `covariances_` includes it.

    Args:
        covariance: "unit", "diagonal", "shared" between classes, or "full".
        priors: p(y) in the order of `classes_`. By default, the classes' frequencies.
        penalties: W(y, d), classes by decisions. By default each error costs 1.
        other_decisions: Names of the further columns of `penalties`. By default, their numbers.
        floor: The variance of a direction in which a class never varies, as a share of the
            columns' usual variance within classes. Other directions keep their estimate.
        shrinkage: Mixes in this share of the columns' variances within classes. 0 is maximum
            likelihood; about 0.1 to 0.5 classifies better when rows are few for the columns.

    Attributes:
        means_, covariances_, priors_: The model of each class.
    """

    def __init__(
        self,
        covariance: Literal["unit", "diagonal", "shared", "full"] = "shared",
        *,
        priors: ArrayLike | None = None,
        penalties: ArrayLike | None = None,
        other_decisions: Sequence[Any] | None = None,
        floor: float = 0.1,
        shrinkage: float = 0.0,
    ) -> None:
        self.covariance = covariance
        self.priors = priors
        self.penalties = penalties
        self.other_decisions = other_decisions
        self.floor = floor
        self.shrinkage = shrinkage

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` is how often each example occurs in the training multi-set."""
        self._check_settings("unit", "diagonal", "shared", "full")
        if not isinstance(self.shrinkage, Real) or not 0 <= self.shrinkage <= 1:
            raise CognizanceError(f"shrinkage must be from 0 to 1; got {self.shrinkage!r}.")
        rows, index = self._examples(X, y)
        weights = None if sample_weight is None else frequencies(sample_weight, len(rows))
        n_classes = len(self.classes_)
        counts = np.bincount(index, weights, n_classes).astype(np.float64)
        self.priors_ = self._priors(counts)

        if self.covariance == "shared":
            pooled = moments(rows, index, n_classes, weights)
            means, scatters = pooled.means, [pooled.within]
        else:
            fits = [
                self._fit_class(rows[own], None if weights is None else weights[own])
                for own in _members(index)
            ]
            means, scatters = np.array([fit[0] for fit in fits]), [fit[1] for fit in fits]
        # A class without weight is never chosen, and must not drag the common origin away.
        means[counts == 0] = np.average(means, axis=0, weights=counts)
        self.means_ = means
        if self.shrinkage:
            target = np.mean(scatters, axis=0)
            target = target if target.ndim == 1 else np.diag(np.diag(target))
            scatters = [each + self.shrinkage * (target - each) for each in scatters]

        match self.covariance:
            case "unit":
                self._densities = Shared(means)
            case "shared":
                self._densities = Shared(means, scatters[0], self.floor)
            case "diagonal":
                self._densities = Diagonal(means, np.array(scatters), self.floor)
            case _:
                self._densities = Full(means, scatters, self.floor)
        return self

    def _fit_class(self, rows: Matrix, weights: Vector | None) -> tuple[Vector, Array]:
        if weights is not None and not weights.any():
            rows, weights = rows[:1], None
        if self.covariance == "full":
            own = moments(rows, np.zeros(len(rows), np.intp), 1, weights)
            return own.means[0], own.within
        # `moments` would spend columns-squared on a matrix of which only the diagonal is wanted.
        share = frequencies(weights, len(rows))
        share = share / share.sum()
        offsets = rows.astype(np.float64)
        mean = share @ offsets
        offsets -= mean
        return mean, share @ np.square(offsets, out=offsets)


class MinimaxClassifier(_GaussianClassifier):
    """Fit each class the Gaussian under which its least likely example is likeliest.

    This is learning from a non-random training set: it matters which examples occur, not how often.

    Args:
        covariance: "unit" centres each class in its smallest enclosing ball. "full" fits its
            smallest enclosing ellipsoid, (x - mean)' covariance^-1 (x - mean) <= columns.
        priors: p(y) in the order of `classes_`. By default, uniform.
        penalties, other_decisions, floor: As for `MaximumLikelihoodClassifier`.

    Attributes:
        means_, covariances_, priors_: The model of each class.
        radii_: With "unit", the radius of each ball.
        support_: For each class, the numbers of the training rows that hold its ball or ellipsoid.
        optimality_gap_: For each class, the most by which another Gaussian could raise the least
            log-likelihood (within the plane of the examples, if they lie on one).
    """

    def __init__(
        self,
        covariance: Literal["unit", "full"] = "unit",
        *,
        priors: ArrayLike | None = None,
        penalties: ArrayLike | None = None,
        other_decisions: Sequence[Any] | None = None,
        floor: float = 0.1,
    ) -> None:
        self.covariance = covariance
        self.priors = priors
        self.penalties = penalties
        self.other_decisions = other_decisions
        self.floor = floor

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._check_settings("unit", "full")
        rows, index = self._examples(X, y)
        self.priors_ = self._priors(np.ones(len(self.classes_)))
        sets = [own[distinct_rows(rows[own])[0]] for own in _members(index)]
        enclose = smallest_ball if self.covariance == "unit" else smallest_ellipsoid
        # NumPy and SciPy each have BLAS threads, which only fight over many small products.
        with one_blas_thread():
            shapes: list[Any] = [enclose(rows[own]) for own in sets]

        self.means_ = np.array([shape.center for shape in shapes])
        self.optimality_gap_ = np.array([shape.gap for shape in shapes])
        self.support_ = [np.sort(own[s.support]) for own, s in zip(sets, shapes, strict=True)]
        if self.covariance == "unit":
            self.radii_ = np.array([shape.radius for shape in shapes])
            self._densities = Shared(self.means_)
        else:
            self.__dict__.pop("radii_", None)
            self._densities = Full(self.means_, [shape.covariance for shape in shapes], self.floor)
        return self


def _members(index: Index) -> list[Index]:
    return np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
