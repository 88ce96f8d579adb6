"""Classes taught from a few examples, beside a classifier that does not know them.

A kernel regression tells each taught class from old rows and from the other taught classes. It
falls to zero away from the examples, so a class claims only rows that are like them. The
classifier's own answer is untouched on every other row. The method and its sources are in `ridge`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.batch import features
from cognizance.data.copies import Fingerprints, equal_rows
from cognizance.data.labels import UNKNOWN, Label, turns_in_class
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored
from cognizance.recognizer.model import Outputs
from cognizance.recognizer.rules import ROUNDING
from cognizance.traffic.ridge import Ridge, RidgeFit, Sphere, Surface

FEWEST_EXAMPLES = 10
MOST_EXAMPLES = 500
"""Of more examples of one class than this, a random draw is kept."""
_PENALTY = 0.3  # of the ridge regression
_EXAMPLE_SHARE = 0.45  # a class's threshold is at least this share of its median example's value,
_OLD_ROWS_TAKEN = 0.004  # is passed by at most this share of old rows,
_LEAST_THRESHOLD = 0.05  # and is never below this
_OLD_LANDMARKS, _OLD_LANDMARKS_A_CLASS = 256, 64  # old rows that join the examples as landmarks
_MOST_LANDMARKS = 2048
_COMPARED_EXAMPLES = 1000  # at most this many are used to find the nearest old rows
_STEEPNESS = 8.0  # the log odds of a taught class, per unit of margin
_LARGEST_MARGIN = 50  # keeps those odds finite


@stored("taught")
@dataclass(frozen=True, eq=False)
class Taught:
    """The examples as `features`, with positions among `classes`, and the regression on them.

    A row is claimed where the `surface` exceeds 1. It is then at least as familiar as `level`.
    """

    classes: tuple[Label, ...]
    examples: Matrix
    y: Index
    surface: Surface
    level: float
    recognized: Vector

    name: ClassVar = "added classes"

    def claims(self, batch: Batch) -> Index:
        """The position of the taught class that claims each row, or `UNKNOWN`."""
        return _claims(self.surface(batch) - 1)

    def learnt_from(self, rows: Dataset) -> Mask:
        """Which rows are examples of a taught class, and so would pass too easily."""
        found = rows.values(lambda batch: features(batch, rows.has_embeddings))
        own, theirs = (Dataset({"embeddings": values}) for values in (self.examples, found))
        return Fingerprints.of(own).reused(theirs)

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        # The first column is the margin of no taught class. A claim begins where they tie.
        margins = np.pad(self.surface(batch) - 1, ((0, 0), (1, 0)))
        claim, ranked = _claims(margins[:, 1:]), np.sort(margins, axis=1)
        odds = np.exp(_STEEPNESS * np.minimum(margins, _LARGEST_MARGIN))
        shares = odds / odds.sum(1, keepdims=True)
        familiarity, seen, posterior = outputs.familiarity, outputs.known_probability, None
        if outputs.posterior is not None:
            rest = outputs.posterior * shares[:, :1]
            posterior = np.column_stack([rest[:, :-1], shares[:, 1:], rest[:, -1]])
        return Outputs(
            np.where(claim == UNKNOWN, familiarity, np.maximum(familiarity, self.level)),
            np.where(claim == UNKNOWN, outputs.label, batch.logits.shape[1] + claim),
            None if seen is None else 1 - shares[:, 0] * (1 - seen),
            posterior,
            ranked[:, -1] - ranked[:, -2] < ROUNDING,
        )


def _claims(margins: Matrix) -> Index:
    return np.where(margins.max(1) > 0, margins.argmax(1), UNKNOWN)


def with_examples(taught: Taught | None, given: Matrix, position: int) -> tuple[Matrix, Index]:
    """The examples of every taught class and their positions, with `given` at `position`."""
    is_new = taught is None or position == len(taught.classes)
    distinct = len(equal_rows(given)[0]) if len(given) else 0
    if distinct < (FEWEST_EXAMPLES if is_new else 1):
        raise CognizanceError(
            f"A new class takes at least {FEWEST_EXAMPLES} different examples; got {distinct}. "
            "Add more: twenty is a good start."
        )
    y = np.full(len(given), position)
    if taught:
        given, y = np.concatenate([given, taught.examples]), np.r_[y, taught.y]
    kept = turns_in_class(y) < MOST_EXAMPLES
    return given[kept], y[kept]


def teach(
    classes: tuple[Label, ...],
    examples: Matrix,
    y: Index,
    old: Dataset,
    embedded: bool,
    level: float,
) -> Taught:
    """Fit the taught classes against `old`, the `features` of rows that the classifier knows."""
    rows = np.concatenate([examples, old.embeddings])
    sphere = Sphere.of(rows, np.r_[np.full(len(y), UNKNOWN), old.index], embedded)
    first, point = equal_rows(rows)
    points, counts = sphere.place(rows[first]), np.bincount(point)
    own, others = point[: len(y)], point[len(y) :]

    # Only the examples and the old rows that are nearest to them can shape the boundary.
    nearness = (points @ points[own[:: len(own) // _COMPARED_EXAMPLES + 1]].T).max(1)
    nearness[own] = 2  # above any cosine
    wanted = len(own) + _OLD_LANDMARKS + _OLD_LANDMARKS_A_CLASS * len(classes)
    near = np.argsort(-nearness)[: min(wanted, _MOST_LANDMARKS)]
    weights = np.zeros(len(points))
    weights[near] = counts[near]
    ridge = Ridge(sphere, points, weights, near, len(near))

    fits = []
    for at in range(len(classes)):
        targets = np.bincount(own[y == at], minlength=len(counts)) / counts
        fit = ridge.fit(targets, _PENALTY)
        typical = np.median(fit.left_out[own[y == at]])
        above_old = np.quantile(fit.left_out[others], 1 - _OLD_ROWS_TAKEN)
        threshold = max(_EXAMPLE_SHARE * typical, above_old, _LEAST_THRESHOLD)
        fits.append(RidgeFit(fit.left_out / threshold, fit.coefficients / np.float32(threshold)))
    found = _claims(np.column_stack([fit.left_out[own] for fit in fits]) - 1)
    recognized = np.bincount(y, found == y) / np.bincount(y)
    return Taught(classes, examples, y, ridge.surface(*fits), level, recognized)
