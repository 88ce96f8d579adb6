"""The promise, and the cut-off that keeps it."""

from cognizance.calibration.cutoff import LOWEST, Calibration
from cognizance.calibration.promise import Promise, percent

__all__ = ["LOWEST", "Calibration", "Promise", "percent"]
