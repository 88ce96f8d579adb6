import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cognizance import CognizanceError, Recognizer
from cognizance.data import Dataset
from cognizance.data.class_order import check_class_order
from cognizance.errors import OptionError

TWELVE = [str(number) for number in range(1, 13)]


def unbalanced(n, seed):
    """Four rows in five have the label "1"."""
    y = np.r_[np.zeros(n * 4 // 5, int), 1 + np.arange(n // 5) % 11]
    return 8 * np.eye(12)[y] + np.random.default_rng(seed).normal(size=(n, 12)), np.array(TWELVE)[y]


@pytest.mark.parametrize("n_rows", [55, 1000])
@pytest.mark.parametrize("trained_on", [str, int])
def test_numbers_as_text_get_the_order_that_the_classifier_used(n_rows, trained_on):
    (x, y), (held, _), (new, truth) = (unbalanced(n, n) for n in (n_rows, 200, 300))
    model = LogisticRegression().fit(x, y.astype(trained_on))
    recognizer = Recognizer().fit(embeddings=x, labels=y, head=(model.coef_, model.intercept_))
    guesses = recognizer.calibrate(embeddings=held).decide(embeddings=new).best_guess
    assert guesses.tolist() == model.predict(new).astype(str).tolist()
    alone = Recognizer().calibrate(logits=model.decision_function(new), labels=truth)
    assert alone.classes == model.classes_.astype(str).tolist()


def test_an_order_that_the_labels_cannot_tell_is_asked_for():
    logits = np.random.default_rng(0).normal(size=(120, 12))
    with pytest.raises(OptionError, match=r"sort as numbers .* or as text .* Pass classes="):
        Recognizer().calibrate(logits=logits, labels=TWELVE * 10)
    assert Recognizer(classes=TWELVE).calibrate(logits=logits, labels=TWELVE * 10).classes == TWELVE
    frame = pd.DataFrame(logits, columns=TWELVE)
    assert Recognizer().calibrate(logits=frame, labels=TWELVE * 10).classes == TWELVE


@pytest.mark.parametrize("classes", [None, range(1, 13)])
def test_numbers_beside_a_classifier_that_sorted_them_as_text_are_refused(classes):
    x, y = unbalanced(500, 0)
    logits = LogisticRegression().fit(x, y).decision_function(x)
    with pytest.raises(OptionError, match="had other names"):
        Recognizer(classes=classes).calibrate(logits=logits, labels=y.astype(int))


def check(logits, y):
    n_classes = logits.shape[1]
    rows = Dataset({"logits": logits}, classes=tuple(range(n_classes)), y=y)
    check_class_order(rows, n_classes, named=False)


@pytest.mark.parametrize(
    ("sizes", "columns"),
    [([5000, 6, 6], [0, 2, 1]), ([4, 4, 4], [1, 2, 0]), ([9, 9], [1, 0]), ([0, 8, 8], [2, 0, 1])],
)
def test_a_few_misplaced_rows_are_noticed_beside_any_number_of_right_ones(sizes, columns):
    y = np.repeat(np.arange(len(sizes)), sizes)
    with pytest.raises(OptionError, match="had other names"):
        check(np.eye(len(sizes))[columns][y], y)


@pytest.mark.parametrize("n_classes", [2, 3, 12, 100])
def test_a_weak_classifier_is_not_refused(n_classes):
    random, refused = np.random.default_rng(n_classes), 0
    for _ in range(100):
        shares = random.dirichlet(np.ones(n_classes))
        y = random.choice(n_classes, random.choice([12, 50, 500]), p=shares)
        skill = random.choice([0, 0.5, 1.5]) * np.eye(n_classes)[y]
        try:
            check(skill + np.log(shares) + random.gumbel(size=skill.shape), y)
        except OptionError:
            refused += 1
    assert refused == 0


@pytest.mark.parametrize("settings", [{}, {"classes": ["fox", "owl"]}])
@pytest.mark.parametrize(("lowest", "foxes"), [(0.5, 50), (0.5, 3), (0.4, 50)])
def test_the_confidence_of_the_top_class_is_not_read_as_one_class(settings, lowest, foxes):
    confidence = 1 - (1 - lowest) * np.random.default_rng(0).random(100) ** 2
    labels = ["fox"] * foxes + ["owl"] * (100 - foxes)
    with pytest.raises(CognizanceError, match="labels contradict"):
        Recognizer(**settings).calibrate(probabilities=confidence, labels=labels)
    with pytest.raises(CognizanceError, match=r"never below 0\.5"):
        Recognizer(**settings).calibrate(probabilities=confidence.clip(0.5))


def test_one_column_of_honest_probabilities_is_accepted():
    random = np.random.default_rng(0)
    owl = random.beta(4, 1, 300)
    labels = np.where(random.random(300) < owl, "owl", "fox")
    recognizer = Recognizer().calibrate(probabilities=owl, labels=labels)
    assert recognizer.decide(probabilities=[0.01, 0.99]).label.tolist() == ["fox", "owl"]
