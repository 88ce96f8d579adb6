"""Training a scikit-learn estimator for its recognizer."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from cognizance.arrays import Index
from cognizance.data import Dataset
from cognizance.data.labels import class_names
from cognizance.errors import CognizanceError
from cognizance.estimators.evidence import Evidence
from cognizance.recognizer import parsing
from cognizance.recognizer.training import Trained, Trainer
from cognizance.scorers import Auto
from cognizance.scorers.tables import TableAuto
from cognizance.tabular.space import COPY_DISTANCE


@dataclass(frozen=True)
class EstimatorTrainer(Trainer[Evidence]):
    """The arguments of `OpenSetClassifier.fit`.

    `settings.recipe` is `None` for the default scorer, which gets `few_rows`.
    """

    estimator: Any
    X: Any
    params: dict[str, Any]
    few_rows: bool = False
    _settled: dict[str, Any] = field(default_factory=dict)

    def train(self, chosen: Index) -> tuple[Trained[Evidence], Dataset]:
        X, y = _some(self.X, chosen, len(self.y)), self.y[chosen]
        params = {name: _some(value, chosen, len(self.y)) for name, value in self.params.items()}
        estimator = clone(self.estimator).fit(X, y, **params)
        if not hasattr(estimator, "classes_"):
            raise CognizanceError(
                f"{type(estimator).__name__} has no classes_ after fit. Pass a classifier, or a "
                "pipeline that ends in one."
            )
        evidence = Evidence(estimator)
        if not self._settled:  # once, so that every fold measures in the same columns
            own_scorer = self.settings.recipe is not None
            self._settled["schema"] = None if own_scorer else evidence.table_schema(self.X)
        data = evidence.first(X, np.unique(y, return_inverse=True)[1], self._settled["schema"])
        # The parts for few rows do not whiten, so a new category would hardly stand out.
        few_rows = self.few_rows and not evidence.has_categories
        default = Auto(confidence=evidence.needs_confidence, few_rows=few_rows)
        settings = replace(
            self.settings,
            recipe=self.settings.recipe or (TableAuto() if evidence.space else default),
            named_classes=class_names(estimator.classes_),
            own_classes=True,
        )
        model, rows = parsing.training_rows(settings, data, y, evidence.head(data), chosen)
        return Trained(evidence, model), rows

    def read(self, classifier: Evidence, chosen: Index) -> dict[str, Any]:
        return classifier(_some(self.X, chosen, len(self.y)))

    def has_fixed_features(self, classifier: Evidence) -> bool:
        return classifier.fixed_features

    def copy_distance(self, classifier: Evidence) -> float | None:
        return COPY_DISTANCE if classifier.space else None


def _some(values: Any, chosen: Index, n_rows: int) -> Any:
    """The chosen rows, of anything that has one entry for each of `n_rows`."""
    is_list = isinstance(values, list | tuple)
    length = (len(values),) if is_list else getattr(values, "shape", ())[:1]
    if length != (n_rows,) or np.array_equal(chosen, np.arange(n_rows)):
        return values
    return _safe_indexing(values, chosen)
