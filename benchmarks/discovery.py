"""Unknown classes that `discover` recovers, beside usual clusterings of the same rejected rows."""

import json
from itertools import product
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import HDBSCAN
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.few_examples import embedded
from benchmarks.harness import options, table, write_page
from benchmarks.parallel import in_parallel
from cognizance import Recognizer

SETS, TUNING, REPORTED = ("banking", "oos"), range(3), range(3, 10)
PURITY, MIN_SIZE = 0.7, 5
NO_CLASS = "oos"
"""The label of the queries that belong to no intent."""


def hdbscan(distances, settings):
    for min_samples, selection in settings:
        method = HDBSCAN(
            MIN_SIZE, min_samples, metric="precomputed", cluster_selection_method=selection
        )
        yield method.set_params(copy=True).fit_predict(distances)


def average_linkage(distances, settings):
    tree = linkage(squareform(distances, checks=False), "average")
    return (fcluster(tree, cut, "distance") for cut in settings)


RIVALS = {
    "HDBSCAN, defaults": (hdbscan, [(MIN_SIZE, "eom")]),
    "HDBSCAN, tuned": (hdbscan, list(product((1, 2, 3, 5), ("eom", "leaf")))),
    "Average linkage, tuned": (average_linkage, [cut / 100 for cut in range(25, 75, 5)]),
}


def judged(groups, labels, known):
    """Classes with a pure group, those whose group has half of their rows, and the groups."""
    groups = [rows for rows in groups if len(rows) >= MIN_SIZE]
    recovered, mostly = set(), set()
    for rows in groups:
        names, counts = np.unique(labels[rows], return_counts=True)
        name, count = names[counts.argmax()], counts.max()
        if count >= PURITY * len(rows) and name not in (*known, NO_CLASS):
            recovered.add(name)
            mostly |= {name} if 2 * count >= np.sum(labels == name) else set()
    return len(recovered), len(mostly), len(groups)


def rival(method, settings, distances, labels, known):
    """The figures under each of the settings."""
    return [
        judged([np.flatnonzero(own == at) for at in np.unique(own[own >= 0])], labels, known)
        for own in method(distances, settings)
    ]


def draw(train, test, known):
    """The figures of `discover`, and the rejected rows as the rivals take them."""
    own = np.isin(train[1], known)
    recognizer = Recognizer().fit_calibrate(embeddings=train[0][own], labels=train[1][own])
    rejected = np.flatnonzero(~recognizer.decide(embeddings=test[0]).known)
    found, labels = recognizer.discover(embeddings=test[0]), test[1][rejected]
    figures = {
        name: judged([np.searchsorted(rejected, group.rows) for group in groups], labels, known)
        for name, groups in (
            ("`discover`", found.ranked),
            ("`discover`, strong evidence only", found.groups),
        )
    }
    return figures, (cosine_distances(test[0][rejected]).astype(np.float64), labels, known)


def measure(folder, name, cache):
    """The number of unknown classes, and each method's mean figures."""
    train, test = (embedded(folder / f"{name}_{part}.csv.gz", cache) for part in ("train", "test"))
    draws = json.loads((folder / "known-classes.json").read_text())[name]["0.5"]
    totals = dict.fromkeys(RIVALS, 0)
    for seed in TUNING:
        _, rejected = draw(train, test, draws[seed])
        for each, (method, settings) in RIVALS.items():
            totals[each] += np.array(rival(method, settings, *rejected))[:, 0]
    best = {each: RIVALS[each][1][total.argmax()] for each, total in totals.items()}

    results = []
    for seed in REPORTED:
        figures, rejected = draw(train, test, draws[seed])
        for each, (method, _) in RIVALS.items():
            (figures[each],) = rival(method, [best[each]], *rejected)
        results.append(figures)
    unknown = len(set(test[1]) - {*draws[0], NO_CLASS})
    return unknown, {each: np.mean([one[each] for one in results], 0) for each in results[0]}


def main():
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="folder for the embeddings")
    arguments = parser.parse_args()
    jobs = [(arguments.data / "textoir", name, arguments.cache) for name in SETS]
    unknown, found = zip(*in_parallel(measure, jobs), strict=True)
    rows = [
        [each, *("{:.1f} ({:.1f}) in {:.0f}".format(*means[each]) for means in found)]
        for each in found[0]
    ]
    write_page(
        "discovery",
        "Discovering classes",
        "The recognizer knows half of the intents of TEXTOIR's splits. An unknown one is recovered "
        f"if it makes up {PURITY:.0%} of a group of {MIN_SIZE} or more rejected rows. Each cell "
        "gives the intents recovered, those whose group holds half of their rejected rows, and "
        f"the number of groups, as means of {len(REPORTED)} draws.",
        table(["Method", *(f"{n}, of {k}" for n, k in zip(SETS, unknown, strict=True))], rows),
        "The rivals cluster the same rows by cosine, and are tuned for each set on true labels. "
        "`discover` has one setting, tuned on other draws of these sets.",
        packages=("scikit-learn", "scipy"),
        more=" --cache FOLDER",
    )


if __name__ == "__main__":
    main()
