"""The review loop on real chatbot traffic, and on sets whose traffic has not drifted."""

import csv
import gzip
import time
import warnings
from copy import copy

import numpy as np
from sklearn.metrics import matthews_corrcoef

from benchmarks import harness
from cognizance import CognizanceWarning, Recognizer

REVIEWS, EQUAL = 200, (1, 1, 1)


def texts_of(path):
    """The embeddings of a `text,label` file, and its labels, with "" for unknown."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], np.array([row["label"] for row in rows], object)


def embedded(texts):
    return Recognizer().encode(texts=list(texts))["texts"].embeddings


def judged(recognizer, rows, labels, **options):
    """Known rows rejected, unknowns missed, and MCC over the classes and unknown."""
    found, known = recognizer.decide(embeddings=rows, **options), labels != ""
    answers = ["" if label is None else str(label) for label in found.label]
    mcc = matthews_corrcoef(list(map(str, labels)), answers)
    return [np.mean(~found.known[known]), np.mean(found.known[~known]), mcc]


def bot(folder, name, draws):
    """Half of the test rows are traffic, of which 200 are reviewed. The other half is judged."""
    (train, labels), (test, truth) = (
        texts_of(folder / f"{name}_{part}.csv") for part in ("train", "test")
    )
    start, rows = (
        Recognizer().fit_calibrate(embeddings=embedded(train), labels=labels),
        embedded(test),
    )
    share, found = np.mean(truth == ""), {}
    for seed in range(draws):
        traffic, rest = np.array_split(np.random.default_rng(seed).permutation(len(rows)), 2)
        reviewed, judge = traffic[:REVIEWS], (rows[rest], truth[rest])
        clock = time.process_time()
        updated = copy(start).update(embeddings=rows[reviewed], labels=truth[reviewed])
        clock = time.process_time() - clock
        # The judged half is the traffic that the share is about: it shares no row with the sample.
        theirs, (low, high) = np.mean(truth[rest] == ""), updated.unknown_share_interval
        adapted = copy(start).adapt(embeddings=rows[traffic], same_source=True)
        results = {
            "No review": judged(copy(start).set_promise(confidence=None), *judge),
            "`adapt`, wrongly told `same_source`; equal penalties": judged(
                adapted, *judge, penalties=EQUAL
            ),
            "`update`, default promise": judged(updated, *judge),
            "`update`, `confidence=None`": judged(
                copy(updated).set_promise(confidence=None), *judge
            ),
            "`update`, equal penalties": judged(updated, *judge, penalties=EQUAL),
            "share": [
                abs(updated.unknown_share - share),
                abs(updated.unknown_share - theirs),
                low <= share <= high,
            ],
            "limit": [updated.false_rejection, np.sum(truth[rest] != ""), clock],
        }
        for key, values in results.items():
            found.setdefault(key, []).append(values)
    return {key: np.array(values, float) for key, values in found.items()}


def over_by_chance(limit, n_judged, n_reviewed):
    """How often the judged rows would be over the limit if the promise held exactly."""
    from scipy.stats import beta, betabinom

    ranks = np.linspace(0.5, 20, 400)
    rank = ranks[np.abs(beta.sf(limit, ranks, n_reviewed + 1 - ranks) - 0.1).argmin()]
    return betabinom.sf(np.floor(limit * n_judged), n_judged, rank, n_reviewed + 1 - rank)


def chatbots(folder, draws):
    names = sorted(path.name.removesuffix("_test.csv") for path in folder.glob("*_test.csv"))
    found = [bot(folder, name, draws) for name in names]

    def each(value, form=".2f"):
        return " / ".join(format(value(one), form) for one in found)

    methods = [
        [
            key,
            *(
                each(lambda one, k=key, at=at: one[k][:, at].mean(), form)
                for at, form in enumerate((".1%", ".2f", ".2f"))
            ),
        ]
        for key in found[0]
        if key not in ("share", "limit")
    ]

    def over(one):
        return np.mean(one["`update`, default promise"][:, 0] > one["limit"][:, 0])

    def expected(one):
        n_known = one["limit"][:, 1].mean()
        return over_by_chance(0.05, round(n_known), one["known"])

    for name, one in zip(names, found, strict=True):
        truth = texts_of(folder / f"{name}_test.csv")[1]
        one["known"] = round(min(REVIEWS, len(truth) / 2) * np.mean(truth != ""))
    facts = [
        ["Draws in which the judged rows are over the stated limit", each(over, ".0%")],
        ["The same, expected from so few judged rows if 10% truly are", each(expected, ".0%")],
        [
            "Mean error of `unknown_share`, against all test rows",
            each(lambda one: one["share"][:, 0].mean(), ".3f"),
        ],
        ["The same, against the judged half", each(lambda one: one["share"][:, 1].mean(), ".3f")],
        [
            "Draws in which its interval covers the share of all test rows",
            each(lambda one: one["share"][:, 2].mean(), ".0%"),
        ],
        [
            "Processor time of `update`, encoding aside",
            each(lambda one: np.median(one["limit"][:, 2])) + " s",
        ],
    ]
    return [
        "## Real chatbots",
        f"HINT3 (Arora et al., 2020), as {' / '.join(names)}. The recognizer is fitted on the "
        f"examples that the bot's team wrote. Half of the real queries are traffic, and {REVIEWS} "
        f"of those are reviewed; the other half is judged. Means of {draws} draws. MCC is over the "
        "classes and unknown. The constants of `update` were chosen on other draws of these bots.",
        harness.table(["Method", "Known rejected", "Unknowns missed", "MCC"], methods),
        harness.table(["After `update`", " / ".join(names)], facts),
    ]


def few_texts(folder, name):
    """Twenty classes of ten examples. Half of the other classes are in the traffic."""
    texts, labels = texts_of(folder / f"{name}_train.csv.gz")
    rng = np.random.default_rng(1)
    classes = rng.permutation(sorted(set(labels)))
    known = classes[: min(20, len(classes) // 2)]
    own = [rng.permutation(np.flatnonzero(labels == label)) for label in known]
    train, rest = (
        np.concatenate([rows[part] for rows in own]) for part in (np.s_[:10], np.s_[10:])
    )
    seen, unseen = (
        rng.permutation(np.flatnonzero(np.isin(labels, part)))[:400]
        for part in np.array_split(classes[len(known) :], 2)
    )
    test = np.r_[rng.permutation(rest)[:1000], seen]
    train_rows, rows, others = (
        embedded(texts[at] for at in part) for part in (train, test, unseen)
    )
    recognizer = Recognizer(confidence=None).fit_calibrate(
        embeddings=train_rows, labels=labels[train]
    )
    return recognizer, rows, np.where(np.isin(labels[test], known), labels[test], ""), others


def own_classifier(data):
    recognizer = Recognizer(confidence=None)
    recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
    recognizer.calibrate(embeddings=data["cal"][0], labels=data["cal"][1])
    some = np.random.default_rng(1).permutation(len(data["test"][1]))[:2500]
    rows, labels = (part[some] for part in data["test"])
    return recognizer, rows, np.where(labels < 0, "", labels.astype(object)), None


def without_drift(name, recognizer, rows, labels, others, draws=3):
    cells = {}
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(len(rows))
        sample, rest = order[:500], order[500:]
        samples = sample[:REVIEWS], sample, sample[labels[sample] != ""][:REVIEWS]
        updated = [copy(recognizer).update(embeddings=rows[s], labels=labels[s]) for s in samples]
        for at, each in enumerate([recognizer, *updated]):
            values = judged(each, rows[rest], labels[rest])[:2]
            values += [] if others is None else [each.decide(embeddings=others).known.mean()]
            cells.setdefault(at, []).append(values)
    means = (np.mean(values, 0) for values in cells.values())
    return [
        name,
        *(f"{m[1]:.2f}{''.join(f' ({v:.2f})' for v in m[2:])} at {m[0]:.1%}" for m in means),
    ]


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--draws", type=int, default=60)
    given = parser.parse_args()
    warnings.simplefilter("ignore", CognizanceWarning)  # some samples support only a higher limit
    sections = chatbots(given.data / "hint3", given.draws)
    lines = [
        without_drift(name, *few_texts(given.data / "textoir", name))
        for name in ("banking", "oos", "stackoverflow")
    ]
    for name, data in harness.open_sets(given.data).items():
        lines.append(without_drift(name, *own_classifier(data)))
    harness.write_page(
        "reviews",
        "Reviewed traffic",
        *sections,
        "## Without drift",
        "Unknowns missed, at the share of known rows that was rejected with `confidence=None`. "
        "Means of 3 draws. The first three sets have up to twenty classes of ten texts. Brackets "
        "give unknown classes that the traffic lacked. The other sets have their own classifier.",
        harness.table(["Set", "No review", "200 reviews", "500", "200 known rows only"], lines),
        packages=("scikit-learn",),
    )


if __name__ == "__main__":
    main()
