"""The building blocks of a graph, against NumPy and SciPy."""

from functools import cache

import numpy as np
import pytest
import spox
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from cognizance.encoders.runtime import onnx_runtime
from cognizance.export import rows
from cognizance.export.building import _built
from cognizance.export.loops import in_blocks
from cognizance.export.symbols import Symbol, Weights, searchsorted


def compiled(formula, *shape):
    weights = Weights()
    x = Symbol(spox.argument(spox.Tensor(np.float64, ("n", *shape))), weights)
    graph = _built({"x": x}, {f"y{at}": y for at, y in enumerate(formula(x))}, weights)
    session = onnx_runtime().InferenceSession(graph.SerializeToString())
    return lambda values: session.run(None, {"x": np.asarray(values, np.float64)})


KNOTS = np.array([-3.0, -1, -1, 0, 0.5, 4, 4, 9])
FORMULAS = {
    "log1p": lambda x: np.log1p(np.abs(x)),
    "logaddexp": lambda x: np.logaddexp(0, x),
    "interp": lambda x: np.interp(x, np.unique(KNOTS), np.unique(KNOTS) ** 2),
    "interp on one point": lambda x: np.interp(x, KNOTS[:1], KNOTS[:1]),
    "where": lambda x: np.where((x > 0) & (x != 4), 2 - x, np.clip(x, -2, 1) / 3),
}


@cache
def compiled_formula(name):
    return compiled(lambda x: [FORMULAS[name](x)])


@pytest.mark.parametrize("name", FORMULAS)
@given(st.lists(st.floats(-1e3, 1e3) | st.sampled_from([*KNOTS, 1e-20, -700]), min_size=1))
def test_a_formula_gives_what_it_gives_on_arrays(name, values):
    expected = FORMULAS[name](np.array(values))
    np.testing.assert_allclose(compiled_formula(name)(values)[0], expected, 1e-12, 1e-300)


@pytest.mark.parametrize("size", range(1, 9))
def test_bisection(size):
    values = np.r_[KNOTS, KNOTS + 0.1, -np.inf, np.inf]
    (found,) = compiled(lambda x: [searchsorted(KNOTS[:size], x)])(values)
    assert found.tolist() == np.searchsorted(KNOTS[:size], values, "right").tolist()


def test_blocks_are_joined_in_order_and_are_never_larger_than_asked():
    def work(block):
        return [2 * block, block[:, 0] * 0 + (block[:, 0] * 0 + 1).sum(0)]

    run = compiled(lambda x: in_blocks(work, 4, x), 2)
    for n_rows in range(14):
        values = np.arange(2 * n_rows).reshape(-1, 2)
        doubled, sizes = run(values)
        np.testing.assert_array_equal(doubled, 2.0 * values, strict=True)
        assert np.all(sizes <= 4)


@pytest.mark.parametrize("most_values", [rows.MOST_VALUES, 1000])
@pytest.mark.parametrize("offset", [0, 1e2, 1e5])
def test_the_search_is_exact_where_float32_products_are_not(offset, most_values, monkeypatch):
    monkeypatch.setattr(rows, "MOST_VALUES", most_values)
    random = np.random.default_rng(0)
    references, points = (
        (random.normal(size=(n, 24)) + offset * random.choice([-1, 1], (n, 1))).astype(np.float32)
        for n in (500, 60)
    )
    references[7], references[9], points[0], points[1] = references[3], 1e12, references[3], 1e6
    positions, distances = compiled(lambda x: rows.nearest(x, references), 24)(points)
    expected = cdist(points, references)
    assert positions.tolist() == expected.argmin(1).tolist()
    np.testing.assert_allclose(distances, expected.min(1), 1e-12)
    positions, distances = compiled(lambda x: rows.neighbors(x, references, 3), 24)(points)
    assert positions.tolist() == expected.argsort(1, "stable")[:, :3].tolist()
    np.testing.assert_allclose(distances, np.sort(expected)[:, :3], 1e-12)
