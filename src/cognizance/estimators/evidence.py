"""The best evidence that a fitted scikit-learn estimator offers about a row."""

from collections.abc import Sized
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.errors import CognizanceError
from cognizance.estimators.features import Features
from cognizance.estimators.inputs import InputForm, distance_schema, is_frame, read_columns
from cognizance.tabular.schema import Schema
from cognizance.tabular.space import TableSpace

_FEWEST_WORDS = 100
_PROBES = 128
_METHODS = "predict_joint_log_proba", "decision_function", "predict_proba"
_ACTIVATIONS = {
    "identity": lambda values: values,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


class Evidence:
    """Reads embeddings and logits off an estimator. `first` chooses how, on the training rows.

    Attributes:
        space: For a frame of numbers and categories, what embeds its raw columns.
        form: How the estimator takes a table, once `remember` has been called.
        sample: Likewise, a few of its rows, if they are a table or texts.
    """

    space: TableSpace | None = None
    form: InputForm | None = None
    sample: Any = None

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self._steps, self._last, self._plain = _opened(estimator)
        self._is_network = isinstance(self._last, MLPClassifier)
        self._features: Features | None = None
        self._method: str | None = None
        self._is_bag = False
        self.reads_text = any(map(_reads_text, self._steps))

    def table_schema(self, X: Any) -> Schema | None:
        """The raw columns in which to measure distances, if X is a table that suits that."""
        if not is_frame(X) or self.reads_text or self._is_network:
            return None
        return distance_schema(self._columns(X))

    def first(self, X: Any, y: Index, schema: Schema | None) -> dict[str, Any]:
        if schema is not None:
            self.space = TableSpace.of(schema, schema.typed(X)[0], y)
            self._method = self._best_method()
            return self(X)
        inputs, wordless = self._transformed(X)
        # A vectorizer may have run beforehand. Its output is sparse and wide, and has no empty row.
        is_wide = sparse.issparse(inputs) and inputs.shape[1] >= _FEWEST_WORDS
        self._is_bag = is_wide and not _empty(inputs).any()
        self._features, self._method = Features.of(inputs), self._best_method()
        if self._features is None and self._method is None:
            raise CognizanceError(
                f"{type(self._last).__name__} takes no numbers and gives no scores, so there is "
                "nothing to judge a row by. Make the features a step of a Pipeline."
            )
        return self._data(X, inputs, wordless)

    def remember(self, X: Any) -> None:
        """Keep what saving needs to know of the training rows."""
        if sparse.issparse(X) or not isinstance(X, Sized):
            return
        sample = _safe_indexing(X, np.unique(np.linspace(0, len(X) - 1, _PROBES).astype(int)))
        if is_frame(X):
            self.form = InputForm.of(X, self._columns(X), with_values=self.space is not None)
        elif np.asarray(sample, object).ndim == 2:
            self.form = InputForm.of(sample, self._columns(sample), with_values=False)
        if self.form or all(isinstance(text, str) for text in sample):
            self.sample = sample

    def state(self) -> dict[str, Any]:
        """All but the space, for `restored`, in types that skops stores."""
        features = self._features and dict(vars(self._features))
        kept = {"estimator": self.estimator, "method": self._method, "is_bag": self._is_bag}
        return kept | {"features": features}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        evidence = cls(state["estimator"])
        if state["method"] not in _METHODS:
            raise CognizanceError("The estimator is read in no known way. Save it again.")
        evidence._method, evidence._is_bag = state["method"], state["is_bag"]
        evidence._features = state["features"] and Features(**state["features"])
        return evidence

    def require_scores(self) -> None:
        """Refuse an estimator whose class cannot be read off its scores, as a saved one's is."""
        moved = isinstance(self._last, FixedThresholdClassifier | TunedThresholdClassifierCV)
        if moved or self._method is None:
            raise CognizanceError(
                f"Cannot save {type(self._last).__name__}: a saved model answers with the class of "
                "the highest score, and this one does not. Use a classifier that does."
            )

    def decisive(self, X: Any) -> dict[str, Any]:
        """As a call, but an SVM's own class has the top score where its votes are tied."""
        if not isinstance(self._last, SVC | NuSVC):
            return self(X)
        data, own = self.with_prediction(X)
        scores = data.get("logits", data.get("probabilities"))
        if scores is not None and scores.ndim == 2:
            rows, top = np.arange(len(own)), scores.argmax(1)
            chosen = np.searchsorted(self.estimator.classes_, own)
            scores[rows, top], scores[rows, chosen] = scores[rows, chosen], scores[rows, top]
        return data

    def __call__(self, X: Any) -> dict[str, Any]:
        """X as the keyword arguments that a recognizer takes."""
        return self._data(X, *self._transformed(X))

    def with_prediction(self, X: Any) -> tuple[dict[str, Any], Array]:
        """Those, and the estimator's own prediction, which need not be the argmax of its scores."""
        inputs, wordless = self._transformed(X)
        own = self._last.predict(inputs) if self._plain else self.estimator.predict(X)
        return self._data(X, inputs, wordless), np.ravel(own)

    def head(self, data: dict[str, Any]) -> tuple[Matrix, Vector] | None:
        """The linear layer from these rows' embeddings to their logits, if there is one."""
        last = self._last
        if self._is_network:
            weight = last.coefs_[-1].T
            unused = data["embeddings"].shape[1] - weight.shape[1]
            return np.pad(weight, ((0, 0), (0, unused))), last.intercepts_[-1]
        is_linear = type(last).__module__.startswith("sklearn.linear_model")
        if not (is_linear and self._features and self._features.unchanged):
            return None
        weight = np.atleast_2d(last.coef_.toarray() if sparse.issparse(last.coef_) else last.coef_)
        return weight, np.broadcast_to(last.intercept_, len(weight))

    @property
    def has_categories(self) -> bool:
        return self._features is not None and self._features.categories is not None

    @property
    def fixed_features(self) -> bool:
        """Whether the embeddings are the user's own numbers, which no training has shaped."""
        unchanged = self._features is not None and self._features.unchanged
        return unchanged and not (self._steps or self._is_network)

    @property
    def needs_confidence(self) -> bool:
        """Whether the features leave out what the classifier knows, as `Auto` describes."""
        features = self._features
        if features is None or self._method is None:
            return False
        by_vote = self._method == "predict_proba" and not self._is_network
        return features.sketch is not None or by_vote

    def _transformed(self, X: Any) -> tuple[Any, Mask | None]:
        wordless = None
        for step in self._steps:
            X = step.transform(X)
            if _reads_text(step):
                wordless = _empty(X)
        return X, wordless

    def _columns(self, X: Any) -> dict[str, Any]:
        return read_columns(X, self._steps[0] if self._steps else None)

    def typed(self, X: Any) -> Any:
        """The columns of X that `space` reads. An array has those of the training frame."""
        assert self.space is not None
        if not is_frame(X):
            X = dict(zip(self.estimator.feature_names_in_, np.asarray(X).T, strict=True))
        return self.space.schema.typed(X)[0]

    def _data(self, X: Any, inputs: Any, wordless: Mask | None) -> dict[str, Any]:
        data: dict[str, Matrix] = {}
        if self._is_network:
            data["embeddings"] = hidden = _hidden(self._last, inputs)
            data["logits"] = hidden @ self._last.coefs_[-1] + self._last.intercepts_[-1]
        elif self._method == "predict_proba":
            data["probabilities"] = self._last.predict_proba(inputs)
        elif self._method is not None:
            # A row outside every class's support is unknown, not invalid.
            logits = np.asarray(getattr(self._last, self._method)(inputs))
            data["logits"] = np.where(logits == -np.inf, -1e6, logits)
        if self.space is not None:
            data["embeddings"] = self.space(self.typed(X))
        elif self._features is not None:
            # They stay beside a hidden layer too: a narrow one forgets most of what is new.
            own = self._features(inputs)
            data["embeddings"] = np.hstack([hidden, own]) if self._is_network else own
        if wordless is not None or self._is_bag:
            data["always_unknown"] = _empty(inputs) if wordless is None else wordless
        return data

    def _best_method(self) -> str | None:
        last, n_classes = self._last, len(self.estimator.classes_)
        methods = list(_METHODS)
        if isinstance(last, MultinomialNB | ComplementNB):
            methods.pop(0)  # their joint probability measures little but a text's length
        if self.space is not None and hasattr(last, "predict_proba"):
            return "predict_proba"  # beside the distance in a table, only the confidence counts
        if type(last).__module__.startswith("sklearn.ensemble") and hasattr(last, "predict_proba"):
            return "predict_proba"  # a sum of leaves does not fall off with distance, as logits do
        if getattr(last, "decision_function_shape", None) == "ovo" and n_classes > 2:
            methods.remove("decision_function")  # one column per pair of classes
        return next((method for method in methods if hasattr(last, method)), None)


def _opened(estimator: Any) -> tuple[list[Any], Any, bool]:
    """The transformers, the last step, and whether running those is all that `predict` does."""
    if isinstance(estimator, FrozenEstimator):
        return _opened(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return *_opened(estimator.best_estimator_)[:2], False
    if not isinstance(estimator, Pipeline):
        return [], estimator, True
    *before, last = (step for _, step in estimator.steps)
    steps, last, plain = _opened(last)
    before = [part for step in before for part in _flattened(step)]
    return before + steps, last, plain and type(estimator) is Pipeline


def _flattened(step: Any) -> list[Any]:
    if isinstance(step, FrozenEstimator):
        return _flattened(step.estimator)
    if isinstance(step, Pipeline):
        return [part for _, inner in step.steps for part in _flattened(inner)]
    # "passthrough" does nothing, and a sampler acts in training only.
    return [step] if hasattr(step, "transform") else []


def _reads_text(step: Any) -> bool:
    parts = step.get_params().values() if hasattr(step, "get_params") else ()
    return any(isinstance(part, CountVectorizer | HashingVectorizer) for part in (step, *parts))


def _empty(X: Any) -> Mask:
    return np.ravel(np.asarray(((X if sparse.issparse(X) else np.asarray(X)) != 0).sum(1) == 0))


def _hidden(network: Any, X: Any) -> Matrix:
    values = validate_data(network, X, accept_sparse=["csr", "csc"], reset=False)
    for weight, bias in zip(network.coefs_[:-1], network.intercepts_[:-1], strict=True):
        values = _ACTIVATIONS[network.activation](values @ weight + bias)
    return np.asarray(values)
