"""Unknowns missed by `fit_calibrate` on a few examples, beside what one could do by hand."""

import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold

from benchmarks.harness import options, seconds, table, write_page
from cognizance import CognizanceWarning, OpenSetClassifier, Recognizer

CLASSES, SHOTS, DRAWS, LIMIT = 20, (5, 10, 20), 20, 0.05
MOST_TEST_ROWS = 2000


def embedded(path, cache):
    """The embeddings and labels of a table of texts. The embeddings are kept in `cache`."""
    frame = pd.read_csv(path, keep_default_na=False)
    kept = cache / f"{path.name.partition('.')[0]}.npy"
    if not kept.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.save(kept, Recognizer().encode(texts=frame.text)["texts"].embeddings)
    return np.load(kept).astype(np.float32), frame.label.to_numpy(str)


def few(train, test, shots, seed):
    """Training rows and labels, known test rows and labels, and unknown test rows."""
    random = np.random.default_rng([2027, shots, seed])
    (x, y), (others, theirs) = train, test
    classes = random.choice(np.unique(y), CLASSES, replace=False)
    rows = [random.permutation(np.flatnonzero(y == name)) for name in classes]
    end = min(map(len, rows))
    fit, known = (
        np.concatenate([r[part] for r in rows]) for part in (np.s_[:shots], np.s_[shots:end])
    )
    unknown = random.permutation(np.flatnonzero(~np.isin(theirs, classes)))[:MOST_TEST_ROWS]
    return x[fit], y[fit], x[known], y[known], others[unknown]


def cutoffs(left_out):
    """By hand: the binomial rank for 90% confidence, and the usual conformal rank."""
    n, ordered = len(left_out), np.sort(left_out)
    sure = np.sum(binom.cdf(np.arange(n), n, LIMIT) <= 0.1)
    return ordered[max(sure, 1) - 1], ordered[max(int(LIMIT * (n + 1)), 1) - 1]


# Each method gives the verdicts under both promises, and the class of each row.


def cognizance(x, y, queries):
    recognizer = Recognizer().fit_calibrate(embeddings=x, labels=y)
    sure = recognizer.decide(embeddings=queries)
    return (
        sure.known,
        recognizer.set_promise(confidence=None).decide(embeddings=queries).known,
        sure.best_guess,
    )


def open_set_classifier(x, y, queries):
    model = OpenSetClassifier().fit(x, y)
    sure = model.decide(queries)
    model.recognizer_.set_promise(confidence=None)
    return sure.known, model.decide(queries).known, sure.best_guess


def nearest(x, y, queries, cosine=True):
    from sklearn.metrics import pairwise_distances

    metric = "cosine" if cosine else "euclidean"
    among, to = pairwise_distances(x, metric=metric), pairwise_distances(queries, x, metric=metric)
    np.fill_diagonal(among, np.inf)
    return *(-to.min(1) >= cutoff for cutoff in cutoffs(-among.min(1))), y[to.argmin(1)]


class Nearest(BaseEstimator):
    """The detector for nonconform: the cosine distance to the nearest training row."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y=None):
        self.rows_ = X
        return self

    def decision_function(self, X):
        return 1 - (X @ self.rows_.T).max(1)


def nonconform(x, y, queries):
    from nonconform import ConformalDetector, CrossValidation

    detector = ConformalDetector(
        Nearest(), CrossValidation(k=10), score_polarity="higher_is_anomalous", seed=0
    )
    p_values = detector.fit(x).compute_p_values(queries)
    ranks = cutoffs(np.arange(1, len(x) + 1))
    return *(p_values > (rank + 0.5) / (len(x) + 1) for rank in ranks), None


def semantic_router(x, y, queries):
    from semantic_router import IndexedRouter, Route
    from semantic_router.encoders import DenseEncoder

    vectors = np.concatenate([x, queries])

    class Lookup(DenseEncoder):
        def __call__(self, docs):
            return [vectors[int(doc)] for doc in docs]

    def routed(examples, asked):
        routes = [
            Route(name=f"r{name}", utterances=[str(at) for at in examples if y[at] == name])
            for name in np.unique(y[examples])
        ]
        router = IndexedRouter(Lookup(name="lookup"), routes)
        return [router(str(at)) for at in asked]

    folds = KFold(10, shuffle=True, random_state=0).split(x)
    left_out = [choice.confidence for fold in folds for choice in routed(*fold)]
    choices = routed(np.arange(len(x)), range(len(x), len(vectors)))
    confidence = np.array([choice.confidence for choice in choices])
    names = np.array([choice.name[1:] for choice in choices])
    return *(confidence >= cutoff for cutoff in cutoffs(left_out)), names


def measured(method, draws):
    results = []
    for x, y, known, truth, unknown in draws:
        sure, usual, guess = method(x, y, np.concatenate([known, unknown]))
        n = len(known)
        rejected, right = (
            1 - sure[:n].mean(),
            np.nan if guess is None else np.mean(guess[:n] == truth),
        )
        results.append(
            [
                rejected,
                sure[n:].mean(),
                rejected > LIMIT,
                1 - usual[:n].mean(),
                usual[n:].mean(),
                right,
            ]
        )
    return [f"{value:.3f}".replace("nan", "") for value in np.mean(results, 0)]


def digits(n_rows, seed):
    x, y = load_digits(return_X_y=True)
    known = np.random.default_rng([2027, n_rows, seed]).permutation(np.flatnonzero(y < 6))
    fit, test = known[:n_rows], known[n_rows:]
    return x[fit], y[fit], x[test], y[test], x[y >= 6]


def chatbot(train, test, shots, seed):
    """Examples that the bot's makers wrote, `shots` of each intent, and its users' queries."""
    (x, y), (queries, truth) = train, test
    order = np.random.default_rng([2027, seed]).permutation(len(y))
    fit = np.concatenate([order[y[order] == name][:shots] for name in np.unique(y)])
    return x[fit], y[fit], queries[truth != ""], truth[truth != ""], queries[truth == ""]


def real_traffic(paths, methods, header):
    rows = []
    for bot in ("sofmattress", "powerplay11"):
        parts = [
            embedded(paths.data / "hint3" / f"{bot}_{part}.csv", paths.cache)
            for part in ("train", "test")
        ]
        for shots, draws in ((5, DRAWS), (None, 1)):
            splits = [chatbot(*parts, shots, seed) for seed in range(draws)]
            rows += [[bot, shots or "all", n, *measured(m, splits)] for n, m in methods.items()]
    return table(["Bot", "Examples of each intent", "Method", *header], rows)


def times(x, y):
    rows = []
    order = np.random.default_rng(0).permutation(len(x))
    for size in (100, 1000, 3000, 15_000):
        data = {"embeddings": x[order[:size]], "labels": y[order[:size]]}
        plain, whole = (
            seconds(lambda step=step, data=data: step(Recognizer(), **data), repeats=3)
            for step in (Recognizer.fit, Recognizer.fit_calibrate)
        )
        rows.append([f"{size:,}", f"{plain:.3f} s", f"{whole:.3f} s", f"{whole / plain:.1f}x"])
    return table(["Rows of 384 columns", "`fit`", "`fit_calibrate`", "Ratio"], rows)


def main():
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="folder for the embeddings")
    paths = parser.parse_args()
    warnings.simplefilter("ignore", CognizanceWarning)
    sets = [
        [
            embedded(paths.data / "textoir" / f"{name}_{part}.csv.gz", paths.cache)
            for part in ("train", "test")
        ]
        for name in ("oos", "banking")
    ]
    draws = [few(*parts, shots, seed) for parts in sets for shots in SHOTS for seed in range(DRAWS)]
    methods = {"`fit_calibrate`": cognizance, "`OpenSetClassifier`": open_set_classifier}
    texts = methods | {"Cosine to the nearest example": nearest}
    peers = {"nonconform": nonconform, "semantic-router": semantic_router}
    peers = {name: peer for name, peer in peers.items() if find_spec(peer.__name__)}
    header = ["Known rejected", "Missed", "Draws over 5%"]
    header += ["`confidence=None`: rejected", "missed", "Class accuracy"]
    pixels = methods | {"Distance to the nearest example": lambda *rows: nearest(*rows, False)}
    write_page(
        "few_examples",
        "A few examples",
        f"From CLINC150 and Banking77, in TEXTOIR's splits, {CLASSES} classes are drawn with 5, 10 "
        f"or 20 training rows each, {DRAWS} times. Known test rows are other training rows of "
        f"those classes, and unknown ones are up to {MOST_TEST_ROWS:,} test rows of all other "
        "classes. The encoder is all-MiniLM-L6-v2. Figures are as served, and means over the "
        "draws. The default scorer was designed on other draws from these two sets.",
        table(["Method", *header], [[n, *measured(m, draws)] for n, m in (texts | peers).items()]),
        "The other methods have no cut-off of their own at 90% confidence, so each gets the "
        "binomial rank among its left-out scores: one row at a time for cosine, and ten folds for "
        "the peers. nonconform wraps the cosine to the nearest example, and names no class. "
        "semantic-router has its default settings and the same embeddings. `OpenSetClassifier` has "
        "its default logistic regression.",
        "## Other people's words",
        "Two live chatbots of HINT3 (Arora et al., 2020): the makers wrote the examples, and users "
        "sent the test rows. The limit is not promised here, since the source differs.",
        real_traffic(paths, {n: m for n, m in texts.items() if m != open_set_classifier}, header),
        "## Digits",
        "The digits 0 to 5 are known, as raw pixels. Means of 200 draws of the training rows.",
        table(
            ["Rows", "Method", *header],
            [
                [size, name, *measured(method, (digits(size, seed) for seed in range(200)))]
                for size in (80, 200)
                for name, method in pixels.items()
            ],
        ),
        "## Time",
        times(*sets[0][0]),
        packages=("scikit-learn", *peers),
        more=" --cache CACHE",
    )


if __name__ == "__main__":
    main()
