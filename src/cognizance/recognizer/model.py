"""What a recognizer knows, as one type for each state. Each step makes a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.calibration import LOWEST, Calibration, Promise
from cognizance.calibration.candidates import ClassScores, Threshold
from cognizance.calibration.wrong_answers import NO_ANSWERS, Bar, ReviewedAnswers
from cognizance.data import Batch, Dataset, Head
from cognizance.data.class_order import check_class_order
from cognizance.data.copies import Fingerprints
from cognizance.data.labels import Label, as_array, marks_unknown, positions_of
from cognizance.data.layout import Layout
from cognizance.encoders import Encoder
from cognizance.errors import CognizanceError, OptionError
from cognizance.kernels.rows import require_shape
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.recognizer.renaming import Renaming
from cognizance.recognizer.repeats import Repeats
from cognizance.recognizer.validation import Validation
from cognizance.scorers.protocol import Scorer, familiarity

_TINY = np.finfo(np.float64).tiny


class Outputs(NamedTuple):
    """What one pass over a batch gives. A rule turns these into verdicts."""

    familiarity: Vector
    label: Index
    """The position of the class to give if the row is accepted."""
    known_probability: Vector | None = None
    posterior: Matrix | None = None
    """p(y | x), with unknown last. It is only computed on request."""
    close_call: Mask | None = None
    """The rows whose label rounding could change."""

    def class_ratings(self) -> tuple[Batch, Index]:
        """A batch whose logits are the classes' log posterior, and `label`."""
        assert self.posterior is not None
        return Batch(logits=np.log(np.maximum(self.posterior[:, :-1], _TINY))), self.label


class Stage(Protocol):
    """Something learnt after calibration, which revises the outputs."""

    revises_classes: ClassVar[bool]
    """Whether it changes how likely the classes are beside each other."""

    @property
    def name(self) -> str: ...

    @property
    def classes(self) -> tuple[Label, ...]:
        """The classes that it adds."""

    def apply(self, batch: Batch, outputs: Outputs) -> Outputs: ...

    def learnt_from(self, rows: Dataset) -> Mask | None:
        """Which of these rows it was fitted on, or `None` if that cannot be told."""


@stored("settings")
@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """A recognizer that has learnt nothing yet. `recipe` is the scorer as the user gave it."""

    recipe: Any
    promise: Promise
    named_classes: tuple[Label, ...] | None = None
    own_classes: bool = False
    """Whether the classifier itself gave `named_classes`, so that their order needs no check."""
    unknown_label: Label | None = None
    sigmoid: bool = False
    store_texts: bool = False
    tune: bool = False
    encoder: Encoder | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """The names that the training table had for its text, label and other columns, by role."""

    def __post_init__(self) -> None:
        label = self.unknown_label
        if label is not None and any(marks_unknown(name, label) for name in self.classes):
            raise OptionError(
                f"{label!r} marks unknown rows, so it cannot also be a class.",
                "Give the class another name, or choose another {unknown_label}.",
                unknown_label=None,
            )

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.named_classes or ()

    def fields_of(self, state: type["Settings"]) -> dict[str, Any]:
        """What this model has in common with an earlier state, to build on."""
        return {each.name: getattr(self, each.name) for each in fields(state)}

    def keeping(self, promise: Promise) -> Self:
        """The same model under another promise."""
        return replace(self, promise=promise)


@stored("examples")
@dataclass(frozen=True, eq=False)
class Examples:
    """The ids, classes and fingerprints of all known training rows, and a sample of them whole."""

    ids: Array
    y: Index
    fingerprints: Fingerprints
    sample: Dataset
    texts: Array | None = None
    """With `store_texts`: the rows as the user wrote them."""

    def __post_init__(self) -> None:
        if self.texts is not None:
            require_shape(self.texts, len(self.fingerprints.marks))
        require_shape(self.ids, len(self.fingerprints.marks))
        require_shape(self.y, len(self.fingerprints.marks))


@stored("fitted")
@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Settings):
    """A recognizer that can score rows. One that reads logits alone has no `examples`."""

    layout: Layout
    scorer: Scorer
    head: Head | None = None
    trained_head: bool = False
    examples: Examples | None = None
    repeats: Repeats | None = None
    renaming: Renaming | None = None
    copy_distance: float | None = None
    """How far apart near copies can be, if the embeddings have units in which that is known."""
    accounts: dict[str, dict[str, int]] = field(default_factory=dict)
    """What became of the rows that each step was given, as `Dataset.account` counts them."""

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.head_classes

    @property
    def head_classes(self) -> tuple[Label, ...]:
        """The classes that the classifier has a column for, by their present names."""
        return (self.renaming or self.layout).classes

    @lazy
    def head_class_array(self) -> Array:
        return as_array(self.head_classes)

    def best(self, batch: Batch) -> Index:
        """The classifier's own answer, as a position in `classes`."""
        return self.renaming.best(batch) if self.renaming else batch.best

    def class_posterior(self, batch: Batch) -> Matrix:
        """The classifier's p(class | x, seen), over `head_classes`."""
        return self.renaming.posterior(batch) if self.renaming else batch.posterior

    def of_columns(self, columns: Index) -> Index:
        """The position in `classes` of each of these columns of the classifier."""
        return self.renaming.position[columns] if self.renaming else columns

    def positions_of(self, labels: Sequence[Any], *, strict: bool = True) -> Index:
        """Each label's position in `classes`, or `UNKNOWN`, as `labels.positions_of` reads it."""
        edited = self.renaming is not None
        return positions_of(labels, self.classes, self.unknown_label, strict=strict, edited=edited)

    def check_class_order(self, rows: Dataset) -> None:
        """Refuse labels that contradict the supposed order of the classifier's columns."""
        if rows.y is not None and not (self.trained_head or self.own_classes or self.renaming):
            check_class_order(rows, len(self.layout.classes), bool(self.named_classes))

    def base_familiarity(self, batch: Batch) -> Vector:
        """The familiarity before any stage."""
        if batch.stored_familiarity is not None:
            return batch.stored_familiarity
        scores = familiarity(self.scorer, batch)
        scores = self.renaming.lowered(batch, scores) if self.renaming else scores
        return self.repeats.raised(batch, scores) if self.repeats else scores

    def familiarity(self, batch: Batch) -> Vector:
        """What the cut-off applies to."""
        return lowered(self.base_familiarity(batch), batch.always_unknown)

    def promised_classes(self, y: Index | None) -> tuple[Label, ...]:
        """The classes that calibration rows with these labels can speak for."""
        last = -1 if y is None else int(y.max(initial=-1))
        return self.classes[: max(len(self.head_classes), last + 1)]


@stored("calibrated")
@dataclass(frozen=True, eq=False, kw_only=True)
class Calibrated(Fitted):
    """A recognizer that can decide.

    Attributes:
        calibration: The scores that set the cut-off.
        held_out: The rows behind those scores, or a random part of very many. No stage may be
            fitted on them. After cross-validation they are training rows, with stored scores.
        set_aside: Calibration rows that shaped the score, and so do not set the cut-off.
        tuning_rows: How many rows the scorer took for its scales.
        probes: A few rows with their `expected` familiarity, which `load` checks.
        stages: What was learnt since, in the order in which it applies.
        validation: What `fit_calibrate` measured.
        refittable: Whether `fit_calibrate` cross-validated it, and could again on `held_out`.
        before_reviews: Once reviewed traffic sets the cut-off, the calibration of `held_out`.
        class_scores: What sets the lists of candidates, if calibration rows had labels.
        answers: What sets the limit on wrong answers, if the cut-off rests on reviewed traffic.
    """

    calibration: Calibration
    held_out: Dataset
    set_aside: Dataset
    tuning_rows: int
    probes: Dataset
    stages: tuple[Stage, ...] = ()
    validation: Validation | None = None
    refittable: bool = False
    before_reviews: Calibration | None = None
    class_scores: ClassScores | None = None
    answers: ReviewedAnswers | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibration.cutoff == LOWEST:
            share = (self.calibration.scores == LOWEST).mean()
            raise CognizanceError(
                f"{share:.1%} of the calibration texts have no known word, or are mostly in a "
                "script that the encoder lacks. Such texts are always rejected, which is too many "
                f"to promise {self.promise}. Raise false_rejection, or use a vocabulary that "
                "covers them: a multilingual encoder, character n-grams."
            )

    @property
    def classes(self) -> tuple[Label, ...]:
        """The classifier's classes, then those that were added."""
        return sum((stage.classes for stage in self.stages), self.head_classes)

    @lazy
    def class_array(self) -> Array:
        return as_array(self.classes)

    @lazy
    def candidate_threshold(self) -> Threshold:
        if self.class_scores is None:
            return Threshold()
        return self.class_scores.threshold(self.calibration, self.promise.coverage)

    @lazy
    def answer_bar(self) -> Bar:
        return self.answers.bar(self.calibration, self.promise) if self.answers else NO_ANSWERS

    @lazy
    def revises_classes(self) -> bool:
        """Whether the classifier's logits no longer tell how likely each of `classes` is."""
        columns = np.arange(len(self.layout.classes))
        moved = np.any(self.of_columns(columns) != columns)
        return bool(moved) or any(stage.revises_classes for stage in self.stages)

    def class_ratings(self, batch: Batch, outputs: Outputs | None = None) -> tuple[Batch, Index]:
        """A batch whose logits rate all `classes`, and the class to give each accepted row.

        `outputs` save a pass. They must have the posterior if the model `revises_classes`.
        """
        if not self.revises_classes:
            return batch, batch.best
        return (outputs or self.outputs(batch, posterior=True)).class_ratings()

    def probed(self) -> Self:
        """The model with the `expected` familiarity of its probes brought up to date."""
        expected = self.probes.values(self.familiarity)
        return replace(self, probes=self.probes.with_arrays(expected=expected))

    def keeping(self, promise: Promise) -> Self:
        classes = self.promised_classes(self.calibration.y)
        return replace(
            self, promise=promise, calibration=self.calibration.keeping(promise, classes)
        )

    def familiarity(self, batch: Batch) -> Vector:
        return self.outputs(batch).familiarity if self.stages else super().familiarity(batch)

    def outputs(self, batch: Batch, posterior: bool = False) -> Outputs:
        """The one pass: the scorer, then each stage, then the rows that are always unknown."""
        base = self.base_familiarity(batch)
        chances = None
        if posterior:
            chances = np.column_stack([self.class_posterior(batch), np.zeros(len(base))])
        outputs = Outputs(base, self.best(batch), posterior=chances)
        if self.stages:
            # A score that is not finite is reported by the caller, and no stage must hide it.
            finite = np.isfinite(base)
            outputs = outputs._replace(familiarity=np.where(finite, base, 0))
            for stage in self.stages:
                outputs = stage.apply(batch, outputs)
            outputs = outputs._replace(familiarity=np.where(finite, outputs.familiarity, base))
        if (unknown := batch.always_unknown) is None:
            return outputs
        if outputs.known_probability is not None:
            outputs.known_probability[unknown] = 0
        if outputs.posterior is not None:
            outputs.posterior[unknown, :-1], outputs.posterior[unknown, -1] = 0, 1
        return outputs._replace(familiarity=lowered(outputs.familiarity, unknown))


def lowered(scores: Vector, always_unknown: Mask | None) -> Vector:
    """The scores, with `LOWEST` for the rows that are always unknown."""
    return scores if always_unknown is None else np.where(always_unknown, LOWEST, scores)
