"""Wide rows are fitted in their span. The results are those of the formulas over all columns."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cognizance import CognizanceError, Recognizer, evaluate, head_training, load
from cognizance import scorers as s
from cognizance.scorers import gaussian, last_layer, space
from cognizance.span import Span

Y = np.arange(40) % 4


def draw(labels, width, seed=0):
    means = np.random.default_rng(99).normal(size=(10, width))
    noise = np.random.default_rng(seed).normal(size=(len(labels), width))
    return (means[labels] + noise).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_it_keeps_distances_to_the_rows_that_it_spans(seed):
    rng = np.random.default_rng(seed)
    rows, others = draw(Y, 100, seed)[rng.integers(40, size=30)], draw(Y, 100, seed + 10)
    spread = rng.uniform(0.1, 10, 100)
    span, points = Span.of(rows, rng.normal(size=100), spread)
    expected = cdist(others / spread, rows / spread)
    np.testing.assert_allclose(cdist(span(others), points), expected, 1e-5)


CHANGES = {
    "plain": lambda rows: rows,
    "offset": lambda rows: rows + 1000,
    "scales": lambda rows: rows * np.logspace(-2, 3, rows.shape[1]),
    "bits": lambda rows: (rows > 1).astype(np.uint8),
    "dead columns": lambda rows: np.c_[rows, np.r_[np.zeros(40), rows[40:, 0] / 100]],
    "copies": lambda rows: np.r_[rows[:20], rows[:20], rows[40:]],
    "one row a class": lambda rows: np.r_[rows[Y], rows[40:]],
}
SCORERS = [
    space.Distance(),
    space.RelativeDistance(most_rows=20),
    space.ClassFit(),
    s.Cognizance(),
    s.Mahalanobis(),
    s.Mahalanobis(unit=True, shrinkage=0),
    s.RelativeMahalanobis(),
    s.Vim(2),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("scorer", SCORERS, ids=repr)
def test_scores_equal_those_from_all_columns(scorer, change, monkeypatch):
    rows = CHANGES[change](draw(np.r_[Y, Y, Y + 2], 100))

    def familiarity():
        recognizer = Recognizer(scorer).fit(embeddings=rows[:40], labels=Y)
        return recognizer.familiarity(embeddings=rows[40:])

    found = familiarity()
    for module in (gaussian, head_training, last_layer, space):
        monkeypatch.setattr(module, "is_wide", lambda *shape: False)
    expected = familiarity()
    np.testing.assert_allclose(found, expected, 1e-3, 1e-3 * np.abs(expected).mean())


@pytest.mark.parametrize("name", ["auto", "mahalanobis", "relative_mahalanobis", "vim"])
def test_a_row_scores_the_same_alone_and_after_saving(name, tmp_path):
    rows = draw(np.r_[Y, Y], 300)
    recognizer = Recognizer(name, false_rejection=0.2).fit(embeddings=rows[:40], labels=Y)
    recognizer.calibrate(embeddings=rows[40:]).save(tmp_path / "model.cog")
    loaded = load(tmp_path / "model.cog")
    alone = [loaded.familiarity(embeddings=row[None])[0] for row in rows]
    np.testing.assert_allclose(alone, recognizer.familiarity(embeddings=rows), 1e-5, 1e-4)


def test_no_step_holds_a_matrix_of_columns_by_columns():
    width, mixed = 6144, np.arange(60) % 5
    tracemalloc.start()
    recognizer = Recognizer(false_rejection=0.2).fit(embeddings=draw(Y, width), labels=Y)
    recognizer.calibrate(embeddings=draw(np.r_[Y, Y], width, 1))
    evaluate(recognizer, embeddings=draw(mixed, width, 2), labels=mixed, compare=True)
    recognizer.adapt(embeddings=draw(mixed, width, 3), same_source=True)
    recognizer.add_class(7, embeddings=draw([7] * 12, width, 4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * width**2


@pytest.mark.parametrize(
    ("shape", "limit"),
    [((20_000, 20_000), "16,384"), ((4096, 100_000), "65,536"), ((8, 2_000_000), "1,048,576")],
)
def test_past_the_limit_fit_says_how_wide_the_rows_may_be(shape, limit):
    rows = np.broadcast_to(np.float32(1), shape)
    with pytest.raises(CognizanceError, match=f"{shape[1]:,} columns.*the limit is {limit}"):
        Recognizer().fit(embeddings=rows, labels=np.arange(len(rows)) % 2)
