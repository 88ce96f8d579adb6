import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from cognizance.data import Dataset, near_copies
from cognizance.data.splits import Splits


def blocks(rows, y):
    splits = Splits.of(Dataset({"embeddings": rows}, y=y))
    return splits.block[splits.point]


@given(st.integers(0, 99), st.sampled_from([0, 1e-6, 1e-3, 0.05]), st.integers(1, 6))
def test_copies_share_a_block_and_other_rows_do_not(seed, noise, most):
    random = np.random.default_rng(seed)
    origin = np.repeat(np.arange(60), random.integers(1, most + 1, 60))
    rows = random.normal(size=(60, 30))[origin] + noise * random.normal(size=(len(origin), 30))
    assert adjusted_rand_score(origin, blocks(rows + 1e3, origin % 3)) == 1


@pytest.mark.parametrize("width", [1, 2, 3])
def test_dense_rows_of_few_columns_are_not_chained_together(width):
    rows = np.random.default_rng(0).normal(size=(1500, width))
    found = blocks(rows, np.arange(1500) % 2)
    assert len(set(found)) > 300
    assert np.bincount(found).max() < 40


def test_many_rows_are_searched_in_cells(monkeypatch):
    monkeypatch.setattr(near_copies, "_CELL_ROWS", 100)
    random = np.random.default_rng(0)
    origin = random.permutation(np.repeat(np.arange(600), 2))
    rows = random.normal(size=(600, 20))[origin] + 1e-4 * random.normal(size=(1200, 20))
    assert adjusted_rand_score(origin, blocks(rows, np.maximum(origin // 50, 9))) > 0.99


@pytest.mark.parametrize("width", [2, 3, 4])
def test_ordinary_rows_of_few_columns_are_seldom_taken_for_copies(width):
    y = np.arange(300) % 3
    rows = np.random.default_rng(0).normal(size=(300, width)) + 4 * y[:, None]
    assert len(np.unique(blocks(rows, y))) > 290


@pytest.mark.parametrize(
    ("spread", "times", "n_blocks"),
    [(0.3, 1, 12), (0.01, 1, 1), (0.2, 12, 1)],
    ids=["a tight class", "one row's copies", "augmented as all rows are"],
)
def test_a_whole_class_is_one_block_only_if_it_looks_like_copies(spread, times, n_blocks):
    random = np.random.default_rng(0)
    origin = np.repeat(np.arange(41), [12, *[times] * 40])
    rows = random.normal(size=(41, 30))[origin] + spread * random.normal(size=(len(origin), 30))
    found = blocks(rows, np.where(origin == 0, 2, origin % 2))
    assert (len(set(found[:12])), len(set(found[12:]))) == (n_blocks, 40)
