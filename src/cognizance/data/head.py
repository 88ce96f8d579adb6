"""The part of a classifier that turns embeddings into logits."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data.numbers import numbers
from cognizance.errors import CognizanceError
from cognizance.kernels.rows import standardize
from cognizance.lazy import lazy
from cognizance.modelfile import stored


class Head(Protocol):
    @property
    def n_classes(self) -> int: ...

    def logits_of(self, batch: Any) -> Matrix:
        """The logits of a `Batch`."""


@stored("linear_head")
@dataclass(frozen=True, eq=False)
class LinearHead:
    """logits = embeddings @ weight.T + bias, with `weight` K x D.

    `centre` and `spread` describe the training columns. The product is taken on standardised rows,
    where float32 neither overflows nor spends its digits on a common offset.
    """

    weight: Matrix
    bias: Vector
    centre: Vector
    spread: Vector

    @property
    def n_classes(self) -> int:
        return len(self.bias)

    def centred(self, centre: Vector, spread: Vector) -> Self:
        """The same layer, for rows with these column means and deviations."""
        return replace(self, centre=centre, spread=spread)

    def logits_of(self, batch: Any) -> Matrix:
        return self.logits(batch.embeddings)

    def logits(self, embeddings: Matrix) -> Matrix:
        weight, bias = self.standardized
        logits: Matrix = standardize(embeddings, self.centre, self.spread) @ weight
        logits += bias
        return logits

    @lazy
    def standardized(self) -> tuple[Matrix, Matrix]:
        weight = np.ascontiguousarray((self.weight * self.spread).T, np.float32)
        return weight, (self.bias + self.weight @ self.centre).astype(np.float32)


def read_head(head: Any, width: int) -> LinearHead:
    """A copy of the user's layer. One output z becomes the two logits -z/2 and z/2."""
    if hasattr(head, "weight") and hasattr(head, "bias"):
        head = head.weight, head.bias
    if not isinstance(head, tuple | list) or len(head) != 2:
        raise CognizanceError("head must be the pair (weight, bias), with weight K x D and bias K.")
    weight = np.array(numbers(head[0], "The head's weight").values, np.float64, ndmin=2)
    if weight.ndim != 2 or weight.shape[1] != width or not len(weight):
        raise CognizanceError(
            f"The head's weight has shape {weight.shape}, but the embeddings have {width} columns. "
            f"It must be classes x {width}" + ("; transpose it." if len(weight) == width else ".")
        )
    given = np.zeros(len(weight)) if head[1] is None else numbers(head[1], "The head's bias").values
    bias = np.array(given, np.float64).ravel()
    if len(bias) != len(weight):
        raise CognizanceError(f"The head has {len(weight)} weight rows but {len(bias)} biases.")
    if not (np.isfinite(weight).all() and (bias < np.inf).all() and np.isfinite(bias).any()):
        raise CognizanceError("The head holds NaN or infinity. Check the classifier's training.")
    if len(weight) == 1:
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return LinearHead(weight, bias, np.zeros(width), np.ones(width))
