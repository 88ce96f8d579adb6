"""Each closed form against a real refit, with the same units of distance."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from cognizance.data import Batch, Dataset
from cognizance.data.splits import Splits
from cognizance.kernel_head import KernelFit
from cognizance.scorers.few_rows import NearestDirections, NearestExample, ShrunkClassFit, TopVote


@pytest.fixture(params=[(6, False), (6, True), (90, False), (90, True)], ids=str)
def training(request):
    width, grouped = request.param
    random = np.random.default_rng(0)
    y = np.arange(48) % 3
    rows = random.normal(size=(48, width)) + 3 * np.eye(3, width)[y]
    rows[45:] = rows[:3] + 1e-5  # near copies, in other groups
    groups = np.arange(48) // 8 if grouped else None
    return Dataset({"embeddings": rows}, classes=(0, 1, 2), y=y, groups=groups)


def seen_by(training, row):
    """Worked out by hand: the rows that the model which scores this one may be fitted on."""
    block = np.arange(48) % 45
    own = (
        block == block[row] if training.groups is None else training.groups == training.groups[row]
    )
    return ~np.isin(block, block[own])


def test_left_out_outputs_are_those_of_kernel_ridge_refitted(training):
    fit = KernelFit.of(training)
    points, targets = fit.head.points.astype(float), np.eye(3)[training.y]

    def refitted(rows):
        return KernelRidge(alpha=0.05, kernel="rbf", gamma=1).fit(points[rows], targets[rows])

    expected = [refitted(seen_by(training, row)).predict(points[[row]])[0] for row in range(48)]
    np.testing.assert_allclose(fit.left_out(Splits.of(training)), expected, atol=1e-4)
    queries = training.embeddings + 0.3
    placed = (queries - fit.head.centre) / fit.head.spread
    found = fit.head.outputs(Batch(queries))
    np.testing.assert_allclose(found, refitted(slice(None)).predict(placed), atol=1e-4)


def test_left_out_distances_skip_the_whole_unit(training):
    part, points = NearestExample().fit(training), KernelFit.of(training).head.points
    nearest = [cdist(points[[row]], points[seen_by(training, row)]).min() for row in range(48)]
    expected = -np.log(np.square(nearest) + 1e-4) / 2
    np.testing.assert_allclose(part.left_out(training, Splits.of(training)), expected, atol=1e-4)


def test_left_out_directions_are_seen_from_the_mean_of_the_other_rows(training):
    points = KernelFit.of(training).head.points.astype(float)

    def direction(rows, query):
        mean = points[rows].mean(0)
        squared_chords = 2 * cdist([query - mean], points[rows] - mean, "cosine")[0]
        return -np.log(np.sort(squared_chords)[:3] + 1e-4).mean() / 2

    part = NearestDirections().fit(training)
    expected = [direction(seen_by(training, row), points[row]) for row in range(48)]
    np.testing.assert_allclose(part.left_out(training, Splits.of(training)), expected, atol=1e-4)
    query = Batch(training.embeddings[:1] + 0.5)
    fresh = direction(slice(None), part.head.place(query)[0])
    assert part.familiarity(query)[0] == pytest.approx(fresh, abs=1e-4)


def test_the_top_vote_is_the_best_output_less_that_for_unknowns(training):
    examples = training.embeddings[:6] + 1
    part = TopVote().fit(replace(training, unknown_examples=examples))
    ridge = KernelRidge(alpha=0.05, kernel="rbf", gamma=1)
    ridge.fit(part.head.points.astype(float), np.eye(4)[np.r_[training.y, [3] * 6]])
    queries = Batch(np.r_[training.embeddings, examples] + 0.1)
    outputs = ridge.predict(part.head.place(queries).astype(float))
    expected = outputs[:, :3].max(1) - np.maximum(outputs[:, 3], 0)
    np.testing.assert_allclose(part.familiarity(queries), expected, atol=1e-4)


def test_left_out_class_fit_is_that_of_gaussians_refitted(training):
    points = KernelFit.of(training).head.points.astype(float)
    ridge = np.eye(points.shape[1]) / points.shape[1]

    def class_fit(rows, query):
        distances = []
        for y in (0 * training.y[rows], training.y[rows]):
            means = np.array([points[rows][y == label].mean(0) for label in np.unique(y)])
            residuals = points[rows] - means[y]
            inverse = np.linalg.inv(residuals.T @ residuals / 48 + ridge)
            distances.append(np.hypot(cdist([query], means, "mahalanobis", VI=inverse).min(), 0.1))
        return distances[0] - distances[1]

    part = ShrunkClassFit(shrinkage=2).fit(training)
    expected = [class_fit(seen_by(training, row), points[row]) for row in range(48)]
    np.testing.assert_allclose(part.left_out(training, Splits.of(training)), expected, atol=2e-3)
    query = training.embeddings[:1] + 0.5
    fresh = class_fit(slice(None), part.head.place(Batch(query))[0])
    assert part.familiarity(Batch(query))[0] == pytest.approx(fresh, abs=2e-3)
