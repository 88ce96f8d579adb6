"""Scorers that use the last layer (W, b). h is the embedding, m its mean, c the best class."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data import Batch, Dataset, LinearHead, Needs
from cognizance.errors import CognizanceError
from cognizance.gaussians import moments
from cognizance.kernels.rows import norms, standardize
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.scorers.protocol import Citation, learned
from cognizance.span import Span, is_wide


def _head_of(training: Dataset) -> LinearHead:
    assert isinstance(training.head, LinearHead)
    return training.head


@dataclass(frozen=True)
class _OnHead:
    head: LinearHead = learned()

    needs: ClassVar = Needs.EMBEDDINGS | Needs.HEAD | Needs.RAW_LOGITS

    def fit(self, training: Dataset) -> Self:
        return replace(self, head=_head_of(training))

    @lazy
    def _scale(self) -> float:
        return float(self.head.spread.max())

    def _offsets(self, batch: Batch, origin: Vector) -> Matrix:
        """h - origin, in units of `_scale`."""
        return standardize(batch.embeddings, origin, np.full(len(origin), self._scale))

    def _distance(self, offsets: Matrix) -> Vector:
        return np.asarray(np.maximum(norms(offsets), 1e-6))


@stored("vim")
@dataclass(frozen=True)
class Vim(_OnHead):
    """LSE(a) less alpha times the length of h's residual outside the principal subspace.

    The subspace has `dimensions` directions (by default half of the columns) from the origin
    -pinv(W) b, and alpha is the training rows' mean top logit over their mean residual.
    """

    dimensions: int | None = None
    origin: Vector = learned()
    residual: Matrix = learned()
    alpha: float = learned()
    span: Span | None = learned()

    name: ClassVar = "vim"
    citation: ClassVar = Citation(
        "Wang, Li, Feng and Zhang", 2022, "ViM: Out-Of-Distribution with Virtual-logit Matching"
    )

    def fit(self, training: Dataset) -> Self:
        head, (n_rows, width) = _head_of(training), training.embeddings.shape
        kept = min(width, n_rows) // 2 if self.dimensions is None else self.dimensions
        if not 0 <= kept < width:
            raise CognizanceError(f"vim needs dimensions below the {width} columns; got {kept}.")
        open_ = np.isfinite(head.bias)
        origin = -np.linalg.pinv(head.weight[open_], rcond=1e-6) @ head.bias[open_]
        if is_wide(n_rows, width):
            span, points = Span.of(training.embeddings, origin, np.full(width, head.spread.max()))
            # The last coordinate, the length of what the span leaves, is never principal.
            directions = np.pad(_least_first(points[:, :-1], np.zeros(n_rows)), ((0, 1), (1, 0)))
            directions[-1, 0], kept = 1, min(kept, n_rows)
        else:
            span, directions = None, _least_first(training.embeddings, origin)
        residual = np.ascontiguousarray(directions[:, : len(directions) - kept], np.float32)
        scorer = replace(self, head=head, origin=origin, residual=residual, span=span)
        results = training.map(lambda batch: [batch.top_logit, scorer._outside(batch)])
        top, outside = (float(np.mean(result)) for result in results)
        if top <= 0:
            raise CognizanceError(
                f"vim needs a positive mean top logit; the training rows have {top:.3g}. "
                "Choose another scorer."
            )
        return replace(scorer, alpha=top / max(outside, 1e-4))

    def familiarity(self, batch: Batch) -> Vector:
        return batch.log_sum_exp - self.alpha * self._outside(batch)

    def _outside(self, batch: Batch) -> Vector:
        offsets = self.span(batch.embeddings) if self.span else self._offsets(batch, self.origin)
        return norms(offsets @ self.residual)


def _least_first(rows: Matrix, origin: Vector) -> Matrix:
    """The principal axes of `rows` about `origin`, as columns, from the least to the greatest."""
    found = moments(rows, np.zeros(len(rows), np.intp), 1)
    offset = found.mean - origin
    return np.linalg.eigh(found.within + np.outer(offset, offset))[1]


@stored("fdbd")
@dataclass(frozen=True)
class Fdbd(_OnHead):
    """The mean distance (a_c - a_k) / |w_c - w_k| to the other classes, over |h - m|."""

    name: ClassVar = "fdbd"
    citation: ClassVar = Citation(
        "Liu and Qin", 2024, "Fast Decision Boundary based Out-of-Distribution Detector"
    )

    def fit(self, training: Dataset) -> Self:
        if training.n_classes < 2:
            raise CognizanceError("fdbd needs at least two classes. Choose another scorer.")
        return super().fit(training)

    def familiarity(self, batch: Batch) -> Vector:
        few = len(self.head.bias) <= 2048
        inverse = self._all_inverses[batch.best] if few else self._inverses(batch.best)
        gaps = batch.top_logit.astype(batch.logits.dtype)[:, None] - batch.logits
        masked = np.isinf(gaps)
        gaps[masked] = 0
        others = np.maximum(gaps.shape[1] - 1 - np.count_nonzero(masked, axis=1), 1)
        mean: Vector = np.einsum("ij,ij->i", gaps, inverse) / others
        return mean / self._distance(self._offsets(batch, self.head.centre))

    def _inverses(self, chosen: Index) -> Matrix:
        """1 / |w_c - w_k| for each chosen c, and 0 where the two are the same."""
        weight, squares = self._centred
        apart = squares[chosen, None] + squares - 2 * weight[chosen] @ weight.T
        apart[apart <= 1e-12 * squares.max()] = np.inf
        return np.asarray(apart**-0.5, np.float32)

    @lazy
    def _centred(self) -> tuple[Matrix, Vector]:
        weight = (self.head.weight - self.head.weight.mean(0)) * self._scale
        return weight, norms(weight) ** 2

    @lazy
    def _all_inverses(self) -> Matrix:
        return self._inverses(np.arange(len(self.head.bias)))


@stored("nci")
@dataclass(frozen=True)
class Nci(_OnHead):
    """<w_c, h - m> / |h - m| + alpha |h|_1."""

    alpha: float = 0.0

    name: ClassVar = "nci"
    needs: ClassVar = Needs.EMBEDDINGS | Needs.HEAD | Needs.LOGITS
    citation: ClassVar = Citation(
        "Liu and Qin", 2025, "Detecting Out-of-Distribution Through the Lens of Neural Collapse"
    )

    def familiarity(self, batch: Batch) -> Vector:
        offsets = self._offsets(batch, self.head.centre)
        along = np.einsum("ij,ij->i", offsets, self._weight[batch.best]) / self._distance(offsets)
        size = np.abs(batch.embeddings).sum(1, dtype=np.float64) if self.alpha else 0
        return np.asarray(along + self.alpha * size)

    @lazy
    def _weight(self) -> Matrix:
        return self.head.weight.astype(np.float32)


@stored("react")
@dataclass(frozen=True)
class React(_OnHead):
    """LSE(W min(h, t) + b), where t is the given percentile of all training activations."""

    percentile: float = 90.0
    ceiling: float = learned()

    name: ClassVar = "react"
    needs: ClassVar = Needs.EMBEDDINGS | Needs.HEAD
    citation: ClassVar = Citation(
        "Sun, Guo and Li", 2021, "ReAct: Out-of-distribution Detection With Rectified Activations"
    )

    def fit(self, training: Dataset) -> Self:
        if not 0 < self.percentile <= 100:
            raise CognizanceError(f"react needs a percentile in (0, 100]; got {self.percentile}.")
        rows = training.embeddings[training.sample((1 << 23) // training.embeddings.shape[1] + 1)]
        ceiling = np.percentile(rows.astype(np.float64), self.percentile, overwrite_input=True)
        return replace(self, head=_head_of(training), ceiling=float(ceiling))

    def familiarity(self, batch: Batch) -> Vector:
        return Batch(np.minimum(batch.embeddings, self.ceiling), self.head).log_sum_exp


@stored("scale")
@dataclass(frozen=True)
class Scale(_OnHead):
    """LSE(W e^r h + b), where r is the sum of h over the sum of its largest `top` share."""

    top: float = 0.15

    name: ClassVar = "scale"
    needs: ClassVar = Needs.EMBEDDINGS | Needs.HEAD
    citation: ClassVar = Citation(
        "Xu, Chen, Franchi and Yao",
        2024,
        "Scaling for Training Time and Post-hoc Out-of-distribution Detection Enhancement",
    )

    def fit(self, training: Dataset) -> Self:
        if not 0 < self.top <= 1:
            raise CognizanceError(f"scale needs top in (0, 1]; got {self.top}.")
        if training.embeddings.min() < 0:
            raise CognizanceError(
                "scale needs non-negative embeddings, as after a ReLU; the training rows have "
                "negative values. Choose another scorer."
            )
        return super().fit(training)

    def familiarity(self, batch: Batch) -> Vector:
        rows = batch.embeddings
        count = max(rows.shape[1] - round(rows.shape[1] * (1 - self.top)), 1)
        largest = np.partition(rows, -count, axis=1)[:, -count:].sum(1, dtype=np.float64)
        total = np.maximum(rows.sum(1, dtype=np.float64), 0)
        ratio = np.minimum(total / np.where(largest > 0, largest, np.inf), 50)
        return Batch(rows * np.exp(ratio)[:, None], self.head).log_sum_exp
