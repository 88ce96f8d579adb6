"""One class per scorer. `SCORERS` has each under its name; `Scorer` describes your own."""

from typing import Any

from cognizance.data import Batch, Dataset, Needs
from cognizance.errors import CognizanceError
from cognizance.scorers.auto import Auto
from cognizance.scorers.combining import Scaled, SoftMin
from cognizance.scorers.gaussian import Mahalanobis, RelativeMahalanobis
from cognizance.scorers.last_layer import Fdbd, Nci, React, Scale, Vim
from cognizance.scorers.logits import Cognizance, Entropy, Gen, MaxLogit, MaxSoftmax
from cognizance.scorers.neighbors import Neighbors, NNGuide
from cognizance.scorers.protocol import Citation, Scorer

Training = Dataset
"""What a scorer's `fit` is given."""

SCORERS: dict[str, Any] = {
    scorer.name: scorer
    for scorer in (
        *(Auto, Cognizance, MaxSoftmax, MaxLogit, Entropy, Gen),
        *(Mahalanobis, RelativeMahalanobis, Neighbors, Vim, NNGuide, Fdbd, Nci, React, Scale),
    )
}


def resolve(scorer: Any) -> Scorer:
    """A scorer from its name, its class or itself."""
    if isinstance(scorer, str):
        if scorer not in SCORERS:
            raise CognizanceError(
                f"No scorer is named {scorer!r}. Choose from {', '.join(SCORERS)}."
            )
        scorer = SCORERS[scorer]
    result: Scorer = scorer() if isinstance(scorer, type) else scorer
    scores = hasattr(result, "familiarity") or hasattr(result, "build")
    if not (isinstance(getattr(result, "needs", None), Needs) and scores):
        raise CognizanceError(
            "scorer must be a name, or an object with `needs` (a Needs) and `familiarity(batch)`; "
            f"got {type(result).__name__}."
        )
    return result


__all__ = [
    "SCORERS",
    "Auto",
    "Batch",
    "Citation",
    "Cognizance",
    "Entropy",
    "Fdbd",
    "Gen",
    "Mahalanobis",
    "MaxLogit",
    "MaxSoftmax",
    "NNGuide",
    "Nci",
    "Needs",
    "Neighbors",
    "React",
    "RelativeMahalanobis",
    "Scale",
    "Scaled",
    "Scorer",
    "SoftMin",
    "Training",
    "Vim",
    "resolve",
]
