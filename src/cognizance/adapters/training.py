"""Training a scikit-learn estimator and its recognizer, on all rows and on each fold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from cognizance.adapters.evidence import Evidence
from cognizance.arrays import Array, Index, Mask
from cognizance.data import Dataset
from cognizance.data.labels import class_names
from cognizance.data.splits import Splits, content_order
from cognizance.errors import CognizanceError
from cognizance.recognizer import parsing
from cognizance.recognizer.cross_validation import Refitter
from cognizance.recognizer.fit import fit, fit_known
from cognizance.recognizer.fit_calibrate import AMPLE, cross_validated, held_out, rows_to_hold_out
from cognizance.recognizer.model import Fitted, Settings
from cognizance.scorers import Auto


class Trained(NamedTuple):
    """A fitted estimator, how to read it, and the model of its recognizer."""

    estimator: Any
    evidence: Evidence
    model: Fitted


@dataclass(frozen=True)
class Trainer:
    """The arguments of `OpenSetClassifier.fit`.

    `settings.recipe` is `None` for the default scorer, which gets `few_rows`.
    """

    estimator: Any
    settings: Settings
    X: Any
    y: Array
    groups: Any
    params: dict[str, Any]
    few_rows: bool = False

    def without_cutoff(self) -> Trained:
        """For an estimator that was trained elsewhere, perhaps on these rows."""
        trained, rows = self._train(np.arange(len(self.y)))
        return trained._replace(model=fit(trained.model, rows))

    def with_cutoff(self, share: float | None) -> Trained:
        """Cross-validate, or hold rows out if they are ample or a `share` is asked for."""
        everything = np.arange(len(self.y))
        # Copies are judged by the estimator's features, so many rows are previewed on a sample.
        sample = Dataset({"y": self.y}, y=np.unique(self.y, return_inverse=True)[1]).sample(AMPLE)
        trained, training, hopeless = self._train_and_read(sample)
        if (held := rows_to_hold_out(training, self.settings.promise, share)) is not None:
            ids = _ids(training)
            allowed = np.sort(ids[Splits.of(training).unseen_by(held)])
            trained, training, hopeless = self._train_and_read(allowed)
            model = fit_known(trained.model, training.take(np.isin(_ids(training), allowed)))
            held = np.isin(_ids(training), ids[held])
            hopeless = hopeless.take(~np.isin(_ids(hopeless), allowed))
            return trained._replace(model=held_out(model, training, held, hopeless))
        if len(sample) < len(everything):
            trained, training, hopeless = self._train_and_read(everything)

        def refit(scorer: Any, allowed: Mask, scored: Mask) -> tuple[Fitted, Dataset] | None:
            chosen = np.sort(_ids(training)[allowed])
            if len(np.unique(self.y[chosen])) < min(training.n_classes, 2):
                return None
            try:
                other, rows = self._train(chosen)
            except ValueError as error:
                raise CognizanceError(
                    f"The estimator cannot be fitted on a fold of {len(chosen):,} rows, which "
                    f"cross-validating the cut-off takes. Add rows. It says: {error}"
                ) from error
            model = fit(replace(other.model, recipe=scorer), rows)
            data = other.evidence(_some(self.X, _ids(training)[scored], len(self.y)))
            return model, parsing.rows_for(model, data)

        model = fit_known(trained.model, training)
        refitter = Refitter(refit, trained.evidence.fixed_features)
        return trained._replace(model=cross_validated(model, training, hopeless, refitter))

    def _train(self, chosen: Index) -> tuple[Trained, Dataset]:
        """The estimator fitted on these rows, a model that has yet to be, and the rows for it."""
        X, y = _some(self.X, chosen, len(self.y)), self.y[chosen]
        params = {name: _some(value, chosen, len(self.y)) for name, value in self.params.items()}
        estimator = clone(self.estimator).fit(X, y, **params)
        if not hasattr(estimator, "classes_"):
            raise CognizanceError(
                f"{type(estimator).__name__} has no classes_ after fit. Pass a classifier, or a "
                "pipeline that ends in one."
            )
        evidence = Evidence(estimator)
        data = evidence.first(X)
        # The parts for few rows do not whiten, so a new category would hardly stand out.
        few_rows = self.few_rows and not evidence.has_categories
        settings = replace(
            self.settings,
            recipe=self.settings.recipe
            or Auto(confidence=evidence.needs_confidence, few_rows=few_rows),
            named_classes=class_names(estimator.classes_),
            own_classes=True,
        )
        model, rows = parsing.training_rows(settings, data, y, evidence.head(data), chosen)
        return Trained(estimator, evidence, model), rows

    def _train_and_read(self, chosen: Index) -> tuple[Trained, Dataset, Dataset]:
        """Train on some rows, and read all: those that can be scored, and those that cannot."""
        trained, rows = self._train(chosen)
        if len(chosen) < len(self.y):
            model = replace(trained.model, head=rows.head)
            rows = parsing.rows_for(model, trained.evidence(self.X), self.y, np.arange(len(self.y)))
        rows.check()
        rows = parsing.with_groups(rows, self.groups)
        order = content_order(rows)
        model = replace(trained.model, accounts={"fit": rows.account(always_unknown=~rows.scored)})
        return trained._replace(model=model), rows[order[rows.scored[order]]], rows[~rows.scored]


def _ids(rows: Dataset) -> Index:
    assert rows.ids is not None
    return rows.ids


def _some(values: Any, chosen: Index, n_rows: int) -> Any:
    """The chosen rows, of anything that has one entry for each of `n_rows`."""
    is_list = isinstance(values, list | tuple)
    length = (len(values),) if is_list else getattr(values, "shape", ())[:1]
    if length != (n_rows,) or np.array_equal(chosen, np.arange(n_rows)):
        return values
    return _safe_indexing(values, chosen)
