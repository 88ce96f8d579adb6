"""The limit on wrong answers, the candidates against MAPIE, and the time that they add."""

import copy
import csv
import time
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.harness import open_set, options, table, write_page
from benchmarks.parallel import in_parallel
from cognizance import CognizanceError, Recognizer

SETS, CHATBOTS = ("banking77", "clinc150", "fashion", "letter"), ("sofmattress", "powerplay11")
REVIEWED, CHATBOT_REVIEWED, UNKNOWN_SHARE = 500, 200, 0.2
SPLITS, COVERAGES = 20, (0.95, 0.98)
MAPIE_METHODS = {"lac": True, "aps": "randomized", "raps": "randomized", "top_k": True}
"""Each of MAPIE's scores, with the `include_last_label` that gives its shortest sets."""


def calibrated(data):
    (train, y), (held_out, labels) = data["train"], data["cal"]
    recognizer = Recognizer().fit(embeddings=train, labels=y, head=data["head"])
    return recognizer.calibrate(embeddings=held_out, labels=labels)


def thinned(labels, rng):
    """The known rows, and enough unknown ones to be `UNKNOWN_SHARE` of all, shuffled."""
    known, unknown = np.flatnonzero(labels >= 0), rng.permutation(np.flatnonzero(labels < 0))
    wanted = round(len(known) * UNKNOWN_SHARE / (1 - UNKNOWN_SHARE))
    return rng.permutation(np.r_[known, unknown[:wanted]])


def limited(recognizer, rows, labels, reviewed, judged, limit):
    """The share of answers that are wrong without the limit; those answered and wrong under it."""
    updated = copy.copy(recognizer).update(embeddings=rows[reviewed], labels=labels[reviewed])
    with suppress(CognizanceError):
        updated.wrong_answers = limit
    decisions = updated.decide(embeddings=rows[judged])
    known, truth = decisions.known, labels[judged]
    unlimited = np.mean([listed[0] for listed in decisions.candidates[known]] != truth[known])
    answered = (decisions.outcome == "answer") & (updated.wrong_answers is not None)
    wrong = decisions.label[answered] != truth[answered]
    return unlimited, answered.mean(), wrong.mean() if len(wrong) else np.nan


def by_softmax(confidence, wrong, reviewed, judged, limit):
    """The share answered by thresholds on the softmax, tested from the strictest that can pass."""
    ranked = reviewed[np.argsort(-confidence[reviewed])]
    counts = np.arange(1, len(ranked) + 1)
    possible = binom.cdf(0, counts, limit) <= 0.1
    failed = possible & (binom.cdf(wrong[ranked].cumsum(), counts, limit) > 0.1)
    last = np.argmax(np.append(failed, True)) - 1
    return np.mean(confidence[judged] >= confidence[ranked[last]]) if possible[last] else 0.0


def draws_on(name, recognizer, rows, labels, draws, n_reviewed, limit):
    """A row of the table. `draws` are shuffled positions, of which the first are reviewed."""
    plain = recognizer.decide(embeddings=rows)
    wrong = plain.best_guess != labels
    found = np.array(
        [
            (
                *limited(recognizer, rows, labels, *parts, limit),
                by_softmax(plain.class_probability, wrong, *parts, limit),
            )
            for draw in draws
            for parts in [np.split(draw, [n_reviewed])]
        ]
    )
    unlimited, answered, rate, rival = found.T
    met = ~np.isnan(rate)
    return [
        name,
        f"{answered.mean():.0%} ({rival.mean():.0%})",
        f"{unlimited.mean():.1%} → " + (f"{rate[met].mean():.1%}" if met.any() else "no answers"),
        *(f"{np.mean(among):.1%}" for among in (rate > limit, ~met)),
    ]


def chatbot(folder, name):
    """A recognizer fitted on a chatbot's training phrases, and its traffic as embeddings."""

    def read(part):
        with (folder / f"{name}_{part}.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return [row["text"] for row in rows], np.array([row["label"] or None for row in rows])

    (phrases, intents), (queries, labels) = read("train"), read("test")
    train, traffic = (Recognizer().encode(texts=t)["texts"].embeddings for t in (phrases, queries))
    return Recognizer().fit_calibrate(embeddings=train, labels=intents), traffic, labels


def wrong_answers(folder, sets, n_draws):
    rng, jobs = np.random.default_rng(0), []
    for name, (data, recognizer) in sets.items():
        rows, y = data["test"]
        draws, labels = [thinned(y, rng) for _ in range(n_draws)], np.where(y < 0, None, y)
        jobs.append((name, recognizer, rows, labels, draws, REVIEWED, 0.05))
    for name in CHATBOTS:
        recognizer, rows, labels = chatbot(folder / "hint3", name)
        draws = [rng.permutation(len(rows)) for _ in range(n_draws)]
        jobs.append((name, recognizer, rows, labels, draws, CHATBOT_REVIEWED, 0.2))
    header = ["Set", "Answered (by softmax)", "Wrong, without → with", "Draws over", "Draws unmet"]
    return (
        f"The first four sets are thinned to {UNKNOWN_SHARE:.0%} unknown, with {REVIEWED} reviews "
        f"and a limit of 5% on wrong answers. The two live chatbots have {CHATBOT_REVIEWED} "
        f"reviews and a limit of 20%. Of the {n_draws} draws, 10% may exceed the limit; one that "
        "cannot meet it answers nothing. The rival is a softmax threshold, tested on the same "
        "reviews. The design was tuned on these sets.",
        table(header, in_parallel(draws_on, jobs)),
    )


class Softmax(ClassifierMixin, BaseEstimator):
    """Logits as a fitted classifier, which is what MAPIE takes."""

    def fit(self, X, y=None):
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X):
        return softmax(np.asarray(X, np.float64), 1)

    def predict(self, X):
        return X.argmax(1)


def one_split(recognizer, data, rng):
    """The coverage and the mean size of each method's lists, at each of `COVERAGES`."""
    rows, y = (np.concatenate(parts) for parts in zip(data["cal"], data["test"], strict=True))
    first, second = np.split(rng.permutation(np.flatnonzero(y >= 0)), [len(data["cal"][1])])
    recognizer = copy.copy(recognizer).calibrate(embeddings=rows[first], labels=y[first])
    first, second = (p[recognizer.decide(embeddings=rows[p]).known] for p in (first, second))
    logits = rows @ data["head"][0].T + data["head"][1]
    found = {}
    for coverage in COVERAGES:
        recognizer.coverage = coverage
        lists = recognizer.decide(embeddings=rows[second]).candidates
        sets = {"`candidates`": np.zeros(logits[second].shape, bool)}
        for row, listed in enumerate(lists):
            sets["`candidates`"][row, listed] = True
        for method, last in MAPIE_METHODS.items():
            rival = SplitConformalClassifier(
                Softmax().fit(logits), coverage, method, random_state=0
            )
            rival.conformalize(logits[first], y[first])
            settings = {"include_last_label": last}
            _, theirs = rival.predict_set(logits[second], conformity_score_params=settings)
            sets[f"MAPIE, `{method}`"] = theirs[:, :, 0]
        best = np.eye(logits.shape[1], dtype=bool)[logits[second].argmax(1)]
        sets["MAPIE, `lac` with the best class"] = sets["MAPIE, `lac`"] | best
        for method, chosen in sets.items():
            held = chosen[np.arange(len(second)), y[second]]
            found.setdefault(method, []).append([held.mean(), chosen.sum(1).mean()])
    return found


def candidates(data, recognizer):
    rng, lines = np.random.default_rng(0), []
    splits = [one_split(recognizer, data, rng) for _ in range(SPLITS)]
    for method in splits[0]:
        means = np.mean([split[method] for split in splits], 0)
        lines.append([method, *(f"{held:.1%}, {size:.3f}" for held, size in means)])
    return (
        "## Candidates",
        f"These are the coverage and mean length on accepted known rows of clinc150, over {SPLITS} "
        "splits. MAPIE's sets may be empty; `candidates` always holds the answer.",
        table(["Method", *(f"Asked for {each:.0%}" for each in COVERAGES)], lines),
    )


def times(recognizers, data, calls):
    """The least processor time of a call to each, taking turns so that noise hits all alike."""
    found = np.empty((15, len(recognizers)))
    for turn, at in np.ndindex(found.shape):
        start = time.process_time()
        for _ in range(calls):
            recognizers[at].decide(**data)
        found[turn, at] = (time.process_time() - start) / calls
    return found.min(0)


def added_time(data, recognizer):
    """The largest share that lists and a limit add to `decide`, on one row or on many."""
    (weight, bias), (rows, y), (held_out, labels) = data["head"], data["test"], data["cal"]
    alone = Recognizer().calibrate(logits=held_out @ weight.T + bias, labels=labels)
    reviewed, added = thinned(y, np.random.default_rng(0))[:REVIEWED], []
    updated = copy.copy(recognizer).update(embeddings=rows[reviewed], labels=y[reviewed])
    for model, arrays, changes in (
        (alone, {"logits": np.tile(rows @ weight.T + bias, (20, 1))}, {}),
        (recognizer, {"embeddings": rows}, {}),
        (updated, {"embeddings": rows}, {"wrong_answers": 0.1}),
    ):
        bare = Recognizer.of(replace(model.model, class_scores=None))
        full = copy.copy(model).set_promise(coverage=max(COVERAGES), **changes)
        for count, calls in ((1, 100), (None, 1)):
            some = {key: values[:count] for key, values in arrays.items()}
            base, taken = times([bare, full], some, calls)
            added.append(taken / base - 1)
    return max(added)


def main():
    parser = options(__doc__)
    parser.add_argument("--draws", type=int, default=100, help="reviews to draw for each set")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    loaded = {name: open_set(arguments.data / f"{name}.npz") for name in SETS}
    sets = {name: (data, calibrated(data)) for name, data in loaded.items()}
    added = added_time(*sets["fashion"])
    write_page(
        "answers",
        "Wrong answers and candidates",
        *wrong_answers(arguments.data, sets, arguments.draws),
        *candidates(*sets["clinc150"]),
        f"On fashion, lists and a limit add at most {added:.0%} to the time of `decide`.",
        packages=("mapie",),
        more=f" --draws {arguments.draws}",
    )


if __name__ == "__main__":
    main()
