"""The limit on wrong answers, and how sure a row must be to get an answer under it.

Reviewed rows are ranked by a chance of being right that was learnt without them. Answering the
first n is tested with an exact binomial bound, for growing n, until a test fails. A fixed order of
tests needs no allowance for their number (Learn then Test: Angelopoulos and others, arXiv
2110.01052). A first test on a few dozen rows would fail at one unlucky row and end it all, so the
tests start where the chances foretell the most power.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.calibration.chance import Chance, cross_fitted
from cognizance.calibration.cutoff import LOWEST, Calibration, draw_weights
from cognizance.calibration.promise import Promise
from cognizance.data.labels import turns_in_class
from cognizance.kernels.rows import require_shape
from cognizance.modelfile import stored

LIMITS = (
    *(0.001, 0.002, 0.005),
    *(step / 200 for step in range(2, 10)),
    *(step / 100 for step in (*range(5, 30), *range(30, 100, 5))),
)
"""The limits that are tried in place of one that cannot be met."""
TIE = 1e-3
"""Log odds that differ by less may change places from one batch to another."""
_MOST_STARTS = 100
_POWER = 0.8
"""An estimate of further reviews aims to pass the test this often."""
_MOST_GROWTH = 50
"""Needing more than this many times the present reviews counts as out of reach."""


class Bar(NamedTuple):
    """The least log odds that get an answer, and the share of reviewed rows that reach them."""

    least: float
    answered: float

    @property
    def met(self) -> bool:
        return self.least < math.inf


NO_ANSWERS = Bar(math.inf, 0.0)


class _Curve(NamedTuple):
    """For each n, about the n accepted rows that rank first."""

    draws: Index
    rate: Vector
    """The share that are wrong."""
    foretold: Vector
    """The share that their chances expect to be wrong."""


@stored("reviewed_answers")
@dataclass(frozen=True, eq=False)
class ReviewedAnswers:
    """What a model that had not seen them answered to reviewed rows, the surest first.

    Attributes:
        chance: The ranking to serve, which was fitted on all of these rows.
        familiarity: Each row's left-out familiarity.
        wrong: Whether its answer was wrong. Every answer to an unknown row is.
        groups: A number that is the same for rows that count as one draw.
        left_out: Its log odds of being right, under a ranking that was fitted without its group.
        served: Those under `chance`. They turn a share of rows into a bar, and test nothing.
        n_rows: How many rows were reviewed, with those that do not count, such as copies.
    """

    chance: Chance
    familiarity: Vector
    wrong: Mask
    groups: Index
    left_out: Vector
    served: Vector
    n_rows: int

    def __post_init__(self) -> None:
        for values in (self.wrong, self.groups, self.left_out, self.served):
            require_shape(values, len(self.familiarity))

    @classmethod
    def of(
        cls,
        signs: Matrix,
        familiarity: Vector,
        known: Mask,
        right: Mask,
        groups: Index,
        *,
        n_rows: int,
    ) -> Self:
        rows = np.random.default_rng(0).permutation(len(signs))  # so that ties ignore the labels
        # A row that is always unknown has no familiarity to learn from, and is never answered.
        signs = np.maximum(signs, np.min(signs, 0, where=signs > LOWEST, initial=0))
        facts = signs, known, right, draw_weights(groups, np.arange(len(signs)))
        chance, left_out = Chance.fit(*facts), cross_fitted(*facts, groups)
        rows = rows[np.argsort(-left_out[rows], kind="stable")]
        columns: list[Array] = [familiarity, ~right, groups, left_out, chance.log_odds(signs)]
        ranked: list[Any] = [*(values[rows] for values in columns), n_rows]
        return cls(chance, *ranked)

    def bar(self, calibration: Calibration, promise: Promise) -> Bar:
        """The lowest bar that keeps `promise.wrong_answers` among the rows that are accepted."""
        accepted, limit = calibration.accepts(self.familiarity), promise.wrong_answers
        count = int(accepted.sum())
        if limit is not None and count:
            count = _most_answers(self._curve(accepted), limit, promise.confidence)
        served = np.sort(self.served[accepted])[::-1]
        if count == len(served):
            return Bar(-math.inf, count / len(accepted)) if count else NO_ANSWERS
        # Rows that tie are answered together, so the bar rises to a gap, and stands in its middle.
        if not len(gaps := np.flatnonzero(served[:count] - served[1 : count + 1] > TIE)):
            return NO_ANSWERS
        last = int(gaps[-1])
        return Bar(float(served[last : last + 2].mean()), (last + 1) / len(accepted))

    def next_limit(self, calibration: Calibration, promise: Promise) -> tuple[float, Bar] | None:
        """The tightest of the looser `LIMITS` that can be met, with its bar."""
        for limit in (each for each in LIMITS if each > (promise.wrong_answers or 0)):
            if (bar := self.bar(calibration, replace(promise, wrong_answers=limit))).met:
                return limit, bar
        return None

    def further_reviews(self, calibration: Calibration, promise: Promise) -> int | None:
        """About how many more rows like these would meet the limit, or `None` if too many."""
        from scipy.special import ndtri

        accepted, limit = calibration.accepts(self.familiarity), promise.wrong_answers
        assert limit is not None
        curve = self._curve(accepted)
        # The lowest of many measured rates is flattering, and so may the foretold one be.
        rate = np.maximum(curve.rate, curve.foretold)
        draws, rate = curve.draws[rate < limit], rate[rate < limit]
        sure = max(ndtri(promise.confidence or 0.5), 0) * math.sqrt(limit * (1 - limit))
        needed = ((sure + ndtri(_POWER) * np.sqrt(rate * (1 - rate))) / (limit - rate)) ** 2
        fewest, present = Promise(limit, promise.confidence).rows_needed, curve.draws.max(initial=1)
        growth = np.min(np.maximum(needed, fewest) / draws, initial=np.inf)
        if growth > _MOST_GROWTH:
            if present >= fewest:
                return None
            growth = fewest / present  # so few rows say little more than that they are too few
        more = max(growth - 1, 0.25) * self.n_rows
        step = 10 ** max(int(math.log10(more)) - 1, 1)
        return int(math.ceil(more / step) * step)

    def _curve(self, accepted: Mask) -> _Curve:
        from scipy.special import expit

        wrong, groups = self.wrong[accepted], self.groups[accepted]
        counts, turn = np.arange(1, len(wrong) + 1), turns_in_class(groups)
        draws = np.cumsum(turn == 0)
        # A group is one draw, which is as wrong as the share of its answers that are.
        by_group = np.argsort(groups, kind="stable")
        before = np.empty(len(wrong))
        running: Index = np.cumsum(wrong[by_group]) - wrong[by_group]
        before[by_group] = running - running[np.arange(len(wrong)) - turn[by_group]]
        change = (before + wrong) / (turn + 1) - before / np.maximum(turn, 1)
        # Large groups must not hide behind small ones, so the rate over rows counts too.
        rate = np.maximum(np.cumsum(change) / draws, np.cumsum(wrong) / counts)
        foretold = np.cumsum(expit(-self.left_out[accepted])) / counts
        return _Curve(draws, np.minimum(rate, 1), foretold)


def _most_answers(curve: _Curve, limit: float, confidence: float | None) -> int:
    """How many of the first rows can be answered."""
    from scipy.special import bdtr, bdtrin, betainc

    draws, errors = curve.draws, curve.rate * curve.draws
    if confidence is None:
        # As for a conformal rank, the row to come counts as one more mistake.
        within = np.flatnonzero(errors + 1 <= limit * (draws + 1) + 1e-9)
        return int(within[-1]) + 1 if len(within) else 0
    # The best places to start are those where one more mistake has just become allowed.
    allowed = np.unique(np.linspace(0, limit * draws[-1], _MOST_STARTS).astype(int))
    starts = draws.searchsorted(bdtrin(allowed, 1 - confidence, limit) - 1e-9)
    allowed, starts = allowed[starts < len(draws)], starts[starts < len(draws)]
    if not len(starts):
        return 0
    start = starts[np.argmax(bdtr(allowed, draws[starts], curve.foretold[starts]))]
    # This is P(Binomial(draws, limit) <= errors), also for a fraction of an error.
    passes = betainc(draws - errors, errors + 1, 1 - limit)[start:] <= 1 - confidence + 1e-12
    passed = int(np.argmin(np.append(passes, False)))
    return int(start) + passed if passed else 0
