import pickle
import tracemalloc
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import clone, config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from cognizance import CognizanceError, CognizanceWarning, OpenSetClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def digits():
    """Training rows and labels of 0 to 5, fresh rows of those, and rows of 6 to 9."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    X, y = X[order], y[order]
    return X[y < 6][:700], y[y < 6][:700], X[y < 6][700:], X[y >= 6]


def blobs(n, seed=0, apart=6):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n)
    return random.normal(size=(n, 4)) + apart * np.eye(4)[y], y


def sentences(n, topics, seed=0):
    random = np.random.default_rng(seed)
    labels = random.choice(topics, n)
    words = [[f"{topic}{k}" for k in random.integers(200, size=6)] for topic in labels]
    return [" ".join(["please", *row]) for row in words], labels


@pytest.mark.filterwarnings("ignore::cognizance.CognizanceWarning")
@parametrize_with_checks([OpenSetClassifier(LogisticRegression())])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "evidence"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), {"embeddings": 64, "logits": 6}),
        (MLPClassifier((40, 32), max_iter=60, random_state=0), {"embeddings": 96, "logits": 6}),
        (RandomForestClassifier(30, random_state=0), {"embeddings": 64, "probabilities": 6}),
        (KNeighborsClassifier(), {"embeddings": 64, "probabilities": 6}),
        (SVC(), {"embeddings": 64, "logits": 6}),
        (SVC(decision_function_shape="ovo"), {"embeddings": 64}),
        (GaussianNB(var_smoothing=0.01), {"embeddings": 64, "logits": 6}),
        (GridSearchCV(RidgeClassifier(), {"alpha": [1, 9]}, cv=2), {"embeddings": 64, "logits": 6}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_new_digits_are_rejected_and_others_keep_their_class(digits, estimator, evidence):
    X, y, fresh, new = digits
    model = OpenSetClassifier(estimator).fit(X, y)
    assert {name: rows.shape[1] for name, rows in model.evidence(fresh).items()} == evidence
    answers = model.predict(fresh)
    accepted = answers != -1
    assert accepted.mean() > 0.93
    assert (answers[accepted] == model.estimator_.predict(fresh)[accepted]).all()
    assert (model.predict(new) == -1).mean() > 0.4


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
def test_a_networks_logits_give_its_own_probabilities(activation):
    X, y = blobs(200)
    network = MLPClassifier((8,), activation, max_iter=5, random_state=0)
    model = OpenSetClassifier(network, scorer="react").fit(X, y)
    own = model.estimator_.predict_proba(X).max(1)
    assert model.decide(X).class_probability == pytest.approx(own, abs=1e-6)


def test_the_joint_probability_comes_first():
    X, y = blobs(200)
    model = OpenSetClassifier(GaussianNB()).fit(X, y)
    assert model.evidence(X)["logits"] == pytest.approx(model.estimator_.predict_joint_log_proba(X))


def test_a_prediction_that_is_not_the_argmax_of_the_scores_is_kept():
    random = np.random.default_rng(0)
    X, y, fresh = random.normal(size=(300, 2)), random.integers(12, size=300), blobs(400, 1, 0)[0]
    model, fresh = OpenSetClassifier(SVC(), scorer="mahalanobis").fit(X, y), fresh[:, :2]
    own, decisions = model.estimator_.predict(fresh), model.decide(fresh)
    assert (own != model.estimator_.decision_function(fresh).argmax(1))[decisions.known].any()
    assert (decisions.best_guess == own).all()
    assert (model.predict(fresh) == np.where(decisions.known, own, -1)).all()


def test_a_column_in_other_units_does_not_hide_the_rest():
    def table(X, seed):
        return np.c_[X, np.random.default_rng(seed).normal(5e4, 1e4, len(X))]

    X, y = blobs(500)
    model = OpenSetClassifier(RandomForestClassifier(20, random_state=0)).fit(table(X, 0), y)
    assert (model.predict(table(blobs(200, 1)[0] + [0, 0, 0, 8], 1)) == -1).mean() > 0.9


def test_a_frame_with_categories_and_gaps():
    X, y = blobs(400)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=pd.Categorical(["x", "y"] * 200))
    frame.loc[::9, "a"] = np.nan
    model = OpenSetClassifier(HistGradientBoostingClassifier(max_iter=10)).fit(frame, y)
    assert (model.predict(frame) == y).mean() > 0.9
    assert (model.predict(frame.assign(d=30.0)) == -1).all()


def test_an_amount_beside_many_sparse_categories():
    def frame(n, seed, shift=0):
        X, y = blobs(n, seed)
        random = np.random.default_rng(seed)
        extra = {"town": random.integers(900, size=n), "pay": random.normal(5e4, 1e4, n)}
        return pd.DataFrame(X + np.array([0, 0, 0, shift]), columns=list("abcd")).assign(**extra), y

    towns = (OneHotEncoder(handle_unknown="ignore"), ["town"])
    steps = make_column_transformer(towns, remainder="passthrough"), RandomForestClassifier(10)
    model = OpenSetClassifier(make_pipeline(*steps)).fit(*frame(900, 0))
    assert (model.predict(frame(100, 1, 15)[0]) == -1).mean() > 0.9


@pytest.mark.parametrize(
    "steps",
    [
        [TfidfVectorizer(), LinearSVC()],
        [TfidfVectorizer(), MultinomialNB()],
        [make_pipeline(TfidfVectorizer(), TruncatedSVD(9)), "passthrough", LogisticRegression()],
    ],
)
@pytest.mark.parametrize("scorer", ["auto", "max_softmax"])
def test_text_with_no_known_word_is_unknown(steps, scorer):
    model = OpenSetClassifier(make_pipeline(*steps), scorer=scorer)
    model.fit(*sentences(400, ["bank", "food"]))
    texts = ["please bank1 bank2 bank3 bank4 bank5 bank6", "", "  ", "zebra quartz", "?!"]
    assert model.predict(texts).tolist() == ["bank"] + ["unknown"] * 4


def test_texts_that_were_vectorized_beforehand():
    texts, labels = sentences(400, ["bank", "food"])
    words = TfidfVectorizer().fit(texts)
    model = OpenSetClassifier(scorer="mahalanobis").fit(words.transform(texts), labels)
    assert model.predict(words.transform(["zebra", texts[0]])).tolist() == ["unknown", labels[0]]


def test_calibration_texts_with_no_known_word_count_against_the_limit():
    texts, labels = sentences(400, ["bank", "food"])
    texts[::5] = [f"only{at}" for at in range(80)]
    model = OpenSetClassifier(make_pipeline(TfidfVectorizer(), LinearSVC()))
    with pytest.warns(CognizanceWarning, match="80 of the 400 texts have no known word"):
        model.fit(texts, labels)
    assert 0.2 < model.recognizer_.false_rejection < 0.26
    with pytest.raises(CognizanceError, match="no known word"):
        clone(model).set_params(calibration_share=0.4).fit(texts, labels)
    assert model.set_params(false_rejection=0.5).fit(texts, labels).predict(["zebra"]) == "unknown"


def test_a_wide_vocabulary_is_never_made_dense():
    texts, labels = sentences(1000, ["bank", "food"])
    model = OpenSetClassifier(make_pipeline(HashingVectorizer(n_features=2**17), SGDClassifier()))
    model.fit(texts[:200], labels[:200])  # compiles the kernels
    tracemalloc.start()
    answers = model.fit(texts, labels).predict(sentences(100, ["sport"])[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 2**17 * 8 / 10
    assert (answers == "unknown").mean() > 0.8


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (np.array(["a", "b", "c"]), None, "unknown"),
        (np.array(["a", "b", "c"]), "none of these at all", "none of these at all"),
        (np.array(["a", "b", "unknown"]), "?", "?"),
        (np.array([3, 7, 255], np.uint8), None, -1),
        (np.array([-1, 0, 1]), -9, -9),
        (np.array([-1, 1, 1]), None, 0),
        (np.array([1, 2, 3]), "other", "other"),
        (np.array([False, True, True]), None, -1),
    ],
)
def test_labels_come_back_whole(names, given, expected):
    X, y = blobs(200)
    model = OpenSetClassifier(unknown_label=given).fit(X, names[y])
    answers = model.predict(np.r_[6 * np.eye(4)[:3], [[0, 0, 0, 50]]])
    assert answers.tolist() == [*names.tolist(), expected]


@pytest.mark.parametrize("names", [["a", "b", "unknown"], [-1, 0, 1]])
def test_a_clash_with_a_class_is_refused(names):
    X, y = blobs(200)
    with pytest.raises(CognizanceError, match="another unknown_label"):
        OpenSetClassifier().fit(X, np.array(names)[y])


@pytest.mark.parametrize("wrap", [lambda frozen: frozen, make_pipeline])
def test_a_frozen_estimator_needs_rows_that_it_never_saw(wrap):
    X, y = blobs(200)
    trained = LogisticRegression().fit(X, y)
    before = trained.coef_.copy()
    model = OpenSetClassifier(wrap(FrozenEstimator(trained))).fit(X[:150], y[:150])
    with pytest.raises(NotFittedError, match="never saw"):
        model.predict(X)
    with pytest.raises(CognizanceError, match="are training rows"):
        model.calibrate(X[:150], y[:150])
    assert model.calibrate(*blobs(100, 1)).predict([[6, 0, 0, 0], [0, 0, 0, 50]]).tolist() == [
        0,
        -1,
    ]
    assert (trained.coef_ == before).all()


def test_too_few_rows_give_the_strongest_promise_that_they_support():
    X, y = blobs(30)
    with pytest.warns(CognizanceWarning, match=r"takes 45 distinct rows, so the limit is 7\.4%"):
        model = OpenSetClassifier().fit(X, y)
    assert model.recognizer_.false_rejection == pytest.approx(1 - 0.1 ** (1 / 30), abs=1e-3)
    assert (model.predict(X + 99) == -1).all()
    assert (model.predict(blobs(300, 1)[0]) != -1).mean() > 0.9


class Counting(GaussianNB):
    sizes: ClassVar = []

    def fit(self, X, y, sample_weight=None):
        self.sizes.append(len(X))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(
    ("n_rows", "share", "sizes", "basis"),
    [
        (100, None, [100, 80, 80, 80, 80, 80], "cross-validation"),
        (100, 0.2, [100, 80, 80, 80, 80, 80], "cross-validation"),
        (500, 0.2, [500, 400], "held-out"),
        (6000, None, [3000, 4800], "held-out"),
    ],
)
def test_the_estimator_is_fitted_on_all_rows_and_on_five_folds(n_rows, share, sizes, basis):
    Counting.sizes.clear()
    random = np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    model = OpenSetClassifier(Counting(), calibration_share=share)
    model.fit(random.normal(size=(n_rows, 20)) + 3 * y[:, None], y)
    assert Counting.sizes == sizes
    assert model.recognizer_.describe()["basis"] == basis


def test_metadata_is_routed_to_the_estimator_and_groups_to_the_folds():
    X, y = blobs(300, apart=1)
    weights, groups = np.where(y == 0, 50.0, 1.0), np.arange(300) // 5
    expected = LogisticRegression().fit(X, y, sample_weight=weights).coef_
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline("passthrough", OpenSetClassifier(inner))
        model = pipeline.fit(X, y, sample_weight=weights, groups=groups)[-1]
    np.testing.assert_allclose(model.estimator_.coef_, expected)
    assert "from new groups" in model.recognizer_.describe()["promise"]
    assert "60 groups" in model.recognizer_.describe()["promise"]


def test_the_limit_holds_over_many_draws():
    fresh = blobs(2000, 99)[0]
    model = OpenSetClassifier(GaussianNB(), false_rejection=0.1, confidence=None)
    rates = [(model.fit(*blobs(250, seed)).predict(fresh) == -1).mean() for seed in range(30)]
    assert 0.06 < np.mean(rates) < 0.115


def test_in_a_pipeline_and_a_grid_search_with_weights_and_pickling():
    X, y = blobs(300)
    pipeline = make_pipeline(StandardScaler(), OpenSetClassifier(LogisticRegression()))
    grid = {"opensetclassifier__estimator__C": [1e-9, 1]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    search.fit(X, y, opensetclassifier__sample_weight=np.ones(300))
    assert search.best_params_ == {"opensetclassifier__estimator__C": 1}
    again = pickle.loads(pickle.dumps(search))
    assert again.score([[6, 0, 0, 0], [0, 0, 0, 50], [0, 6, 0, 0]], [0, -1, 2]) == pytest.approx(
        2 / 3
    )


@pytest.mark.parametrize("estimator", [LogisticRegression, "forest", Ridge()])
def test_what_is_no_classifier_is_refused(estimator):
    with pytest.raises(CognizanceError, match=r"must be an object|Pass a classifier"):
        OpenSetClassifier(estimator).fit(*blobs(200))


def test_rows_of_an_added_class_never_get_an_old_label():
    model = OpenSetClassifier().fit(*blobs(500))
    new = np.random.default_rng(1).normal(size=(25, 4)) + 9 * np.eye(4)[3]
    model.recognizer_.add_class(7, **model.evidence(new[:20]))
    assert model.recognizer_.decide(**model.evidence(new[20:])).label.tolist() == [7] * 5
    for call in (model.predict, model.decide):
        with pytest.raises(CognizanceError, match=r"recognizer_\.decide"):
            call(new[20:])
