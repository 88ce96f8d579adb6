"""Scorers made of scorers: `Scaled` puts one on a common scale, and `SoftMin` joins several."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, Self

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.data import Batch, Dataset, Needs
from cognizance.errors import CognizanceError
from cognizance.modelfile import stored
from cognizance.scorers.protocol import (
    Referring,
    Scorer,
    Tuned,
    familiarity,
    fitted,
    learned,
    scorer_name,
    training_scores,
)

_FEWEST_TO_SCALE, _FEWEST_TO_CORRECT, _MOST_TUNING_ROWS = 5, 10, 200
_LEVELS_OFF_AT = -2.0


@stored("percentile_scale")
@dataclass(frozen=True)
class PercentileScale:
    """Maps the median of known rows to 0, and their 5th (or 95th) percentile to -1 (or 1)."""

    middle: float
    spread: float

    @classmethod
    def of(cls, known: Vector, least_spread: float, percentile: float = 5) -> Self:
        middle, edge = np.percentile(known, [50, percentile]).tolist()
        return cls(middle, max(abs(edge - middle), least_spread) or 1.0)

    def __call__(self, values: Vector) -> Vector:
        return (values - self.middle) / self.spread

    def corrected(self, fresh: Self, n_rows: int) -> Self:
        """This scale, moved only as far as that of `n_rows` fresh rows shows it to be wrong.

        Many training rows give a steadier scale, but a biased one if they hold near copies of each
        other or the classifier has learnt them by heart.
        """
        doubt = 2 / np.sqrt(n_rows)
        spread = np.clip(self.spread, fresh.spread / np.exp(doubt), fresh.spread * np.exp(doubt))
        middle = np.clip(self.middle, fresh.middle - doubt * spread, fresh.middle + doubt * spread)
        return type(self)(float(middle), float(spread))


@stored("scaled")
@dataclass(frozen=True)
class Scaled:
    """A scorer whose familiarity is 0 at the median of known rows and -1 at their 5th percentile.

    With embeddings, the scale comes from the training rows, and some calibration rows correct it.
    With logits alone it comes from those calibration rows, which then do not set the cut-off.

    Args:
        scorer: The scorer to scale.
        least_spread: The least distance to assume between the median and the 5th percentile.
        lowest: The scorer's least possible value, if it has one. The spread is then at least a
            third of the way down to it, so that a few doubtful rows cannot outweigh other parts.
        levels_off: Let the familiarity level off between -2 and -4.
        tuning: How many calibration rows to take even when they are few.

    Example:
        >>> from cognizance.scorers import MaxLogit, Scaled
        >>> Scaled(MaxLogit()).name
        'max_logit'
    """

    scorer: Any
    least_spread: float = 0.01
    lowest: float | None = None
    levels_off: bool = False
    tuning: int = 0
    trained: PercentileScale | None = learned()
    scale: PercentileScale | None = learned()

    @property
    def name(self) -> str:
        return scorer_name(self.scorer)

    @property
    def needs(self) -> Needs:
        needs: Needs = self.scorer.needs
        return needs

    def fit(self, training: Dataset) -> Self:
        scorer = fitted(self.scorer, training)
        # Without embeddings, the training rows tell only how well they were learnt by heart.
        scale = self._scale(training_scores(scorer, training)) if training.has_embeddings else None
        return replace(self, scorer=scorer, trained=scale, scale=scale)

    def tuning_rows(self, n_rows: int) -> tuple[int, int]:
        wanted = max(min(n_rows // 10, _MOST_TUNING_ROWS), self.tuning)
        if self.trained is None:
            return _FEWEST_TO_SCALE, wanted
        return 0, wanted if wanted >= _FEWEST_TO_CORRECT else 0

    def tune(self, batch: Batch) -> Self:
        scorer = self.scorer.tune(batch) if isinstance(self.scorer, Tuned) else self.scorer
        scale = self.trained
        if scale is None or len(batch) >= _FEWEST_TO_CORRECT:
            fresh = self._scale(familiarity(scorer, batch))
            scale = fresh if scale is None else scale.corrected(fresh, len(batch))
        return replace(self, scorer=scorer, scale=scale)

    def familiarity(self, batch: Batch) -> Vector:
        return self.rescaled(familiarity(self.scorer, batch))

    def rescaled(self, scores: Vector) -> Vector:
        """The inner scorer's familiarity on the common scale."""
        assert self.scale is not None
        scaled = self.scale(scores)
        if not self.levels_off:
            return scaled
        beyond = np.maximum(_LEVELS_OFF_AT - scaled, 0)
        return np.asarray(np.maximum(scaled, _LEVELS_OFF_AT) - beyond / (1 + beyond / 2))

    def _scale(self, known: Vector) -> PercentileScale:
        room = 0 if self.lowest is None else (float(np.median(known)) - self.lowest) / 3
        return PercentileScale.of(known, max(self.least_spread, room))


@stored("soft_min")
@dataclass(frozen=True)
class SoftMin:
    """-log of the sum of weight x exp(-familiarity): a row is unfamiliar if any part objects.

    Args:
        parts: Scorers on one scale, by the name that `explain` gives to their objection.
        weights: The weight of each part, by its name; by default 1.
        name: What descriptions and reports call the whole.

    Example:
        >>> from cognizance.scorers import Mahalanobis, MaxLogit, Scaled, SoftMin
        >>> both = SoftMin({"shape": Scaled(Mahalanobis()), "logit": Scaled(MaxLogit())})
        >>> both.needs
        <Needs.RAW_LOGITS|EMBEDDINGS: 6>
    """

    parts: dict[str, Any]
    weights: dict[str, float] = field(default_factory=dict)
    name: str = "soft_min"

    def __post_init__(self) -> None:
        if not self.parts or not all(self.weights[n] > 0 and n in self.parts for n in self.weights):
            raise CognizanceError("SoftMin needs parts, and positive weights under their names.")

    @property
    def needs(self) -> Needs:
        needs: Needs = reduce(or_, (part.needs for part in self.parts.values()))
        return needs

    def fit(self, training: Dataset) -> Self:
        return replace(self, parts={n: fitted(part, training) for n, part in self.parts.items()})

    def tuning_rows(self, n_rows: int) -> tuple[int, int]:
        asked = [p.tuning_rows(n_rows) for p in self.parts.values() if isinstance(p, Tuned)]
        least, wanted = np.max([(0, 0), *asked], axis=0).tolist()
        return least, wanted

    def tune(self, batch: Batch) -> Self:
        parts = {n: p.tune(batch) if isinstance(p, Tuned) else p for n, p in self.parts.items()}
        return replace(self, parts=parts)

    def scores(self, batch: Batch) -> dict[str, Vector]:
        """Each part's familiarity, raised for a part of less weight."""
        return {
            name: familiarity(part, batch) - np.log(self.weights.get(name, 1.0))
            for name, part in self.parts.items()
        }

    def familiarity(self, batch: Batch) -> Vector:
        scores = np.array(list(self.scores(batch).values()))
        least = scores.min(0)
        return np.asarray(least - np.log(np.exp(least - scores).sum(0)))


def leaves(scorer: Any) -> Iterator[Any]:
    """The scorers that are not made of others, in a fixed order."""
    if isinstance(scorer, SoftMin):
        for part in scorer.parts.values():
            yield from leaves(part)
    elif isinstance(scorer, Scaled):
        yield from leaves(scorer.scorer)
    else:
        yield scorer


def learns(scorer: Any) -> bool:
    """Whether the scorer needs training rows."""
    return any(hasattr(leaf, "fit") for leaf in leaves(scorer))


def leaves_out(scorer: Any) -> bool:
    """Whether every part can score training rows as if left out, without being fitted again."""
    return all(hasattr(leaf, "left_out") for leaf in leaves(scorer))


def objections(scorer: Scorer, batch: Batch) -> np.ndarray[Any, np.dtype[np.object_]]:
    """For each row, the name of the part that finds it least familiar."""
    if not isinstance(scorer, SoftMin):
        return np.full(len(batch), scorer_name(scorer), object)
    scores = scorer.scores(batch)
    return np.asarray(np.array(list(scores), object)[np.argmin(list(scores.values()), 0)])


def nearest_rows(scorer: Scorer, batch: Batch) -> tuple[Index, Vector] | tuple[None, None]:
    """The positions and distances of the nearest training rows, if any part keeps those."""
    keeper = next((leaf for leaf in leaves(scorer) if isinstance(leaf, Referring)), None)
    return keeper.nearest(batch) if keeper else (None, None)
