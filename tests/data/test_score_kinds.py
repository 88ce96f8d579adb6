import numpy as np
import pytest
from scipy.special import expit, softmax

from cognizance import CognizanceError, Recognizer, load
from cognizance.errors import OptionError

ROWS = [[0.9, 0.02, 0.01, 0], [0.9, 0.97, 0, 0], [0, 0, 0, 1], [0.04, 1e-6, 1e-6, 1e-6], [0] * 4]


def logits(n, seed):
    random = np.random.default_rng(seed)
    return 6 * np.eye(4)[np.arange(n) % 4] + random.normal(-4.5, 1, (n, 4))


@pytest.mark.parametrize("sigmoid", [False, True])
def test_one_sigmoid_for_each_class(sigmoid, tmp_path):
    made = Recognizer(sigmoid=sigmoid).calibrate(probabilities=expit(logits(400, 0)))
    made.save(tmp_path / "m.cog")
    recognizer = load(tmp_path / "m.cog")
    assert recognizer.describe()["logit_kind"] == "sigmoids"
    decisions = recognizer.decide(probabilities=ROWS, explain=True)
    assert decisions.label.tolist() == [0, 1, 3, None, None]
    assert decisions.class_probability == pytest.approx([0.9, 0.97, 1, 0.04, 0])
    assert decisions.explanations.objection[-1] == "max_logit"
    fresh = logits(4000, 1)
    known = recognizer.decide(probabilities=expit(fresh)).known
    assert 0.95 <= known.mean() < 0.99
    assert (recognizer.decide(logits=fresh).known == known).all()
    invalid = recognizer.decide(probabilities=[[1.2, 0, 0, 0], [-1, 1, 0, 0]], keep_invalid=True)
    assert all("between 0 and 1" in problem for problem in invalid.problem)


def test_a_row_in_which_none_fires_is_unknown_however_familiar_its_embedding():
    train, held = logits(200, 0), logits(200, 1)
    recognizer = Recognizer().fit(embeddings=train, probabilities=expit(train))
    recognizer.calibrate(embeddings=held, probabilities=expit(held))
    decisions = recognizer.decide(embeddings=[[1.5, -4.5, -4.5, -4.5]] * 5, probabilities=ROWS)
    assert decisions.label[[0, 3, 4]].tolist() == [0, None, None]


def test_a_head_with_sigmoids():
    recognizer = Recognizer(sigmoid=True).fit(embeddings=logits(200, 0), head=(np.eye(4), None))
    recognizer.calibrate(embeddings=logits(200, 1))
    decisions = recognizer.decide(embeddings=[[3, -5, -5, -5], [-4, -5, -5, -5]])
    assert decisions.label.tolist() == [0, None]
    assert decisions.class_probability == pytest.approx(expit([3, -4]), abs=1e-6)


def test_too_many_silent_known_rows_are_refused():
    held = logits(200, 0)
    held[::5] = -8
    with pytest.raises(CognizanceError, match="no sigmoid reaches"):
        Recognizer(sigmoid=True).calibrate(logits=held)


def test_a_softmax_with_the_wrong_columns_is_not_taken_for_sigmoids():
    right = softmax(logits(200, 0), 1)
    for wrong in (right[:, 1:], np.c_[right.max(1), right]):
        with pytest.raises(OptionError, match="sigmoid=True"):
            Recognizer().calibrate(probabilities=wrong)
    right[7], right[9] = 0.9, 0.1
    with pytest.raises(CognizanceError, match=r"In row 7, .* sum to 1"):
        Recognizer().calibrate(probabilities=right)


def test_sigmoid_is_refused_where_it_cannot_be_meant():
    with pytest.raises(CognizanceError, match="sigmoids already"):
        Recognizer(sigmoid=True).calibrate(logits=expit(logits(200, 0)))
    with pytest.raises(CognizanceError, match="classifier of your own"):
        Recognizer(sigmoid=True).fit(embeddings=logits(200, 0), labels=[0, 1] * 100)
