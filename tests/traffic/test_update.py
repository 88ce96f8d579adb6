import copy

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from cognizance import (
    CognizanceError,
    CognizanceWarning,
    Monitor,
    OpenSetClassifier,
    Recognizer,
    evaluate,
    load,
)
from cognizance.data import Dataset
from cognizance.data.splits import Splits
from cognizance.traffic import update as updating
from cognizance.traffic.regression import regress
from cognizance.traffic.update import reviews_of

DRIFT = 4 * np.eye(8)[7]


def traffic(blobs, n, share=0.3, drift=DRIFT):
    """Rows whose known classes have moved, and their labels. Unknowns lie close to class 0."""
    rows, y = blobs.labelled(n, 5, p=[*[(1 - share) / 4] * 4, share])
    return rows + drift, np.where(y < 4, y, None)


def rates(recognizer, data, labels):
    """The shares of known rows rejected and of unknown rows missed."""
    known, unknown = recognizer.decide(**data).known, np.equal(labels, None)
    return np.mean(~known[~unknown]), np.mean(known[unknown]) if unknown.any() else 0


@pytest.fixture
def updated(recognizer, blobs):
    rows, labels = traffic(blobs, 200)
    return recognizer.update(embeddings=rows, labels=labels)


def test_every_kind_of_model_learns_the_drift_and_the_unknowns(kind, blobs, tmp_path):
    (rows, labels), (test, truth) = traffic(blobs, 300), traffic(blobs, 2000)
    recognizer, data = kind.recognizer, kind.data(test)
    before = recognizer.decide(**data)
    assert sum(rates(recognizer, data, truth)) > 0.5
    recognizer.update(**kind.data(rows), labels=labels).save(tmp_path / "model")
    rejected, missed = rates(recognizer, data, truth)
    assert (rejected < 0.07, missed < 0.3) == (True, True), (rejected, missed)
    after = load(tmp_path / "model").decide(**data)
    assert after.to_records() == recognizer.decide(**data).to_records()
    assert (after.best_guess == before.best_guess).all()
    if kind.is_own:
        assert (after.label == before.best_guess)[after.known].all()
    assert recognizer.unknown_share == np.mean(np.equal(labels, None))
    assert after.known_probability.mean() == pytest.approx(0.7, abs=0.07)
    np.testing.assert_allclose(recognizer.posterior(**data).sum(1), 1, 1e-6)
    assert "in real traffic" in recognizer.describe()["promise"]


@pytest.mark.parametrize("unknowns", [0, 2])
def test_with_hardly_any_unknowns_reviewed_far_rows_are_still_rejected(kind, blobs, unknowns):
    rows = np.r_[blobs.rows(unknowns, [4]), (known := blobs.labelled(200))[0]]
    recognizer = kind.recognizer.update(**kind.data(rows), labels=[*[None] * unknowns, *known[1]])
    assert recognizer.decide(**kind.data(8 * np.eye(8)[[5, 6]].sum(0))).known == [False]
    assert recognizer.decide(**kind.data(blobs.rows(1000))).known.mean() > 0.93


def test_the_limit_holds_as_often_as_promised(recognizer, blobs):
    test = traffic(blobs, 3000, 0)
    over = 0
    for _ in range(40):
        rows, labels = traffic(blobs, 150)
        updated = copy.copy(recognizer).update(embeddings=rows, labels=labels)
        over += rates(updated, {"embeddings": test[0]}, test[1])[0] > 0.05
    assert over <= 8  # more has a chance of 1.5% at the promised 10%


def test_left_out_outputs_are_those_of_a_fit_without_the_group(blobs):
    rows, y = blobs.labelled(60)
    rows[59], groups, targets = rows[0], np.arange(60) // 3, np.eye(4)[y]
    data, later = Dataset({"embeddings": rows}, y=y, groups=groups), np.arange(60) < 30
    regression, left_out = regress(data, targets, Splits.of(data), ~later, later, True)
    sphere, points = regression.broad.sphere, regression.narrow.points
    kernel = sphere.kernel(*[sphere.place(rows[:59])] * 2)
    narrow = np.exp(-((points[:, None] - points) ** 2).sum(2))
    kernel = kernel + narrow * (1 + 2 * np.outer(later, later)[:59, :59])
    others = np.arange(1, 57)  # the last group, and the first row, which one of them copies
    weights = np.linalg.solve(kernel[np.ix_(others, others)] + 0.5 * np.eye(56), targets[others])
    np.testing.assert_allclose(left_out[57:], kernel[[57, 58, 0]][:, others] @ weights, atol=1e-4)


def test_probabilities_are_near_the_true_ones(recognizer, blobs):
    (rows, labels), test = traffic(blobs, 500, 0.25, 0), blobs.traffic(2000)
    recognizer.update(embeddings=rows, labels=labels)
    found = recognizer.decide(embeddings=test).known_probability
    assert np.abs(found - blobs.true_seen_probability(test)).mean() < 0.07
    careful, bold = (recognizer.decide(embeddings=test, penalties=(1, c, 1)).known for c in (9, 1))
    assert careful.sum() < bold.sum()


def test_the_share_has_the_exact_interval(updated):
    count = round(200 * updated.unknown_share)
    expected = binomtest(count, 200).proportion_ci(0.95)
    assert updated.unknown_share_interval == pytest.approx(expected)
    assert f"By 200 reviewed rows, {count / 200:.0%}" in updated.describe()["reviews"]["summary"]


def test_the_monitor_starts_from_the_reviewed_rate(updated, blobs):
    calm = updated.decide(embeddings=traffic(blobs, 20_000)[0])
    monitor = Monitor(updated)
    assert 0 < monitor.usual_rate - np.mean(~calm.known) < 0.12
    assert not monitor.update(calm)
    assert monitor.update(updated.decide(embeddings=traffic(blobs, 1000, 0.8)[0]))


def test_calls_add_up_and_old_ones_can_be_dropped(updated, blobs):
    rows, labels = traffic(blobs, 100, 0.1)
    sizes = [
        copy.copy(updated).update(embeddings=rows, labels=labels, keep=keep).reviews.rows
        for keep in (None, 50, 0)
    ]
    assert sizes == [300, 150, 100]
    updated.update(embeddings=rows, labels=labels, keep=0)
    assert updated.unknown_share == np.mean(np.equal(labels, None))


def test_a_file_that_has_grown_counts_once_with_its_corrections(recognizer, blobs):
    rows, labels = traffic(blobs, 200)
    recognizer.update(embeddings=rows[:150], labels=[0] * 150)
    recognizer.update(embeddings=rows.astype(np.float32), labels=labels)
    assert recognizer.reviews.rows == 200
    assert recognizer.unknown_share == np.mean(np.equal(labels, None))


def test_only_so_many_rows_are_kept(recognizer, blobs, monkeypatch):
    monkeypatch.setattr(updating, "MOST_REVIEWED", 150)
    rows = np.r_[blobs.rows(200), blobs.rows(200, [4])]
    recognizer.update(embeddings=rows, labels=[*rows[:200, :4].argmax(1), *[None] * 200])
    assert recognizer.reviews.rows == 150
    assert recognizer.unknown_share == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_copies_of_the_whole_sample_do_not_break_the_limit(recognizer, blobs, noise):
    (rows, labels), (test, truth) = traffic(blobs, 150), traffic(blobs, 3000)
    rows = np.tile(rows, (5, 1)) + noise * blobs.rng.normal(size=(750, 8))
    recognizer.update(embeddings=rows, labels=np.tile(labels, 5))
    assert rates(recognizer, {"embeddings": test}, truth)[0] < 0.07


def test_a_frequent_row_counts_as_often_as_it_comes(recognizer, blobs):
    (rows, labels), (test, truth) = traffic(blobs, 200), traffic(blobs, 2000)
    odd = np.tile(blobs.means[6], (60, 1))
    rows = np.r_[rows, odd]
    agreed = copy.copy(recognizer).update(embeddings=rows, labels=[*labels, *[1] * 60])
    assert agreed.decide(embeddings=odd[:1]).label == [1]
    assert agreed.unknown_share == np.sum(np.equal(labels, None)) / 260
    assert rates(agreed, {"embeddings": test}, truth)[1] < 0.4
    # It is mostly unknown, yet it is also an eighth of the known rows, so it must be accepted.
    recognizer.update(embeddings=rows, labels=[*labels, *[1] * 20, *[None] * 40])
    assert recognizer.decide(embeddings=odd[:1]).known


def test_groups_are_left_out_whole_across_calls(recognizer, blobs):
    def speakers(n):
        (rows, labels), own = traffic(blobs, n, drift=0), blobs.rng.normal(size=(n, 8))
        rows = np.repeat(rows + own, 6, 0) + 0.7 * blobs.rng.normal(size=(6 * n, 8))
        return rows, np.repeat(labels, 6), np.repeat([f"speaker {at}" for at in range(n)], 6)

    rows, labels, names = speakers(90)
    for half in (slice(0, None, 2), slice(1, None, 2)):
        recognizer.update(embeddings=rows[half], labels=labels[half], groups=names[half])
    n_known = len(set(names[~np.equal(labels, None)]))
    assert f"{n_known} groups" in recognizer.describe()["promise"]
    assert np.ptp(recognizer.unknown_share_interval) > 0.18  # as for 90 rows, not for 540
    test, truth, _ = speakers(600)
    assert rates(recognizer, {"embeddings": test}, truth)[0] < 0.06


def test_training_rows_never_set_the_cutoff(recognizer, training, blobs):
    with pytest.raises(CognizanceError, match="all training rows"):
        recognizer.update(embeddings=training[0] + 1e-4, labels=training[1])
    rows, y = blobs.labelled(100)
    recognizer.update(embeddings=np.r_[rows, training[0]], labels=np.r_[y, training[1]])
    assert 95 <= recognizer.describe()["calibration_rows"] <= 100


def test_few_known_rows_give_the_promise_that_they_support(recognizer, blobs):
    rows, y = blobs.labelled(10)
    rows += DRIFT
    with pytest.warns(CognizanceWarning, match="takes 45 reviewed known rows"):
        recognizer.update(embeddings=rows, labels=y)
    assert recognizer.false_rejection == 0.21  # 1 - 0.1 ** (1 / 10), rounded up


def test_a_new_label_becomes_a_class(kind, blobs):
    rows, y = blobs.labelled(300, 6)
    labels = [{4: None, 5: "new"}.get(label, label) for label in y]
    recognizer = kind.recognizer.update(**kind.data(rows), labels=labels)
    assert recognizer.classes[-1] == "new"
    assert np.mean(recognizer.decide(**kind.data(blobs.rows(300, [5]))).label == "new") > 0.85
    assert np.mean(recognizer.decide(**kind.data(blobs.rows(1000))).label == "new") < 0.01
    (added,) = recognizer.added_classes
    assert (added.examples, added.promised) == (np.sum(y == 5), True)
    rows, y = blobs.labelled(100)
    recognizer.update(**kind.data(rows), labels=y, keep=0)
    assert np.mean(recognizer.decide(**kind.data(blobs.rows(300, [5]))).label == "new") > 0.85


def test_chosen_rows_teach_but_set_neither_cutoff_nor_share(updated, blobs):
    share, n_rows = updated.unknown_share, updated.describe()["calibration_rows"]
    odd, test = blobs.means[1] + DRIFT - 3 * np.eye(8)[6], blobs.rng.normal(size=(300, 8)) / 2
    before = updated.decide(embeddings=odd + test).known.mean()
    updated.update(embeddings=odd + test[:40], labels=[None] * 40, chosen=True)
    assert updated.decide(embeddings=odd + test[40:]).known.mean() < before - 0.5
    assert (updated.unknown_share, updated.describe()["calibration_rows"]) == (share, n_rows)


def test_a_class_added_later_overrules_reviews_that_called_it_unknown(recognizer, blobs):
    rows, y = blobs.labelled(300, 6)
    recognizer.update(embeddings=rows, labels=np.where(y < 4, y, None))
    recognizer.add_class("new", embeddings=blobs.rows(10, [5]))
    assert np.mean(recognizer.decide(embeddings=blobs.rows(300, [5])).label == "new") > 0.85
    assert recognizer.unknown_share == pytest.approx(0.2, abs=0.06)
    assert not recognizer.added_classes[0].promised


def test_adapt_needs_reviews_or_the_users_word(recognizer, blobs):
    with pytest.raises(CognizanceError, match=r"call update.*same_source=True"):
        recognizer.adapt(embeddings=blobs.traffic())


@pytest.mark.parametrize("share", [0.05, 0.6])
def test_after_update_adapt_follows_the_share_and_not_the_drift(updated, blobs, share):
    rows = traffic(blobs, 2000, share)[0]
    before = updated.decide(embeddings=rows)
    after = updated.adapt(embeddings=rows).decide(embeddings=rows)
    low, high = updated.unknown_share_interval
    assert low <= share <= high < low + 0.3
    assert after.known_probability.mean() == pytest.approx(1 - share, abs=0.07)
    assert (after.familiarity == before.familiarity).all()


def test_a_saved_cutoff_is_not_silently_replaced(updated, blobs):
    with pytest.raises(CognizanceError, match="pass them to update"):
        updated.calibrate(embeddings=blobs.rows(200))


def test_the_rest_of_the_interface_works_after_update(updated, blobs):
    rows, labels = traffic(blobs, 500)
    result = evaluate(updated, embeddings=rows, labels=labels, compare=True)
    assert result.comparison.ranking[0].in_use
    assert "traffic" in updated.explain(embeddings=blobs.rows(300, [4]) + DRIFT / 4).objection
    assert not updated.decide(embeddings=1e4 * blobs.rng.normal(size=(20, 8))).known.any()
    strict = updated.set_promise(false_rejection=0.3, confidence=None)
    assert rates(strict, {"embeddings": rows}, labels)[0] == pytest.approx(0.3, abs=0.1)


def test_logits_and_probabilities_may_alternate(blobs):
    def probabilities(rows):
        return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)

    recognizer = Recognizer().calibrate(probabilities=probabilities(blobs.rows(200)))
    rows, labels = traffic(blobs, 300)
    recognizer.update(probabilities=probabilities(rows[:150]), labels=labels[:150])
    recognizer.update(probabilities=probabilities(rows[150:]), labels=labels[150:])
    assert len(reviews_of(recognizer.model).rows) == 300
    test, truth = traffic(blobs, 1000)
    assert rates(recognizer, {"probabilities": probabilities(test)}, truth)[0] < 0.08


def test_an_estimator_keeps_its_predictions(blobs):
    model = OpenSetClassifier(LogisticRegression()).fit(*blobs.labelled(200))
    (rows, labels), (test, truth) = traffic(blobs, 300), traffic(blobs, 1000)
    model.recognizer_.update(**model.evidence(rows), labels=labels)
    found = model.predict(test)
    assert (found == model.estimator_.predict(test))[found != -1].all()
    assert np.mean((found == -1) == np.equal(truth, None)) > 0.85


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": [None] * 50}, "No reviewed row of the random sample is known"),
        ({"labels": [0] * 49}, "50 rows but 49 labels"),
        ({"labels": ["Unknown", 0] * 25}, "unknown_label='Unknown'"),
        ({"labels": ["New", "new"] * 25}, "differ only in case"),
        ({"labels": [0] * 49 + ["Total"]}, "may sum up the others"),
        ({"unknown_label": 2}, "is a class"),
        ({"keep": -1}, "keep must be"),
        ({"keep": 0, "chosen": True}, "takes a new random sample"),
        ({"chosen": ["random"] * 50}, "chosen must be"),
        ({"groups": [None] * 50}, "has no group"),
        ({"embeddings": np.full((50, 8), np.nan)}, "NaN"),
        ({"embeddings": np.zeros((0, 8)), "labels": []}, "no reviewed rows"),
    ],
)
def test_a_refusal_changes_nothing(recognizer, blobs, arguments, cause):
    model, (rows, y) = recognizer.model, blobs.labelled(50)
    with pytest.raises(CognizanceError, match=cause):
        recognizer.update(**{"embeddings": rows, "labels": y} | arguments)
    assert recognizer.model is model


@pytest.mark.parametrize("chosen", [False, True])
def test_reviewed_rows_among_the_test_rows_cannot_confirm_the_limit(kind, blobs, chosen):
    rows, labels = traffic(blobs, 400, drift=0)
    recognizer = kind.recognizer.update(**kind.data(rows[:200]), labels=labels[:200], chosen=chosen)
    mixed = evaluate(recognizer, **kind.data(rows), labels=labels)
    assert mixed.promise.verdict == "untested"
    assert "also reviewed or example rows" in mixed.notes[0]
    assert evaluate(recognizer, **kind.data(rows[200:]), labels=labels[200:]).notes == []


def test_a_sample_with_no_unknowns_and_no_drift_costs_little_detection(blobs):
    def known(n):
        """One known row in thirty looks just like the unknowns, which the limit allows for."""
        rows, y = blobs.labelled(n)
        rows[::30], y[::30] = unknown(len(rows[::30])), 0
        return rows, y

    def unknown(n):
        return blobs.means[0] + 6.5 * np.eye(8)[4] + 0.7 * blobs.rng.normal(size=(n, 8))

    (rows, y), (sample, labels) = blobs.labelled(2000), known(200)
    recognizer = Recognizer(confidence=None)
    recognizer.fit(embeddings=rows, labels=y, head=(blobs.means[:4] / 2, np.zeros(4)))
    recognizer.calibrate(embeddings=known(1000)[0])
    assert recognizer.decide(embeddings=unknown(500)).known.mean() < 0.1
    recognizer.update(embeddings=sample, labels=labels)
    assert recognizer.decide(embeddings=unknown(500)).known.mean() < 0.15
