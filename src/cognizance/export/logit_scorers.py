"""Translations of the scorers that read the logits alone, and of those made of other scorers."""

import numpy as np

from cognizance.export.rows import GraphBatch, highest
from cognizance.export.symbols import Tensor
from cognizance.export.translation import refuse, translated, translation
from cognizance.scorers.combining import Scaled, SoftMin
from cognizance.scorers.logits import (
    Cognizance,
    Confidence,
    Entropy,
    G,
    Gen,
    LogEntropy,
    MaxLogit,
    MaxSoftmax,
    negated,
)

_LEAST_LOG = -1e30
"""Stands for the logarithm of 0, so that its product with 0 is 0."""


@translation.register
def _plain_numpy(scorer: MaxSoftmax | MaxLogit | Confidence, batch: GraphBatch) -> Tensor:
    return scorer.familiarity(batch)


@translation.register
def _cognizance(scorer: Cognizance, batch: GraphBatch) -> Tensor:
    if not isinstance(scorer.g, str):
        refuse(f"cognizance with your own function {getattr(scorer.g, '__name__', 'g')}")
    if scorer.g == "exp":
        return batch.log_sum_exp
    return np.where(batch.logits == -np.inf, 0, G[scorer.g](batch.logits)).sum(1)


@translation.register
def _entropy(_: Entropy, batch: GraphBatch) -> Tensor:
    return negated(-translated(LogEntropy(), batch))


@translation.register
def _log_entropy(_: LogEntropy, batch: GraphBatch) -> Tensor:
    log_rest = np.log(batch.top_probability) - batch.margin
    log_q = _log_shares(batch.rest, batch)
    among_rest = -(np.exp(log_q) * log_q).sum(1)
    odds = np.exp(-np.minimum(batch.margin, 100))
    return -(log_rest + np.log(np.log1p(odds) / odds - log_rest + among_rest))


@translation.register
def _gen(scorer: Gen, batch: GraphBatch) -> Tensor:
    log_rest, total = np.log(batch.top_probability) - batch.margin, batch.top_probability
    total = total**scorer.gamma
    if scorer.top > 1:
        rest = batch.rest
        rest = highest(rest, scorer.top - 1)[0] if rest.shape[1] > scorer.top else rest
        log_q = _log_shares(rest, batch)
        log_others = np.log1p(-np.exp(log_q + log_rest[:, None]))
        total = total + np.exp(scorer.gamma * (log_q + log_others)).sum(1)
    return negated(scorer.gamma * log_rest + np.log(total))


def _log_shares(rest: Tensor, batch: GraphBatch) -> Tensor:
    """The log probabilities of classes other than the best, among all of those."""
    return np.clip(rest - (batch.top_logit - batch.margin)[:, None], _LEAST_LOG, 0)


@translation.register
def _scaled(scorer: Scaled, batch: GraphBatch) -> Tensor:
    return scorer.rescaled(translated(scorer.scorer, batch))


@translation.register
def _soft_min(scorer: SoftMin, batch: GraphBatch) -> Tensor:
    scores = np.column_stack(
        [
            translated(part, batch) - np.log(scorer.weights.get(name, 1.0))
            for name, part in scorer.parts.items()
        ]
    )
    least = scores.min(1)
    return least - np.log(np.exp(least[:, None] - scores).sum(1))
