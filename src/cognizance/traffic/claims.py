"""Examples of a class claim the rows that are like them.

A kernel regression tells each class's examples from old rows and from the other examples. It falls
to zero away from them, and the answer is untouched on every row that is not claimed. The method and
its sources are in `ridge`.
"""

from dataclasses import dataclass

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data import Batch, Dataset
from cognizance.data.copies import equal_rows
from cognizance.data.labels import UNKNOWN
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored
from cognizance.recognizer.model import Outputs
from cognizance.recognizer.rules import ROUNDING
from cognizance.traffic.ridge import Ridge, RidgeFit, Sphere, Surface

_PENALTY = 0.3  # of the ridge regression
_EXAMPLE_SHARE = 0.45  # a class's threshold is at least this share of its median example's value,
_OLD_ROWS_TAKEN = 0.004  # is passed by at most this share of old rows,
_LEAST_THRESHOLD = 0.05  # and is never below this
_ENOUGH_EXAMPLES = 10  # fewer tell too little about each other, so that the least threshold rises
_LONE_THRESHOLD = 0.1  # to this, for one example
_OLD_LANDMARKS, _OLD_LANDMARKS_A_CLASS = 256, 64  # old rows that join the examples as landmarks
_MOST_LANDMARKS = 2048
_COMPARED_EXAMPLES = 1000  # at most this many are used to find the nearest old rows
STEEPNESS = 8.0  # the log odds of a claim, per unit of margin
LARGEST_MARGIN = 50  # keeps those odds finite


@stored("claims")
@dataclass(frozen=True, eq=False)
class Claims:
    """A row is claimed where a column of `surface` exceeds 1.

    Attributes:
        y: The class of each column.
        overrides: For each column, whether it may claim a row that has another label.
        level: A claimed row is at least this familiar.
    """

    surface: Surface
    y: Index
    overrides: Mask
    level: float

    def claimant(self, batch: Batch) -> Index:
        """The class that claims each row and may override its label, or `UNKNOWN`."""
        column = _best(np.where(self.overrides, self.surface(batch) - 1, -1))
        return np.where(column == UNKNOWN, UNKNOWN, self.y[column])

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs:
        allowed = self.overrides | (self.y == outputs.label[:, None])
        margins = np.where(allowed, self.surface(batch) - 1, -LARGEST_MARGIN)
        # The first column is the margin of no claim. A claim begins where they tie.
        margins = np.pad(margins, ((0, 0), (1, 0)))
        claim, ranked = _best(margins[:, 1:]), np.sort(margins, axis=1)
        odds = np.exp(STEEPNESS * np.minimum(margins, LARGEST_MARGIN))
        shares = odds / odds.sum(1, keepdims=True)
        familiarity, seen, posterior = outputs.familiarity, outputs.known_probability, None
        if outputs.posterior is not None:
            posterior = outputs.posterior * shares[:, :1]
            posterior[:, self.y] += shares[:, 1:]
        return Outputs(
            np.where(claim == UNKNOWN, familiarity, np.maximum(familiarity, self.level)),
            np.where(claim == UNKNOWN, outputs.label, self.y[claim]),
            None if seen is None else 1 - shares[:, 0] * (1 - seen),
            posterior,
            ranked[:, -1] - ranked[:, -2] < ROUNDING,
        )


def _best(margins: Matrix) -> Index:
    return np.where(margins.max(1) > 0, margins.argmax(1), UNKNOWN)


def fit_claims(
    examples: Dataset, old: Dataset, embedded: bool, level: float
) -> tuple[Claims, Vector]:
    """Fit the `features` of examples against those of `old` rows, which the classifier knows.

    Also give, for each column, the share of its examples that it claims when they are left out.
    """
    if not len(old):
        raise CognizanceError("These examples are the rows of the old classes. Pass new rows.")
    y, rows = examples.index, np.concatenate([examples.embeddings, old.embeddings])
    classes = np.unique(y[y != UNKNOWN])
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
    for at in classes:
        mine, strangers = own[y == at], others[old.index != at]
        fit = ridge.fit(np.bincount(mine, minlength=len(counts)) / counts, _PENALTY)
        typical = np.median(fit.left_out[mine])
        above_old = (
            np.quantile(fit.left_out[strangers], 1 - _OLD_ROWS_TAKEN) if len(strangers) else 0
        )
        least = np.interp(
            len(set(mine)), [1, _ENOUGH_EXAMPLES], [_LONE_THRESHOLD, _LEAST_THRESHOLD]
        )
        threshold = max(_EXAMPLE_SHARE * typical, above_old, least)
        fits.append(RidgeFit(fit.left_out / threshold, fit.coefficients / np.float32(threshold)))
    found = _best(np.column_stack([fit.left_out[own] for fit in fits]) - 1)
    recognized = np.array([np.mean(found[y == at] == column) for column, at in enumerate(classes)])
    return Claims(ridge.surface(*fits), classes, np.ones(len(classes), bool), level), recognized
