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
    rows = []
    for each in results[0]:
        means = np.mean([figures[each] for figures in results], axis=0)
        lead = np.sign([figures["`discover`"][0] - figures[each][0] for figures in results])
        ahead = f"{np.sum(lead > 0)} / {np.sum(lead < 0)}" if each in RIVALS else ""
        setting = ", ".join(map(str, np.atleast_1d(best.get(each, ""))))
        rows.append([each, setting, *(f"{mean:.1f}" for mean in means), ahead])
    header = "Method", "Setting", "Recovered", "With half of their rows", "Groups"
    figures = table([*header, "Draws with `discover` ahead / behind"], rows)
    return f"## {name}: {unknown} unknown classes\n\n{figures}"


def main():
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="folder for the embeddings")
    arguments = parser.parse_args()
    write_page(
        "discovery",
        "Discovering classes",
        "The recognizer is made by `fit_calibrate` from the training rows of half of the intents "
        "in TEXTOIR's splits, embedded by all-MiniLM-L6-v2. The traffic is the whole test split. "
        f"An unknown class is recovered if it makes up {PURITY:.0%} of a group of {MIN_SIZE} or "
        "more rows, and it counts once. Small groups are more often pure, so the next column also "
        "asks the group to hold half of the class's rejected rows.",
        "The rivals cluster the same rejected rows by cosine distance. Each is tuned to recover "
        f"most, for each set, on the true labels of {len(TUNING)} draws of the known classes: "
        "`min_samples` and the selection method of scikit-learn's HDBSCAN, and the distance at "
        "which average linkage stops. `discover` has one setting for all data, chosen on those "
        f"draws. The figures are means of the {len(REPORTED)} other draws.",
        *(measure(arguments.data / "textoir", name, arguments.cache) for name in SETS),
        packages=("scikit-learn", "scipy"),
        more=" --cache FOLDER",
    )


if __name__ == "__main__":
    main()
