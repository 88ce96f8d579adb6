"""What a classifier's scores are, and how each kind becomes logits."""

from typing import Literal

import numpy as np

from cognizance.arrays import Mask, Matrix, Vector
from cognizance.errors import CognizanceError, OptionError
from cognizance.kernels.softmax import summarize

ScoreKind = Literal["raw", "log-probabilities", "probabilities", "sigmoids", "sigmoid-logits"]

SIGMOID_KINDS: dict[str, ScoreKind] = {"probabilities": "sigmoids", "logits": "sigmoid-logits"}
"""The kinds of a classifier with one sigmoid for each class, by the argument that holds them."""
SILENT = 0.05
"""A sigmoid below this has not fired."""

INVALID: dict[ScoreKind, str] = {
    "raw": "logits hold NaN, +inf or only -inf",
    "log-probabilities": "logits hold NaN, +inf or only -inf",
    "probabilities": (
        "probabilities (which this recognizer reads) must lie between 0 and 1 and sum to 1"
    ),
    "sigmoids": "sigmoids (which this recognizer reads) must lie between 0 and 1",
    "sigmoid-logits": "logits hold NaN, +inf or only -inf",
}
"""The problem of a row that is not a valid score of each kind."""

_LOOKED_AT = 64
_FEWEST_ROWS, _FEWEST_IN_ONE_COLUMN = 8, 20
"""Fewer raw rows than this can look normalised by chance."""
_SLACK = 0.03
SATURATED = 40.0
"""The logit of a sigmoid of exactly 1. No other value in float64 has one so large."""
_ROWS_TO_SETTLE = 10_000
_DAMAGED_SHARE = 0.1
"""More rows than this that do not sum to 1 are no accident."""
_ROUNDED_SUM = 1.005


def as_logits(values: Matrix, kind: ScoreKind) -> Matrix:
    """Logits of two or more columns, with NaN in a row that is not of its kind."""
    if kind == "sigmoids":
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.clip(np.log(values) - np.log1p(-values), -SATURATED, SATURATED))
    if kind != "probabilities":
        # With [0, z], Eq. 5 would reject the most confident rows of the first class.
        return np.hstack([-values, values]) / 2 if values.shape[1] == 1 else values
    values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    with np.errstate(divide="ignore"):
        return np.log(np.where(are_probabilities(values)[:, None], values, np.nan))


def settled_kind(values: Matrix, argument: str, sigmoid: bool) -> ScoreKind:
    """The kind of the scores of a first call. `sigmoid` is the user's word that they are those."""
    if values.shape[1] == 1 or not (sigmoid or argument == "probabilities"):
        return "probabilities" if argument == "probabilities" else kind_of(values)
    rows = values[:: len(values) // _ROWS_TO_SETTLE + 1].astype(np.float64)
    rows = rows[np.isfinite(rows).all(1)]
    in_range = rows[(rows.min(1) >= 0) & (rows.max(1) <= 1)]
    if sigmoid:
        if argument == "logits" and len(in_range) == len(rows) >= _FEWEST_ROWS:
            raise CognizanceError(
                "These logits all lie between 0 and 1, so they seem to be sigmoids already. "
                "Pass them as probabilities."
            )
        return SIGMOID_KINDS[argument]
    sums = in_range.sum(1)[~are_probabilities(in_range)]
    if len(sums) <= max(_DAMAGED_SHARE * len(rows), 1):
        return "probabilities"
    # A softmax that lacks a column never sums to more than 1, nor one with an extra to less.
    if sums.min() < 1 and in_range.sum(1).max() > _ROUNDED_SUM:
        return "sigmoids"
    raise OptionError(
        f"The probabilities are ambiguous: rows sum to between {sums.min():.2f} and "
        f"{sums.max():.2f}. They may be one sigmoid for each class, or a softmax with a column "
        f"too {'few' if sums.min() < 1 else 'many'}.",
        "Pass {sigmoid}, or one column for each class.",
        sigmoid=True,
    )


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
    if are_probabilities(rows).all() and (not few or np.abs(rows.sum(1) - 1).max() <= slack):
        return "probabilities"
    if top.max() <= 1e-5 and (np.abs(top + np.log1p(others)) <= slack).all():
        return "log-probabilities"
    return "raw"


def are_probabilities(values: Matrix) -> Mask:
    """For each row, allowing for two printed decimals or 16-bit floats."""
    slack = min(0.025 + 0.002 * values.shape[1], 0.3)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray((values.min(1) >= 0) & (np.abs(values.sum(1) - 1) <= slack))


def logistic(log_odds: Vector) -> Vector:
    """The probability with these log odds. It never overflows, and needs no import of SciPy."""
    probability: Vector = np.exp(-np.logaddexp(0, -log_odds))
    return probability
