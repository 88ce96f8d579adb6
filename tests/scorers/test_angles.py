"""`auto` on rows that spread over many dimensions: its formula, and hard inputs."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power, orth
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from cognizance import Recognizer, load
from cognizance.data import Batch, Dataset
from cognizance.scorers import Auto
from cognizance.scorers.angles import ClassDistance, Discriminant, suits_angles
from cognizance.scorers.combining import Scaled

WIDTH = 48


def topics(n, seed, classes=range(4), width=WIDTH):
    """Unit rows around a common offset, as from a text encoder. Each class has three topics."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    centres = fixed.normal(size=(8, 3, width)) + fixed.normal(size=(8, 1, width)) / 2
    labels = np.resize(list(classes), n)
    rows = 0.6 * centres[labels, rng.integers(3, size=n)] + rng.normal(size=(n, width))
    rows = rows * np.linspace(0.7, 1.4, width) + 0.5
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), labels


def head_of(rows, labels):
    means = np.array([rows[labels == k].mean(0) for k in np.unique(labels)])
    return 20 * (means - means.mean(0)), np.zeros(len(means))


def on_a_head(train, labels, held_out, scorer="auto"):
    recognizer = Recognizer(scorer).fit(
        embeddings=train, labels=labels, head=head_of(train, labels)
    )
    return recognizer.calibrate(embeddings=held_out)


def on_few_rows(train, labels, _):
    return Recognizer().fit_calibrate(embeddings=train, labels=labels)


def dataset(rows, labels):
    return Dataset({"embeddings": rows}, classes=tuple(np.unique(labels)), y=labels)


@pytest.mark.parametrize("width", [WIDTH, 500])
def test_the_parts_are_the_documented_formulas(width):
    (train, labels), queries = topics(200, 1, width=width), topics(60, 3, range(8), width)[0]
    scorer = on_a_head(train, labels, topics(60, 2, width=width)[0]).scorer
    logits = queries @ head_of(train, labels)[0].T
    batch = Batch(queries, logits)

    unit = np.sort(train.std(0))[width // 2 - 1]
    usual = np.median(np.linalg.norm(train, axis=1)) / unit
    means = np.array([train[labels == k].mean(0) for k in range(4)])
    within = np.cov((train - means[labels]).T, bias=True)
    level = np.trace(within) / width * np.eye(width)
    root, half = (
        fractional_matrix_power((within + s * level) / (1 + s), -0.5).real for s in (8, 1)
    )
    known, points, centres = ((rows - train.mean(0)) @ root for rows in (train, queries, means))
    among = np.where(labels == labels[:, None], 2 * cdist(known, known, "cosine"), np.inf)
    spacing = np.sqrt(np.sort(among)[:, 1:11].mean(1))
    chords = np.sqrt(2 * cdist(points, known, "cosine"))
    nearest = np.argsort(chords)[:, :3]
    distance = np.linalg.norm(points - known[nearest[:, 0]], axis=1)
    apart = spacing * np.linalg.norm(known, axis=1)
    floor = np.median(apart) / 100
    axes = half @ orth(((means - means.mean(0)) @ half).T)
    expected = {
        "direction": np.log(np.sqrt(spacing[nearest]) / (np.sort(chords)[:, :3] + 0.01)).mean(1),
        "distance": np.log(np.sqrt(apart[nearest[:, 0]]) / (distance + floor)),
        "relative_distance": -np.log(distance / (1 / unit + floor) + floor / usual),
        "class_distance": -np.log(np.hypot(cdist(points, centres).min(1), 0.1)),
        "class_fit": -cdist(queries @ axes, means @ axes).min(1) * np.sqrt(7 / 16),
        "cognizance": logsumexp(logits, 1),
    }
    assert scorer.parts.keys() == expected.keys()
    for name, part in scorer.parts.items():
        found = part.scorer.familiarity(batch)
        np.testing.assert_allclose(found, expected[name], atol=1e-4, err_msg=name)
    scaled = np.array([part.familiarity(batch) for part in scorer.parts.values()])
    whole = -logsumexp(-scaled.T, 1, b=[1, 0.5, 0.25, 0.5, 1, 0.5])
    np.testing.assert_allclose(scorer.familiarity(batch), whole)


@pytest.mark.parametrize(("kind", "width"), [(ClassDistance, 24), (Discriminant, 300)])
def test_the_scale_of_a_class_part_suits_fresh_rows(kind, width):
    training = dataset(*topics(120, 1, range(8), width))
    part = Scaled(kind(by_angle=True)).fit(training)
    fresh = np.median(part.familiarity(Batch(topics(500, 2, range(8), width)[0])))
    assert abs(fresh) < np.median(part.familiarity(training.as_batch())) / 2


def test_only_several_classes_in_many_dimensions_are_measured_by_angle():
    rows, labels = topics(200, 1)
    assert suits_angles(dataset(rows, labels))
    assert suits_angles(dataset(rows * np.r_[1e6, np.ones(WIDTH - 1)] + 1e3, labels))
    assert suits_angles(dataset(np.r_[1e9 * rows[:1], rows[1:]], labels))
    assert suits_angles(dataset(np.r_[rows[:40], rows[[0] * 160]], labels))
    assert not suits_angles(dataset(rows, 0 * labels))
    assert not suits_angles(dataset(rows[:, :4] @ rows[:4], labels))
    assert not suits_angles(dataset(rows[np.arange(200) % 8], labels))


@pytest.mark.parametrize("made", [on_a_head, on_few_rows])
def test_far_empty_faint_and_average_rows_are_unknown(made, tmp_path):
    (train, labels), held_out, fresh = topics(300, 1), topics(200, 2)[0], topics(1000, 3)[0]
    train[:, 0] = held_out[:, 0] = fresh[:, 0] = 0
    made(train, labels, held_out).save(tmp_path / "model")
    recognizer, mean = load(tmp_path / "model"), train.mean(0)
    assert "direction" in recognizer.scorer.parts
    usual = fresh[recognizer.decide(embeddings=fresh).known]
    assert len(usual) > 930
    outwards = mean + 5 * (usual - mean)
    for rows in (0 * usual, usual / 10, 1e3 * usual, outwards, usual + np.eye(WIDTH)[0], [mean]):
        assert not recognizer.decide(embeddings=rows).known.any()


@pytest.mark.parametrize("made", [on_a_head, on_few_rows])
def test_the_angle_catches_vague_rows_that_lie_near_the_training_rows(made):
    (train, labels), known = topics(400, 1), topics(500, 3)[0]
    vague = train.mean(0) + 0.6 * (topics(500, 4, range(4, 8))[0] - train.mean(0))
    assert cdist(vague, train).min(1).max() < np.percentile(cdist(known, train).min(1), 95)
    found = made(train, labels, topics(200, 2)[0]).explain(embeddings=vague)
    assert "direction" in found.objection[~found.known]
    assert found.known.mean() < 0.75


def test_a_removed_class_leaves_the_search_of_a_model_that_holds_a_sample():
    (train, labels), (held_out, truth) = topics(2400, 1), topics(400, 2)
    recognizer = Recognizer().fit(embeddings=train, labels=labels, head=head_of(train, labels))
    recognizer.calibrate(embeddings=held_out, labels=truth)
    before, own = recognizer.scorer.parts, Batch(train[labels != 0] + 1e-3)
    recognizer.remove_class(0)
    assert 0 not in recognizer.explain(embeddings=train[labels == 0]).nearest_label
    found, expected = (
        parts["distance"].scorer.familiarity(own) for parts in (recognizer.scorer.parts, before)
    )
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_merged_rows_still_tell_known_from_unknown():
    recognizer = on_a_head(*topics(600, 1), topics(200, 2)[0], Auto(most_rows=100))
    assert recognizer.decide(embeddings=topics(500, 3)[0]).known.mean() > 0.93
    assert recognizer.decide(embeddings=topics(500, 4, range(4, 8))[0]).known.mean() < 0.7


@given(st.integers(11, 30), st.integers(2, 30), st.integers(-20, 20), st.booleans())
def test_any_small_training_set_gives_finite_parts(n_rows, n_classes, exponent, few_rows):
    rng, labels = np.random.default_rng(n_rows), np.arange(n_rows) % n_classes
    train = rng.integers(0, 3, (n_rows, 40)) * 10.0**exponent
    head = rng.normal(size=(n_classes + 1, 40)) / 10.0**exponent, np.zeros(n_classes + 1)
    recognizer = Recognizer(Auto(few_rows=few_rows), classes=range(n_classes + 1))
    recognizer.fit(embeddings=train, labels=labels, head=head)
    queries = np.vstack([train, 0 * train, 1e9 * train + 1, -train, train.mean(0)])
    parts = recognizer.scorer.scores(Batch(queries, queries @ head[0].T))
    assert np.isfinite(list(parts.values())).all()


def test_thousands_of_classes_need_no_matrix_of_rows_by_classes():
    rows = np.random.default_rng(0).standard_normal((8000, 16), np.float32)
    training = Dataset({"embeddings": rows}, y=np.arange(8000), classes=tuple(range(8000)))
    part = ClassDistance(by_angle=True).fit(training)
    tracemalloc.start()
    scores = part.cross_validated(training)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.shape == (8000,)
    assert peak < 8000 * 8000
