import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cognizance.traffic.prevalence import TwoSamples


def compared(traffic, known):
    return TwoSamples(traffic, known, np.ones(len(known)), len(traffic))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_the_interval_covers_the_share(share):
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        traffic = rng.normal(size=2000) - 3 * (rng.random(2000) < share)
        found.append(compared(traffic, rng.normal(size=500)).share())
    middle, low, high = np.transpose(found)
    assert np.mean((low <= share) & (share <= high)) >= 0.93
    assert middle.mean() == pytest.approx(share, abs=0.03)


def test_equal_samples_seldom_show_an_excess():
    rng = np.random.default_rng(1)
    excess = [compared(rng.normal(size=500), rng.normal(size=150)).z_score() for _ in range(400)]
    assert 0 < np.mean(np.array(excess) > 2.4) < 0.04


def test_known_rows_that_all_tie():
    traffic = np.r_[np.ones(400), np.zeros(100)]
    assert compared(traffic, np.ones(300)).share().estimate == pytest.approx(0.2, abs=0.01)


scores = st.lists(st.integers(-3, 3).map(float), min_size=30, max_size=80).map(np.array)


@given(scores, scores)
def test_ties_and_extremes_give_ordered_probabilities(traffic, known):
    comparison = compared(traffic, known)
    middle, low, high = comparison.share()
    assert 0 <= low <= middle <= high <= 1
    seen = comparison.curve(middle)(np.linspace(-1e3, 10, 3000))
    assert (np.diff(seen) >= -1e-12).all()
    assert 0 <= seen[0] < 1e-9 < seen[-1] <= 1
