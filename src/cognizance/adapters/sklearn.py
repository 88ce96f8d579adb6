"""The scikit-learn face of the recognizer."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import _safe_indexing, assert_all_finite, column_or_1d, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from cognizance.adapters.evidence import Evidence
from cognizance.api import Recognizer
from cognizance.arrays import Array, Mask, Matrix, Vector
from cognizance.calibration import Promise
from cognizance.data.labels import UNKNOWN, cells, positions_of
from cognizance.decisions import Decisions
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.recognizer.model import Calibrated
from cognizance.recognizer.parsing import rows_for
from cognizance.recognizer.splitting import split
from cognizance.scorers import Auto


class OpenSetClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that predicts `unknown_label` for rows unlike those it was trained on.

    `fit` trains a clone of `estimator` on most of the rows, and sets the cut-off on the others.
    A `FrozenEstimator` is not trained again: `fit` it on known rows, then `calibrate` on rows that
    it never saw. Either way an accepted prediction is the estimator's own.

    Args:
        estimator: Any classifier or pipeline; by default logistic regression.
        scorer, false_rejection, confidence, per_class: As for `Recognizer`.
        unknown_label: By default "unknown" for text labels, and -1 for numbers.
        calibration_share: The share of rows that `fit` holds out, or more if the promise needs it.

    Attributes:
        estimator_: The fitted estimator.
        recognizer_: The `Recognizer`, which takes `**evidence(X)`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        scorer: Any = "auto",
        false_rejection: float = 0.05,
        confidence: float | None = 0.9,
        per_class: bool = False,
        unknown_label: Any = None,
        calibration_share: float = 0.2,
    ) -> None:
        self.estimator = estimator
        self.scorer = scorer
        self.false_rejection = false_rejection
        self.confidence = confidence
        self.per_class = per_class
        self.unknown_label = unknown_label
        self.calibration_share = calibration_share

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """`params` go to the estimator's `fit`; those with one value per row are split with X."""
        promise = Promise(self.false_rejection, self.confidence, self.per_class)
        if not 0 < self.calibration_share < 1:
            raise CognizanceError(
                f"calibration_share must lie between 0 and 1; got {self.calibration_share!r}."
            )
        if isinstance(given := self._unfitted(), type) or not hasattr(given, "get_params"):
            raise CognizanceError(
                f"estimator must be an object such as LogisticRegression(); got {given!r}."
            )
        y = _labels(y)
        X, y = indexable(X, y)
        estimator, held, shortage = self._unfitted(), np.zeros(len(y), bool), None
        kept = ~held
        if not _is_frozen(estimator):
            try:
                positions = np.unique(y, return_inverse=True)[1]
                kept, held = split(positions, promise, self.calibration_share, X)
            except CognizanceError as error:
                shortage = str(error)
        train, labels = _some(X, kept), y[kept]
        params = {name: _some(value, kept) for name, value in params.items()}
        estimator = clone(estimator).fit(train, labels, **params)
        if not hasattr(estimator, "classes_"):
            raise CognizanceError(
                f"{type(estimator).__name__} has no classes_ after fit. Pass a classifier, or a "
                "pipeline that ends in one."
            )

        evidence = Evidence(estimator)
        data = evidence.first(train)
        classes = np.asarray(estimator.classes_)
        unknown = self._unknown_label(classes, rejects=not shortage or evidence.reads_text)
        scorer = (
            Auto(confidence=evidence.needs_confidence) if self.scorer == "auto" else self.scorer
        )
        recognizer = Recognizer(
            scorer, self.false_rejection, self.confidence, per_class=self.per_class, classes=classes
        )
        recognizer.model = replace(recognizer.model, own_classes=True)
        if shortage:
            warnings.warn(f"No row will be rejected. {shortage}", CognizanceWarning, stacklevel=2)
        else:
            recognizer.fit(
                labels=labels, head=evidence.head(data), ids=np.flatnonzero(kept), **data
            )
        if held.any():
            recognizer.calibrate(labels=y[held], **evidence(_some(X, held)))

        self.estimator_, self.recognizer_, self.classes_ = estimator, recognizer, classes
        self.unknown_label_, self._evidence, self._shortage = unknown, evidence, shortage
        return self

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Set the cut-off on known rows that neither the estimator nor `fit` has seen."""
        self._require_enough_rows()
        labels = None if y is None else self._known(y)
        self.recognizer_.calibrate(labels=labels, **self._evidence(X))
        return self

    def predict(self, X: Any) -> Array:
        """The estimator's class, or `unknown_label_`."""
        check_is_fitted(self)
        data, own = self._evidence.with_prediction(X)
        if self._shortage:
            known = ~(
                data.get("always_unknown", np.zeros(len(own), bool)) & self._evidence.reads_text
            )
        else:
            known = self._decisions(data).known
        result = own.astype(_type_for(self.classes_, self.unknown_label_))
        result[~known] = self.unknown_label_
        return result

    def decide(self, X: Any) -> Decisions:
        """The verdicts with their scores, as from `Recognizer.decide`."""
        self._require_enough_rows()
        data, own = self._evidence.with_prediction(X)
        decisions = self._decisions(data)
        best = positions_of(own.tolist(), self.recognizer_.classes)
        best_guess, probability = decisions.classes[best], decisions.class_probability.copy()
        if len(differ := np.flatnonzero(best_guess != decisions.best_guess)):
            rows = rows_for(self.recognizer_.require_cutoff(), data).take(differ)
            posterior = rows.values(lambda batch: batch.posterior)
            probability[differ] = posterior[np.arange(len(differ)), best[differ]]
        label = np.where(decisions.known, best_guess.astype(object), None)  # type: ignore[call-overload]
        return replace(decisions, label=label, best_guess=best_guess, class_probability=probability)

    def familiarity(self, X: Any) -> Vector:
        """Each row's score; higher is more familiar."""
        return self.decide(X).familiarity

    def evidence(self, X: Any) -> dict[str, Matrix]:
        """X as `recognizer_` takes it, as in `evaluate(recognizer_, **evidence(X), labels=y)`."""
        check_is_fitted(self)
        return self._evidence(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, where a row that is of no class counts as right if it is rejected."""
        truth = positions_of(cells(y, "y"), self.classes_.tolist(), strict=False)
        answer = positions_of(self.predict(X).tolist(), self.classes_.tolist(), strict=False)
        return float(np.average(truth == answer, weights=sample_weight))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._unfitted())
        tags.input_tags = replace(inner.input_tags, pairwise=False)
        if inner.classifier_tags:
            tags.classifier_tags = replace(inner.classifier_tags, multi_label=False)
        return tags

    def _unfitted(self) -> Any:
        return LogisticRegression(max_iter=1000) if self.estimator is None else self.estimator

    def _unknown_label(self, classes: Array, rejects: bool) -> Any:
        names, label = classes.tolist(), self.unknown_label
        if label is None:
            label = "unknown" if isinstance(names[0], str) else -1
        # scikit-learn's own checks fit a handful of rows labelled -1 and 1.
        if label in names and (rejects or names != [-1, 1]):
            raise CognizanceError(
                f"{label!r} is a class, so it cannot also mean unknown. Choose another "
                "unknown_label or, if those rows are of no class, leave them out."
            )
        return label

    def _known(self, y: Any) -> list[Any]:
        labels = [None if label == self.unknown_label_ else label for label in cells(y, "y")]
        names = self.recognizer_.classes
        return [None if at == UNKNOWN else names[at] for at in positions_of(labels, names)]

    def _require_enough_rows(self) -> None:
        check_is_fitted(self)
        if self._shortage:
            raise CognizanceError(self._shortage)

    def _decisions(self, data: dict[str, Any]) -> Decisions:
        if len(self.recognizer_.classes) > len(self.classes_):
            raise CognizanceError(
                "The estimator does not know the classes added to recognizer_. Call "
                "recognizer_.decide(**evidence(X)), or fit again with their rows among the others."
            )
        if not isinstance(self.recognizer_.model, Calibrated):
            raise NotFittedError(
                "A frozen estimator may have been trained on the rows given to fit, so they cannot "
                "set the cut-off. Call calibrate(X, y) on known rows that it never saw."
            )
        return self.recognizer_.decide(**data)


def _labels(y: Any) -> Array:
    if y is None:
        raise CognizanceError(
            "OpenSetClassifier requires y to be passed, but the target y is None."
        )
    labels: Array = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _is_frozen(estimator: Any) -> bool:
    """Whether a classifier in it was trained elsewhere, on rows that we cannot tell."""
    parts = [estimator, *estimator.get_params().values()]
    return any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in parts)


def _some(values: Any, chosen: Mask) -> Any:
    """The chosen rows, of anything that has one entry per row."""
    is_list = isinstance(values, list | tuple)
    length = (len(values),) if is_list else getattr(values, "shape", ())[:1]
    if chosen.all() or length != chosen.shape:
        return values
    return _safe_indexing(values, np.flatnonzero(chosen))


def _type_for(classes: Array, unknown: Any) -> Any:
    """A type that holds every class and the unknown label as they are."""
    extra = np.asarray(unknown)
    kinds = {classes.dtype.kind, extra.dtype.kind}
    if kinds <= set("biu"):
        return np.int64 if classes.dtype == np.uint64 else np.result_type(classes, extra)
    return np.result_type(classes, extra) if kinds <= set("iuf") or kinds == {"U"} else object
