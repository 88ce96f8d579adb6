"""The review loop on real chatbot traffic, and on sets whose traffic has not drifted."""

import csv
import gzip
from copy import copy

import numpy as np
from sklearn.metrics import matthews_corrcoef

from benchmarks import harness
from benchmarks.parallel import in_parallel
from cognizance import Recognizer

REVIEWS, MORE_REVIEWS, EQUAL = 200, 500, (1, 1, 1)
TEXT_SETS = "banking", "oos", "stackoverflow"


def texts_of(path):
    """The texts of a `text,label` file, and its labels, with "" for unknown."""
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
    share, found, checks = np.mean(truth == ""), {}, []
    for seed in range(draws):
        traffic, rest = np.array_split(np.random.default_rng(seed).permutation(len(rows)), 2)
        reviewed, judge = traffic[:REVIEWS], (rows[rest], truth[rest])
        updated = copy(start).update(embeddings=rows[reviewed], labels=truth[reviewed])
        adapted = copy(start).adapt(embeddings=rows[traffic], same_source=True)
        promised = judged(updated, *judge)
        results = {
            "No review, `confidence=None`": judged(
                copy(start).set_promise(confidence=None), *judge
            ),
            "`update`": promised,
            "`update`, `confidence=None`": judged(
                copy(updated).set_promise(confidence=None), *judge
            ),
            "`update`, equal penalties": judged(updated, *judge, penalties=EQUAL),
            "`adapt`, wrongly told `same_source`; equal penalties": judged(
                adapted, *judge, penalties=EQUAL
            ),
        }
        for method, values in results.items():
            found.setdefault(method, []).append(values)
        checks.append([promised[0] > updated.false_rejection, abs(updated.unknown_share - share)])
    return {method: np.mean(values, 0) for method, values in found.items()}, np.mean(checks, 0)


def chatbots(folder, draws):
    names = sorted(path.name.removesuffix("_test.csv") for path in folder.glob("*_test.csv"))
    found, checks = zip(*in_parallel(bot, [(folder, name, draws) for name in names]), strict=True)

    def paired(by_bot, *forms):
        """Each figure of all the bots, side by side."""
        columns = zip(np.transpose(by_bot), forms, strict=True)
        return [" / ".join(format(value, form) for value in column) for column, form in columns]

    rows = [[key, *paired([one[key] for one in found], ".1%", ".0%", ".2f")] for key in found[0]]
    over, error = paired(checks, ".0%", ".3f")
    return [
        "## Real chatbots",
        f"Each cell is {' / '.join(names)}, over {draws} draws. Half of the real queries are "
        f"traffic, of which {REVIEWS} are reviewed, and the other half is judged. The design was "
        "tuned on the sets of this page.",
        harness.table(["Method", "Known rejected", "Unknowns missed", "MCC"], rows),
        f"After `update`, the few judged rows exceed the limit in {over} of draws, and "
        f"`unknown_share` is off by {error} on average.",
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


def own_classifier(folder, name):
    data = harness.open_set(folder / f"{name}.npz")
    recognizer = Recognizer(confidence=None)
    recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
    recognizer.calibrate(embeddings=data["cal"][0], labels=data["cal"][1])
    some = np.random.default_rng(1).permutation(len(data["test"][1]))[:2500]
    rows, labels = (part[some] for part in data["test"])
    return recognizer, rows, np.where(labels < 0, "", labels.astype(object)), None


def reviewed_set(prepare, folder, name, draws=3):
    """For no review and each sample: known rejected, missed, and missed among absent classes."""
    recognizer, rows, labels, others = prepare(folder, name)
    found = []
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(len(rows))
        sample, rest = np.split(order, [MORE_REVIEWS])
        samples = sample[:REVIEWS], sample, sample[labels[sample] != ""][:REVIEWS]
        updated = [copy(recognizer).update(embeddings=rows[s], labels=labels[s]) for s in samples]
        for each in (recognizer, *updated):
            absent = np.nan if others is None else each.decide(embeddings=others).known.mean()
            found.append([*judged(each, rows[rest], labels[rest])[:2], absent])
    return np.reshape(found, (draws, -1, 3)).mean(0)


def without_drift(folder):
    jobs = [(few_texts, folder / "textoir", name) for name in TEXT_SETS]
    jobs += [(own_classifier, folder, path.stem) for path in sorted(folder.glob("*.npz"))]
    found = np.array(in_parallel(reviewed_set, jobs))
    texts, own = (part.mean(0) for part in np.split(found, [len(TEXT_SETS)]))
    lines = {
        f"{len(TEXT_SETS)} sets, ten texts a class": texts[:, 1],
        "Their unknown classes absent from traffic": texts[:, 2],
        f"{len(jobs) - len(TEXT_SETS)} sets with a classifier": own[:, 1],
    }
    rejected, worst = np.r_[texts[:, 0], own[:, 0]], np.argmax(found[:, -1, 1] - found[:, 0, 1])
    return [
        "## Without drift",
        "The table gives the mean share of unknowns missed with `confidence=None`, which rejects "
        f"{rejected.min():.0%} to {rejected.max():.0%} of known rows.",
        harness.table(
            ["Sets", "No review", f"{REVIEWS} reviews", MORE_REVIEWS, f"{REVIEWS}, all known"],
            [[name, *(f"{share:.0%}" for share in shares)] for name, shares in lines.items()],
        ),
        f"Reviews that hold no unknown can hurt: {jobs[worst][2]} goes from "
        f"{found[worst, 0, 1]:.0%} to {found[worst, -1, 1]:.0%}.",
    ]


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--draws", type=int, default=100, help="reviews to draw for each chatbot")
    given = parser.parse_args()
    harness.write_page(
        "reviews",
        "Reviewed traffic",
        *chatbots(given.data / "hint3", given.draws),
        *without_drift(given.data),
        packages=("scikit-learn",),
        more=f" --draws {given.draws}",
    )


if __name__ == "__main__":
    main()
