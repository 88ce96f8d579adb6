import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from cognizance import CognizanceError, CognizanceWarning, Recognizer
from cognizance.scorers import Needs

X, Y = load_digits(return_X_y=True)
X, NEW = (
    (X[Y < 6] / 16)[ORDER := np.random.default_rng(0).permutation(np.sum(Y < 6))],
    X[Y >= 6] / 16,
)
Y = Y[Y < 6][ORDER]
TRAIN, CAL, TEST = slice(500), slice(500, 850), slice(850, None)
MODEL = LogisticRegression(max_iter=500).fit(X[TRAIN], Y[TRAIN])
HEAD = MODEL.coef_, MODEL.intercept_


def way_in(name):
    def data(rows):
        both = {"embeddings": rows, "logits": MODEL.decision_function(rows)}
        return {key: both[key] for key in both if key in name}

    recognizer = Recognizer()
    if "embeddings" in name:
        recognizer.fit(**data(X[TRAIN]), labels=Y[TRAIN], head=HEAD if "head" in name else None)
    return recognizer.calibrate(**data(X[CAL])), data


@pytest.mark.parametrize("name", ["logits", "embeddings, logits", "embeddings, head", "embeddings"])
def test_each_way_in_answers_unknown_on_real_digits(name):
    recognizer, data = way_in(name)
    decisions = recognizer.decide(**data(X[TEST]))
    assert np.mean(decisions.label == Y[TEST]) > 0.9
    assert recognizer.decide(**data(NEW)).known.mean() < (0.6 if name == "logits" else 0.35)
    if name != "embeddings":
        assert (decisions.best_guess == MODEL.predict(X[TEST])).all()
        expected = MODEL.predict_proba(X[TEST]).max(1)
        np.testing.assert_allclose(decisions.class_probability, expected, 1e-5)


def test_decisions_convert_with_the_same_fields():
    recognizer, _ = way_in("embeddings")
    decisions = recognizer.decide(embeddings=np.vstack([X[:1], -NEW[:1]]), ids=["007", "b"])
    names = ["id", "known", "label", "best_guess", "class_probability", "familiarity", "p_value"]
    names += ["outcome", "candidates"]
    assert decisions.known_probability is None
    assert decisions.to_arrow().column_names == decisions.to_polars().columns == names
    assert decisions.to_arrow().to_pylist() == decisions.to_records()
    assert decisions.to_pandas()["label"].tolist() == [Y[0], None]
    rejected = recognizer.decide(embeddings=-NEW[:1], ids=["a"])
    assert rejected.to_arrow().schema == decisions.to_arrow().schema


def test_a_failed_call_changes_nothing_and_a_new_fit_drops_the_cutoff():
    recognizer, _ = way_in("embeddings")
    before = recognizer.decide(embeddings=NEW).to_records()
    with pytest.raises(CognizanceError, match="500 rows but 3 labels"):
        recognizer.fit(embeddings=X[TRAIN], labels=[1, 2, 3])
    with pytest.raises(CognizanceError, match="calibration rows"):
        recognizer.calibrate(embeddings=X[CAL][:5])
    assert recognizer.decide(embeddings=NEW).to_records() == before
    with pytest.raises(CognizanceError, match="Call calibrate"):
        recognizer.fit(embeddings=X[TRAIN], labels=Y[TRAIN]).decide(embeddings=NEW)


def test_rows_that_tune_the_scorer_do_not_set_the_cutoff():
    @dataclass(frozen=True)
    class Memorising:
        seen: tuple = ()
        needs = Needs.RAW_LOGITS

        def tuning_rows(self, held_out):
            return 10, 100

        def tune(self, batch):
            return replace(self, seen=tuple(batch.logits.max(1)))

        def familiarity(self, batch):
            return batch.top_logit + 1000 * np.isin(batch.top_logit, self.seen)

    recognizer = Recognizer(Memorising()).calibrate(logits=MODEL.decision_function(X[CAL]))
    assert len(recognizer.scorer.seen) == 100
    assert len(recognizer.model.calibration.scores) == 250
    assert recognizer.model.calibration.scores.max() < 500


def test_a_verdict_on_the_very_edge_does_not_depend_on_the_batch():
    recognizer, _ = way_in("embeddings")
    inside, outside = X[0], -NEW[0]
    for _ in range(40):
        middle = (inside + outside) / 2
        known = recognizer.decide(embeddings=middle).known[0]
        inside, outside = (middle, outside) if known else (inside, middle)
    edge = inside + np.random.default_rng(0).normal(size=(100, 64)) * 1e-7
    alone = [recognizer.decide(embeddings=row).known[0] for row in edge]
    assert recognizer.decide(embeddings=edge).known.tolist() == alone
    assert len(set(alone)) == 2


def test_discrete_rows_may_equal_training_rows_but_not_all_of_them():
    def grid(n, seed):
        labels = np.arange(n) % 3
        noise = np.random.default_rng(seed).normal(size=(n, 2)) * 3
        return np.floor(np.array([[0, 0], [9, 6], [0, 12]])[labels] + noise), labels

    train, labels = grid(1500, 0)
    recognizer = Recognizer().fit(embeddings=train, labels=labels)
    recognizer.calibrate(embeddings=grid(1000, 1)[0])
    assert 0.94 < recognizer.decide(embeddings=grid(5000, 2)[0]).known.mean() < 0.995
    with pytest.raises(CognizanceError, match="are training rows"):
        recognizer.calibrate(embeddings=train)


def test_frame_columns_are_matched_by_name():
    names = ["one", "two", "three", "four", "five", "six"]
    logits = pd.DataFrame(MODEL.decision_function(X), columns=[f"logit_{name}" for name in names])
    recognizer = Recognizer(classes=names).calibrate(logits=logits[sorted(logits)][CAL])
    guesses = recognizer.decide(logits=logits.iloc[:, ::-1]).best_guess
    assert (guesses == np.array(names)[MODEL.predict(X)]).all()
    with pytest.raises(CognizanceError, match="lacks the columns 'logit_one'"):
        recognizer.decide(logits=logits.rename(columns={"logit_one": "id"}))


def test_tensors_with_gradients_and_bfloat16_are_accepted():
    import torch

    recognizer, _ = way_in("embeddings")
    tensor = torch.tensor(NEW, dtype=torch.bfloat16, requires_grad=True)
    assert (
        recognizer.familiarity(embeddings=tensor) == recognizer.familiarity(embeddings=NEW)
    ).all()


@pytest.mark.parametrize("change", [softmax, log_softmax])
def test_the_kind_of_score_is_settled_once_and_not_for_each_batch(change):
    logits = MODEL.decision_function(X[CAL])
    recognizer = Recognizer("cognizance").calibrate(logits=logits)
    with pytest.warns(CognizanceWarning, match="look like (log-)?probabilities"):
        together = recognizer.decide(logits=change(logits, 1))
    alone = recognizer.decide(logits=change(logits[:1], 1))
    assert alone.familiarity == pytest.approx(logsumexp(change(logits[0])), abs=1e-6)
    assert alone.to_records() == together.to_records()[:1]
    with pytest.raises(CognizanceError, match="needs raw logits"):
        recognizer.decide(probabilities=softmax(logits, 1))


def test_logits_that_contradict_the_head_are_refused():
    recognizer, _ = way_in("embeddings, head")
    logits = MODEL.decision_function(NEW)
    assert len(recognizer.decide(embeddings=NEW, logits=logits)) == len(NEW)
    with pytest.raises(CognizanceError, match="its own head"):
        recognizer.decide(embeddings=NEW, logits=logits[:, ::-1])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 2], [3]], "all of one length"),
        ([["a"] * 64], "holds text"),
        (np.ones((1, 64), complex), "complex"),
        (np.ones((2, 8, 8)), r"shape \(2, 8, 8\)"),
        ([[None] * 64], "row 0, embeddings hold NaN"),
        (np.ma.masked_all((1, 64)), "row 0, embeddings hold NaN"),
        (None, "Pass embeddings"),
    ],
)
def test_what_is_not_a_matrix_of_numbers_is_refused(rows, cause):
    with pytest.raises(CognizanceError, match=cause):
        way_in("embeddings, head")[0].decide(embeddings=rows)


def test_explanations_name_the_nearest_training_rows():
    ids = [f"row {at}" for at in range(500)]
    recognizer = Recognizer("neighbors").fit(embeddings=X[TRAIN], labels=Y[TRAIN], ids=ids)
    why = recognizer.calibrate(embeddings=X[CAL]).explain(embeddings=NEW, neighbors=2)
    closest = np.argsort(-NEW @ (X[TRAIN].T / np.linalg.norm(X[TRAIN], axis=1)))[:, :2]
    assert (why.nearest_id == np.array(ids)[closest]).all()
    assert (why.nearest_label == Y[closest]).all()
    assert why.objection.tolist() == [None if known else "neighbors" for known in why.known]


def test_memory_beyond_inputs_and_outputs_stays_flat(monkeypatch):
    monkeypatch.setenv("COGNIZANCE_THREADS", "1")
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20_000, 256), np.float32)
    head = rng.normal(size=(1000, 256)), np.zeros(1000)
    recognizer = Recognizer().fit(embeddings=rows[:2000], labels=np.arange(2000) % 1000, head=head)
    recognizer.calibrate(embeddings=rows[-200:])

    def peak(n_rows):
        tracemalloc.start()
        recognizer.decide(embeddings=rows[:n_rows])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(20_000) < 1.3 * peak(2000) + 20_000 * 100


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, cognizance; print({'numpy', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_order_of_a_head_or_an_array_is_not_guessed_after_a_shuffled_frame():
    frame = pd.DataFrame(X, columns=sorted(f"e{at}" for at in range(64)))
    with pytest.raises(CognizanceError, match="out of order"):
        Recognizer().fit(embeddings=frame[TRAIN], labels=Y[TRAIN], head=HEAD)
    recognizer = Recognizer().fit(embeddings=frame[TRAIN], labels=Y[TRAIN])
    recognizer.calibrate(embeddings=frame[CAL].reset_index(names="Unnamed: 0"))
    assert recognizer.decide(embeddings=frame.iloc[0][::-1]).label.tolist() == [Y[0]]
    with pytest.raises(CognizanceError, match="out of order"):
        recognizer.decide(embeddings=frame.to_numpy())


def test_labels_that_name_the_wrong_columns_are_refused():
    logits = MODEL.decision_function(X[CAL])
    with pytest.raises(CognizanceError, match="had other names"):
        Recognizer().calibrate(logits=logits, labels=(Y[CAL] - 1) % 6)
    with pytest.raises(CognizanceError, match="had other names"):
        Recognizer().fit(embeddings=X[TRAIN], labels=5 - Y[TRAIN], head=HEAD)
    assert (
        Recognizer(classes=range(-1, 5)).calibrate(logits=logits, labels=Y[CAL] - 1).classes[0]
        == -1
    )


def test_calibrating_again_keeps_the_class_names():
    logits, names = MODEL.decision_function(X), np.array(list("abcdef"))
    recognizer = Recognizer().calibrate(logits=logits[CAL], labels=names[Y[CAL]])
    assert recognizer.calibrate(logits=logits[TEST]).classes == list("abcdef")


def test_a_common_row_may_be_more_common_among_fresh_rows():
    """Fresh texts give an empty bag of words more often than those that made the vocabulary."""
    train, fresh = X[TRAIN].copy(), X[CAL].copy()
    train[0], fresh[: len(fresh) // 5] = 0, 0
    recognizer = Recognizer().fit(embeddings=train, labels=Y[TRAIN])
    assert recognizer.calibrate(embeddings=fresh).describe()["calibration_rows"] > 0.8 * len(fresh)
    for reused in (train, np.repeat(train[:20], 50, 0), np.r_[fresh, train[:100]]):
        with pytest.raises(CognizanceError, match="are training rows"):
            recognizer.calibrate(embeddings=reused)


def test_training_rows_are_recognised_by_their_logits_and_after_coarse_rounding():
    logits = MODEL.decision_function(X[TRAIN])
    with pytest.raises(CognizanceError, match="are training rows"):
        Recognizer().fit(logits=logits).calibrate(logits=logits)
    with pytest.raises(CognizanceError, match="are training rows"):
        way_in("embeddings")[0].calibrate(embeddings=X[TRAIN].round(2))


def test_probabilities_are_recognised_when_sorted_rounded_or_padded():
    sorted_column = np.linspace(0, 1, 300)
    recognizer = Recognizer().calibrate(logits=sorted_column)
    assert recognizer.decide(logits=[0.1, 0.9]).best_guess.tolist() == [0, 1]
    many = softmax(3 * np.random.default_rng(0).normal(size=(200, 150)), 1)
    for values in (many.round(2), np.log(np.eye(150)[:99] * 0.5 + many[:99] * 0.5 + 1e-9)):
        with pytest.raises(CognizanceError, match="needs raw logits"):
            Recognizer("cognizance").calibrate(logits=values)
