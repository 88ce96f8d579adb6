import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cognizance import CognizanceError
from cognizance.recognizer.rules import LeastRiskRule


def full(wrong, missed, rejected, n_classes=4):
    matrix = wrong * (1 - np.eye(n_classes + 1))
    matrix[-1, :-1], matrix[:-1, -1] = missed, rejected
    return matrix


def test_a_matrix_gives_the_least_expected_penalty(adapted, blobs):
    rows, matrix = blobs.traffic(300), blobs.rng.uniform(0, 3, (5, 5)) * (1 - np.eye(5))
    chosen = (adapted.posterior(embeddings=rows) @ matrix).argmin(1)
    decisions = adapted.decide(embeddings=rows, penalties=matrix)
    assert decisions.label.tolist() == [None if k == 4 else k for k in chosen]
    assert (decisions.known == (chosen < 4)).all()


@given(st.tuples(*[st.floats(0.01, 100)] * 3), st.integers(0, 100))
def test_three_costs_stand_for_their_matrix(costs, seed):
    posterior = np.random.default_rng(seed).dirichlet(np.full(5, 0.5), 50)
    expected = (posterior @ full(*costs)).argmin(1)
    named = dict(zip(("wrong_class", "missed_unknown", "false_rejection"), costs, strict=True))
    found = LeastRiskRule.of(dict(reversed(named.items())), "abcd").decide(posterior)
    assert (found % 5 == expected).all()


def test_penalties_cost_less_than_the_promise_does(adapted, blobs):
    rows, truth = blobs.labelled(3000, 5, p=[0.1875] * 4 + [0.25])
    matrix = full(1, 20, 1)

    def risk(**settings):
        labels = adapted.decide(embeddings=rows, **settings).label
        return matrix[truth, [4 if label is None else label for label in labels]].mean()

    assert risk(penalties=matrix) < 0.8 * risk()


def test_a_frame_is_matched_by_name():
    names, matrix = ["b", "a", "unknown"], np.arange(9.0).reshape(3, 3)
    frame = pd.DataFrame(matrix, names, names).iloc[[2, 0, 1], [1, 2, 0]]
    assert (LeastRiskRule.of(frame, ["b", "a"]).matrix == matrix).all()
    with pytest.raises(CognizanceError, match="lacks the classes 'c'"):
        LeastRiskRule.of(frame, ["b", "c"])


@pytest.mark.parametrize(
    ("penalties", "cause"),
    [
        (np.ones((4, 4)), "5 x 5"),
        (3, "three costs"),
        ({"wrong_class": 1}, "missed_unknown"),
        ((1, -1, 1), "not negative"),
        (np.full((5, 5), np.nan), "NaN"),
        ("cheap", "numbers"),
    ],
)
def test_bad_penalties_are_refused(adapted, blobs, penalties, cause):
    with pytest.raises(CognizanceError, match=cause):
        adapted.decide(embeddings=blobs.rows(3), penalties=penalties)


def test_penalties_need_traffic(recognizer, blobs):
    with pytest.raises(CognizanceError, match="update or adapt"):
        recognizer.decide(embeddings=blobs.rows(3), penalties=(1, 1, 1))
