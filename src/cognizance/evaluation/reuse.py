"""Noticing test rows that the recognizer was made from."""

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.calibration import Calibration
from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints, exceeds_chance
from cognizance.recognizer.calibrate import TOLERATED_COPIES
from cognizance.recognizer.model import Calibrated

_SAMPLE = 256
_TOLERATED_TIES = 0.06
"""Two rows can have one score, so scores are weaker evidence of a copy than rows are."""


def spread_over(n_rows: int) -> Index:
    """Enough rows to tell, from all parts of a file."""
    return np.arange(0, n_rows, n_rows // _SAMPLE + 1)


def among(fingerprints: Fingerprints, rows: Dataset) -> bool:
    """Whether `rows` equal the fingerprinted ones more often than duplicates explain."""
    return fingerprints.count_reused(rows, TOLERATED_COPIES) > 0


def among_taught(model: Calibrated, rows: Dataset) -> bool:
    """Whether more than a few of `rows` were given to `update` or `add_class`."""
    found = (stage.learnt_from(rows) for stage in model.stages if len(rows))
    return any(seen is not None and seen.mean() > TOLERATED_COPIES for seen in found)


def among_calibration(calibration: Calibration, familiarity: Vector) -> bool:
    """Whether scores equal calibration scores clearly more often than those equal each other.

    Scores serve where the rows cannot: a model keeps only some, and may keep no embeddings.
    """
    stored = np.sort(calibration.scores)
    same = max(calibration.noise / 8, 2e-7 * abs(stored[len(stored) // 2]))

    def equals(scores: Vector) -> Index:
        return stored.searchsorted(scores + same, "right") - stored.searchsorted(scores - same)

    own, theirs = stored[spread_over(len(stored))], familiarity[spread_over(len(familiarity))]
    equal = np.count_nonzero(equals(np.sort(theirs)))
    return exceeds_chance(int(equal), len(theirs), equals(own) > 1, _TOLERATED_TIES)
