"""`discover`: which rows are rejected, and what to call the groups among them."""

from numbers import Integral

import numpy as np

from cognizance.arrays import Array, Index, Vector
from cognizance.data import Batch, Dataset
from cognizance.encoders import previews
from cognizance.errors import CognizanceError
from cognizance.recognizer.decide import decide
from cognizance.recognizer.model import Calibrated
from cognizance.traffic.discovery import (
    CLUSTERED,
    STRONG,
    Clusters,
    DiscoveredGroup,
    Discovery,
    cluster,
    q_values,
)
from cognizance.traffic.stored_rows import as_features, training_sample
from cognizance.traffic.update import known_verdicts, reviews_of


def discover(model: Calibrated, rows: Dataset, min_size: int, examples: int) -> Discovery:
    """The groups of `min_size` or more rejected rows, each with its evidence."""
    for name, value in (("min_size", min_size), ("examples", examples)):
        if not isinstance(value, Integral | int) or value < 1:
            raise CognizanceError(f"{name} must be a whole number, 1 or more; got {value!r}.")
    known = decide(model, rows).known
    rejected = np.flatnonzero(~known & rows.scored)
    nothing = Discovery([], len(rows), int(np.sum(~known)))
    if len(rejected) < max(min_size, 3):
        return nothing

    merged = np.sort(np.random.default_rng(0).permutation(len(rejected))[:CLUSTERED])
    some = as_features(rows[rejected[merged]])
    old = as_features(model.set_aside, model).joined(as_features(model.held_out, model))
    if model.examples and reviews_of(model):  # a reviewed sample has few rows of each class
        old = old.joined(as_features(training_sample(model), model))
    clusters = cluster(some.embeddings, old.embeddings, old.index, rows.has_embeddings)
    if clusters is None:
        return nothing
    group, distance, guess = _placed(model, clusters, rows[rejected])
    group[merged] = clusters.members
    distance[merged] = clusters.distance(clusters.sphere.place(some.embeddings), clusters.members)
    order = np.argsort(distance, kind="stable")
    members = [order[group[order] == at] for at in range(len(clusters.means))]
    large = np.array([at for at, own in enumerate(members) if len(own) >= min_size], np.intp)
    if not len(large):
        return nothing

    held, accepted = known_verdicts(model)
    theirs, ours = (
        np.bincount(part, minlength=len(model.classes))
        for part in (rows.values(model.best)[known], held.values(model.best)[accepted])
    )
    mistaken = np.array([np.bincount(guess[members[at]]).argmax() for at in large])
    # A class that has become common brings its false rejections along.
    usual = max(theirs.sum(), 1) / ours.sum()
    ratios = np.maximum((theirs / (ours + 1))[mistaken], usual)
    falsely = _placed(model, clusters, held[~accepted])[0]
    sizes = np.array([len(members[at]) for at in large])
    inside = np.sum(falsely == large[:, None], axis=1)
    doubt = q_values(sizes, inside, ratios, usual * (len(falsely) + 1))

    groups = []
    for at in np.lexsort((-sizes, np.maximum(doubt, STRONG))):
        own = rejected[members[large[at]]]
        typical = own[:examples]
        groups.append(
            DiscoveredGroup(
                size=len(own),
                mistaken_for=model.classes[mistaken[at]],
                examples=(typical if rows.ids is None else rows.ids[typical]).tolist(),
                previews=previews(rows, typical),
                rows=own,
                q_value=float(doubt[at]),
            )
        )
    return Discovery(groups, nothing.rows, nothing.rejected)


def _placed(model: Calibrated, clusters: Clusters, rows: Dataset) -> tuple[Index, Vector, Index]:
    """The cluster that each row would join, its distance from it, and the classifier's guess."""

    def place(batch: Batch) -> list[Array]:
        group = clusters.nearest(points := clusters.sphere(batch))
        return [group, clusters.distance(points, group), model.best(batch)]

    group, distance, guess = rows.map(place)
    return group, distance, guess
