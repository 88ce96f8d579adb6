"""Training a classifier and its recognizer together, on all rows and on each fold."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from cognizance.arrays import Array, Index, Mask
from cognizance.data import Dataset
from cognizance.data.splits import Splits, content_order
from cognizance.errors import CognizanceError
from cognizance.recognizer import parsing
from cognizance.recognizer.cross_validation import Refitter
from cognizance.recognizer.fit import accounted, fit, fit_known
from cognizance.recognizer.fit_calibrate import AMPLE, cross_validated, held_out, rows_to_hold_out
from cognizance.recognizer.model import Fitted, Settings

C = TypeVar("C")


class Trained(NamedTuple, Generic[C]):
    """A fitted classifier with whatever prepares its rows, and the model of its recognizer."""

    classifier: C
    model: Fitted


@dataclass(frozen=True)
class Trainer(ABC, Generic[C]):
    """Known rows with the labels `y`. A subclass holds the rows, and trains on any of them."""

    settings: Settings
    y: Array
    groups: Any

    @abstractmethod
    def train(self, chosen: Index) -> tuple[Trained[C], Dataset]:
        """A classifier fitted on these rows, a model that has yet to be, and the rows for it.

        The rows have their positions as ids.
        """

    @abstractmethod
    def read(self, classifier: C, chosen: Index) -> dict[str, Any]:
        """These rows, as the keyword arguments that the classifier's recognizer takes."""

    def has_fixed_features(self, classifier: C) -> bool:
        """Whether a row's embedding is the same whichever rows were trained on."""
        return False

    def copy_distance(self, classifier: C) -> float | None:
        """How far apart near copies can be, if the embeddings have units in which that is known."""
        return None

    def without_cutoff(self) -> Trained[C]:
        """Train on all rows, and leave the cut-off to other ones."""
        trained, rows = self.train(np.arange(len(self.y)))
        model = replace(trained.model, copy_distance=self.copy_distance(trained.classifier))
        return trained._replace(model=fit(model, rows))

    def with_cutoff(self, share: float | None = None) -> Trained[C]:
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
                other, rows = self.train(chosen)
            except ValueError as error:
                raise CognizanceError(
                    f"The estimator cannot be fitted on a fold of {len(chosen):,} rows, which "
                    f"cross-validating the cut-off takes. Add rows. It says: {error}"
                ) from error
            model = fit(replace(other.model, recipe=scorer), rows)
            data = self.read(other.classifier, _ids(training)[scored])
            return model, parsing.rows_for(model, data)

        model = fit_known(trained.model, training)
        refitter = Refitter(refit, self.has_fixed_features(trained.classifier))
        return trained._replace(model=cross_validated(model, training, hopeless, refitter))

    def _train_and_read(self, chosen: Index) -> tuple[Trained[C], Dataset, Dataset]:
        """Train on some rows, and read all: those that can be scored, and those that cannot."""
        trained, rows = self.train(chosen)
        if len(chosen) < len(self.y):
            model, everything = replace(trained.model, head=rows.head), np.arange(len(self.y))
            data = self.read(trained.classifier, everything)
            rows = parsing.rows_for(model, data, self.y, everything)
        rows.check()
        rows = parsing.with_groups(replace(rows, raw=None), self.groups)
        order = content_order(rows)
        model = accounted(trained.model, rows)
        training = rows[order[rows.scored[order]]]
        model = replace(model, copy_distance=self.copy_distance(trained.classifier))
        Splits.of(training, model.copy_distance)
        return trained._replace(model=model), training, rows[~rows.scored]


def _ids(rows: Dataset) -> Index:
    assert rows.ids is not None
    return rows.ids
