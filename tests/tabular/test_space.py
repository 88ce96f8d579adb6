from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from cognizance.tabular import noise
from cognizance.tabular.encoder import ForestEncoder
from cognizance.tabular.forest import Forest, grow
from cognizance.tabular.schema import Schema
from cognizance.tabular.space import TableSpace


def space_of(columns, y):
    kinds = {n: "category" if isinstance(c[1], str) else "number" for n, c in columns.items()}
    schema = Schema(kinds)
    space = TableSpace.of(schema, schema.typed(columns)[0], np.unique(y, return_inverse=True)[1])
    return space, lambda rows: space(schema.typed(rows)[0])


def test_noise_hardly_counts_until_it_leaves_its_range(connections):
    (columns, y), random = connections(2000), np.random.default_rng(1)
    columns |= {"hiss": random.random(2000), "shop": random.integers(500, size=2000).astype(str)}
    columns |= {"branch": [f"{label}{random.integers(200)}" for label in y]}
    space, embed = space_of(columns, y)
    assert np.array(space.names)[space.noise].tolist() == ["hiss", "shop"]
    row = {name: cells[1] for name, cells in columns.items()}
    usual, other, wild = embed([row, row | {"hiss": 0.9, "shop": "7"}, row | {"hiss": 3}])
    assert np.linalg.norm(other - usual) < 0.05
    assert np.linalg.norm(wild - usual) == pytest.approx(8, abs=0.1)


def test_skewed_counts_differ_by_their_ratio(connections):
    _, embed = space_of({"bytes": np.exp(np.linspace(0, 20, 500))}, np.zeros(500))
    low, middle, high = embed({"bytes": [1e3, 1e5, 1e7]})[:, 0]
    assert middle - low == pytest.approx(high - middle, rel=0.01)


def test_a_gap_is_filled_from_a_similar_row_and_many_gaps_are_far_away():
    a = np.linspace(0, 1, 200)
    _, embed = space_of({"a": a, "b": a, "c": a, "d": np.where(a > 0.5, "up", "down")}, a > 0.5)
    row = {"a": 0.9, "b": 0.9, "c": 0.9, "d": "up"}
    whole, *holed, bare = embed([row, row | {"b": None}, row | {"d": "NA"}, {"a": 0.9}])
    assert np.abs(holed - whole).max() < 0.02
    assert np.linalg.norm(bare - whole) > 3


def test_a_gap_that_goes_with_a_class_is_kept():
    y, a = np.arange(200) % 2, np.linspace(0, 1, 200)
    space, _ = space_of({"a": a, "b": np.where(y, np.nan, a), "c": np.where(a == 1, np.nan, a)}, y)
    assert space.telling_gaps.tolist() == [False, True, False]


@given(st.lists(st.floats() | st.none(), min_size=2, max_size=30), st.floats())
def test_any_numbers_get_finite_embeddings(known, new):
    _, embed = space_of({"x": known}, np.zeros(len(known)))
    assert np.isfinite(embed({"x": [*known, new]})).all()


def test_dependence_agrees_with_scipy():
    random, verdicts = np.random.default_rng(0), set()
    for share in np.linspace(0, 0.3, 20):
        a = random.integers(4, size=600)
        b = np.where(random.random(600) < share, a, random.integers(4, size=600))
        expected = chi2_contingency(np.histogram2d(a, b, 4)[0]).pvalue < 1e-3 / 2
        assert noise.dependent([a, b], [0, 1]).tolist() == [expected] * 2
        verdicts.add(expected)
    assert len(verdicts) == 2


def test_columns_that_matter_only_jointly_are_not_noise():
    a, b, c = np.random.default_rng(0).normal(size=(3, 400))
    schema = Schema(dict.fromkeys("abcd", "number"))
    table = schema.typed({"a": a, "b": b, "c": c, "d": c})[0]
    encoder = ForestEncoder(schema=schema).trained(table, (a * b > 0).astype(int), 2)
    assert not encoder.space.noise.any()


def test_the_stored_forest_answers_as_scikit_learns():
    random = np.random.default_rng(0)
    rows, y = random.integers(4, size=(200, 5)).astype(np.float32), random.choice([0, 1, 3], 200)
    theirs, columns = grow(rows[:, [0, 2, 4]], y, scored=False), np.array([0, 2, 4])
    ours, new = Forest.of(theirs, columns, 5, 4), 3 * random.random((300, 5), np.float32)
    assert ours(new)[:, [0, 1, 3]] == pytest.approx(theirs.predict_proba(new[:, columns]), abs=1e-6)
    for name, value in (("target", 0), ("target", 10**8), ("feature", 5), ("roots", -1)):
        edited = getattr(ours, name).copy()
        edited[0] = value
        with pytest.raises(ValueError, match="outside itself"):
            replace(ours, **{name: edited})
