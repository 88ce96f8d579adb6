import copy
import json
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

from cognizance import CognizanceError, CognizanceWarning, Recognizer, lab, load
from cognizance.traffic import adapt


def missed(recognizer, known, unknown, key="embeddings"):
    cutoff = np.quantile(recognizer.familiarity(**{key: known}), 0.05)
    return np.mean(recognizer.familiarity(**{key: unknown}) >= cutoff)


def test_fewer_unknowns_of_the_kind_in_the_traffic_are_missed(recognizer, adapted, blobs):
    known, unknown = blobs.rows(2000), blobs.rows(1000, [4])
    assert adapted.adaptation.kept
    assert missed(adapted, known, unknown) < missed(recognizer, known, unknown) / 2


def test_other_unknowns_are_caught_as_before(recognizer, adapted, blobs):
    known, other = blobs.rows(4000), blobs.rows(4000, [2]) + 4 * np.eye(8)[7]
    assert 0.1 < missed(recognizer, known, other) > missed(adapted, known, other) - 0.05


def test_share_and_probability_match_the_truth(adapted, blobs):
    low, high = adapted.unknown_share_interval
    assert low < 0.25 < high < low + 0.35
    assert adapted.unknown_share == pytest.approx(0.25, abs=0.06)
    rows = blobs.traffic(2000)
    found = adapted.decide(embeddings=rows).known_probability
    assert np.mean((found - blobs.true_seen_probability(rows)) ** 2) < 0.015


def test_posterior_is_the_softmax_times_the_known_probability(adapted, blobs):
    rows = blobs.traffic(50)
    posterior, decisions = adapted.posterior(embeddings=rows), adapted.decide(embeddings=rows)
    assert posterior.shape == (50, 5)
    np.testing.assert_allclose(posterior.sum(1), 1)
    np.testing.assert_allclose(posterior[:, -1], 1 - decisions.known_probability, atol=1e-6)
    expected = decisions.class_probability * decisions.known_probability
    np.testing.assert_allclose(posterior[:, :-1].max(1), expected, atol=1e-5)


def test_the_papers_posterior_is_recovered():
    run = lab.run(lab.World.paper("IV"), 0)
    error, share = lab.recover(run)
    assert error < 0.008 < 0.1 < run.convention.all
    assert share == pytest.approx(0.91, abs=0.05)


def test_traffic_without_unknowns_leaves_the_verdicts_alone(recognizer, blobs):
    rows = np.r_[blobs.traffic(200), np.full((1, 8), 1e4)]
    before = recognizer.decide(embeddings=rows)
    after = recognizer.adapt(embeddings=blobs.rows(800), same_source=True).decide(embeddings=rows)
    assert "no unknowns" in repr(recognizer.adaptation)
    assert (recognizer.unknown_share, recognizer.unknown_share_interval[0]) == (0, 0)
    assert (after.known == before.known).all()
    assert (after.p_value == before.p_value).all()
    assert np.median(after.known_probability) > 0.99 > 0.01 > after.known_probability[-1]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("frequencies", [[1, 0, 0, 0], [0.1, 0.1, 0.7, 0.1], [0.4, 0.2, 0.2, 0.2]])
def test_a_shift_in_class_frequencies_is_not_unknown(
    recognizer, calibration, blobs, frequencies, labelled
):
    recognizer.calibrate(embeddings=calibration[0], labels=calibration[1] if labelled else None)
    recognizer.adapt(embeddings=blobs.rows(1500, p=frequencies), same_source=True)
    assert (recognizer.unknown_share, recognizer.adaptation.kept) == (0, False)


def test_the_share_is_found_through_a_shift_in_class_frequencies(recognizer, blobs):
    recognizer.adapt(
        embeddings=blobs.rows(1500, 5, p=[0.08, 0.08, 0.56, 0.08, 0.2]), same_source=True
    )
    low, high = recognizer.unknown_share_interval
    # Mistaking the shift for unknowns would give 0.68.
    assert low < 0.2 < high
    assert recognizer.unknown_share < 0.35


def test_a_slight_drift_that_the_score_ignores_is_not_unknown(training, calibration, blobs):
    recognizer = Recognizer("max_softmax").fit(
        embeddings=training[0], labels=training[1], head=(np.eye(4, 8), None)
    )
    recognizer.calibrate(embeddings=calibration[0])
    recognizer.adapt(embeddings=blobs.rows(1500) + 0.5 * np.eye(8)[7], same_source=True)
    assert recognizer.unknown_share < 0.1
    assert not recognizer.adaptation.kept


def test_repeated_rows_are_not_unknown(recognizer, blobs):
    rows = blobs.rows(400)
    for traffic in (np.r_[rows, rows, rows], np.r_[rows, np.tile(rows[0], (400, 1))]):
        assert copy.copy(recognizer).adapt(embeddings=traffic, same_source=True).unknown_share == 0


def test_classes_of_one_point_each_are_recovered():
    means, thin = [[0.5, 0.5], [5.5, 5.5], [9.5, 0.5]], 1e-3 * np.eye(2)
    world = lab.World(means=means, covariances=thin, priors=[0.3, 0.3, 0.4], seen=[1, 2])
    error, share = lab.recover(lab.run(world, train_rows=1500, test_rows=500))
    assert error < 0.008
    assert share == pytest.approx(0.3, abs=0.05)


def test_the_models_own_rows_in_the_traffic_change_nothing(
    recognizer, training, calibration, blobs
):
    traffic, rows = blobs.traffic(), blobs.traffic(50)
    clean = copy.copy(recognizer).adapt(embeddings=traffic, same_source=True)
    own = np.r_[training[0], calibration[0]].astype(np.float16)
    recognizer.adapt(embeddings=np.r_[traffic, own], same_source=True)
    assert (recognizer.adaptation.copies, recognizer.unknown_share) == (840, clean.unknown_share)
    assert (recognizer.familiarity(embeddings=rows) == clean.familiarity(embeddings=rows)).all()


def test_rows_that_set_the_cutoff_do_not_shape_the_score(adapted, blobs):
    """Swap them for others: however often it then adapts or is taught, the score is the same."""
    swapped, held = copy.copy(adapted), adapted.model.held_out
    swapped.model = replace(
        adapted.model, held_out=held.with_arrays(embeddings=blobs.rows(len(held)))
    )
    examples, traffic, rows = blobs.rows(20, [5]), blobs.traffic(), blobs.traffic(200, 0.5, [4, 5])
    for each in (adapted, swapped):
        each.add_class("new", embeddings=examples).adapt(embeddings=traffic, same_source=True)
        assert each.adaptation.kept
        assert each.describe()["calibration_rows"] == len(held) == 360
    np.testing.assert_allclose(
        *(each.familiarity(embeddings=rows) for each in (adapted, swapped)), atol=1e-3
    )


def test_the_promise_holds_after_adapt_and_add_class(training, blobs):
    fitted = Recognizer("mahalanobis", 0.2, None).fit(
        embeddings=training[0][:60], labels=training[1][:60]
    )
    test, rates, kept = blobs.rows(300), [], 0
    for _ in range(60):
        recognizer = copy.copy(fitted).calibrate(embeddings=blobs.rows(100))
        recognizer.add_class(9, embeddings=blobs.rows(10, [5]))
        kept += recognizer.adapt(
            embeddings=blobs.traffic(120, 0.5), same_source=True
        ).adaptation.kept
        rates.append(1 - recognizer.decide(embeddings=test).known.mean())
        test = blobs.rows(300)
    assert kept > 30
    assert 0.16 < np.mean(rates) < 0.2 + 2 * np.std(rates) / np.sqrt(len(rates))


def test_traffic_without_unknowns_does_not_undo_an_earlier_lesson(adapted, blobs, tmp_path):
    rows = blobs.traffic(100)
    before = adapted.familiarity(embeddings=rows)
    adapted.adapt(embeddings=blobs.rows(500), same_source=True).save(tmp_path / "model")
    assert adapted.unknown_share == 0
    assert (load(tmp_path / "model").familiarity(embeddings=rows) == before).all()


def test_calibrate_starts_afresh(adapted, recognizer, calibration):
    with pytest.warns(CognizanceWarning, match="adapt again"):
        adapted.calibrate(embeddings=calibration[0], labels=calibration[1])
    assert adapted.describe() == recognizer.describe()


def test_the_promise_can_still_be_changed(adapted, blobs):
    rows, labels = blobs.labelled(8000)
    rejected = ~adapted.set_promise(false_rejection=0.2).decide(embeddings=rows).known
    assert 0.13 < rejected.mean() < 0.21
    rejected = ~adapted.set_promise(per_class=True).decide(embeddings=rows).known
    assert max(rejected[labels == k].mean() for k in range(4)) < 0.22


def test_per_class_keeps_enough_rows_of_a_rare_class(recognizer, blobs):
    rows, labels = blobs.labelled(400, 3)
    rows, labels = np.r_[rows, blobs.rows(45, [3])], np.r_[labels, [3] * 45]
    recognizer.set_promise(per_class=True).calibrate(embeddings=rows, labels=labels)
    assert recognizer.adapt(embeddings=blobs.traffic(), same_source=True).adaptation.kept
    assert np.sum(recognizer.model.calibration.y == 3) == 45


def test_a_saved_model_answers_and_learns_alike(adapted, blobs, tmp_path):
    adapted.add_class("new", embeddings=blobs.rows(15, [5])).save(tmp_path / "model")
    loaded, rows = load(tmp_path / "model"), blobs.traffic(300, 0.5, [4, 5])
    assert json.loads(json.dumps(loaded.describe())) == adapted.describe()
    records = [
        each.adapt(embeddings=rows, same_source=True).decide(embeddings=rows).to_records()
        for each in (loaded, adapted)
    ]
    assert records[0] == records[1]


def test_explain_names_the_traffic(recognizer, adapted, blobs):
    rows = blobs.rows(300, [4])
    newly = recognizer.decide(embeddings=rows).known & ~adapted.decide(embeddings=rows).known
    found = adapted.explain(embeddings=rows)
    assert np.mean(found.objection[newly] == "traffic") > 0.9
    assert found.nearest_id.shape == (300, 3)


def test_a_verdict_depends_on_its_row_alone(adapted, blobs):
    adapted.add_class("new", embeddings=blobs.rows(15, [5]))
    rows = blobs.traffic(60, 0.6, [4, 5])
    for penalties in (None, (1, 2, 1)):
        together = adapted.decide(embeddings=rows, penalties=penalties).label.tolist()
        alone = [adapted.decide(embeddings=row, penalties=penalties).label[0] for row in rows]
        assert together == alone


def test_invalid_and_empty_input(adapted, blobs):
    rows = blobs.rows(60)
    rows[1, 0] = np.nan
    found = adapted.decide(embeddings=rows, keep_invalid=True, penalties=(0, 0, 1))
    assert found.known.tolist() == [True, False] + [True] * 58
    assert np.isnan(found.known_probability[1])
    assert adapted.posterior(embeddings=rows[:0]).shape == (0, 5)
    assert len(adapted.decide(embeddings=rows[:0], penalties=np.ones((5, 5)))) == 0
    model = adapted.model
    for call in (adapted.posterior, partial(adapted.adapt, same_source=True), adapted.discover):
        with pytest.raises(CognizanceError, match="row 1"):
            call(embeddings=rows)
    assert adapted.model is model


@pytest.mark.parametrize("scorer", ["auto", "max_softmax"])
@pytest.mark.parametrize("key", ["logits", "probabilities"])
def test_logits_alone_are_enough(blobs, scorer, key):
    def outputs(n, classes):
        logits = 2 * blobs.rows(n, classes)[:, :6]
        logits[:, 5] = -np.inf
        return logits if key == "logits" else softmax(logits, axis=1)

    recognizer = Recognizer(scorer).calibrate(**{key: outputs(600, 4)})
    known, unknown = outputs(1000, 4), outputs(500, [4])
    before = missed(recognizer, known, unknown, key)
    recognizer.adapt(**{key: np.r_[outputs(600, 4), outputs(200, [4])]}, same_source=True)
    assert missed(recognizer, known, unknown, key) < before - 0.2
    recognizer.add_class("new", **{key: outputs(30, [4])})
    assert np.mean(recognizer.decide(**{key: unknown}).label == "new") > 0.5


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: (rows + 1e4).astype(np.float32),
        lambda rows: rows * np.r_[1e4, np.ones(7)],
        lambda rows: rows * 1e-12,
        lambda rows: np.pad(rows, ((0, 0), (0, 292))),
    ],
    ids=["offset", "wide column", "tiny", "dead columns"],
)
def test_odd_columns_and_a_wild_row_do_not_spoil_it(training, calibration, blobs, change):
    recognizer = Recognizer().fit(embeddings=change(training[0]), labels=training[1])
    recognizer.calibrate(embeddings=change(calibration[0]))
    recognizer.adapt(
        embeddings=change(np.r_[blobs.traffic(), np.full((1, 8), 1e15)]), same_source=True
    )
    assert missed(recognizer, change(blobs.rows(1000)), change(blobs.rows(500, [4]))) < 0.25


def test_a_score_that_ties_on_all_known_rows(blobs):
    sure = np.eye(3)[blobs.rng.choice(3, 700)]
    with pytest.warns(CognizanceWarning, match="one value"):
        recognizer = Recognizer().calibrate(probabilities=sure[:400])
    with warnings.catch_warnings(action="ignore", category=CognizanceWarning):
        recognizer.adapt(
            probabilities=np.r_[sure[400:], blobs.rng.dirichlet([9] * 3, 75)], same_source=True
        )
    assert recognizer.unknown_share == pytest.approx(0.2, abs=0.05)


def test_large_traffic_is_sampled(recognizer, blobs, monkeypatch):
    monkeypatch.setattr(adapt, "MOST_TRAFFIC", 500)
    report = recognizer.adapt(embeddings=blobs.traffic(3000), same_source=True).adaptation
    assert (report.traffic_rows, report.rows_used) == (3000, 500)
    assert report.unknown_share == pytest.approx(0.25, abs=0.1)


def test_refusals_say_what_is_missing(recognizer, calibration, blobs):
    rows = blobs.traffic(100)
    with pytest.raises(CognizanceError, match="update or adapt"):
        recognizer.posterior(embeddings=rows)
    with pytest.raises(CognizanceError, match="at least 50 traffic rows; got 0"):
        recognizer.adapt(embeddings=rows[:0], same_source=True)
    with pytest.raises(CognizanceError, match="not training or calibration rows; got 0"):
        recognizer.adapt(embeddings=calibration[0], same_source=True)
    with pytest.raises(CognizanceError, match="at least 15 more rows"):
        recognizer.calibrate(embeddings=blobs.rows(60)).adapt(embeddings=rows, same_source=True)
    assert (
        recognizer.calibrate(embeddings=blobs.rows(75))
        .adapt(embeddings=rows, same_source=True)
        .adaptation
    )
    with pytest.raises(CognizanceError, match="calibrate"):
        Recognizer().adapt(logits=rows, same_source=True)
