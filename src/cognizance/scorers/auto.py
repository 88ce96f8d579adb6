"""The default scorer: a row is unfamiliar if any of several parts objects."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cognizance.data import Dataset, Needs
from cognizance.data.splits import Splits
from cognizance.kernel_head import KernelHead, suits
from cognizance.modelfile import stored
from cognizance.scorers.angles import ClassDistance, Direction, Discriminant, suits_angles
from cognizance.scorers.combining import Scaled, SoftMin
from cognizance.scorers.few_rows import (
    NearestDirections,
    NearestExample,
    ShrunkClassFit,
    TopVote,
    Vote,
)
from cognizance.scorers.logits import Cognizance, Confidence, LogEntropy, MaxLogit
from cognizance.scorers.references import MOST_REFERENCES
from cognizance.scorers.space import ClassFit, Distance, RelativeDistance
from cognizance.scorers.unknown_examples import UnknownExamples

_WEIGHTS = {"relative_distance": 0.5, "class_fit": 0.5, "cognizance": 0.5}
_WEIGHTS_BY_ANGLE = {
    "distance": 0.5,
    "relative_distance": 0.25,
    "class_distance": 0.5,
    "cognizance": 0.5,
}
_MANY_ROWS = 2000
"""Up to this many rows, the constants for few rows slide towards those for many."""


@stored("auto")
@dataclass(frozen=True)
class Auto:
    """A recipe for the soft minimum of whichever parts the inputs allow, scaled on known rows.

    With embeddings the parts are `distance`, `relative_distance` and `class_fit`; without them,
    `entropy`. Raw logits add `cognizance`, the paper's Eq. 5. With one sigmoid for each class,
    `max_logit` takes the place of those two. Where the head is trained on a few thousand rows or
    fewer, it is a kernel ridge, and the parts are `vote`, `distance` and `class_fit`. Embeddings
    that spread over many dimensions, as a pretrained encoder's do, add `direction` and, unless
    the head is that kernel ridge, `class_distance`.

    Args:
        most_rows: More training rows than this are merged into that many points.
        confidence: Put the classifier's confidence beside the other parts. It adds to features
            that the labels did not shape, such as a bag of words or a forest's inputs. No part
            then measures by angle.
        few_rows: Use the parts for few rows beside your own classifier too, where rows are few.

    Example:
        >>> from cognizance import Recognizer
        >>> from cognizance.scorers import Auto
        >>> Recognizer(Auto(most_rows=10_000)).describe()["scorer"]
        'auto'
    """

    most_rows: int = MOST_REFERENCES
    confidence: bool = False
    few_rows: bool = False

    name: ClassVar = "auto"
    needs: ClassVar = Needs.LOGITS

    def build(self, rows: Dataset) -> SoftMin:
        """The scorer, not yet fitted, for rows like these."""
        untrained = rows.head is None and rows.logits is None
        may = rows.has_embeddings and (untrained or self.few_rows) and len(rows) <= self.most_rows
        few = isinstance(rows.head, KernelHead) or (may and suits(rows))
        by_angle = rows.has_embeddings and not self.confidence and suits_angles(rows)
        whole = (self._for_few_rows if few else self._for_many_rows)(rows, by_angle)
        if not self.confidence:
            return whole
        undecided = -float(np.log(max(rows.n_classes - 1, 1)))
        both = {
            "features": Scaled(whole, least_spread=0.1, tuning=20),
            "max_softmax": Scaled(Confidence(), least_spread=1e-5, lowest=undecided),
        }
        return SoftMin(both, name="auto with max_softmax")

    def _for_many_rows(self, rows: Dataset, by_angle: bool) -> SoftMin:
        parts: dict[str, Any] = {"entropy": Scaled(LogEntropy())}
        if rows.has_embeddings:
            kinds: list[Any] = [Distance, RelativeDistance, ClassFit]
            if by_angle:
                kinds = [Direction, Distance, RelativeDistance, ClassDistance, Discriminant]
            kinds += [UnknownExamples] * (rows.unknown_examples is not None)
            parts = {part.name: Scaled(part(self.most_rows, by_angle)) for part in kinds}
        if rows.sigmoid:
            # Entropy would see only the ratios of sigmoids, not how strongly any fires.
            top = {"max_logit": Scaled(MaxLogit())}
            parts = parts | top if rows.has_embeddings else {"max_logit": MaxLogit()}
        elif rows.kind == "raw":
            # Boosted trees give nearly one top logit to all rows that they have learnt, so a few
            # fresh rows would lie hundreds of spreads below, and drag the cut-off down with them.
            parts["cognizance"] = Scaled(Cognizance(), levels_off=rows.has_embeddings)
        elif not rows.has_embeddings:
            parts["entropy"] = LogEntropy()  # one part needs no scale
        weights = _WEIGHTS_BY_ANGLE if by_angle else _WEIGHTS
        return SoftMin(parts, {n: weights[n] for n in parts if n in weights}, self.name)

    def _for_few_rows(self, rows: Dataset, by_angle: bool) -> SoftMin:
        many = min(len(Splits.of(rows).distinct) / _MANY_ROWS, 1)
        several = len(np.unique(rows.index)) > 1
        parts: dict[str, Any] = {"distance": Scaled(NearestExample(power=many / 2))}
        weights = {}
        # One class has no vote to lose, unless examples of unknowns stand against it.
        if several or rows.unknown_examples is not None:
            parts["vote"], weights["vote"] = Scaled(Vote()), 1 - many / 2
        if several:
            parts["class_fit"], weights["class_fit"] = Scaled(ShrunkClassFit(2 - many)), 0.5
        if by_angle:
            parts |= {"vote": Scaled(TopVote()), "direction": Scaled(NearestDirections())}
            weights = {"distance": 0.5, "class_fit": 0.5}
        return SoftMin(parts, weights, self.name)
