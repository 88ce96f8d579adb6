import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cognizance.kernels import int8

SHAPES = {
    "normal": lambda rows: rows,
    "all equal": np.ones_like,
    "equal sizes": np.sign,
    "first two of each word": lambda rows: np.sign(rows) * (np.arange(rows.shape[1]) % 4 < 2),
    "last two of each word": lambda rows: np.sign(rows) * (np.arange(rows.shape[1]) % 4 >= 2),
    "two columns": lambda rows: np.ones_like(rows) * (np.arange(rows.shape[1]) < 2),
    "tiny": lambda rows: np.sign(rows) * 1e-26,
    "huge": lambda rows: np.sign(rows) * 1e15,
    "zero": np.zeros_like,
}


@pytest.mark.parametrize("product", int8.supported_products(), ids=lambda p: p.instruction_set)
@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=12)
@given(st.integers(1, 600) | st.just(int8.MOST_COLUMNS))
def test_products_of_codes_neither_saturate_nor_overflow(product, shape, width):
    rows = SHAPES[shape](np.random.default_rng(width).normal(size=(int8.PANEL // 2, width)))
    # A row's products with itself and with its opposite are the largest possible.
    codes = product.quantize(np.r_[rows, -rows]).codes
    queries = codes[::9]
    sums = np.empty((len(queries), len(codes)), np.int32)
    int8.multiply(product.pack_queries(queries), *product.pack_references(codes), sums)
    assert (sums == queries.astype(float) @ codes.astype(float).T).all()


@pytest.mark.parametrize("product", [int8.VNNI, int8.AVX2], ids=lambda p: p.instruction_set)
def test_the_stated_error_is_the_true_one_and_is_small(product):
    rows = np.random.default_rng(0).normal(size=(50, 384)).astype(np.float32)
    codes, scales, squares, errors = product.quantize(rows)
    rounded = codes * scales[:, None].astype(float)
    np.testing.assert_allclose(squares, np.square(rounded).sum(1), 1e-5)
    np.testing.assert_allclose(errors, np.linalg.norm(rows - rounded, axis=1), 1e-4)
    assert (errors < 0.025 * np.linalg.norm(rows, axis=1)).all()
