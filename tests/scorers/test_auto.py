"""What `auto` does beyond the contract: its formula, and detection on hard inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import entropy
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from cognizance import CognizanceError, Recognizer, load
from cognizance.data import Batch
from cognizance.scorers import Auto

PIXELS, DIGITS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(np.flatnonzero(DIGITS < 6))
TRAIN, HELD_OUT, KNOWN = (PIXELS[part] for part in np.split(ORDER, [450, 750]))
LABELS, UNKNOWN = DIGITS[ORDER[:450]], PIXELS[DIGITS >= 6]


def blobs(n, seed, width=12, classes=3):
    rng, labels = np.random.default_rng(seed), np.arange(n) % classes
    means = np.random.default_rng(0).normal(size=(classes, width))
    return means[labels] + rng.normal(size=(n, width)), labels, (means, np.zeros(classes))


def made(train, labels, held_out, head=None, scorer="auto"):
    recognizer = Recognizer(scorer).fit(embeddings=train, labels=labels, head=head)
    return recognizer.calibrate(embeddings=held_out)


def missed(change=lambda rows: rows, train=TRAIN, labels=LABELS, scorer="auto"):
    recognizer = made(change(train), labels, change(HELD_OUT), scorer=scorer)
    known, unknown = (recognizer.familiarity(embeddings=change(x)) for x in (KNOWN, UNKNOWN))
    return np.mean(unknown >= np.percentile(known, 5))


def soft_minimum(parts, known_parts, weights):
    low, middle = np.percentile(known_parts, [5, 50], axis=0)
    return -logsumexp((middle - parts) / (middle - low), 1, b=weights)


def test_the_score_is_the_documented_formula():
    (train, labels, head), queries = blobs(300, 1), 1.5 * blobs(50, 3)[0]
    means = np.array([train[labels == k].mean(0) for k in range(3)])
    within = np.cov((train - means[labels]).T, bias=True)
    shrunk = (within + np.trace(within) / 12 * np.eye(12)) / 2
    root = fractional_matrix_power(shrunk, -0.5)
    overall = np.linalg.inv(shrunk + np.cov(means.T, bias=True))
    classmates = np.where(labels == labels[:, None], cdist(train @ root, train @ root), np.inf)
    spacing = np.sqrt(np.mean(np.sort(classmates)[:, 1:11] ** 2, 1))
    floor, unit = np.median(spacing) / 100, np.sort(train.std(0))[5]

    def parts(rows, rank):
        apart = cdist(rows @ root, train @ root)
        distance, nearest = np.sort(apart)[:, rank], np.argsort(apart)[:, rank]
        length, usual = np.linalg.norm(rows, axis=1), np.median(np.linalg.norm(train, axis=1))
        to_all = cdist(rows, [train.mean(0)], "mahalanobis", VI=overall)[:, 0]
        to_class = cdist(rows @ root, means @ root).min(1)
        return np.column_stack(
            [
                np.log(np.sqrt(spacing[nearest]) / (distance + floor)),
                -np.log(distance / (length / unit + floor) + floor * unit / usual),
                np.hypot(to_all, 0.1) - np.hypot(to_class, 0.1),
                logsumexp(rows @ head[0].T, 1),
            ]
        )

    expected = soft_minimum(parts(queries, 0), parts(train, 1), [1, 0.5, 0.5, 0.5])
    recognizer = made(train, labels, blobs(60, 2)[0], head)
    np.testing.assert_allclose(recognizer.familiarity(embeddings=queries), expected, atol=1e-4)


def test_logits_alone_combine_entropy_and_eq_5_on_rows_of_their_own():
    held_out, queries = 3 * blobs(400, 1)[0], 3 * blobs(50, 2)[0]
    recognizer = Recognizer().calibrate(logits=held_out)

    def parts(logits):
        return np.column_stack([-np.log(entropy(softmax(logits, 1), axis=1)), logsumexp(logits, 1)])

    tuning, setting = recognizer.model.set_aside.logits, recognizer.model.held_out.logits
    assert (len(tuning), len(setting)) == (40, 360)
    assert cdist(tuning, setting).min() > 0
    expected = soft_minimum(parts(queries), parts(tuning), [1, 0.5])
    np.testing.assert_allclose(recognizer.familiarity(logits=queries), expected, atol=1e-4)


def test_huge_logits_alone_are_ranked_without_ties():
    recognizer = Recognizer().calibrate(logits=1e4 * blobs(200, 1)[0])
    assert len(set(recognizer.familiarity(logits=1e4 * blobs(500, 2)[0]))) == 500


def test_log_probabilities_alone_are_ranked_by_entropy():
    held_out, queries = (log_softmax(2 * blobs(n, n)[0], 1) for n in (45, 50))
    familiarity = Recognizer().calibrate(logits=held_out).familiarity(logits=queries)
    np.testing.assert_allclose(familiarity, -np.log(entropy(np.exp(queries), axis=1)), atol=1e-5)


def test_rows_needed():
    assert made(TRAIN, LABELS, HELD_OUT[:45]).describe()["calibration_rows"] == 45
    with pytest.raises(CognizanceError, match="takes 50 calibration rows"):
        Recognizer().calibrate(logits=blobs(45, 1)[0])


def test_it_misses_fewer_digits_than_the_classical_scores():
    others = [missed(scorer=name) for name in ("max_softmax", "cognizance", "mahalanobis")]
    assert missed() < min(0.25, *others)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: (rows + 1e4).astype(np.float32),
        lambda rows: rows * np.where(np.arange(64) == 20, 1e4, 1),
        lambda rows: rows * 1e-20,
        lambda rows: rows * 1e20,
    ],
    ids=["offset", "wide column", "tiny", "huge"],
)
def test_offsets_and_units_cost_little(change):
    assert missed(change) <= missed() + 0.05


def test_unscaled_table_columns_all_count():
    units = 10.0 ** np.arange(-6, 6)
    train, labels, _ = blobs(300, 1)
    recognizer = made(train * units, labels, blobs(200, 2)[0] * units)
    odd_in_one_column = train.mean(0) + 40 * np.eye(12)
    assert not recognizer.decide(embeddings=odd_in_one_column * units).known.any()


def test_yes_or_no_columns_count_beside_wide_ones():
    def table(n, seed):
        rows, labels, _ = blobs(n, seed, width=3)
        return np.hstack([1e4 * rows, np.eye(3)[labels]]), labels

    recognizer, queries = made(*table(300, 1), table(200, 2)[0]), table(100, 3)[0]
    assert recognizer.decide(embeddings=queries).known.mean() > 0.9
    queries[:, 3:] = 1
    assert recognizer.decide(embeddings=queries).known.mean() < 0.1


def test_near_copies_among_the_training_rows_cost_little():
    twins = TRAIN[:270] * np.random.default_rng(0).normal(1, 1e-4, (270, 64))
    labels = np.concatenate([LABELS, LABELS[:270]])
    assert missed(train=np.vstack([TRAIN, twins]), labels=labels) <= missed() + 0.08


def test_one_wild_training_row_costs_little():
    train = TRAIN.copy()
    train[0] *= np.random.default_rng(0).normal(0, 1e6, 64)
    head = Recognizer("max_logit").fit(embeddings=TRAIN, labels=LABELS).model.head
    clean, spoilt = (
        made(rows, LABELS, HELD_OUT, (head.weight, head.bias)).decide(embeddings=UNKNOWN).known
        for rows in (TRAIN, train)
    )
    assert spoilt.mean() <= clean.mean() + 0.05


@pytest.mark.parametrize(("n_rows", "width"), [(300, 12), (60, 256)])
def test_zero_huge_and_a_dead_column_that_fires_are_unknown(n_rows, width):
    (train, labels, head), held_out = blobs(n_rows, 1, width), blobs(200, 2, width)[0]
    train[:, 0] = held_out[:, 0] = 0
    recognizer = made(train, labels, held_out, head)
    usual = held_out[recognizer.decide(embeddings=held_out).known]
    assert len(usual) > 180
    for rows in (0 * usual, 1e3 * usual, usual + np.eye(width)[0]):
        assert not recognizer.decide(embeddings=rows).known.any()


def test_a_zero_embedding_that_was_known_in_training_is_known():
    def rows(n, seed):
        rows, labels, _ = blobs(n, seed)
        return np.where(labels[:, None] == 0, 0, rows + 2), labels

    recognizer = made(*rows(300, 1), rows(200, 2)[0])
    assert recognizer.decide(embeddings=np.zeros((1, 12))).label.tolist() == [0]


def test_units_that_seldom_fire_do_not_drown_the_score():
    def with_rare_units(rows):
        firing = np.random.default_rng(len(rows)).random((len(rows), 500)) < 0.001
        return np.hstack([rows, firing])

    assert missed(with_rare_units) <= missed() + 0.1


@pytest.mark.parametrize("width", [1, 2])
def test_discrete_rows(width):
    def draw(n, seed):
        labels = np.arange(n) % 3
        return np.random.default_rng(seed).normal(
            6 * labels[:, None], 2, (n, width)
        ).round(), labels

    recognizer = made(*draw(1500, 1), draw(500, 2)[0])
    assert recognizer.decide(embeddings=draw(2000, 3)[0]).known.mean() >= 0.94
    assert not recognizer.decide(embeddings=np.outer([-15, 30, 1e3], np.ones(width))).known.any()
    # These lie equally far from several training rows, whose spacings differ.
    between = draw(100, 4)[0] + 0.5
    alone = [recognizer.familiarity(embeddings=row[None])[0] for row in between]
    np.testing.assert_allclose(recognizer.familiarity(embeddings=between), alone, atol=1e-4)


def test_a_forest_with_exact_zeros_and_ones():
    forest = RandomForestClassifier(10, random_state=0).fit(TRAIN, LABELS)

    def data(rows):
        return {"embeddings": rows, "probabilities": forest.predict_proba(rows)}

    recognizer = Recognizer().fit(**data(TRAIN), labels=LABELS).calibrate(**data(HELD_OUT))
    assert recognizer.decide(**data(KNOWN)).known.mean() > 0.93
    assert recognizer.decide(**data(UNKNOWN)).known.mean() < 0.35


def test_explanations_name_the_part_and_the_nearest_training_row(tmp_path):
    (train, labels, head), held_out = blobs(300, 1), blobs(100, 2)[0]
    train[:30] = train[30:60]

    def data(rows, shift=0):
        return {"embeddings": rows, "logits": rows @ head[0].T + shift}

    Recognizer().fit(**data(train), labels=labels).calibrate(**data(held_out)).save(tmp_path / "m")
    recognizer = load(tmp_path / "m")
    assert set(recognizer.explain(**data(held_out, -100)).objection) == {"cognizance"}
    assert set(recognizer.explain(**data(0 * held_out)).objection) == {"relative_distance"}
    found = recognizer.explain(**data(train))
    kept = found.nearest_distance[:, 0] == 0
    assert kept.all()
    assert (train[found.nearest_id[kept, 0].astype(int)] == train[kept]).all()


def test_decayed_columns_may_be_rounded_away():
    def decayed(rows):
        return np.column_stack([rows, 1e-30 * (5 + rows[:, :2]), 1e-9 * (5 + rows[:, 2])])

    recognizer = Recognizer().fit(embeddings=decayed(TRAIN), labels=LABELS)
    recognizer.calibrate(embeddings=decayed(HELD_OUT))
    exact, rounded = decayed(KNOWN), decayed(KNOWN).round(6)
    scores = [recognizer.familiarity(embeddings=rows) for rows in (exact, rounded)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_logits_learnt_by_heart_do_not_hide_far_rows():
    rows, labels = make_blobs(600, 6, cluster_std=2.5, random_state=1)
    trees = GradientBoostingClassifier(n_estimators=40, random_state=0).fit(
        rows[:360], labels[:360]
    )

    def data(rows):
        return {"embeddings": rows, "logits": trees.decision_function(rows)}

    recognizer = Recognizer().fit(**data(rows[:360]), labels=labels[:360])
    far = rows.mean(0) + 10 * rows.std(0) * np.random.default_rng(0).choice([-1, 1], (100, 6))
    assert not recognizer.calibrate(**data(rows[360:])).decide(**data(far)).known.any()


def test_merged_rows_still_tell_known_from_unknown():
    recognizer = Recognizer(Auto(most_rows=40)).fit(embeddings=TRAIN, labels=LABELS)
    recognizer.calibrate(embeddings=HELD_OUT)
    assert len(set(recognizer.explain(embeddings=TRAIN).nearest_id[:, 0])) <= 40
    assert recognizer.decide(embeddings=KNOWN).known.mean() > 0.93
    assert missed(scorer=Auto(most_rows=40)) < missed(scorer="max_softmax")


def test_calibrating_again_forgets_the_earlier_rows():
    again = made(TRAIN, LABELS, 3 * KNOWN).calibrate(embeddings=HELD_OUT)
    expected = made(TRAIN, LABELS, HELD_OUT).familiarity(embeddings=KNOWN)
    assert (again.familiarity(embeddings=KNOWN) == expected).all()


@given(
    st.integers(1, 30),
    st.integers(1, 6),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(-20, 20),
)
def test_any_small_training_set_gives_finite_parts(n_rows, width, n_classes, levels, exponent):
    rng = np.random.default_rng(n_rows)
    train = rng.integers(0, levels + 1, (n_rows, width)) * 10.0**exponent
    head = rng.normal(size=(n_classes + 1, width)) / 10.0**exponent, np.zeros(n_classes + 1)
    recognizer = Recognizer(classes=range(n_classes + 1))
    recognizer.fit(embeddings=train, labels=np.arange(n_rows) % n_classes, head=head)
    queries = np.vstack([train, 0 * train, 1e9 * train + 1, -train])
    parts = recognizer.scorer.scores(Batch(queries, queries @ head[0].T))
    assert np.isfinite(list(parts.values())).all()
