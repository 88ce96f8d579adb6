"""`fit` and `fit_calibrate` on a table of raw columns, which also train its encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cognizance.arrays import Index
from cognizance.data import Dataset
from cognizance.data.dataset import refuse
from cognizance.data.labels import Label, as_array, cells, classes_of, positions_of
from cognizance.errors import CognizanceError
from cognizance.recognizer import parsing
from cognizance.recognizer.fit import known_rows
from cognizance.recognizer.model import Fitted, Settings
from cognizance.recognizer.training import Trained, Trainer
from cognizance.scorers import Auto
from cognizance.scorers.tables import TableAuto
from cognizance.tabular.cells import columns_of
from cognizance.tabular.encoder import ForestEncoder
from cognizance.tabular.space import COPY_DISTANCE
from cognizance.tabular.survey import settle


def learns_table(model: Settings, data: Mapping[str, Any]) -> bool:
    """Whether these training rows are a table, and the model has no classifier of the user's."""
    passed = {name for name, value in data.items() if value is not None}
    return passed == {"table"} and isinstance(model.encoder, ForestEncoder | None)


def with_schema(model: Settings, table: Any, labels: Any) -> Settings:
    """New settings, in which the columns of this table and their types are settled."""
    choice = model.encoder.choice if isinstance(model.encoder, ForestEncoder) else None
    encoder = ForestEncoder() if choice is None else ForestEncoder(choice=choice)
    schema = settle(table, _classes(model, table, labels)[1], encoder.choice)
    return replace(Settings(**model.fields_of(Settings)), encoder=replace(encoder, schema=schema))


def fit_table(
    model: Settings, table: Any, labels: Any, ids: Any, groups: Any = None, *, calibrate: bool
) -> Fitted:
    """Train a forest and fit the scorer on the known rows, and set the cut-off if asked to."""
    if isinstance(table, Dataset) and table.raw:
        table = table.raw.items
    if model.sigmoid:
        raise CognizanceError("sigmoid describes a classifier of your own. Leave it out.")
    encoder = model.encoder
    if not (isinstance(encoder, ForestEncoder) and encoder.schema and encoder.space is None):
        model = with_schema(model, table, labels)
    assert isinstance(model.encoder, ForestEncoder)
    assert model.encoder.schema is not None
    classes, y = _classes(model, table, labels)
    table, problems = model.encoder.schema.typed(table)
    refuse(problems)
    rows = parsing.with_groups(Dataset({"y": y}, y=y), groups)
    known = np.flatnonzero(known_rows(rows))
    names = known if ids is None else as_array(cells(ids, "ids", len(y)))[known]

    recipe = TableAuto(model.recipe.most_rows) if isinstance(model.recipe, Auto) else model.recipe
    trainer = _TableTrainer(
        replace(model, recipe=recipe, named_classes=classes, own_classes=True),
        as_array(classes)[y[known]],
        None if rows.groups is None else rows.groups[known],
        table.take(known),
        y[known],
    )
    result = (trainer.with_cutoff() if calibrate else trainer.without_cutoff()).model
    assert result.examples is not None
    return replace(
        result,
        named_classes=model.named_classes,
        examples=replace(result.examples, ids=names[result.examples.ids]),
        accounts={"fit": rows.account(always_unknown=~rows.scored)},
    )


def _classes(model: Settings, table: Any, labels: Any) -> tuple[tuple[Label, ...], Index]:
    """The classes, and each row's position among them. Without labels there is one class."""
    n_rows = len(next(iter(columns_of(table).values()), ()))
    if not n_rows:
        raise CognizanceError("The table is empty. Pass some training rows.")
    if labels is None:
        if len(model.named_classes or ()) > 1:
            raise CognizanceError("Pass labels= to train a classifier.")
        return model.named_classes or (parsing.ON_TOPIC,), np.zeros(n_rows, np.intp)
    labels = cells(labels, "labels", n_rows)
    classes = model.named_classes or classes_of(labels, None, model.unknown_label)
    return classes, positions_of(labels, classes, model.unknown_label)


@dataclass(frozen=True)
class _TableTrainer(Trainer[ForestEncoder]):
    table: Any
    positions: Index
    """Each row's position among the classes."""

    def train(self, chosen: Index) -> tuple[Trained[ForestEncoder], Dataset]:
        untrained, table = self.settings.encoder, self.table.take(chosen)
        assert isinstance(untrained, ForestEncoder)
        n_classes = len(self.settings.named_classes or ())
        encoder = untrained.trained(table, self.positions[chosen], n_classes)
        settings = replace(self.settings, encoder=encoder)
        model, rows = parsing.training_rows(settings, {"table": table}, self.y[chosen], ids=chosen)
        return Trained(encoder, model), rows

    def read(self, classifier: ForestEncoder, chosen: Index) -> dict[str, Any]:
        return {"table": self.table.take(chosen)}

    def copy_distance(self, classifier: ForestEncoder) -> float:
        return COPY_DISTANCE
