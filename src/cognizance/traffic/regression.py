"""The kernel ridge regression behind `update`, with each row's outputs as if it were left out.

The kernel is the sum of two. A broad one, on half-whitened rows, carries a class far. A narrow
one, on the rows as they are, follows single wordings. Among the rows that were labelled after `fit`
the narrow one counts for more, so that traffic can depart from the training rows: see Daumé III
(2007), "Frustratingly Easy Domain Adaptation". Leaving rows out is as in `kernel_head`.
"""

from dataclasses import dataclass

import numpy as np

from cognizance.arrays import Mask, Matrix
from cognizance.data import Batch, Dataset
from cognizance.data.batch import features
from cognizance.data.labels import UNKNOWN
from cognizance.data.near_copies import squared_distances_among
from cognizance.data.splits import Splits
from cognizance.kernel_head import (
    KernelHead,
    gaussian_kernel,
    left_out_outputs,
    ridged_inverse,
    usual_square,
)
from cognizance.kernels.rows import standardize
from cognizance.modelfile import stored
from cognizance.traffic.ridge import Sphere, Surface

_RIDGE = 0.5
_LATER_WEIGHT = 3.0
"""The narrow kernel's weight between two later rows; otherwise both kernels weigh 1."""
_NARROWNESS = 2.0
"""The narrow kernel of typical classmates is exp of minus this."""


@stored("regression")
@dataclass(frozen=True, eq=False)
class Regression:
    """The fitted outputs. They fall to zero away from all rows that it was fitted on."""

    broad: Surface
    narrow: KernelHead

    def __call__(self, batch: Batch) -> Matrix:
        rows = Batch(features(batch, self.broad.sphere.embedded))
        return self.broad(batch) + self.narrow.outputs(rows)


def regress(
    rows: Dataset, targets: Matrix, splits: Splits, shaping: Mask, later: Mask, embedded: bool
) -> tuple[Regression, Matrix]:
    """The regression on these `features`, and each row's outputs without what its unit hides.

    The kernels take their shape from the classes of the `shaping` rows alone. Rows to come are
    taken to be like the `later` ones.
    """
    values, first = rows.embeddings[splits.first], splits.first
    shaping = shaping & (rows.index != UNKNOWN)
    sphere = Sphere.of(rows.embeddings[shaping], rows.index[shaping], embedded)
    squares, own = squared_distances_among(splits.even(values)), np.unique(splits.point[shaping])
    unit = usual_square(squares[np.ix_(own, own)], rows.index[first[own]], splits.block[own])
    unit /= _NARROWNESS
    squares /= unit
    landmarks = sphere.place(values)
    kernel = gaussian_kernel(squares)
    kernel[np.ix_(later[first], later[first])] *= _LATER_WEIGHT
    kernel += sphere.kernel(landmarks, landmarks)
    inverse = ridged_inverse(kernel, _RIDGE)

    # Equal rows may differ in their labels, so a point's targets are their means.
    means = np.zeros((len(first), targets.shape[1]))
    np.add.at(means, splits.point, targets)
    means /= np.bincount(splits.point)[:, None]
    weights = inverse @ means
    centre, spread = splits.even.centre, splits.even.spread * np.sqrt(unit)
    heavier = weights * np.where(later[first], _LATER_WEIGHT, 1)[:, None]
    narrow = KernelHead(centre, spread, standardize(values, centre, spread), heavier, 0, 1.0)
    regression = Regression(Surface(sphere, landmarks, weights.astype(np.float32)), narrow)
    return regression, left_out_outputs(inverse, weights, means, splits)
