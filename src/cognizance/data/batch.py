"""What a scorer sees: a block of valid rows, and intermediate results that scorers share."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any, TypeVar

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data.head import Head
from cognizance.data.score_kinds import logistic
from cognizance.errors import CognizanceError
from cognizance.kernels.rows import FARTHEST, norms, unit
from cognizance.kernels.softmax import TopLogit, summarize
from cognizance.lazy import lazy

T = TypeVar("T")

_LINEAR_GAP = 30.0  # a logit's gap to the top one counts in full up to this, then by its logarithm
CERTAIN = 750.0
"""The margin of a row whose other classes have probability zero; exp(-750) is zero in float64."""


class Needs(Flag):
    """What a scorer reads. Combine with `|`."""

    LOGITS = auto()
    """Logits up to a constant per row, so probabilities serve too."""
    RAW_LOGITS = auto()
    """Logits as the classifier computed them, before any softmax."""
    EMBEDDINGS = auto()
    HEAD = auto()
    """The last linear layer, at `fit`."""


class Memo:
    """Lets several scorers share a result that they all need from the same rows."""

    def once(self, owner: object, compute: Callable[[], T]) -> T:
        """What `compute` gave the first time that it was asked for on behalf of `owner`."""
        # Holding on to the owner keeps its id from being used again.
        if id(owner) not in self._results:
            self._results[id(owner)] = owner, compute()
        result: T = self._results[id(owner)][1]
        return result

    @lazy
    def _results(self) -> dict[int, tuple[object, Any]]:
        return {}


class Batch(Memo):
    """Rows in float32 or float64. Each attribute is computed once; do not change any in place."""

    always_unknown: Mask | None = None
    stored_familiarity: Vector | None = None
    """The score of stored rows, from a model that left them out."""
    y: Index | None = None
    """The rows' class positions, if they have labels. No scorer may read them."""
    sigmoid: bool = False
    """Whether each logit goes through a sigmoid of its own, in place of a softmax."""
    is_training: bool = False
    """Whether these are training rows, which must not find themselves as their own neighbour."""
    neighbors: int = 1
    """How many nearest rows will be asked for, so that one search serves every need."""

    def __init__(
        self, embeddings: Matrix | None = None, logits: Matrix | Head | None = None
    ) -> None:
        self._embeddings = embeddings
        self._logits = logits

    def __len__(self) -> int:
        return len(self.logits if self._embeddings is None else self._embeddings)

    @property
    def embeddings(self) -> Matrix:
        if self._embeddings is None:
            raise CognizanceError("The scorer read embeddings, which its needs do not declare.")
        return self._embeddings

    @lazy
    def norm(self) -> Vector:
        """|h|."""
        return norms(self.embeddings)

    @lazy
    def unit(self) -> Matrix:
        """u = h / |h|, in float32."""
        return unit(self.embeddings, self.norm)

    @lazy
    def logits(self) -> Matrix:
        """n x K. A masked class is -inf."""
        if self._logits is None:
            raise CognizanceError("These rows have no logits.")
        source = self._logits
        return source if isinstance(source, np.ndarray) else source.logits_of(self)

    @lazy
    def summary(self) -> TopLogit:
        return summarize(self.logits)

    @property
    def top_logit(self) -> Vector:
        return self.summary.top

    @property
    def best(self) -> Index:
        """The column of the top logit; the first, on a tie."""
        return self.summary.best

    @lazy
    def log_sum_exp(self) -> Vector:
        return self.summary.top + np.log1p(self.summary.others)

    @property
    def top_probability(self) -> Vector:
        return 1 / (1 + self.summary.others)

    @property
    def class_probability(self) -> Vector:
        """What the classifier itself gives to its best class."""
        return logistic(self.top_logit) if self.sigmoid else self.top_probability

    @lazy
    def margin(self) -> Vector:
        """The top logit less the log-sum-exp of the others: log(p / (1 - p)) of the best class."""
        margin = -np.log(np.maximum(self.summary.others, 1e-30))
        # Beside a far larger top the others underflow, so sum them on their own.
        if self.summary.others.min(initial=1) < 1e-30:
            confident = np.flatnonzero(self.summary.others < 1e-30)
            others = self.logits[confident]
            others[np.arange(len(others)), self.best[confident]] = -np.inf
            rest = summarize(others)
            gap = self.top_logit[confident] - rest.top - np.log1p(np.maximum(rest.others, 0))
            margin[confident] = np.where(np.isfinite(rest.top), gap, CERTAIN)
        return margin

    @property
    def posterior(self) -> Matrix:
        """p(class | x, seen), n x K, in float64."""
        shifted: Matrix = np.exp(self.logits - self.top_logit[:, None])
        shifted /= shifted.sum(1, keepdims=True)
        return shifted


def features(batch: Batch, embedded: bool) -> Matrix:
    """The embeddings, or else the logits in a form that probabilities give too."""
    if embedded:
        return batch.embeddings
    gaps: Matrix = np.minimum(batch.top_logit[:, None] - batch.logits, FARTHEST)
    # A class that is masked, or all but ruled out, must not drown out the others.
    gaps = np.minimum(gaps, _LINEAR_GAP) + np.log1p(np.maximum(gaps - _LINEAR_GAP, 0))
    return np.asarray(gaps - gaps.mean(1, keepdims=True))
