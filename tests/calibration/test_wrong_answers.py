"""Rows have one sign, from which their true chance of being wrong follows."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binom

from cognizance.calibration import Calibration, Promise
from cognizance.calibration.chance import Chance, cross_fitted
from cognizance.calibration.wrong_answers import ReviewedAnswers

ACCEPT_ALL = Calibration(np.zeros(1), None, 0.0, cutoff=-1.0)
FIVE = Promise(wrong_answers=0.05)


def ranked(wrong, foretold, groups=None):
    """Rows in this order, which a ranking gave these chances of being wrong."""
    n = len(wrong)
    log_odds = -logit(np.broadcast_to(foretold, n))
    groups = np.arange(n) if groups is None else groups
    return ReviewedAnswers(
        None, np.zeros(n), np.array(wrong, bool), groups, log_odds, -np.arange(n), n
    )


def answers(reviewed, promise=FIVE):
    return int(np.sum(reviewed.served >= reviewed.bar(ACCEPT_ALL, promise).least))


def test_45_right_answers_are_the_fewest_that_show_5_percent():
    assert 0.95**45 < 0.1 < 0.95**44
    assert [answers(ranked([0] * n, 0.01)) for n in (44, 45)] == [0, 45]
    assert 1 <= ranked([0] * 44, 0.01).further_reviews(ACCEPT_ALL, FIVE) <= 100


def test_an_early_mistake_does_not_end_the_tests_and_a_failed_test_does():
    wrong = np.r_[1, [0] * 299, [1] * 30, [0] * 2000]
    foretold = np.r_[[0.005] * 300, [0.9] * 2030]
    passing = [n for n in range(300, 330) if binom.cdf(wrong[:n].sum(), n, 0.05) <= 0.1]
    assert answers(ranked(wrong, foretold)) == passing[-1]


def test_on_average_the_row_to_come_counts_as_a_mistake():
    promise = Promise(confidence=None, wrong_answers=0.05)
    assert [answers(ranked([0] * n + [1] * 9, 0.01), promise) for n in (18, 19, 38)] == [0, 19, 39]


@pytest.mark.parametrize(
    ("low", "high"), [(0.0, 0.3), (0.03, 0.08), (0.052, 0.052)], ids=["steep", "gentle", "flat"]
)
def test_the_limit_is_exceeded_in_no_more_draws_than_the_confidence_allows(low, high):
    random, risk = np.random.default_rng(0), np.linspace(low, high, 500)
    counts = np.array(
        [answers(ranked(random.random(500) < risk, risk.clip(1e-3))) for _ in range(400)]
    )
    true_rates = np.r_[0, np.cumsum(risk) / np.arange(1, 501)][counts]
    assert np.sum(true_rates > 0.05) <= binom.ppf(0.99, 400, 0.1)
    assert counts.any()


def test_a_group_is_one_draw_and_a_large_wrong_one_cannot_hide():
    assert answers(ranked([0] * 440, 0.01, np.arange(440) % 44)) == 0
    assert answers(ranked([0] * 450, 0.01, np.arange(450) % 45)) == 450
    wrong, groups = [1] * 40 + [0] * 300, np.r_[[0] * 40, 1:301]
    assert answers(ranked(wrong, 0.01, groups)) == 0


@given(st.integers(0, 10**6))
def test_the_rate_of_groups_is_the_mean_of_their_own_rates(seed):
    random = np.random.default_rng(seed)
    wrong, groups = random.random(40) < 0.3, random.integers(9, size=40) ** 2 // 9
    curve = ranked(wrong, 0.1, groups)._curve(np.ones(40, bool))
    for n in (1, 7, 40):
        rates = [wrong[:n][groups[:n] == group].mean() for group in set(groups[:n])]
        assert curve.draws[n - 1] == len(rates)
        assert curve.rate[n - 1] == pytest.approx(max(np.mean(rates), wrong[:n].mean()))


def test_rows_that_tie_are_answered_together_or_not_at_all():
    random = np.random.default_rng(0)
    signs = (np.arange(600) >= 400)[:, None] * -1.0
    right = random.random(600) > np.where(signs[:, 0], 0.4, 0.005)
    reviewed = ReviewedAnswers.of(
        signs, np.zeros(600), np.ones(600, bool), right, np.arange(600), n_rows=600
    )
    least = reviewed.bar(ACCEPT_ALL, FIVE).least
    assert (reviewed.chance.log_odds(np.array([[0.0], [-1.0]])) >= least).tolist() == [True, False]


def test_an_unmet_limit_names_the_next_that_is_met():
    reviewed = ranked(np.arange(300) % 10 == 9, 0.1)
    assert reviewed.bar(ACCEPT_ALL, FIVE).least == math.inf
    assert reviewed.further_reviews(ACCEPT_ALL, FIVE) is None
    assert binom.cdf(30, 300, 0.13) < 0.1 < binom.cdf(30, 300, 0.12)
    assert reviewed.next_limit(ACCEPT_ALL, FIVE)[0] in (0.13, 0.14)


def test_the_further_reviews_that_it_asks_for_mostly_suffice():
    random = np.random.default_rng(0)
    more = ranked(np.arange(100) % 33 == 16, 0.03).further_reviews(ACCEPT_ALL, FIVE)
    met = [answers(ranked(random.random(100 + more) < 0.03, 0.03)) > 0 for _ in range(60)]
    assert 0.55 < np.mean(met) < 0.98


def test_the_chance_is_the_product_of_being_known_and_of_the_right_class():
    random = np.random.default_rng(0)
    signs = random.uniform(-2, 2, (20_000, 2)) * [1, 1e4] + [0, 1e6]
    p_known, p_class = expit(1 + 2e-4 * (signs[:, 1] - 1e6)), expit(2 + signs[:, 0])
    known = random.random(20_000) < p_known
    right = known & (random.random(20_000) < p_class)
    found = expit(Chance.fit(signs, known, right, np.ones(20_000)).log_odds(signs))
    assert np.abs(found - p_known * p_class).max() < 0.05


def test_no_row_is_ranked_by_its_own_groups_labels():
    random = np.random.default_rng(0)
    signs, right, groups = (
        random.normal(size=(200, 3)),
        random.random(200) < 0.7,
        np.arange(200) // 4,
    )
    flipped, known = right ^ (groups == 7), np.ones(200, bool)
    before, after = (cross_fitted(signs, known, r, np.ones(200), groups) for r in (right, flipped))
    assert (before == after)[groups == 7].all()
    assert (before != after).mean() > 0.8
