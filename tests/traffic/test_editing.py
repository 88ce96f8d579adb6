import copy

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

from cognizance import (
    CognizanceError,
    CognizanceWarning,
    OpenSetClassifier,
    Recognizer,
    evaluate,
    load,
)
from cognizance.data import Needs


def share(kind, rows, label):
    return np.mean(kind.recognizer.decide(**kind.data(rows)).label == label)


def review(kind, blobs):
    rows, y = blobs.labelled(250, 5)
    kind.recognizer.update(**kind.data(rows), labels=np.where(y < 4, y, None))
    return rows, y


def test_renaming_changes_only_the_name(kind, blobs, tmp_path):
    data = kind.data(blobs.traffic(300))
    before = kind.recognizer.decide(**data, explain=True)
    kind.recognizer.rename_class("1", "one").save(tmp_path / "model")
    after = load(tmp_path / "model").decide(**data, explain=True)
    assert after.label.tolist() == [{1: "one"}.get(name, name) for name in before.label]
    assert after.best_guess.tolist() == [{1: "one"}.get(name, name) for name in before.best_guess]
    np.testing.assert_array_equal(after.familiarity, before.familiarity)
    np.testing.assert_allclose(after.class_probability, before.class_probability, 1e-5)
    if (nearest := after.explanations.nearest_label) is not None:
        assert ((nearest == "one") == (before.explanations.nearest_label == 1)).all()


@pytest.mark.parametrize("reviewed", [False, True])
def test_merged_classes_are_one(kind, blobs, reviewed):
    if reviewed:
        review(kind, blobs)
    recognizer = kind.recognizer.rename_class(0, 2)
    assert recognizer.classes[:3] == [2, 1, 3]
    rows, y = blobs.labelled(1500)
    result = evaluate(recognizer, **kind.data(rows), labels=np.where(y == 0, 2, y))
    assert result.known_rows == 1500
    for blob, label in ((0, 2), (1, 1), (2, 2), (3, 3)):
        assert share(kind, rows[y == blob], label) > 0.85
    between = kind.data((blobs.means[0] + blobs.means[2]) / 2)
    assert recognizer.decide(**between).class_probability > 0.7


@pytest.mark.parametrize("reviewed", [False, True])
def test_a_removed_class_is_unknown_and_the_limit_holds(kind, blobs, reviewed, tmp_path):
    if reviewed:
        _, y = review(kind, blobs)
    kind.recognizer.remove_class(1).save(tmp_path / "model")
    kind.recognizer = load(tmp_path / "model")
    assert kind.recognizer.classes[:3] == [0, 2, 3]
    removed = kind.recognizer.decide(**kind.data(blobs.rows(500, [1])), explain=True)
    assert removed.known.mean() < 0.25
    assert 1 not in removed.best_guess
    assert share(kind, blobs.rows(3000, [0, 2, 3]), None) < 0.07
    assert share(kind, blobs.rows(300, [3]), 3) > 0.85
    if reviewed:
        assert kind.recognizer.unknown_share == np.isin(y, [1, 4]).mean()


def marked_rows(path):
    """How many stored rows lie far from the rest in the last column, in whatever units."""
    count = 0
    for name, array in load_file(path).items():
        if array.ndim == 2 and array.shape[1] == 8 and len(array) > 8 and "marks" not in name:
            low, middle, high = np.percentile(array[:, 7], [30, 50, 70])
            count += np.sum(np.abs(array[:, 7] - middle) > 20 * (high - low))
    return count


@pytest.mark.parametrize(("n_rows", "held_out"), [(200, 0), (200, 300), (2500, 300), (4000, 0)])
def test_no_row_of_a_removed_class_stays_in_the_file(blobs, n_rows, held_out, tmp_path):
    def labelled(n):
        rows, y = blobs.labelled(n, p=[0.3, 0.1, 0.3, 0.3])
        rows[y == 1, 7] += 500
        return np.r_[rows, rows[:20]], np.r_[y, y[:20]]

    rows, y = labelled(n_rows)
    ids, path = np.where(y == 1, "secret", "other"), tmp_path / "model"
    if held_out:
        recognizer = Recognizer().fit(embeddings=rows, labels=y, ids=ids)
        rows, y = labelled(held_out)
        recognizer.calibrate(embeddings=rows, labels=y)
    else:
        recognizer = Recognizer().fit_calibrate(embeddings=rows, labels=y, ids=ids)
    recognizer.add_class(1, embeddings=rows[y == 1][:3] + 1)
    rows, y = labelled(200)
    recognizer.update(embeddings=rows, labels=y).save(path)
    assert (marked_rows(path) > 0, b"secret" in path.read_bytes()) == (True, True)
    recognizer.remove_class(1).save(path)
    assert (marked_rows(path), b"secret" in path.read_bytes()) == (0, False)
    assert set(recognizer.explain(embeddings=rows).nearest_id.ravel()) == {"other"}


def test_removal_from_few_rows_is_as_if_the_class_had_never_been_there(blobs):
    (rows, y), test = blobs.labelled(200), blobs.rows(500, 6)
    removed = Recognizer().fit_calibrate(embeddings=rows, labels=y).remove_class(1)
    never = Recognizer().fit_calibrate(embeddings=rows[y != 1], labels=y[y != 1])
    assert removed.cutoff == pytest.approx(never.cutoff, abs=1e-4)
    assert (removed.decide(embeddings=test).label == never.decide(embeddings=test).label).all()


def test_a_scorer_of_your_own_forgets_too(training, calibration):
    class Remembering:
        needs = Needs.EMBEDDINGS

        def fit(self, training):
            self.rows = training.embeddings.copy()

        def familiarity(self, batch):
            return -np.linalg.norm(batch.embeddings[:, None] - self.rows, axis=2).min(1)

    recognizer = Recognizer(Remembering()).fit(embeddings=training[0], labels=training[1])
    recognizer.calibrate(embeddings=calibration[0], labels=calibration[1]).remove_class(0)
    assert len(recognizer.scorer.rows) == np.sum(training[1] != 0)


def test_one_example_starts_a_class(kind, blobs):
    kind.recognizer.add_class("new", **kind.data(blobs.means[5]))
    assert share(kind, blobs.rows(300, [5]), "new") > 0.6
    assert share(kind, blobs.rows(1000), "new") < 0.01


def test_examples_widen_one_of_the_classifiers_own_classes(kind, blobs):
    like_2, like_3 = (blobs.rows(220, [at]) - 6 * np.eye(8)[7] for at in (2, 3))
    old, n_classes = blobs.rows(1000), len(kind.recognizer.classes)
    before = kind.recognizer.decide(**kind.data(old))
    kind.recognizer.add_class(2, **kind.data(np.r_[like_2[:20], like_3[:20]]))
    assert len(kind.recognizer.classes) == n_classes
    assert share(kind, like_2[20:], 2) > 0.8
    # Your own classifier says 3 for these, and is not overruled.
    assert share(kind, like_3[20:], 2) < 0.03 if kind.is_own else share(kind, like_3[20:], 2) > 0.8
    assert np.mean(kind.recognizer.decide(**kind.data(old)).label == before.label) > 0.96


def test_added_classes_can_be_renamed_merged_and_removed(kind, blobs):
    recognizer, rows = kind.recognizer, {blob: blobs.rows(220, [blob]) for blob in (5, 6)}
    for blob, name in ((5, "a"), (6, "b")):
        recognizer.add_class(name, **kind.data(rows[blob][:20]))
    recognizer.rename_class("b", "c").rename_class("a", 3)
    assert recognizer.classes[-1:] == [one.name for one in recognizer.added_classes] == ["c"]
    assert (share(kind, rows[5][20:], 3) > 0.85, share(kind, rows[6][20:], "c") > 0.85) == (1, 1)
    recognizer.remove_class(0)
    assert (share(kind, rows[5][20:], 3) > 0.85, share(kind, rows[6][20:], "c") > 0.85) == (1, 1)
    recognizer.remove_class("c")
    assert (recognizer.added_classes, share(kind, rows[6], "c")) == ([], 0)


def test_any_sequence_of_edits_keeps_each_blob_under_its_name(recognizer, blobs):
    start = recognizer
    for seed in range(4):
        recognizer, rng = copy.copy(start), np.random.default_rng(seed)
        names = {0: 0, 1: 1, 2: 2, 3: 3, 5: None, 6: None}
        for step in range(7):
            old, new = rng.choice(np.array(recognizer.classes, object), 2)
            action, free = rng.integers(5), [blob for blob in (5, 6) if names[blob] is None]
            if action == 0 and free:
                names[free[0]] = f"added {step}"
                recognizer.add_class(names[free[0]], embeddings=blobs.rows(20, free[:1]))
            elif action == 1:
                rows, y = blobs.labelled(200, list(names))
                recognizer.update(embeddings=rows, labels=[names[blob] for blob in y])
            elif len({names[blob] for blob in range(4)} - {None, old}) > 1:
                new = [None, new, f"name {step}"][action % 3]
                recognizer.rename_class(old, new) if new is not None else recognizer.remove_class(
                    old
                )
                names = {blob: new if name == old else name for blob, name in names.items()}
            assert set(recognizer.classes) == set(names.values()) - {None}
            assert recognizer.decide(embeddings=blobs.means[list(names)]).label.tolist() == [
                *names.values()
            ]


def test_edits_outlast_calibrate_and_adapt(recognizer, blobs):
    rows, y = blobs.labelled(600, [0, 2, 3])
    recognizer.remove_class(1).rename_class(3, 0).rename_class(2, "two")
    recognizer.calibrate(embeddings=rows, labels=[{2: "two", 3: 0}.get(at, at) for at in y])
    recognizer.set_promise(per_class=True).adapt(embeddings=blobs.rows(800), same_source=True)
    assert recognizer.unknown_share == pytest.approx(0.25, abs=0.08)
    assert recognizer.posterior(embeddings=blobs.means[:4]).argmax(1).tolist() == [0, 2, 1, 0]
    with pytest.warns(CognizanceWarning, match="drops what adapt"):
        assert recognizer.remove_class("two").adaptation is None


def test_an_estimator_never_predicts_an_outdated_class(blobs):
    model = OpenSetClassifier(LogisticRegression()).fit(*blobs.labelled(200))
    with pytest.raises(CognizanceError, match="only fit can do again"):
        model.recognizer_.remove_class(1)
    model.recognizer_.rename_class(1, 9)
    with pytest.raises(CognizanceError, match="edited there"):
        model.predict(blobs.rows(5))
    assert model.recognizer_.decide(**model.evidence(blobs.means[1:2])).label == [9]


def test_a_refusal_changes_nothing(recognizer, blobs):
    single = copy.copy(recognizer).remove_class(0).remove_class(1).remove_class(2)
    unlabelled = copy.copy(recognizer).calibrate(embeddings=blobs.rows(200))
    for target, method, arguments, cause in (
        (recognizer, "rename_class", (9, 1), "not one of the classes"),
        (recognizer, "rename_class", (1, " "), "needs a name"),
        (recognizer, "remove_class", ("x",), "not one of the classes"),
        (single, "remove_class", (3,), "last class"),
        (unlabelled, "remove_class", (3,), "Calibrate with labels"),
    ):
        model = target.model
        with pytest.raises(CognizanceError, match=cause):
            getattr(target, method)(*arguments)
        assert target.model is model


def test_discover_names_classes_as_they_are_now(recognizer, blobs):
    recognizer.remove_class(0).rename_class(3, "three")
    odd = blobs.rows(100, [3]) + 9 * np.eye(8)[7]
    found = recognizer.discover(embeddings=np.r_[blobs.rows(400, [1, 2, 3]), odd])
    assert found[0].mistaken_for == "three"


def test_one_example_starts_a_class_after_update_too(kind, blobs):
    review(kind, blobs)
    kind.recognizer.add_class("new", **kind.data(blobs.means[5]))
    assert share(kind, blobs.rows(300, [5]), "new") > 0.6
    assert share(kind, blobs.rows(1000), "new") < 0.01


def lettered(n, seed):
    y = np.arange(n) % 3
    rows = 8 * np.eye(3, 6)[y] + np.random.default_rng(seed).normal(size=(n, 6))
    return rows, np.array(list("abc"), object)[y]


def test_positions_are_refused_as_labels_once_classes_have_moved():
    rows, labels = lettered(90, 0)
    recognizer = Recognizer().fit_calibrate(embeddings=rows, labels=labels).remove_class("a")
    data = {"embeddings": lettered(90, 1)[0][1::3], "labels": [1] * 30}
    for call in (recognizer.update, recognizer.calibrate, lambda **d: evaluate(recognizer, **d)):
        with pytest.raises(CognizanceError, match="Label the rows with their names"):
            call(**data)


@pytest.mark.parametrize("seed", range(3))
def test_a_removed_rows_id_goes_even_if_another_class_has_a_copy(seed, tmp_path):
    rows, labels = lettered(90, seed)
    ids = ["SECRET", *map(str, range(90))]
    recognizer = Recognizer().fit_calibrate(
        embeddings=np.r_[rows[2:3], rows], labels=["a", *labels], ids=ids
    )
    recognizer.remove_class("a").save(tmp_path / "model")
    assert recognizer.explain(embeddings=rows[2:3]).nearest_id[0, 0] == "2"
    assert b"SECRET" not in (tmp_path / "model").read_bytes()


def test_reviews_that_are_passed_again_after_a_removal_count_once():
    (rows, labels), (sample, answers) = lettered(90, 0), lettered(150, 1)
    recognizer = Recognizer().fit_calibrate(embeddings=rows, labels=labels)
    recognizer.update(embeddings=sample, labels=answers).remove_class("a")
    recognizer.update(embeddings=sample, labels=np.where(answers == "a", None, answers))
    assert (recognizer.reviews.rows, recognizer.reviews.known_rows) == (150, 100)


def test_a_model_that_would_keep_a_removed_classs_raw_rows_refuses(table_model):
    with pytest.raises(CognizanceError, match="keeps training rows"):
        copy.copy(table_model).remove_class("web")


@pytest.mark.parametrize("held_out", [False, True])
def test_copies_keep_their_own_ids_when_another_class_goes(held_out):
    rows, labels = lettered(90, 0)
    rows[[4, 7, 5]] = rows[1]  # three of class "b", and one of "c"
    recognizer, ids = Recognizer(), [f"row {at}" for at in range(90)]
    if held_out:
        others, their_labels = lettered(90, 1)
        recognizer.fit(embeddings=rows, labels=labels, ids=ids)
        recognizer.calibrate(embeddings=others, labels=their_labels)
    else:
        recognizer.fit_calibrate(embeddings=rows, labels=labels, ids=ids)
    examples = recognizer.remove_class("a").model.examples
    expected = [(f"row {at}", at % 3) for at in range(90) if at % 3]
    assert sorted(zip(examples.ids, examples.y, strict=True)) == sorted(expected)
