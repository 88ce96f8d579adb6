"""`discover`: which rows are rejected, and what to call the groups among them."""

from numbers import Integral

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.data import Dataset
from cognizance.encoders import previews
from cognizance.errors import CognizanceError
from cognizance.recognizer.decide import decide
from cognizance.recognizer.model import Calibrated
from cognizance.traffic.discovery import (
    CLUSTERED,
    Centres,
    DiscoveredGroup,
    Discovery,
    are_real,
    cluster,
)
from cognizance.traffic.stored_rows import as_features
from cognizance.traffic.update import known_verdicts


def discover(model: Calibrated, rows: Dataset, min_size: int, examples: int) -> Discovery:
    """The groups of `min_size` or more rejected rows that false rejections do not explain."""
    for name, value in (("min_size", min_size), ("examples", examples)):
        if not isinstance(value, Integral | int) or value < 1:
            raise CognizanceError(f"{name} must be a whole number, 1 or more; got {value!r}.")
    known = decide(model, rows).known
    rejected = np.flatnonzero(~known & rows.scored)
    nothing = Discovery([], len(rows), int(np.sum(~known)))
    if len(rejected) < max(min_size, 3):
        return nothing

    some = as_features(rows[np.sort(np.random.default_rng(0).permutation(rejected)[:CLUSTERED])])
    old = as_features(model.set_aside).joined(as_features(model.held_out))
    centres = cluster(some.embeddings, old.embeddings, old.index, rows.has_embeddings)
    if centres is None:
        return nothing
    group, distance, _ = _placed(centres, rows[rejected])
    order = np.argsort(distance, kind="stable")
    members = [order[group[order] == at] for at in range(len(centres.means))]
    large = np.array([at for at, own in enumerate(members) if len(own) >= min_size], np.intp)
    if not len(large):
        return nothing

    held, accepted = known_verdicts(model)
    guess = rows[rejected].values(model.best)
    theirs, ours = (
        np.bincount(part, minlength=len(model.classes))
        for part in (rows.values(model.best)[known], held.values(model.best)[accepted])
    )
    mistaken = np.array([np.bincount(guess[members[at]]).argmax() for at in large])
    # A class that has become common brings its false rejections along.
    ratios = np.maximum((theirs / (ours + 1))[mistaken], max(theirs.sum(), 1) / ours.sum())
    falsely = _placed(centres, held[~accepted])[0]
    sizes = np.array([len(members[at]) for at in large])
    real = are_real(sizes, np.sum(falsely == large[:, None], axis=1), ratios)

    groups = []
    for at in sorted(np.flatnonzero(real), key=lambda at: -sizes[at]):
        own = rejected[members[large[at]]]
        typical = own[:examples]
        shown = (typical if rows.ids is None else rows.ids[typical]).tolist()
        groups.append(
            DiscoveredGroup(
                len(own), model.classes[mistaken[at]], shown, previews(rows, typical), own
            )
        )
    return Discovery(groups, nothing.rows, nothing.rejected)


def _placed(centres: Centres, rows: Dataset) -> tuple[Index, Vector, Index]:
    """Each row's cluster, its distance from it, and the classifier's guess."""
    group, distance, guess = rows.map(
        lambda batch: [*centres.nearest(centres.sphere(batch)), batch.best]
    )
    return group, distance, guess
