"""The classifier's answer in the graph, once classes were renamed, merged or removed."""

from typing import NamedTuple

import numpy as np

from cognizance.data.labels import UNKNOWN, by_class
from cognizance.export.rows import GraphBatch, widened
from cognizance.export.symbols import Tensor, take
from cognizance.export.translation import shared, translation
from cognizance.recognizer.model import Fitted
from cognizance.recognizer.renaming import LEAST_PROBABILITY, Renaming


class Classified(NamedTuple):
    """What the classifier says of each row, in terms of today's classes."""

    best: Tensor
    class_probability: Tensor
    posterior: Tensor


def classified(model: Fitted, batch: GraphBatch) -> Classified:
    if model.renaming is None:
        return Classified(batch.best, batch.class_probability, batch.posterior)
    result: Classified = shared(model.renaming, batch)
    return result


@translation.register
def _renaming(renaming: Renaming, batch: GraphBatch) -> Classified:
    kept = np.flatnonzero(renaming.position != UNKNOWN)
    best = take(renaming.position[kept], batch.logits[:, kept].argmax(1))
    own = best[:, None] == renaming.position
    if batch.sigmoid:
        probability = np.exp(-np.logaddexp(0, -batch.logits[:, kept].max(1)))
    else:
        probability = np.where(own, batch.posterior, 0).sum(1)
    # Each class's columns, filled up with the position of a column of zeros.
    groups = by_class(renaming.position[kept])
    members = np.full((len(groups), max(map(len, groups.values()))), -1)
    for position, columns in groups.items():
        members[position, : len(columns)] = kept[columns]
    pooled = widened(batch.posterior)[:, members].sum(2) + LEAST_PROBABILITY
    return Classified(best, probability, pooled / pooled.sum(1, keepdims=True))
