import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from cognizance import Recognizer
from cognizance.data import Dataset
from cognizance.head_training import train_head


def test_head_is_the_logistic_regression_on_standardised_columns():
    rows, labels = load_wine(return_X_y=True)
    rows = rows[:, -4:]  # too few columns to separate the classes; their scales differ 1,000-fold
    standard = 5 * scale(rows)  # a prior variance of 100 on rows of length one
    expected = (
        LogisticRegression(tol=1e-8, max_iter=1000).fit(standard, labels).predict_proba(standard)
    )
    head = train_head(Dataset({"embeddings": rows}, classes=(0, 1, 2), y=labels))
    np.testing.assert_allclose(softmax(head.logits(rows), 1), expected, atol=0.03)


def test_vim_on_a_trained_head_does_not_depend_on_the_order_of_columns():
    rng, labels = np.random.default_rng(0), np.arange(80) % 5
    rows = rng.normal(size=(5, 150))[labels] / 2 + rng.normal(size=(80, 150))
    scores = [
        Recognizer("vim").fit(embeddings=x[:40], labels=labels[:40]).familiarity(embeddings=x[40:])
        for x in (rows, rows[:, ::-1])
    ]
    np.testing.assert_allclose(*scores, atol=1e-3)
