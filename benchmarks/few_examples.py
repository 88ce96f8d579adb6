"""Unknowns missed by `fit_calibrate` on a few examples, beside what one could do by hand."""

import asyncio
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold

from benchmarks.harness import listed, missed, options, seconds, table, write_page
from benchmarks.parallel import in_parallel
from cognizance import CognizanceWarning, OpenSetClassifier, Recognizer
from cognizance.encoders import DEFAULT_ENCODERS

CLASSES, SHOTS, DRAWS, LIMIT = 20, (5, 10, 20), 20, 0.05
MOST_TEST_ROWS, DIGIT_ROWS, DIGIT_DRAWS = 2000, (80, 200), 200
TIMED_ROWS = 100, 1000, 3000, 15_000
FIGURES = "Known rejected", "Unknowns missed", "Draws over 5%", "Class accuracy"


def read(path):
    frame = pd.read_csv(path, keep_default_na=False)
    return frame.text.to_numpy(object), frame.label.to_numpy(str)


def embedded(path, cache):
    """The embeddings and labels of a table of texts. The embeddings are kept in `cache`.

    `Recognizer.encode` would give zeros for unreadable texts, which the rivals do not expect.
    """
    texts, labels = read(path)
    kept = cache / f"{path.name.partition('.')[0]}.npy"
    if not kept.exists():
        from sentence_transformers import SentenceTransformer

        cache.mkdir(parents=True, exist_ok=True)
        np.save(kept, SentenceTransformer(DEFAULT_ENCODERS["texts"]).encode(list(texts)))
    return np.load(kept), labels


def few(train, test, shots, seed, n_classes=CLASSES, most=MOST_TEST_ROWS):
    """Training rows and labels, known test rows and labels, and unknown test rows."""
    random = np.random.default_rng([2027, shots, seed])
    (x, y), (others, theirs) = train, test
    classes = random.choice(np.unique(y), n_classes, replace=False)
    rows = [random.permutation(np.flatnonzero(y == name)) for name in classes]
    end = min(*map(len, rows), shots + most // n_classes)
    fit, known = (
        np.concatenate([r[part] for r in rows]) for part in (np.s_[:shots], np.s_[shots:end])
    )
    unknown = random.permutation(np.flatnonzero(~np.isin(theirs, classes)))[:most]
    return x[fit], y[fit], x[known], y[known], others[unknown]


def cutoff(left_out):
    """By hand: the score at the binomial rank for 90% confidence."""
    n = len(left_out)
    rank = np.sum(binom.cdf(np.arange(n), n, LIMIT) <= 0.1)
    return np.sort(left_out)[max(rank, 1) - 1]


# Each method gives whether it accepts each query, the class that it names, and perhaps its score.


def cognizance(x, y, queries):
    decisions = Recognizer().fit_calibrate(embeddings=x, labels=y).decide(embeddings=queries)
    return decisions.known, decisions.best_guess


def from_texts(x, y, queries):
    decisions = Recognizer().fit_calibrate(texts=x, labels=y).decide(texts=queries)
    return decisions.known, decisions.best_guess, decisions.familiarity


def open_set_classifier(x, y, queries):
    decisions = OpenSetClassifier().fit(x, y).decide(queries)
    return decisions.known, decisions.best_guess


def nearest(x, y, queries, metric="cosine"):
    among, to = pairwise_distances(x, metric=metric), pairwise_distances(queries, x, metric=metric)
    np.fill_diagonal(among, np.inf)
    return -to.min(1) >= cutoff(-among.min(1)), y[to.argmin(1)], -to.min(1)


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
    return p_values > (cutoff(np.arange(1, len(x) + 1)) + 0.5) / (len(x) + 1), None


def semantic_router(x, y, queries):
    from semantic_router import IndexedRouter, Route
    from semantic_router.encoders import DenseEncoder

    vectors = np.concatenate([x, queries])

    class Lookup(DenseEncoder):
        def __call__(self, docs):
            return [vectors[int(doc)] for doc in docs]

    async def routed(examples, asked):
        routes = [
            Route(name=f"r{name}", utterances=[str(at) for at in examples if y[at] == name])
            for name in np.unique(y[examples])
        ]
        router = IndexedRouter(Lookup(name="lookup"), routes)
        return [await router.acall(str(at)) for at in asked]

    folds = KFold(10, shuffle=True, random_state=0).split(x)
    left_out = [choice.confidence for fold in folds for choice in asyncio.run(routed(*fold))]
    choices = asyncio.run(routed(np.arange(len(x)), range(len(x), len(vectors))))
    confidence = np.array([choice.confidence for choice in choices])
    names = np.array([choice.name[1:] for choice in choices])
    return confidence >= cutoff(left_out), names


def one_draw(method, x, y, known, truth, unknown):
    accepted, guess, *score = method(x, y, np.concatenate([known, unknown]))
    n = len(known)
    rejected = 1 - accepted[:n].mean()
    right = np.nan if guess is None else np.mean(guess[:n] == truth)
    ranked = missed(*score, np.repeat([0, -1], [n, len(unknown)])) if score else np.nan
    return rejected, accepted[n:].mean(), rejected > LIMIT, right, ranked


def measured(method, draws):
    """The mean of each of `FIGURES` and of the unknowns missed at 5% rejected, as text."""
    means = np.mean(in_parallel(partial(one_draw, method), draws), 0)
    return ["" if np.isnan(mean) else f"{mean:.1%}" for mean in means]


def digits(x, y, n_rows, seed):
    known = np.random.default_rng([2027, n_rows, seed]).permutation(np.flatnonzero(y < 6))
    fit, test = known[:n_rows], known[n_rows:]
    return x[fit], y[fit], x[test], y[test], x[y >= 6]


def chatbot(train, test, shots, seed):
    """Examples that the bot's makers wrote, `shots` of each intent, and its users' queries."""
    (x, y), (queries, truth) = train, test
    order = np.random.default_rng([2027, seed]).permutation(len(y))
    fit = np.concatenate([order[y[order] == name][:shots] for name in np.unique(y)])
    return x[fit], y[fit], queries[truth != ""], truth[truth != ""], queries[truth == ""]


def real_traffic(paths):
    rows = []
    for bot in ("sofmattress", "powerplay11"):
        files = [paths.data / "hint3" / f"{bot}_{part}.csv" for part in ("train", "test")]
        inputs = {
            from_texts: list(map(read, files)),
            nearest: [embedded(file, paths.cache) for file in files],
        }
        for shots, draws in ((5, DRAWS), (None, 1)):
            both = (
                measured(method, [chatbot(*parts, shots, seed) for seed in range(draws)])
                for method, parts in inputs.items()
            )
            cells = (f"{a} ({b})" for a, b in zip(*both, strict=True))
            rows.append([f"{bot}, {shots or 'all'}", *cells])
    return table(["Bot, examples an intent", *FIGURES, "Missed at 5% rejected"], rows)


def on_pixels():
    x, y = load_digits(return_X_y=True)
    ours, theirs = [], []
    for size in DIGIT_ROWS:
        draws = [digits(x, y, size, seed) for seed in range(DIGIT_DRAWS)]
        ours.append(measured(cognizance, draws))
        theirs.append(measured(partial(nearest, metric="euclidean"), draws))
    return (
        f"From {listed(map(str, DIGIT_ROWS))} images of the digits 0 to 5, as raw pixels, "
        f"`fit_calibrate` misses {listed(each[1] for each in ours)} of other digits, and the "
        f"nearest example {listed(each[1] for each in theirs)}. Of {DIGIT_DRAWS} draws, "
        f"{listed(each[2] for each in ours)} seem to break its limit on the few test rows, and "
        f"{listed(each[2] for each in theirs)} the nearest example's."
    )


def times(x, y):
    order = np.random.default_rng(0).permutation(len(x))

    def fit(rows):
        Recognizer().fit_calibrate(embeddings=x[rows], labels=y[rows])

    taken = (seconds(partial(fit, order[:size]), repeats=3, budget=2) for size in TIMED_ROWS)
    return (
        f"On {listed(f'{size:,}' for size in TIMED_ROWS)} rows of {x.shape[1]} columns, "
        f"`fit_calibrate` takes {listed(f'{each:.2f}' for each in taken)} seconds."
    )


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
    peers = {"nonconform": nonconform, "semantic-router": semantic_router}
    peers = {name: peer for name, peer in peers.items() if find_spec(peer.__name__)}
    methods = {
        "`fit_calibrate`": cognizance,
        "`OpenSetClassifier`": open_set_classifier,
        "Cosine to the nearest example": nearest,
        **peers,
    }
    write_page(
        "few_examples",
        "A few examples",
        f"From CLINC150 and Banking77, {CLASSES} intents are drawn with {SHOTS[0]} to {SHOTS[-1]} "
        f"examples each, {len(draws)} times; the other intents are unknown. All methods get the "
        "same all-MiniLM-L6-v2 embeddings, and a limit of 5% at 90% confidence, which the rivals "
        "set from left-out scores. nonconform wraps the cosine. The default scorer was tuned on "
        "the sets of this page.",
        table(["Method", *FIGURES], [[n, *measured(m, draws)[:-1]] for n, m in methods.items()]),
        "## Other people's words",
        "The makers of two live chatbots wrote the examples, and users sent the test rows, so the "
        "limit is not promised. `fit_calibrate` starts from the texts. Brackets give the cosine's "
        "figures.",
        real_traffic(paths),
        "## Pixels and time",
        on_pixels(),
        times(*sets[0][0]),
        packages=("scikit-learn", *peers),
        more=" --cache CACHE",
    )


if __name__ == "__main__":
    main()
