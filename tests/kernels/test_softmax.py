import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from cognizance.data import Batch

WIDTHS = [2, 10, 47, 48, 129, 1000]


@given(
    st.sampled_from(WIDTHS),
    st.sampled_from([1, 191, 400]),
    st.sampled_from([1e-3, 1, 30, 1e4]),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
)
def test_summary_agrees_with_scipy(width, n_rows, scale, kind, tied):
    logits = np.random.default_rng(width).normal(size=(n_rows, width)) * scale
    logits = (np.round(logits) if tied else logits).astype(kind)
    batch, exact = Batch(logits=logits), logits.astype(float)
    assert (batch.best == exact.argmax(1)).all()
    np.testing.assert_allclose(batch.log_sum_exp, logsumexp(exact, 1), 0, 2e-6)
    ordered = np.sort(exact)
    margin = ordered[:, -1] - logsumexp(ordered[:, :-1], 1)
    np.testing.assert_allclose(batch.margin, margin, 2e-7, 2e-6)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_any_column_spoils_its_row_and_no_other(width, value):
    logits = np.ones((2 * width, width), np.float32)
    logits[2 * np.arange(width), np.arange(width)] = value
    assert np.isfinite(Batch(logits=logits).top_logit).tolist() == [False, True] * width
