from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from cognizance.kernels import int8
from cognizance.kernels.nearest import NearestRows

SHAPES = {
    "plain": lambda rows: rows,
    "offset": lambda rows: rows + 1e4,
    "one wide column": lambda rows: rows * np.r_[1e4, np.ones(rows.shape[1] - 1)],
    "equal sizes": np.sign,
    "grid": np.round,
    "tight clusters": lambda rows: np.sign(rows[:, :1]) * 100 + rows * 1e-2,
    "uneven lengths": lambda rows: rows * np.exp(3 * rows[:, :1]),
}


@pytest.mark.parametrize(
    "products",
    [[], *([product] for product in int8.supported_products())],
    ids=lambda products: products[0].instruction_set if products else "float32",
)
@settings(max_examples=80)
@given(
    st.sampled_from([1, 63, 64, 700, 3000]),
    st.sampled_from([1, 7, 250]),
    st.sampled_from([1, 2, 7, 96, 301]),
    st.sampled_from([1, 2, 20]),
    st.sampled_from(list(SHAPES)),
)
def test_search_equals_brute_force(products, n_rows, n_queries, width, k, shape):
    drawn = np.random.default_rng(n_rows + width).normal(size=(n_rows + n_queries, width))
    rows, queries = np.split(SHAPES[shape](drawn).astype(np.float32), [n_rows])
    k, exact = min(k, n_rows), cdist(queries, rows)
    with mock.patch.object(int8, "supported_products", return_value=products):
        positions, distances = NearestRows(rows).search(queries, k)
    np.testing.assert_allclose(distances, np.sort(exact)[:, :k], 2e-6)
    np.testing.assert_allclose(np.take_along_axis(exact, positions, 1), distances, 2e-6)
    if shape == "grid":
        assert (positions == np.argsort(exact, kind="stable")[:, :k]).all()
