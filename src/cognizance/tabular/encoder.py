"""The stored record that turns a table's raw columns into embeddings and class probabilities."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix
from cognizance.data import Dataset
from cognizance.data.dataset import RawInput
from cognizance.encoders import Encoder
from cognizance.encoders.raw import Kind
from cognizance.errors import CognizanceError
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.tabular.forest import Forest, grow
from cognizance.tabular.reasons import Explainer, shown_cells
from cognizance.tabular.schema import Schema
from cognizance.tabular.space import TableSpace
from cognizance.tabular.survey import ColumnChoice

_NOISE_HELPS = 0.03
"""If a forest is this much more accurate with the noise, those columns matter jointly."""


@dataclass(frozen=True, eq=False)
class TableEncoder(Encoder):
    """What all models of raw tables share. The raw items of its rows are a typed Arrow table."""

    sources: dict[str, Any] = field(default_factory=dict)
    kind: Kind | None = "table"
    schema: Schema | None = None
    space: TableSpace | None = None

    def encode(self, kind: Kind, values: Any) -> Dataset:
        if kind != self.kind:
            raise CognizanceError(f"This recognizer takes {self.kind}=, not {kind}=.")
        if not isinstance(values, Dataset):
            return self.read(values)
        if values.raw is None or values.raw.encoder is not self:
            raise CognizanceError("Another model encoded these rows. Pass the originals.")
        return values

    def read(self, values: Any) -> Dataset:
        raise NotImplementedError

    def with_rounding_noise(self, rows: Dataset) -> Dataset:
        return rows

    def reasons(self, items: Any, chosen: Mask) -> dict[str, Array]:
        if self.space is None:
            return {}
        column, reason = np.full((2, len(chosen)), None)
        table = self.space.schema.typed(items.filter(chosen))[0]
        column[chosen], reason[chosen] = self._explainer(table)
        return {"column": column, "reason": reason}

    def summary(self, items: Any, row: int) -> str:
        return ", ".join(map(" ".join, shown_cells(items, row)))

    def describe(self) -> dict[str, Any]:
        noise = [] if self.space is None else np.array(self.space.names)[self.space.noise].tolist()
        return {"table_columns": self.schema and dict(self.schema.types), "noise_columns": noise}

    @lazy
    def _explainer(self) -> Explainer:
        assert self.space is not None
        return Explainer(self.space)


@stored("forest_encoder")
@dataclass(frozen=True, eq=False)
class ForestEncoder(TableEncoder):
    """A space and a random forest, both learnt from the user's table. One class needs no forest."""

    choice: ColumnChoice = field(default_factory=ColumnChoice)
    forest: Forest | None = None

    def trained(self, table: Any, y: Index, n_classes: int) -> Self:
        """This encoder, whose schema is settled, after learning from some typed known rows."""
        assert self.schema is not None
        space = TableSpace.of(self.schema, table, y)
        if n_classes < 2:
            return replace(self, space=space, forest=None)
        rows, columns, doubtful = space(table), space.informative, bool(space.noise.any())
        forest = _grown(rows[:, columns], y, doubtful)
        if doubtful and forest.oob_score_ < 1 - _NOISE_HELPS:
            whole = space.without_noise()
            rival = _grown(whole(table), y, True)
            if rival.oob_score_ > forest.oob_score_ + _NOISE_HELPS + 1 / np.sqrt(len(y)):
                space, forest, columns = whole, rival, whole.informative
        arrays = Forest.of(forest, columns, rows.shape[1], n_classes)
        return replace(self, space=space, forest=arrays)

    def read(self, values: Any) -> Dataset:
        if self.schema is None or self.space is None:
            raise CognizanceError("Call fit_calibrate or fit on a table of training rows first.")
        table, problems = self.schema.typed(values)
        arrays = {"embeddings": self.space(table)}
        if self.forest is not None:
            arrays["logits"] = self.forest(arrays["embeddings"])
        return Dataset(arrays, kind="probabilities", problems=problems, raw=RawInput(table, self))

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"class_source": "trained forest"} if self.forest else {})


def _grown(rows: Matrix, y: Index, scored: bool) -> Any:
    order = np.lexsort((*rows.T, y))  # so that the order of the user's rows does not matter
    return grow(rows[order], y[order], scored=scored)
