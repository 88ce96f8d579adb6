import numpy as np
import pandas as pd
import polars as pl
import pytest

from cognizance import CognizanceError, Recognizer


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
        (["cat", "-1"], ["-1", "cat"], None),
        ([0, 1, -1], [0, 1], [0, 1, None]),
        (["0", "1", "-1"], ["0", "1"], ["0", "1", None]),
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
