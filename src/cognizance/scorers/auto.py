"""The default scorer: a row is unfamiliar if any of several parts objects."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cognizance.data import Dataset, Needs
from cognizance.modelfile import stored
from cognizance.scorers.combining import Scaled, SoftMin
from cognizance.scorers.logits import Cognizance, Confidence, LogEntropy, MaxLogit
from cognizance.scorers.references import MOST_REFERENCES
from cognizance.scorers.space import ClassFit, Distance, RelativeDistance

_WEIGHTS = {"relative_distance": 0.5, "class_fit": 0.5, "cognizance": 0.5}


@stored("auto")
@dataclass(frozen=True)
class Auto:
    """A recipe for the soft minimum of whichever parts the inputs allow, scaled on known rows.

    With embeddings the parts are `distance`, `relative_distance` and `class_fit`; without them,
    `entropy`. Raw logits add `cognizance`, the paper's Eq. 5. With one sigmoid for each class,
    `max_logit` takes the place of those two.

    Args:
        most_rows: More training rows than this are merged into that many points.
        confidence: Put the classifier's confidence beside the other parts. It adds to features
            that the labels did not shape, such as a bag of words or a forest's inputs.

    Example:
        >>> from cognizance import Recognizer
        >>> from cognizance.scorers import Auto
        >>> Recognizer(Auto(most_rows=10_000)).describe()["scorer"]
        'auto'
    """

    most_rows: int = MOST_REFERENCES
    confidence: bool = False

    name: ClassVar = "auto"
    needs: ClassVar = Needs.LOGITS

    def build(self, rows: Dataset) -> SoftMin:
        """The scorer, not yet fitted, for rows like these."""
        parts: dict[str, Any] = {"entropy": Scaled(LogEntropy())}
        if rows.has_embeddings:
            parts = {
                part.name: Scaled(part(self.most_rows))
                for part in (Distance, RelativeDistance, ClassFit)
            }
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
        whole = SoftMin(parts, {n: _WEIGHTS[n] for n in parts if n in _WEIGHTS}, self.name)
        if not self.confidence:
            return whole
        undecided = -float(np.log(max(rows.n_classes - 1, 1)))
        both = {
            "features": Scaled(whole, least_spread=0.1, tuning=20),
            "max_softmax": Scaled(Confidence(), least_spread=1e-5, lowest=undecided),
        }
        return SoftMin(both, name="auto with max_softmax")
