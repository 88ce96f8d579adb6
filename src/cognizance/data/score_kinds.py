"""What a classifier's scores are, and how each kind becomes logits."""

from typing import Literal

import numpy as np

from cognizance.arrays import Mask, Matrix
from cognizance.kernels.softmax import summarize

ScoreKind = Literal["raw", "log-probabilities", "probabilities"]

INVALID: dict[ScoreKind, str] = {
    "raw": "logits hold NaN, +inf or only -inf",
    "log-probabilities": "logits hold NaN, +inf or only -inf",
    "probabilities": (
        "probabilities (which this recognizer reads) must lie between 0 and 1 and sum to 1"
    ),
}
"""The problem of a row that is not a valid score of each kind."""

_LOOKED_AT = 64
_FEWEST_ROWS, _FEWEST_IN_ONE_COLUMN = 8, 20
"""Fewer raw rows than this can look normalised by chance."""
_SLACK = 0.03


def as_logits(values: Matrix, kind: ScoreKind) -> Matrix:
    """Logits of two or more columns, with NaN in a row that is not of its kind."""
    if kind != "probabilities":
        # With [0, z], Eq. 5 would reject the most confident rows of the first class.
        return np.hstack([-values, values]) / 2 if values.shape[1] == 1 else values
    values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    with np.errstate(divide="ignore"):
        return np.log(np.where(_are_probabilities(values)[:, None], values, np.nan))


def kind_of(logits: Matrix) -> ScoreKind:
    """What was really passed as logits, going by the first valid rows."""
    if len(logits) and 1 + _SLACK < logits[0].max() < np.inf:
        return "raw"
    if logits.shape[1] == 1:
        rows = logits[np.isfinite(logits)].astype(np.float64)
        enough = len(rows) >= _FEWEST_IN_ONE_COLUMN
        in_range = enough and rows.min() >= 0 and rows.max() <= 1 and np.ptp(rows) > 0.5
        return "probabilities" if in_range else "raw"
    rows = logits[:_LOOKED_AT].astype(np.float64)
    top, _, others = summarize(rows)
    valid = np.isfinite(top)
    rows, top, others = rows[valid], top[valid], others[valid]
    few = len(rows) < _FEWEST_ROWS
    if few and (rows == np.round(rows)).all():
        return "raw"
    slack = 1e-6 if few else _SLACK
    if _are_probabilities(rows).all() and (not few or np.abs(rows.sum(1) - 1).max() <= slack):
        return "probabilities"
    if top.max() <= 1e-5 and (np.abs(top + np.log1p(others)) <= slack).all():
        return "log-probabilities"
    return "raw"


def _are_probabilities(values: Matrix) -> Mask:
    """For each row, allowing for two printed decimals or 16-bit floats."""
    slack = min(0.025 + 0.002 * values.shape[1], 0.3)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray((values.min(1) >= 0) & (np.abs(values.sum(1) - 1) <= slack))
