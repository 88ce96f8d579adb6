"""The arrays that a recognizer takes. Its first call settles them, and later calls are matched."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cognizance.arrays import Array, Matrix
from cognizance.data.class_order import sort_order
from cognizance.data.columns import Columns, named_after, width_of
from cognizance.data.dataset import Dataset
from cognizance.data.head import Head
from cognizance.data.labels import Label, as_array, cells, classes_of, positions_of
from cognizance.data.layers import Widths
from cognizance.data.numbers import Numbers
from cognizance.data.score_kinds import SIGMOID_KINDS, ScoreKind, kind_of, settled_kind
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.lazy import lazy
from cognizance.modelfile import stored

SCORE_ARGUMENTS = ("logits", "probabilities")
"""The names under which a classifier's scores are passed."""

_ROWS_TO_WARN = 20
_ROWS_AGAINST_HEAD = 64


@stored("layout")
@dataclass(frozen=True)
class Layout:
    """The classes, and the columns of each array. `logits` is `None` when a head computes them."""

    classes: tuple[Label, ...]
    embeddings: Columns | None = None
    logits: Columns | None = None
    kind: ScoreKind = "raw"

    @classmethod
    def of(
        cls,
        given: Mapping[str, Numbers],
        named_classes: tuple[Label, ...] | None,
        labels: Sequence[Any] | None,
        head: Head | None = None,
        *,
        unknown_label: Label | None = None,
        sigmoid: bool = False,
    ) -> Self:
        """The layout of a first call, from its arrays by argument name."""
        argument, outputs = _score_argument(given), head.n_classes if head else None
        if argument:
            width = max(width_of(given[argument], argument), 2)
            if outputs not in (None, width):
                raise CognizanceError(
                    f"The head has {outputs} classes, but the logits have {width}."
                )
            outputs = width
        classes = named_classes or classes_of(labels, outputs, unknown_label)
        if outputs not in (None, len(classes)):
            raise CognizanceError(
                f"classes names {len(classes)}, but the classifier has {outputs}."
            )
        embeddings = (
            Columns.of(given["embeddings"], "embeddings") if "embeddings" in given else None
        )
        if head and embeddings and embeddings.shuffled:
            raise CognizanceError(
                "The embeddings' numbered columns are out of order, so it is unclear which order "
                "the head expects. Put them in that order, and pass them as a plain array."
            )
        layout = cls(classes, embeddings, None, "sigmoid-logits" if sigmoid else "raw")
        if argument:
            columns = Columns.of(given[argument], argument, classes)
            columns = replace(columns, shuffled=False) if named_classes else columns
            kind = settled_kind(columns.match(given[argument], argument), argument, sigmoid)
            layout = cls(classes, embeddings, columns, kind)
        elif sigmoid and not head:
            raise CognizanceError(
                "sigmoid describes a classifier of your own. Pass its scores or its head, or "
                "leave sigmoid out."
            )
        by_name = argument and named_after(given[argument].columns or (), classes)
        if named_classes or by_name or outputs is None or labels is None:
            return layout
        rows = layout.match(given, head)
        y = positions_of(cells(labels, "labels", len(rows)), classes, unknown_label)
        return replace(layout, classes=sort_order(replace(rows, y=y)))

    @property
    def sigmoid(self) -> bool:
        """Whether the classifier has one sigmoid for each class."""
        return self.kind in SIGMOID_KINDS.values()

    @property
    def layers(self) -> Widths:
        """The inner layers that the embeddings hold beside the last."""
        return self.embeddings.layers if self.embeddings else ()

    @lazy
    def class_array(self) -> Array:
        return as_array(self.classes)

    def match(self, given: Mapping[str, Numbers], head: Head | None) -> Dataset:
        """A call's arrays with these columns, in this order. Those not needed are dropped."""
        arrays, kind, argument = {}, self.kind, _score_argument(given)
        if self.embeddings:
            if "embeddings" not in given:
                raise CognizanceError(
                    "This recognizer was fitted on embeddings. Pass embeddings= too."
                )
            arrays["embeddings"] = self.embeddings.match(given["embeddings"], "embeddings")
        single = ("embeddings",) if self.embeddings and self.embeddings.single else ()
        if argument:
            arrays["logits"] = self._scores(given[argument], argument, arrays.get("embeddings"))
            if self.sigmoid:
                kind = SIGMOID_KINDS[argument]
            elif argument == "probabilities":
                kind = "probabilities"
        elif self.logits:
            raise CognizanceError(
                "This recognizer takes the class from your classifier. Pass logits= on every call."
            )
        if argument and not self.logits:
            _refuse_contradiction(
                Dataset({"logits": arrays.pop("logits")}, kind=kind), arrays, head
            )
            kind = self.kind
        elif self.logits and self.logits.single and kind not in ("probabilities", "sigmoids"):
            single = (*single, "logits")  # type: ignore[assignment]
        return Dataset(arrays, head, kind, single, self.classes)

    def _scores(self, given: Numbers, argument: str, embeddings: Matrix | None) -> Matrix:
        flat = given.values.shape[1:] in ((), (1,)) and len(self.classes) == 2
        columns = self.logits or Columns(1 if flat else len(self.classes))
        scores = columns.match(given, argument, self.classes)
        if embeddings is not None and len(scores) != len(embeddings):
            raise CognizanceError(
                f"There are {len(embeddings)} rows of embeddings but {len(scores)} of {argument}."
            )
        # A refusal would make a row's fate depend on its companions.
        doubtful = argument == "logits" and self.kind in ("raw", "log-probabilities")
        if doubtful and len(scores) >= _ROWS_TO_WARN and (found := kind_of(scores)) != self.kind:
            warnings.warn(
                f"These logits look like {found.replace('raw', 'raw logits')}, unlike the rows "
                "that the recognizer was made with, and are read as those were. Pass the same "
                "kind of values on every call.",
                CognizanceWarning,
                stacklevel=5,
            )
        return scores


def _score_argument(given: Mapping[str, Numbers]) -> str | None:
    found = [name for name in SCORE_ARGUMENTS if name in given]
    if len(found) > 1:
        raise CognizanceError(f"Pass {found[0]}= or {found[1]}=, not both.")
    return found[0] if found else None


def _refuse_contradiction(theirs: Dataset, arrays: dict[str, Array], head: Head | None) -> None:
    """Logits that are not needed must still be those of the recognizer's own head."""
    (given, faults), (own, problems) = (
        rows[:_ROWS_AGAINST_HEAD].map_keeping(lambda batch: [batch.posterior])
        for rows in (theirs, Dataset(arrays, head))
    )
    if not (faults or problems or np.allclose(given[0], own[0], atol=0.1)):
        raise CognizanceError(
            "This recognizer computes logits with its own head, and yours differ from them. "
            "Leave them out, or pass them to fit as well."
        )
