"""The scikit-learn face of the recognizer."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import assert_all_finite, column_or_1d, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from cognizance.adapters.training import EstimatorTrainer
from cognizance.api import Recognizer
from cognizance.arrays import Array, Matrix, Vector
from cognizance.calibration import Promise
from cognizance.data.labels import UNKNOWN, cells, positions_of
from cognizance.decisions import Decisions, Explanations
from cognizance.errors import CognizanceError
from cognizance.estimators.encoder import PipelineEncoder
from cognizance.files import PathLike
from cognizance.recognizer.model import Calibrated, Settings
from cognizance.recognizer.parsing import rows_for
from cognizance.scorers import resolve
from cognizance.tabular.encoder import TableEncoder


class OpenSetClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that predicts `unknown_label` for rows unlike those it was trained on.

    `fit` trains a clone of `estimator` on all rows, and sets the cut-off by five-fold
    cross-validation. Where rows are ample it holds some out instead. A `FrozenEstimator` is not
    trained again: `fit` it on known rows, then `calibrate` on rows that it never saw. Either way an
    accepted prediction is the estimator's own.

    Args:
        estimator: Any classifier or pipeline; by default logistic regression.
        scorer, false_rejection, confidence, per_class: As for `Recognizer`.
        unknown_label: By default "unknown" for text labels and -1 for numbers, or 0 if the classes
            are -1 and 1.
        calibration_share: Hold out this share of the rows whenever that is enough for the promise.
            That saves the five fits, and makes the limit exact.

    Attributes:
        estimator_: The fitted estimator.
        recognizer_: The `Recognizer`, which takes `**evidence(X)`.

    Example:
        >>> from sklearn.svm import SVC
        >>> from cognizance import OpenSetClassifier
        >>> model = OpenSetClassifier(SVC()).fit(known[:300], labels[:300])
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        scorer: Any = "auto",
        false_rejection: float = 0.05,
        confidence: float | None = 0.9,
        per_class: bool = False,
        unknown_label: Any = None,
        calibration_share: float | None = None,
    ) -> None:
        self.estimator = estimator
        self.scorer = scorer
        self.false_rejection = false_rejection
        self.confidence = confidence
        self.per_class = per_class
        self.unknown_label = unknown_label
        self.calibration_share = calibration_share

    def fit(self, X: Any, y: Any, groups: Any = None, **params: Any) -> Self:
        """Train the estimator, and set the cut-off.

        If the rows are too few for the promise, it is the strongest one that they support, and a
        warning says so.

        Args:
            X: Known rows, as the estimator takes them.
            y: Their classes.
            groups: A name that is the same for rows that belong together, such as one patient's.
                The promise is then about new groups. A search such as `GridSearchCV` gets them too.
            **params: For the estimator's `fit`. Those with one value for each row are split with X.

        Example:
            >>> model.fit(known[:200], labels[:200]).recognizer_.describe()["basis"]
            'cross-validation'
        """
        promise = Promise(self.false_rejection, self.confidence, self.per_class)
        if self.calibration_share is not None and not 0 < self.calibration_share < 1:
            raise CognizanceError(
                f"calibration_share must lie between 0 and 1; got {self.calibration_share!r}."
            )
        if isinstance(estimator := self._unfitted(), type) or not hasattr(estimator, "get_params"):
            raise CognizanceError(
                f"estimator must be an object such as LogisticRegression(); got {estimator!r}."
            )
        X, y = indexable(X, _labels(y))
        own = {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params, **own).estimator.fit
        elif hasattr(estimator, "refit"):
            params |= own
        _require_two_classes(y, params.get("sample_weight"))
        frozen = _is_frozen(estimator)
        recipe = None if self.scorer == "auto" else resolve(self.scorer)
        settings = Settings(recipe=recipe, promise=promise)
        trainer = EstimatorTrainer(settings, y, groups, estimator, X, params, not frozen)
        evidence, model = (
            trainer.without_cutoff() if frozen else trainer.with_cutoff(self.calibration_share)
        )
        evidence.remember(X)
        classes = np.asarray(evidence.estimator.classes_)
        self.unknown_label_, self.classes_ = self._unknown_label(classes), classes
        self.estimator_, self._evidence = evidence.estimator, evidence
        self.recognizer_ = Recognizer().become(model)
        return self

    def calibrate(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Set the cut-off again, on held-out rows.

        Args:
            X: Known rows that neither the estimator nor `fit` has seen.
            y: Their classes, which only `per_class` needs.
            groups: As for `fit`.

        Example:
            >>> model.calibrate(known[300:800]).recognizer_.describe()["basis"]
            'held-out'
        """
        check_is_fitted(self)
        labels = None if y is None else self._known(y)
        self.recognizer_.calibrate(labels=labels, groups=groups, **self._evidence(X))
        return self

    def predict(self, X: Any) -> Array:
        """Give each row the estimator's class, or `unknown_label_` if it is unknown or unsure.

        Args:
            X: The rows.

        Example:
            >>> model.predict(sevens[:3])
            array([-1, -1, -1])
        """
        check_is_fitted(self)
        data, own = self._evidence.with_prediction(X)
        result = own.astype(_type_for(self.classes_, self.unknown_label_))
        decisions = self._decisions(data)
        answered = decisions.known
        if decisions.positions.unsure is not None:
            answered = self._with_own(decisions, data, own).outcome == "answer"
        result[~answered] = self.unknown_label_
        return result

    def decide(self, X: Any) -> Decisions:
        """Give the verdicts with their scores, as `Recognizer.decide` does.

        Args:
            X: The rows.

        Example:
            >>> model.decide(sevens[:2]).known
            array([False, False])
        """
        check_is_fitted(self)
        data, own = self._evidence.with_prediction(X)
        return self._with_own(self._decisions(data), data, own)

    def _with_own(self, decisions: Decisions, data: dict[str, Any], own: Array) -> Decisions:
        """The decisions with the estimator's predictions, which its scores need not rank first."""
        best = positions_of(own.tolist(), self.recognizer_.classes)
        best_guess, probability = decisions.classes[best], decisions.class_probability.copy()
        if len(differ := np.flatnonzero(best_guess != decisions.best_guess)):
            rows = rows_for(self.recognizer_.require_cutoff(), data).take(differ)
            posterior = rows.values(lambda batch: batch.posterior)
            probability[differ] = posterior[np.arange(len(differ)), best[differ]]
        positions = decisions.positions.led_by(best, decisions.known)
        decisions = replace(
            decisions, best_guess=best_guess, class_probability=probability, positions=positions
        )
        label = best_guess.astype(object)
        label[decisions.outcome != "answer"] = None
        return replace(decisions, label=label)

    def familiarity(self, X: Any) -> Vector:
        """Score each row. Higher is more familiar.

        Args:
            X: The rows.

        Example:
            >>> model.familiarity(sevens).shape
            (179,)
        """
        return self.decide(X).familiarity

    def explain(self, X: Any, neighbors: int = 3) -> Explanations:
        """Say why each row got its verdict. For a frame, that names columns and values.

        Args:
            X: The rows.
            neighbors: How many training rows to show for each row.

        Example:
            >>> model.explain(sevens[:5]).nearest_label.shape
            (5, 3)
        """
        data: dict[str, Any] = self.evidence(X)
        found = self._calibrated().explain(neighbors=neighbors, **data)
        if (space := self._evidence.space) is None:
            return found
        reasons: Any = TableEncoder(space=space).reasons(self._evidence.typed(X), ~found.known)
        return replace(found, **reasons)

    def save(self, path: PathLike) -> None:
        """Write one file with the estimator in it, for `load` and every command.

        The loaded `Recognizer` takes the raw rows, as `table=` or `texts=`. The file holds no code,
        so an estimator with a function or class of your own is refused. It holds training rows.

        Args:
            path: The file to write.

        Example:
            >>> model.save("digits.cog")
            >>> load("digits.cog").decide(table=sevens[:2]).known
            array([False, False])
        """
        check_is_fitted(self)
        model = replace(self._calibrated().model, encoder=PipelineEncoder.of(self._evidence))
        Recognizer.of(model).save(path)

    def evidence(self, X: Any) -> dict[str, Matrix]:
        """Give rows as `recognizer_` takes them.

        Args:
            X: The rows.

        Example:
            >>> reasons = model.recognizer_.explain(**model.evidence(sevens))
        """
        check_is_fitted(self)
        return self._evidence(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy, where a row of no class counts as right if it is rejected.

        Args:
            X: The rows.
            y: Their true labels.
            sample_weight: How much each row counts.

        Example:
            >>> model.score(x, y) > 0.8
            True
        """
        truth = positions_of(cells(y, "y"), self.classes_.tolist(), strict=False)
        answer = positions_of(self.predict(X).tolist(), self.classes_.tolist(), strict=False)
        return float(np.average(truth == answer, weights=sample_weight))

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn that `fit` uses `groups`, and passes the rest on to the estimator.

        Example:
            >>> "estimator" in str(model.get_metadata_routing())
            True
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._unfitted(), method_mapping=mapping)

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

    def _unknown_label(self, classes: Array) -> Any:
        names, label = classes.tolist(), self.unknown_label
        if label is None:
            label = "unknown" if isinstance(names[0], str) else 0 if names == [-1, 1] else -1
        if label in names:
            raise CognizanceError(
                f"{label!r} is a class, so it cannot also mean unknown. Choose another "
                "unknown_label or, if those rows are of no class, leave them out."
            )
        return label

    def _known(self, y: Any) -> list[Any]:
        labels = [None if label == self.unknown_label_ else label for label in cells(y, "y")]
        names = self.recognizer_.classes
        return [None if at == UNKNOWN else names[at] for at in positions_of(labels, names)]

    def _decisions(self, data: dict[str, Any]) -> Decisions:
        edited = getattr(self.recognizer_.model, "renaming", None)
        if edited or len(self.recognizer_.classes) > len(self.classes_):
            raise CognizanceError(
                "The estimator does not know the classes added to recognizer_, or edited there. "
                "Call recognizer_.decide(**evidence(X)), or fit again with the new labels."
            )
        return self._calibrated().decide(**data)

    def _calibrated(self) -> Recognizer:
        if not isinstance(self.recognizer_.model, Calibrated):
            raise NotFittedError(
                "A frozen estimator may have been trained on the rows given to fit, so they cannot "
                "set the cut-off. Call calibrate(X, y) on known rows that it never saw."
            )
        return self.recognizer_


def _labels(y: Any) -> Array:
    if y is None:
        raise CognizanceError(
            "OpenSetClassifier requires y to be passed, but the target y is None."
        )
    labels: Array = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _require_two_classes(y: Array, weights: Any) -> None:
    per_row = np.shape(weights) == y.shape
    if per_row and len(np.unique(y[np.asarray(weights) > 0])) < min(len(np.unique(y)), 2):
        raise CognizanceError("sample_weight is zero on all rows of all but one class.")


def _is_frozen(estimator: Any) -> bool:
    """Whether a classifier in it was trained elsewhere, on rows that we cannot tell."""
    parts = [estimator, *estimator.get_params().values()]
    return any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in parts)


def _type_for(classes: Array, unknown: Any) -> Any:
    """A type that holds every class and the unknown label as they are."""
    extra = np.asarray(unknown)
    kinds = {classes.dtype.kind, extra.dtype.kind}
    if kinds <= set("biu"):
        return np.int64 if classes.dtype == np.uint64 else np.result_type(classes, extra)
    return np.result_type(classes, extra) if kinds <= set("iuf") or kinds == {"U"} else object
