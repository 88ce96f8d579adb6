"""Scorers that read the logits alone. In the formulas, a is the logits and p = softmax(a)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data import Batch, Needs
from cognizance.errors import CognizanceError
from cognizance.kernels.softmax import tail_entropy, tail_powers
from cognizance.modelfile import stored
from cognizance.scorers.protocol import Citation

G: dict[str, Callable[[Matrix], Matrix]] = {
    "cubic": lambda a: a * a * a,
    "square": np.square,
    "absolute": np.abs,
    "identity": np.positive,
}
_SURE = 6.0
"""The log odds beyond which more confidence counts for nothing."""


@stored("cognizance")
@dataclass(frozen=True)
class Cognizance:
    """The sum of g(a_i): Eq. 5 of the Latent Cognizance paper.

    `g` is "exp", "cubic", "square", "absolute", "identity", or a function applied elementwise to
    an array. With "exp" the sum is returned as its logarithm, and equals the "energy" score.
    """

    g: str | Callable[[Any], Any] = "exp"

    name: ClassVar = "cognizance"
    needs: ClassVar = Needs.RAW_LOGITS
    citation: ClassVar = Citation(
        "Nakjai, Ponsawat and Katanyukul", 2019, "Latent Cognizance: What Machine Really Learns"
    )

    def __post_init__(self) -> None:
        if not callable(self.g) and self.g not in ("exp", *G):
            raise CognizanceError(f"g must be exp, {', '.join(G)} or a function; got {self.g!r}.")

    def familiarity(self, batch: Batch) -> Vector:
        if self.g == "exp":
            return batch.log_sum_exp
        g = G[self.g] if isinstance(self.g, str) else self.g
        logits = batch.logits.astype(np.float64)
        masked = np.isneginf(logits)
        np.copyto(logits, batch.top_logit[:, None], where=masked)
        with np.errstate(all="ignore"):
            try:
                terms = np.asarray(g(logits), np.float64)
            except TypeError as error:
                raise CognizanceError(f"g must take an array, as np.tanh does: {error}") from error
            if terms.shape != logits.shape:
                raise CognizanceError("g must return one number for each logit that it is given.")
            return np.asarray(np.where(masked, 0, terms).sum(1))


@stored("max_softmax")
@dataclass(frozen=True)
class MaxSoftmax:
    """log(p / (1 - p)) of the largest p: the order of max p, without its ties at 1."""

    name: ClassVar = "max_softmax"
    needs: ClassVar = Needs.LOGITS
    citation: ClassVar = Citation(
        "Hendrycks and Gimpel",
        2017,
        "A Baseline for Detecting Misclassified and Out-of-Distribution Examples "
        "in Neural Networks",
    )

    def familiarity(self, batch: Batch) -> Vector:
        return batch.margin


@stored("max_logit")
@dataclass(frozen=True)
class MaxLogit:
    """The largest logit."""

    name: ClassVar = "max_logit"
    needs: ClassVar = Needs.RAW_LOGITS
    citation: ClassVar = Citation(
        "Hendrycks et al.", 2022, "Scaling Out-of-Distribution Detection for Real-World Settings"
    )

    def familiarity(self, batch: Batch) -> Vector:
        return batch.top_logit


@stored("entropy")
@dataclass(frozen=True)
class Entropy:
    """The sum of p log p."""

    name: ClassVar = "entropy"
    needs: ClassVar = Needs.LOGITS
    citation: ClassVar = Citation(
        "Chan, Rottmann and Gottschalk",
        2021,
        "Entropy Maximization and Meta Classification for Out-of-Distribution Detection "
        "in Semantic Segmentation",
    )

    def familiarity(self, batch: Batch) -> Vector:
        return negated(log_entropy(batch))


@stored("log_entropy")
@dataclass(frozen=True)
class LogEntropy:
    """Minus the logarithm of the entropy: the order of `Entropy`, in units that suit `Scaled`."""

    name: ClassVar = "entropy"
    needs: ClassVar = Needs.LOGITS

    def familiarity(self, batch: Batch) -> Vector:
        return -log_entropy(batch)


@stored("confidence")
@dataclass(frozen=True)
class Confidence:
    """`MaxSoftmax` with a ceiling: a forest's trees often all agree, which flattens a scale."""

    name: ClassVar = "max_softmax"
    needs: ClassVar = Needs.LOGITS

    def familiarity(self, batch: Batch) -> Vector:
        return np.minimum(batch.margin, _SURE)


def log_entropy(batch: Batch) -> Vector:
    # With r = 1 - max p, the entropy is r times a sum of ordinary size, however small r is.
    log_rest = np.log(batch.top_probability) - batch.margin
    among_rest = tail_entropy(batch.logits, batch.best, batch.top_logit - batch.margin)
    odds = np.exp(-np.minimum(batch.margin, 100))
    return np.asarray(log_rest + np.log(np.log1p(odds) / odds - log_rest + among_rest))


@stored("gen")
@dataclass(frozen=True)
class Gen:
    """Minus the sum of (p (1 - p))^gamma over the `top` largest p."""

    gamma: float = 0.1
    top: int = 100

    name: ClassVar = "gen"
    needs: ClassVar = Needs.LOGITS
    citation: ClassVar = Citation(
        "Liu, Lochman and Zach",
        2023,
        "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection",
    )

    def __post_init__(self) -> None:
        if not (0 < self.gamma <= 1 and self.top >= 1):
            raise CognizanceError("gen needs gamma in (0, 1], and top of at least 1.")

    def familiarity(self, batch: Batch) -> Vector:
        log_rest = np.log(batch.top_probability) - batch.margin
        logits, best = batch.logits, batch.best
        if logits.shape[1] > self.top:
            logits = np.partition(logits, -self.top, axis=1)[:, -self.top :]
            best = logits.argmax(1)
        shift = batch.top_logit - batch.margin
        others = tail_powers(logits, best, shift, np.exp(log_rest), self.gamma)
        return negated(self.gamma * log_rest + np.log(batch.top_probability**self.gamma + others))


def negated(log_size: Vector) -> Vector:
    """-exp(x), continued as a straight line below 1e-300, where confident rows would tie at 0."""
    floor = -690.0
    return np.asarray(-np.exp(np.maximum(log_size, floor)) * (1 + np.minimum(log_size - floor, 0)))
