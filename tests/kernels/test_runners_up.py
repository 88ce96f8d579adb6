import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from cognizance.kernels.runners_up import NONE, runners_up
from cognizance.kernels.softmax import summarize


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 15, 16, 17, 64, 300, 40_000]),
    st.sampled_from([-0.9, -3.3, -12.7]),
    st.sampled_from([0, 1, 19]),
)
def test_it_agrees_with_sorting_each_row(seed, width, least, most):
    random = np.random.default_rng(seed)
    logits = np.round(2 * random.standard_normal((6, width), np.float32))  # with many ties
    logits[:, 1::5] = -np.inf
    summary = summarize(logits)
    first = np.where(np.arange(6) % 2, summary.best, random.integers(width, size=6))
    found = runners_up(logits, summary, first, least, most)
    for row, own, listed in zip(log_softmax(logits, 1), first, found, strict=True):
        wanted = [j for j in np.argsort(-row, kind="stable") if j != own and row[j] >= least]
        assert listed.tolist() == (wanted + [NONE] * most)[:most]
