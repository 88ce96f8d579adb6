"""What a scorer is. Only `needs` and `familiarity` are required."""

import copy
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from cognizance.arrays import Index, Vector
from cognizance.data import Batch, Dataset, LinearHead, Needs
from cognizance.data.splits import Splits
from cognizance.errors import CognizanceError

_SCALING_ROWS = 2000


class Scorer(Protocol):
    """Gives each row a finite familiarity that depends on that row alone; higher is more familiar.

    A scorer that learns also has `fit(training)`, which returns the fitted scorer. Its attributes
    are its saved state, so they hold arrays, numbers and text. `familiarity` is called from
    several threads at once.
    """

    @property
    def needs(self) -> Needs: ...

    def familiarity(self, batch: Batch) -> Vector: ...


@runtime_checkable
class Tuned(Scorer, Protocol):
    """A scorer that scales itself on held-out rows, which then do not set the cut-off."""

    def tuning_rows(self, n_rows: int) -> tuple[int, int]:
        """How many of `n_rows` held-out rows it needs at least, and how many it would like."""

    def tune(self, batch: Batch) -> Self: ...


@runtime_checkable
class Referring(Protocol):
    """A scorer that keeps training rows."""

    def nearest(self, batch: Batch) -> tuple[Index, Vector]:
        """Positions among the training rows and distances, for `batch.neighbors` of them."""


@dataclass(frozen=True)
class Citation:
    authors: str
    year: int
    title: str

    def __str__(self) -> str:
        return f"{self.authors} ({self.year}). {self.title}."


def learned() -> Any:
    """A dataclass field that `fit` fills in."""
    return field(default=None, repr=False, compare=False, kw_only=True)


def scorer_name(scorer: Any) -> str:
    return str(getattr(scorer, "name", type(scorer).__name__))


def built(scorer: Any, rows: Dataset) -> Any:
    """The scorer itself or, of a recipe such as `auto`, the one that it makes for these rows."""
    return scorer.build(rows) if hasattr(scorer, "build") else scorer


def fitted(scorer: Any, training: Dataset) -> Any:
    """Fit a copy, so that a scorer that changes itself in place harms nobody."""
    scorer = built(scorer, training)
    if not hasattr(scorer, "fit"):
        return scorer
    scorer = copy.copy(scorer) if _is_frozen(scorer) else copy.deepcopy(scorer)
    result = scorer.fit(training)
    return scorer if result is None else result


def _is_frozen(scorer: Any) -> bool:
    return getattr(getattr(scorer, "__dataclass_params__", None), "frozen", False)


def training_scores(scorer: Any, training: Dataset) -> Vector:
    """The familiarity of some training rows, as nearly as possible as if they were fresh.

    A scorer with `left_out(training, splits)` gives that exactly, and one with
    `cross_validated(training)` nearly. Any other scores a draw of rows that skip their own copy in
    a search. All scorers share that draw, and what they find in it.
    """
    if hasattr(scorer, "cross_validated"):
        return np.asarray(scorer.cross_validated(training))
    if hasattr(scorer, "left_out"):
        splits = Splits.of(training)
        scores: Vector = scorer.left_out(training, splits)[splits.distinct]
        return scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)

    def draw() -> Batch:
        some = np.random.default_rng(0).permutation(len(training))[:_SCALING_ROWS]
        batch = training.take(some).as_batch()
        batch.is_training = True
        return batch

    return familiarity(scorer, training.once(training_scores, draw))


def familiarity(scorer: Scorer, batch: Batch) -> Vector:
    """The scorer's result, checked, and computed once for each batch. Do not change it in place."""
    scores = batch.once(scorer, lambda: np.asarray(scorer.familiarity(batch), np.float64))
    if scores.shape != (len(batch),):
        raise CognizanceError(
            f"The scorer {scorer_name(scorer)} must return one number per row; "
            f"it returned shape {scores.shape} for {len(batch)} rows."
        )
    return scores


def require(scorer: Scorer, rows: Dataset) -> None:
    """Refuse rows that lack what the scorer needs."""
    name, needs = scorer_name(scorer), scorer.needs
    if needs & (Needs.EMBEDDINGS | Needs.HEAD) and not rows.has_embeddings:
        raise CognizanceError(
            f"The scorer {name} needs embeddings. Call fit(embeddings=, labels=) first, "
            "or choose a scorer that works on logits."
        )
    if Needs.HEAD in needs and not isinstance(rows.head, LinearHead):
        raise CognizanceError(
            f"The scorer {name} needs the classifier's last layer. Pass head=(weight, bias) to "
            "fit, and no inner layers."
        )
    if Needs.RAW_LOGITS in needs and rows.kind != "raw" and not rows.sigmoid:
        raise CognizanceError(
            f"The scorer {name} needs raw logits, but got probabilities or log-probabilities. "
            "Pass the values from before the softmax, or choose auto or max_softmax."
        )
