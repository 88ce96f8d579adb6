import numpy as np
import pandas as pd
import polars as pl
import pytest

from cognizance import CognizanceError, Recognizer, evaluate, load
from cognizance.errors import OptionError


def answers(labels, **settings):
    """The classes, and the answer for a fresh row near each labelled one."""
    rng = np.random.default_rng(0)
    values = list(labels)
    places = 10 * np.eye(len(values))
    labels = (
        type(labels)(values * 30) if type(labels) is list else labels[list(range(len(values))) * 30]
    )

    def rows():
        return np.tile(places, (30, 1)) + rng.normal(size=(30 * len(values), len(values)))

    recognizer = Recognizer("mahalanobis", **settings).fit(embeddings=rows(), labels=labels)
    recognizer.calibrate(embeddings=rows(), labels=labels)
    return recognizer.classes, recognizer.decide(embeddings=places).label.tolist()


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["unknown", "b", "=1+1"], ["=1+1", "b", "unknown"], None),
        ([30, 4, 1000], [4, 30, 1000], None),
        (["10", "007", "7", "9"], ["007", "7", "9", "10"], None),
        ([True, False], [False, True], None),
        ([2**70, 1], [1, 2**70], None),
        ([1, -1], [-1, 1], None),
        (["none", "mild", "Na"], ["Na", "mild", "none"], None),
        (["total", "tax"], ["tax", "total"], None),
        (["m2", "m²"], ["m2", "m²"], None),
        (["a", "\u200b", "b"], ["a", "b"], ["a", None, "b"]),
        (["a", None, "b", " "], ["a", "b"], ["a", None, "b", None]),
        (np.array([1.0, np.nan, 2.0]), [1.0, 2.0], [1.0, None, 2.0]),
        (pd.array([1, None, 2]), [1, 2], [1, None, 2]),
        (pl.Series([1, None, 2]), [1, 2], [1, None, 2]),
        (pd.Categorical(["b", "a"]), ["a", "b"], ["b", "a"]),
    ],
)
def test_labels_come_back_as_given(labels, classes, expected):
    expected = expected or labels
    assert repr(answers(labels)) == repr((classes, expected))


def test_minus_one_is_a_class_when_it_is_named_as_one():
    assert answers([0, 1, -1], classes=[1, -1, 0]) == ([1, -1, 0], [0, 1, -1])


def test_integer_labels_are_positions_among_named_classes():
    assert answers([1, 0, -1], classes=["z", "a"]) == (["z", "a"], ["a", "z", None])


def test_a_label_that_is_no_class_is_refused():
    with pytest.raises(CognizanceError, match=r"'dgo' \(row 1\) is not one of the classes"):
        answers(["cat", "dgo"], classes=["cat", "dog"])


def test_columns_are_their_own_numbers_when_labels_cover_only_some():
    logits = np.random.default_rng(0).normal(size=(100, 4))
    assert Recognizer().calibrate(logits=logits, labels=[0, 3] * 50).classes == [0, 1, 2, 3]
    with pytest.raises(CognizanceError, match="4 classes, but the labels name 2"):
        Recognizer().calibrate(logits=logits, labels=["a", "b"] * 50)


def blobs(names, rows=40, seed=0):
    """Embeddings that also serve as logits: column k is large for the k-th name."""
    x = np.tile(10 * np.eye(len(names)), (rows, 1))
    return x + np.random.default_rng(seed).normal(size=x.shape), list(names) * rows


def test_three_sentiments_are_ambiguous():
    with pytest.raises(OptionError) as refusal:
        answers([0, 1, -1])
    assert str(refusal.value) == (
        "The labels -1, 0 and 1 are ambiguous: -1 may be a class, or mark unknown rows. "
        "Pass classes=[-1, 0, 1] or unknown_label=-1."
    )
    assert answers([0, 1, -1], unknown_label=-1) == ([0, 1], [0, 1, None])
    assert answers(["0", "1", "-1"], unknown_label=-1) == (["0", "1"], ["0", "1", None])


@pytest.mark.parametrize("mark", ["NA", "\\N", "NULL", "NaN", "N/A", "None", "#N/A", " NA", "-1"])
def test_a_mark_for_missing_values_is_refused_until_an_argument_settles_it(mark):
    labels = ["cat", "dog", mark]
    with pytest.raises(OptionError, match=r"ambiguous.*classes=.*unknown_label="):
        answers(labels)
    assert answers(labels, classes=labels) == (labels, labels)
    for settings in ({"unknown_label": mark}, {"classes": ["cat", "dog"]}):
        assert answers(labels, **settings) == (["cat", "dog"], ["cat", "dog", None])


@pytest.mark.parametrize("names", [[-1, 0, 1], ["NA", "asia", "europe"]])
def test_the_classifiers_columns_settle_a_mark(names):
    logits, labels = blobs(names)
    assert Recognizer().calibrate(logits=logits, labels=labels).classes == names
    two = Recognizer().calibrate(logits=logits[:, 1:], labels=labels)
    assert two.classes == names[1:]
    assert two.describe()["rows"]["calibrate"]["unknown"] == 40


def test_unknown_rows_do_not_name_the_column_of_an_absent_class():
    logits, labels = blobs(["NA", "cat", "dog"])
    logits[::3, 0] -= 10
    with pytest.raises(OptionError, match="'NA' is ambiguous"):
        Recognizer().calibrate(logits=logits, labels=labels)


def test_the_unknown_label_is_stored_and_obeyed(tmp_path):
    names = ["a", "b", "oos"]
    (x, y), (held, _), (test, _) = (blobs(names, seed=seed) for seed in range(3))
    Recognizer(unknown_label="oos").fit(embeddings=x, labels=y).save(tmp_path / "m.cog")
    recognizer = load(tmp_path / "m.cog").calibrate(embeddings=held, labels=y)
    facts = recognizer.describe()
    assert (facts["classes"], facts["unknown_label"]) == (["a", "b"], "oos")
    assert facts["rows"] == {
        "fit": {"given": 120, "unknown": 40, "always_unknown": 0, "used": 80},
        "calibrate": {"given": 120, "unknown": 40, "learnt_from": 0, "used": 80},
    }
    for labels in (y, [0, 1, "oos"] * 40):
        result = evaluate(recognizer, embeddings=test, labels=labels)
        assert (result.known_rows, result.unknown_rows, result.other_labels) == (80, 40, [])
    with pytest.raises(OptionError, match="cannot also be a class"):
        recognizer.add_class("oos", embeddings=test[2::3])
    with pytest.raises(OptionError, match="cannot also be a class"):
        Recognizer(classes=names, unknown_label="oos")


@pytest.mark.parametrize(
    "other", ["cafe\u0301 noir", "café\xa0noir", "\ufeffcafé noir\u200b", " café  noir\t"]
)
def test_forms_that_look_the_same_are_one_label(other):
    (x, _), (held, _), (test, _) = (blobs("ab", 60, seed) for seed in range(3))
    recognizer = Recognizer().fit(embeddings=x, labels=[other, "thé", "café noir", "thé"] * 30)
    recognizer.calibrate(embeddings=held, labels=[other, "the\u0301"] * 60)
    assert recognizer.classes == ["café noir", "thé"]
    assert evaluate(recognizer, embeddings=test, labels=[other, "thé\u200d"] * 60).known_rows == 120
    assert recognizer.add_class(other, embeddings=test[::2]).classes == ["café noir", "thé"]


def test_case_and_a_total_row_are_named_in_one_message():
    x, labels = blobs(["Cat", "cat", "dog"])
    labels[-1] = "Total"
    with pytest.raises(OptionError, match=r"'Total' is on one row.*'Cat' and 'cat' differ only"):
        Recognizer().fit(embeddings=x, labels=labels)
    apart = Recognizer(classes=["Cat", "cat", "dog"], unknown_label="Total")
    assert apart.fit(embeddings=x, labels=labels).describe()["training_rows"] == 119
