import importlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from cognizance import (
    CognizanceError,
    CognizanceWarning,
    Monitor,
    OpenSetClassifier,
    Recognizer,
    evaluate,
    load,
)
from cognizance.calibration import Promise
from cognizance.scorers import Needs

X, Y = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(np.flatnonzero(Y < 6))
KNOWN, LABELS, NEW = X[ORDER], Y[ORDER], X[Y >= 6]
MEANS = 1.5 * np.random.default_rng(0).normal(size=(120, 16))


def draw(random, n, classes=4):
    y = random.integers(classes, size=n) if np.ndim(classes) == 0 else random.choice(classes, n)
    return MEANS[y] + random.normal(size=(n, 16)), y


def made(rows, labels, scorer="auto", groups=None, **settings):
    return Recognizer(scorer, **settings).fit_calibrate(
        embeddings=rows, labels=labels, groups=groups
    )


def rejected(recognizer, rows):
    return 1 - recognizer.decide(embeddings=rows).known.mean()


@pytest.fixture
def ample_from_300(monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("cognizance.recognizer.fit_calibrate"), "AMPLE", 300
    )


def test_every_digit_trains_and_most_unknowns_are_caught(tmp_path):
    recognizer = made(KNOWN[:200], LABELS[:200])
    facts, decisions = recognizer.describe(), recognizer.decide(embeddings=KNOWN[200:])
    assert (facts["training_rows"], facts["basis"]) == (200, "cross-validation")
    assert "estimated by cross-validation, not proved" in facts["promise"]
    assert np.mean(decisions.best_guess == LABELS[200:]) > 0.97
    assert decisions.known.mean() > 0.93
    assert rejected(recognizer, NEW) > 0.7
    assert rejected(recognizer, [np.zeros(64), 1e6 * KNOWN[0]]) == 1
    recognizer.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert again.decide(embeddings=KNOWN[200:]).to_records() == decisions.to_records()
    assert json.loads(json.dumps(again.describe())) == facts


def plain(random):
    return *draw(random, 100), None, draw(random, 1000)[0]


def copied(random, noise=0.0):
    x, y = (np.repeat(part, 5, 0) for part in draw(random, 60))
    return x + noise * random.normal(size=x.shape), y, None, draw(random, 1000)[0]


def nearly_copied(random):
    return copied(random, 0.05)


def one_frequent_record(random):
    (x, y), fresh = draw(random, 300), draw(random, 1000)[0]
    x[:45], fresh[:150] = 0, 0
    return x, y, None, fresh


def classes_of_one_row(random):
    y = np.repeat(np.arange(33), np.repeat([50, 1], [3, 30]))
    return MEANS[y] + random.normal(size=(180, 16)), y, None, draw(random, 1000, y)[0]


def speakers(random, each=4):
    def spoken(n):
        (x, y), speaker = draw(random, each * n), np.arange(each * n) // each
        return MEANS[y] + (x - MEANS[y] + random.normal(size=(n, 16))[speaker]) * 0.7, y, speaker

    return *spoken(50), spoken(250)[0]


@pytest.mark.parametrize("scorer", ["auto", "neighbors", "estimator"])
@pytest.mark.parametrize(
    "case", [plain, copied, nearly_copied, one_frequent_record, classes_of_one_row, speakers]
)
def test_the_limit_holds(case, scorer):
    rates, draws = [], 20 if scorer == "auto" else 6
    for seed in range(draws):
        x, y, groups, fresh = case(np.random.default_rng(seed))
        if scorer == "estimator":
            rates.append(np.mean(OpenSetClassifier().fit(x, y, groups).predict(fresh) == -1))
        else:
            rates.append(rejected(made(x, y, scorer, groups), fresh))
    assert np.sum(np.array(rates) > 0.05) <= binom.ppf(0.995, draws, 0.1)
    assert 0.001 < np.mean(rates) < 0.045


def test_the_limit_holds_on_five_examples_of_each_class_where_some_rows_are_vague():
    rates, y = [], np.arange(650) % 10
    for random in map(np.random.default_rng, range(120)):
        x = random.normal(size=(10, 64))[y] * random.random((len(y), 1))
        x = normalize(x + random.normal(size=x.shape))
        rates.append(rejected(made(x[:50], y[:50]), x[50:]))
    assert np.sum(np.array(rates) > 0.05) <= binom.ppf(0.99, len(rates), 0.1)
    assert np.mean(rates) > 0.015


def test_talkative_speakers_break_it_unless_they_are_named():
    x, y, groups, fresh = speakers(np.random.default_rng(0), each=20)
    assert rejected(made(x, y, groups=groups), fresh) < 0.05 < 0.08 < rejected(made(x, y), fresh)


@pytest.mark.parametrize("ample", [False, True])
def test_a_frequent_record_costs_no_unknowns(ample, request):
    if ample:
        request.getfixturevalue("ample_from_300")
    random = np.random.default_rng(0)
    (x, y), unknown = draw(random, 900), draw(random, 500, [7, 8, 9])[0]
    clean = made(x[150:], y[150:])
    x[:150] = 0
    recognizer = made(x, y)
    assert recognizer.describe()["basis"] == ("held-out" if ample else "cross-validation")
    assert rejected(recognizer, np.zeros((1, 16))) == 0
    assert rejected(recognizer, unknown) > rejected(clean, unknown) - 0.03 > 0.9


def test_ample_rows_are_held_out_unless_a_class_would_starve(ample_from_300):
    x, y = draw(np.random.default_rng(0), 1000)
    facts = made(np.tile(x, (2, 1)), np.tile(y, 2)).describe()
    assert (facts["basis"], facts["training_rows"]) == ("held-out", 1600)
    assert "the 180 distinct held-out rows" in facts["promise"]
    assert "estimated" not in facts["promise"]
    y[:40] = np.arange(4, 44)
    assert made(x, y).describe()["training_rows"] == 1000


@pytest.mark.parametrize("scorer", ["auto", "mahalanobis"])
def test_the_order_of_the_rows_changes_no_verdict(scorer):
    rows, labels = np.r_[KNOWN[:70], KNOWN[:9]], np.r_[LABELS[:70], LABELS[:9]]
    results = []
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(79)
        recognizer = made(rows[order], labels[order], scorer)
        results.append(recognizer.decide(embeddings=X).label.tolist())
        nearest = recognizer.explain(embeddings=KNOWN[20]).nearest_id
        assert scorer != "auto" or order[nearest[0, 0]] == 20
    assert results[0] == results[1] == results[2]


def test_too_few_rows_or_groups_give_the_strongest_promise_that_they_support():
    with pytest.warns(CognizanceWarning, match="takes 45 distinct rows, so the limit is 18%"):
        recognizer = made(np.tile(KNOWN[:12], (9, 1)), np.tile(LABELS[:12], 9))
    assert 0.82**12 < 0.1 < 0.83**12
    assert recognizer.false_rejection == Monitor(recognizer).usual_rate == 0.18
    assert "at most 18% of known inputs" in recognizer.describe()["promise"]
    assert rejected(recognizer, 16 - KNOWN) > 0.9
    assert recognizer.set_promise(false_rejection=0.3).false_rejection == 0.3

    groups = np.array(list("abcdefghij"))[np.arange(300) % 10]
    with pytest.warns(CognizanceWarning, match="takes 45 groups, so the limit is 21%"):
        recognizer = made(KNOWN[:300], LABELS[:300], groups=groups)
    assert "from new groups" in recognizer.describe()["promise"]
    with pytest.warns(CognizanceWarning, match="takes 45 groups"):
        recognizer.calibrate(embeddings=KNOWN[300:600], groups=groups)
    assert "the 10 held-out groups" in recognizer.describe()["promise"]
    assert recognizer.cutoff == pytest.approx(
        recognizer.familiarity(embeddings=KNOWN[300:600]).min(), abs=1e-4
    )


def test_a_large_group_counts_no_more_than_a_small_one():
    scores = np.r_[np.linspace(-5, -4, 1000), np.arange(1.0, 100)]
    logits = np.column_stack([scores, np.full(len(scores), -99)])
    groups = np.r_[np.zeros(1000), np.arange(1, 100)]
    recognizer = Recognizer("max_logit", 0.1, None).calibrate(logits=logits, groups=groups)
    assert recognizer.cutoff == 9  # the tenth of a hundred draws


@given(st.floats(0.01, 0.3), st.floats(0.6, 0.99), st.integers(0, 2000))
def test_an_interpolated_rank_keeps_the_promise_on_uniform_scores(limit, confidence, more):
    promise = Promise(limit, confidence)
    n = promise.rows_needed + more
    rank = promise.fractional_rank(n)
    assert beta.cdf(limit, rank, n + 1 - rank) >= confidence - 1e-3
    assert rank > promise.rank(n) - 1 - 0.3 * n**0.5


@pytest.mark.filterwarnings("ignore::cognizance.CognizanceWarning")
@pytest.mark.parametrize(("classes", "each"), [(1, 2), (2, 2), (5, 2), (1, 60), (100, 1)])
def test_it_works_from_next_to_nothing(classes, each):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(classes), each)
    recognizer = made(MEANS[y] + 0.5 * random.normal(size=(len(y), 16)), y)
    assert recognizer.decide(embeddings=MEANS[:classes]).label.tolist() == list(range(classes))
    assert rejected(recognizer, 10 * MEANS) == 1


def test_unlabelled_rows_make_a_guardrail():
    recognizer = Recognizer().fit_calibrate(embeddings=KNOWN[:300])
    assert set(recognizer.decide(embeddings=KNOWN[300:]).label) == {"known", None}
    assert rejected(recognizer, KNOWN[300:]) < 0.06 < 0.6 < rejected(recognizer, NEW)
    assert Recognizer(classes=["digit"]).fit_calibrate(embeddings=KNOWN[:60]).classes == ["digit"]


@pytest.mark.parametrize("n_rows", [200, 4200])
def test_rows_marked_unknown_teach_what_unknowns_look_like(n_rows):
    random = np.random.default_rng(0)
    (x, y), fresh = draw(random, n_rows), draw(random, 2000)[0]
    near = draw(random, 600, [0])[0] + 3.5 * np.eye(16)[0]
    taught = made(np.r_[x, near[:100]], [*y, *[None] * 100])
    assert taught.describe()["rows"]["fit"]["unknown"] == 100
    assert rejected(taught, near[100:]) > rejected(made(x, y), near[100:]) + 0.15
    assert rejected(taught, fresh) < 0.06


def test_it_reports_accuracy_confusions_and_the_unknowns_that_it_would_catch():
    random = np.random.default_rng(0)
    x, y = draw(random, 400, 8)
    report = made(x, np.where((y == 0) & (np.arange(400) % 2 == 0), 9, y)).describe()["validation"]
    assert report["accuracy"] == pytest.approx(1 - 1 / 16, abs=0.03)
    assert {(one["label"], one["answer"]) for one in report["confusions"][:2]} == {(0, 9), (9, 0)}

    recognizer = made(KNOWN[:300], LABELS[:300])
    estimate = recognizer.describe()["validation"]["unknowns_caught"]
    by_refitting = [
        rejected(made(KNOWN[:300][others], LABELS[:300][others]), KNOWN[digit == LABELS])
        for digit in range(6)
        for others in [LABELS[:300] != digit]
    ]
    assert estimate == pytest.approx(np.mean(by_refitting), abs=0.08)
    lower = recognizer.set_promise(false_rejection=0.01, confidence=None).describe()["validation"]
    assert lower["unknowns_caught"] < estimate
    alike = made(random.normal(size=(200, 16)), np.arange(200) % 4).describe()["validation"]
    assert "almost no unknown" in alike["summary"]


def test_your_own_classifier_needs_your_word():
    logits = LogisticRegression(max_iter=500).fit(KNOWN[:300], LABELS[:300]).decision_function
    data = {"embeddings": KNOWN[300:600], "logits": logits(KNOWN[300:600])}
    with pytest.raises(CognizanceError, match="pass unseen=True"):
        Recognizer().fit_calibrate(labels=LABELS[300:600], **data)
    recognizer = Recognizer().fit_calibrate(labels=LABELS[300:600], unseen=True, **data)
    decisions = recognizer.decide(embeddings=KNOWN[600:], logits=logits(KNOWN[600:]))
    assert (decisions.best_guess == logits(KNOWN[600:]).argmax(1)).all()
    assert decisions.known.mean() > 0.93
    alone = Recognizer().fit_calibrate(logits=data["logits"], unseen=True)
    assert alone.describe()["basis"] == "held-out"


@pytest.mark.parametrize(
    ("rows", "groups", "cause"),
    [
        (np.ones((30, 4)), None, "at least two different rows"),
        (KNOWN[:30], ["ann"] * 30, "at least two groups"),
        (KNOWN[:30], ["ann"] * 29 + [None], "Row 29 has no group"),
        (KNOWN[:30], [1, 2], "30 rows but 2 groups"),
        (np.r_[KNOWN[:29], np.full((1, 64), np.nan)], None, "row 29, embeddings hold NaN"),
    ],
)
def test_a_refusal_names_the_cause(rows, groups, cause):
    with pytest.raises(CognizanceError, match=cause):
        made(rows, np.arange(30) % 2, groups=groups)


def test_a_cross_validated_recognizer_is_evaluated_and_calibrated_again():
    recognizer = made(KNOWN[:300], LABELS[:300])
    test = {"embeddings": np.r_[KNOWN[600:], NEW], "labels": [*LABELS[600:], *[None] * len(NEW)]}
    ranking = evaluate(recognizer, compare=True, **test).comparison.ranking
    assert {"auto", "vim", "neighbors"} <= {one.scorer for one in ranking}
    assert [one.scorer for one in ranking if one.served_known_rejected is not None] == ["auto"]
    with pytest.raises(CognizanceError, match="are training rows"):
        recognizer.calibrate(embeddings=KNOWN[:300])
    assert recognizer.calibrate(embeddings=KNOWN[300:600]).describe()["basis"] == "held-out"


@pytest.mark.parametrize("basis", ["held-out", "cross-validation"])
def test_a_scorer_that_gives_nan_is_refused(basis):
    class Faulty:
        needs = Needs.EMBEDDINGS

        def familiarity(self, batch):
            return np.where(batch.embeddings[:, 20] > 8, np.nan, batch.norm)

    if basis == "held-out":
        fitted = Recognizer(Faulty()).fit(embeddings=KNOWN[:99], labels=LABELS[:99])
        with pytest.raises(CognizanceError, match=f"on {np.sum(KNOWN[99:, 20] > 8)} of the cal"):
            fitted.calibrate(embeddings=KNOWN[99:])
    else:
        with pytest.raises(CognizanceError, match="gave NaN or infinity"):
            made(KNOWN[:99], LABELS[:99], Faulty())


def test_no_probe_has_two_equally_near_training_rows():
    """An encoder's rounding would choose between them, and the jump would widen the cut-off."""
    random, y = np.random.default_rng(0), np.arange(300) % 30
    rows = random.normal(size=(30, 200))[y] + random.normal(size=(300, 200))
    recognizer = Recognizer().fit_calibrate(embeddings=rows, labels=y)
    distances = recognizer.explain(embeddings=recognizer.model.probes.embeddings).nearest_distance
    assert np.all(distances[:, 1] > 1.01 * distances[:, 0])


def test_a_jump_in_one_probes_score_is_not_taken_for_rounding():
    class Jumpy:
        needs = Needs.LOGITS

        def familiarity(self, batch):
            top = batch.logits[:, 0]
            return top + ((top == 10) & (len(top) == 1))

    logits = np.column_stack([np.arange(200.0), np.full(200, -9)])
    recognizer = Recognizer(Jumpy(), confidence=None).calibrate(logits=logits)
    assert recognizer.decide(logits=logits).known.tolist() == [False] * 9 + [True] * 191


def test_few_rows_of_logits_give_the_strongest_promise_that_they_support(tmp_path):
    logits = np.random.default_rng(0).normal(size=(24, 3)) * 3
    with pytest.warns(CognizanceWarning, match="the limit is 12%"):
        Recognizer().fit_calibrate(logits=logits, unseen=True).save(tmp_path / "model")
    assert 0.88**19 < 0.1 < 0.89**19  # five of the rows scale the score
    assert load(tmp_path / "model").false_rejection == 0.12


def test_the_promise_on_few_rows_of_logits_can_be_changed_later(tmp_path):
    logits = np.random.default_rng(0).normal(size=(24, 3)) * 3
    with pytest.warns(CognizanceWarning, match="the limit is 12%"):
        Recognizer().fit_calibrate(logits=logits, unseen=True).save(tmp_path / "model")
    recognizer = load(tmp_path / "model")
    with pytest.warns(CognizanceWarning, match="the limit is 15%"):
        recognizer.confidence = 0.95
    assert 0.85**19 < 0.05 < 0.86**19
    assert recognizer.set_promise(confidence=None).false_rejection == 0.05  # 1 / (19 + 1)
    with pytest.raises(CognizanceError, match="takes 50 calibration rows"):
        Recognizer().calibrate(logits=logits)


@pytest.mark.parametrize("spread", [0.3, 0.15])
def test_classes_that_are_tighter_than_the_rest_do_not_drag_the_cutoff_down(spread):
    random = np.random.default_rng(0)
    rows, y = draw(random, 1150, 6)
    rows = np.where(y[:, None] < 3, MEANS[y] + spread * (rows - MEANS[y]), rows)
    recognizer = made(rows[:150], y[:150])
    assert "the 150 rows" in recognizer.describe()["promise"]
    assert rejected(recognizer, rows[150:]) < 0.05
    assert rejected(recognizer, draw(random, 500, np.arange(6, 30))[0]) > 0.95
