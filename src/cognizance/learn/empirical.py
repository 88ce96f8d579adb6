"""Learning by the least empirical risk, counted as real penalties."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import log_softmax

from cognizance.arrays import Array, Index, Matrix
from cognizance.errors import CognizanceError
from cognizance.kernels.pool import one_blas_thread
from cognizance.learn.base import PenaltyClassifier, all_or_nothing, check_between, distinct_rows
from cognizance.learn.planes.conflicts import Conflicts
from cognizance.learn.planes.descent import Descent
from cognizance.learn.planes.search import Search, linear_scores, two_sided
from cognizance.learn.planes.sweep import sweep
from cognizance.risk import empirical_risk, frequencies

_SWEPT_ROWS = 3000
_BOXED_COLUMNS = 6
_PROVABLE_ERRORS = 20


class EmpiricalRiskClassifier(PenaltyClassifier):
    """The hyperplane with the least total penalty on the training rows.

    With more than two decisions, each has a linear score and the largest wins.

    Four methods look for the plane, and for a proof that it is the best:

    - With two decisions and one or two columns, a sweep of all lines, with near ties settled in
      exact fractions. It gives a proof, duplicate and collinear rows included.
    - With two decisions and up to six columns, branch and bound over all hyperplanes. Rows on a
      grid may leave a gap, which the next method tries to close.
    - Up to about 40 columns, HiGHS finds the cheapest rows to give up so as to break every known
      conflict, and each conflict is confirmed in integers.
    - At any size, descent on a smoothed count, then exact line searches. On wide rows the bound
      counts only equal rows with different labels.

    With more than two decisions the bound still holds, but in general it can meet the risk only if
    all wrong decisions on a row cost the same.

    The bound is about the numbers as stored. Rows such as 0.1, 0.2, 0.3 that are collinear on paper
    are not quite so in binary. The classifier never relies on so thin a margin, so a small gap may
    remain. Multiply such columns up to integers to close it.

    `time_limit` cannot cut short a few passes over the rows, or the compiling of the branch and
    bound, which happens once for each installation.

    Args:
        penalties: W(y, d), classes by decisions. By default each error costs 1.
        other_decisions: Names of the further columns of `penalties`. By default, their numbers.
        time_limit: Seconds for the whole fit. It ends sooner once the plane is proved optimal, or
            once neither the plane nor the bound is likely to improve.
        prove: False skips the exact methods that can take up the whole time limit.
        random_state: Seeds the search. A fit that ends before its time limit is repeatable.

    Attributes:
        coef_, intercept_: One row for two decisions, where a positive score means the second;
            otherwise one row for each decision.
        empirical_risk_: The mean penalty of `predict` on the training rows.
        risk_lower_bound_: No linear strategy has a smaller mean penalty on those rows.
        optimal_: Whether the two meet, to within 1e-5 of the cheapest single error.
        start_risk_: The mean penalty of the logistic regression that the search began with, or of
            `start` or a constant decision if that was better.
    """

    def __init__(
        self,
        *,
        penalties: ArrayLike | None = None,
        other_decisions: Sequence[Any] | None = None,
        time_limit: float = 10.0,
        prove: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.penalties = penalties
        self.other_decisions = other_decisions
        self.time_limit = time_limit
        self.prove = prove
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        start: ArrayLike | None = None,
    ) -> Self:
        """`start` is a plane to beat: rows like those of `coef_`, each with its intercept last."""
        started = time.monotonic()
        check_between("time_limit", self.time_limit, 0, np.inf)
        rows, index = self._examples(X, y)
        weights = frequencies(sample_weight, len(rows))
        if len(self.decisions_) < 2:
            raise CognizanceError(
                "y has 1 class, so there is nothing to separate. Give two or more."
            )

        # Equal rows get the same decision from any plane, so they are one row with summed costs.
        first, inverse = distinct_rows(rows)
        counts = csr_array((weights, (inverse, index)), (len(first), len(self.classes_)))
        used = np.flatnonzero(counts.sum(axis=1))
        counts, table = counts[used], self.penalties_
        regrets = counts @ (table - table.min(axis=1, keepdims=True))
        unavoidable = regrets.min(axis=1, keepdims=True)
        regrets -= unavoidable
        floor = unavoidable.sum() + counts.sum(axis=0) @ table.min(axis=1)

        search = Search(rows[first[used]], regrets, started + self.time_limit)
        if start is not None:
            search.offer(self._start_plane(start))
        gains = counts @ (table.max(axis=1, keepdims=True) - table)
        # NumPy and SciPy each have BLAS threads, which only fight over many small products.
        with one_blas_thread():
            start_regret = self._run(search, gains)

        plane = search.plane * _likeliest_scale(search, gains)
        plane = plane[:, 1:] if len(self.decisions_) == 2 else plane
        self.coef_, self.intercept_ = plane[:-1].T.copy(), plane[-1].copy()
        self.empirical_risk_ = empirical_risk(index, self._decide(rows), table, weights)
        self.optimal_ = search.proved
        above_bound, below_start = search.upper - search.lower, start_regret - search.upper
        bound = min(float((floor + search.lower) / weights.sum()), self.empirical_risk_)
        self.risk_lower_bound_ = bound if above_bound else self.empirical_risk_
        self.start_risk_ = self.empirical_risk_ + float(below_start / weights.sum())
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Linear scores, one column for each decision or a single one for two.

        These are the logits for a `Recognizer`.
        """
        return self._scores(self._queries(X))

    def decide(self, X: ArrayLike) -> Index:
        """Each row's decision, as a column of `penalties_`."""
        return self._decide(self._queries(X))

    def _scores(self, rows: Matrix) -> Array:
        scores = linear_scores(rows, np.vstack([self.coef_.T, self.intercept_]))
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def _decide(self, rows: Matrix) -> Index:
        scores = self._scores(rows)
        return np.asarray(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), dtype=np.intp)

    def _start_plane(self, start: ArrayLike) -> Matrix:
        given, n_decisions = np.array(start, dtype=np.float64, ndmin=2), len(self.decisions_)
        shape = (1 if n_decisions == 2 else n_decisions, self.n_features_in_ + 1)
        if given.shape != shape or not np.isfinite(given).all():
            raise CognizanceError(
                f"start must be finite numbers of shape {shape}, and has shape {given.shape}. "
                "Give np.column_stack([coef_, intercept_]) of a linear model."
            )
        return two_sided(given[0]) if n_decisions == 2 else given.T

    def _run(self, search: Search, gains: Matrix) -> float:
        """Apply the methods that suit the problem; return the regret that they started from."""
        if search.proved:
            return search.upper
        rng = np.random.default_rng(self.random_state)
        descent = Descent(search, gains, rng)
        descent.start()
        start_regret = search.upper

        n_rows, width = search.rows.shape
        two = search.regrets.shape[1] == 2
        swept = two and (width == 1 or (width == 2 and n_rows <= _SWEPT_ROWS))
        if swept and not search.proved:
            sweep(search)
        else:
            descent.improve(patience=4)
        if self.prove and not swept:
            if two and width <= _BOXED_COLUMNS and search.open:
                from cognizance.learn.planes.boxes import branch_and_bound

                branch_and_bound(search, 0.7 * search.seconds_left)
            if two and width == 2 and search.open:
                sweep(search)
            elif search.open and Conflicts.affordable(search):
                conflicts = Conflicts(search)
                conflicts.pack(0.25 * search.seconds_left)
                if (
                    search.open
                    and np.count_nonzero(search.charges(search.plane)) <= _PROVABLE_ERRORS
                ):
                    conflicts.prove(rng)
            descent.improve(patience=12)
        if (search.upper < start_regret or width <= _BOXED_COLUMNS) and Conflicts.affordable(
            search
        ):
            Conflicts(search).widen_margin()
        return start_regret


def _likeliest_scale(search: Search, gains: Matrix) -> float:
    """The factor that makes the scores most like logits: a power of 2, so no decision changes."""
    every = 1 + gains.size // 50_000
    scores, targets = linear_scores(search.rows[::every], search.plane), gains[::every]
    # One imagined error among all rows keeps the scale finite when there is no real one.
    targets = targets + targets.mean() / len(targets)
    scales = 2.0 ** (np.arange(-2, 9) - np.frexp(np.median(scores.std(axis=1)))[1])
    losses = [-(targets * log_softmax(scores * scale, axis=1)).sum() for scale in scales]
    return float(scales[np.argmin(losses)])
