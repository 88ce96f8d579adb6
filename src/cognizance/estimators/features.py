"""Whatever enters an estimator, as a dense matrix of finite numbers and modest width."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder

from cognizance.arrays import Matrix, Vector

_SKETCH_WIDTH = 384
_SKETCH_COPIES = 4
_SAMPLE = 10_000


@dataclass(frozen=True, eq=False)
class Features:
    """Categories become one-hot, gaps get their column's median, and sparse rows are sketched.

    Gaps are not flagged: a rare flag makes known rows outliers, which loosens the cut-off.

    The sketch adds each column, with a random sign, to a few of its own. That keeps distances,
    rare words included, which a truncated SVD drops.
    """

    categories: Any = None
    sketch: Any = None
    fill: Vector | None = None

    @classmethod
    def of(cls, X: Any) -> Self | None:
        """`None` if X is no table of numbers and categories."""
        categories = _one_hot(X)
        try:
            X = _numbers(X if categories is None else categories.fit_transform(X))
        except (TypeError, ValueError):
            return None
        if X.ndim != 2:
            return None
        if sparse.issparse(X):
            return cls(categories, _sketch(X))
        some = X[:: len(X) // _SAMPLE + 1]
        gaps = ~np.isfinite(some)
        some = np.where(gaps, np.where(gaps.all(0), 0, np.nan).astype(X.dtype), some)
        return cls(categories, None, np.nanmedian(some, 0))

    @property
    def unchanged(self) -> bool:
        return self.categories is None and self.sketch is None

    def __call__(self, X: Any) -> Matrix:
        X = _numbers(X if self.categories is None else self.categories.transform(X))
        if self.sketch is not None:
            sketched = sparse.csr_array(X, copy=True)
            sketched.data[~np.isfinite(sketched.data)] = 0
            return np.asarray((sketched @ self.sketch).toarray())
        X = X.toarray() if sparse.issparse(X) else X
        # The estimator has accepted these gaps, so they are no fault.
        gaps = ~np.isfinite(X)
        return np.asarray(np.where(gaps, self.fill, X) if gaps.any() else X)


def _one_hot(X: Any) -> Any:
    types = X.dtypes if hasattr(X, "columns") and hasattr(X, "dtypes") else ()
    named = [at for at, kind in enumerate(types) if not _is_number(kind)]
    if not named:
        return None
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=64, sparse_output=False)
    return make_column_transformer((encoder, named), remainder="passthrough")


def _is_number(dtype: Any) -> bool:
    """Whether a column of a Polars or pandas frame holds numbers or booleans."""
    if hasattr(dtype, "is_numeric"):
        return bool(dtype.is_numeric() or dtype.to_python() is bool)
    return getattr(dtype, "kind", "O") in "biuf"


def _numbers(X: Any) -> Any:
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    values = X.to_numpy(np.float64, na_value=np.nan) if hasattr(X, "iloc") else np.asarray(X)
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _sketch(X: Any) -> Any:
    n_rows, width = X.shape
    # An amount would drown the words or categories that it shares a place with.
    largest = np.ones(width)
    np.fmax.at(largest, X.indices, np.abs(X.data))
    if width <= _SKETCH_WIDTH:
        return sparse.diags_array(1 / largest, format="csr")
    random = np.random.default_rng(0)
    weights = random.choice([-1.0, 1.0], (width, _SKETCH_COPIES)) / largest[:, None]
    band = _SKETCH_WIDTH // _SKETCH_COPIES
    places = random.integers(band, size=weights.shape) + band * np.arange(_SKETCH_COPIES)

    # A table's measurements keep columns of their own. Rows of unit length are words, not those.
    measured = np.flatnonzero(np.bincount(X.indices, minlength=width) > 0.9 * n_rows)
    measured = measured[: _SKETCH_WIDTH if X.power(2).sum(1).max() > 1.001 else 0]
    if len(measured):
        # Scorers whiten, which magnifies the many quiet columns of the sketch about this much.
        weights /= np.sqrt(_SKETCH_WIDTH)
        weights[measured] = 0
        deviation = np.nanstd(X[:_SAMPLE, measured].toarray(), 0)
        weights[measured, 0] = 1 / np.where(deviation > 0, deviation, largest[measured])
        places[measured, 0] = _SKETCH_WIDTH + np.arange(len(measured))
    starts, shape = np.arange(width + 1) * _SKETCH_COPIES, (width, _SKETCH_WIDTH + len(measured))
    return sparse.csr_array((weights.ravel(), places.ravel(), starts), shape)
