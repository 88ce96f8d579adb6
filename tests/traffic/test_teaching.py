import copy

import numpy as np
import pytest

from cognizance import CognizanceError, Recognizer, evaluate


def labelled(recognizer, rows, name):
    return np.mean(recognizer.decide(embeddings=rows).label == name)


def test_a_class_is_learnt_and_the_old_ones_are_kept(recognizer, blobs):
    old, truth = blobs.labelled(3000)
    before = recognizer.decide(embeddings=old)
    recognizer.add_class("new", embeddings=blobs.rows(10, [5]))
    after = recognizer.decide(embeddings=old)
    assert recognizer.classes == [0, 1, 2, 3, "new"]
    assert labelled(recognizer, blobs.rows(500, [5]), "new") > 0.85
    assert labelled(recognizer, blobs.rows(500, [6]), None) > 0.95
    assert np.mean(after.label == truth) > np.mean(before.label == truth) - 0.005
    assert (after.best_guess == before.best_guess).all()
    assert after.to_arrow()["label"].type == "string"


def test_the_report_is_near_the_truth_for_an_overlapping_class(recognizer, blobs):
    (added,) = recognizer.add_class(7, embeddings=blobs.rows(100, [4])).added_classes
    assert added.recognized == pytest.approx(
        labelled(recognizer, blobs.rows(2000, [4]), 7), abs=0.1
    )
    assert added.old_rows_taken == pytest.approx(
        labelled(recognizer, blobs.rows(4000), 7), abs=0.01
    )
    assert "not yet for this one" in repr(added)
    assert "not yet cover the added classes 7" in recognizer.describe()["promise"]


def test_examples_of_an_old_class_do_not_take_it_over(recognizer, blobs):
    (added,) = recognizer.add_class("same", embeddings=blobs.rows(20, [1])).added_classes
    assert added.recognized < 0.3
    assert labelled(recognizer, blobs.rows(2000), "same") < 0.02


def test_classes_can_be_added_in_turn_and_given_more_examples(recognizer, blobs):
    for name, n, blob in (("b", 12, 5), ("a", 12, 6), ("b", 3, 5)):
        recognizer.add_class(name, embeddings=blobs.rows(n, [blob]))
    assert [(one.name, one.examples) for one in recognizer.added_classes] == [("b", 15), ("a", 12)]
    assert labelled(recognizer, blobs.rows(300, [5]), "b") > 0.85
    assert labelled(recognizer, blobs.rows(300, [6]), "a") > 0.85


def test_an_added_class_is_no_longer_unknown_in_the_traffic(recognizer, blobs):
    traffic = blobs.traffic(1000, 0.4, [4, 5])
    recognizer.add_class("new", embeddings=blobs.rows(20, [5])).adapt(
        embeddings=traffic, same_source=True
    )
    assert recognizer.unknown_share == pytest.approx(0.2, abs=0.07)
    posterior = recognizer.posterior(embeddings=blobs.rows(300, [5]))
    np.testing.assert_allclose(posterior.sum(1), np.ones(300))
    assert np.mean(posterior.argmax(1) == 4) > 0.85


def test_a_class_added_after_adapt_is_accepted(recognizer, blobs):
    recognizer.adapt(embeddings=blobs.traffic(unknown=[4, 5]), same_source=True)
    recognizer.add_class("new", embeddings=blobs.rows(20, [5]))
    decisions = recognizer.decide(embeddings=blobs.rows(300, [5]))
    assert np.mean(decisions.label == "new") > 0.85
    assert np.median(decisions.known_probability) > 0.9


def test_calibrating_again_extends_the_promise_without_the_examples(recognizer, blobs):
    examples, (rows, labels) = blobs.rows(20, [4]), blobs.labelled(1000, 5)
    recognizer.add_class(4, embeddings=examples).set_promise(per_class=True)
    without = copy.copy(recognizer).calibrate(embeddings=rows, labels=labels)
    recognizer.calibrate(embeddings=np.r_[rows, examples], labels=np.r_[labels, [4] * 20])
    assert recognizer.cutoff == without.cutoff
    assert recognizer.added_classes[0].promised
    assert labelled(recognizer, blobs.rows(2000, [4]), None) < 0.06


def test_logits_alone_keep_the_class_through_calibrate(blobs):
    recognizer = Recognizer().calibrate(logits=blobs.rows(300))
    recognizer.add_class("new", logits=blobs.rows(20, [5])).calibrate(logits=blobs.rows(300))
    assert np.mean(recognizer.decide(logits=blobs.rows(200, [5])).label == "new") > 0.85


def test_evaluate_counts_the_added_class_as_known(recognizer, blobs):
    recognizer.add_class(5, embeddings=blobs.rows(20, [5])).adapt(
        embeddings=blobs.traffic(), same_source=True
    )
    rows, labels = blobs.labelled(600, 7)
    result = evaluate(recognizer, embeddings=rows, labels=labels)
    assert result.unknown_rows == np.isin(labels, [4, 6]).sum()


def test_fit_forgets_added_classes(recognizer, training, blobs):
    recognizer.add_class("new", embeddings=blobs.rows(20, [5]))
    assert recognizer.fit(embeddings=training[0], labels=training[1]).classes == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("new", np.ones((0, 8)), "got 0"),
        (None, np.eye(12, 8), "needs a name"),
        (" ", np.eye(12, 8), "needs a name"),
        ("new", np.full((12, 8), np.nan), "NaN"),
    ],
)
def test_a_refusal_changes_nothing(recognizer, name, rows, cause):
    model = recognizer.model
    with pytest.raises(CognizanceError, match=cause):
        recognizer.add_class(name, embeddings=rows)
    assert recognizer.model is model
