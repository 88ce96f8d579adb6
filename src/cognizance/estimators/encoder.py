"""The stored record that runs a user's own pipeline on raw columns or texts."""

import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cognizance.arrays import Array, Index
from cognizance.data import Dataset
from cognizance.data.dataset import Problems, RawInput
from cognizance.encoders.raw import items_of
from cognizance.errors import CognizanceError
from cognizance.estimators import storage
from cognizance.estimators.inputs import InputForm, is_frame
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.tabular.cells import columns_of
from cognizance.tabular.encoder import TableEncoder

if TYPE_CHECKING:
    from cognizance.estimators.evidence import Evidence

_SAME = 1e-4
"""Other hardware moves an output by less than this share of the largest."""
_LONGEST_CAUSE = 200


@stored("pipeline_encoder")
@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineEncoder(TableEncoder):
    """A fitted estimator, and how to hand it rows.

    Attributes:
        packed: The estimator and what reads it, as `storage` keeps them.
        form: How it takes a table; `None` if it takes texts.
        probes: Some training rows, as texts or as columns.
        expected: What the estimator gave for those before it was saved.
        versions: The libraries that it was saved with.
    """

    packed: Array
    form: InputForm | None
    probes: Any
    expected: dict[str, Array]
    versions: str

    @classmethod
    def of(cls, evidence: "Evidence") -> Self:
        """The record, or a refusal unless it gives from its bytes what the estimator gives."""
        evidence.require_scores()
        form, sample = evidence.form, evidence.sample
        if form is None and sample is None:
            raise CognizanceError(
                "Cannot save an estimator that takes neither a table nor texts. Make the step that "
                "builds its input a part of the pipeline, or save recognizer_."
            )
        schema = form.schema() if form else None
        if schema is None:
            probes = {"text": np.array(list(sample), object)}
        else:
            typed = schema.typed(sample if is_frame(sample) else columns_of(np.asarray(sample)))[0]
            probes = {name: typed[name].to_numpy() for name in schema.types}
        record = cls(
            kind="table" if form else "texts",
            schema=schema,
            space=evidence.space,
            packed=np.frombuffer(storage.dumps(evidence.state()), np.uint8),
            form=form,
            probes=probes,
            expected=evidence.decisive(sample),
            versions=_versions(evidence.estimator),
        )
        if (cause := record._difference()) is not None:
            raise CognizanceError(
                f"Cannot save the estimator: on its own training rows, the stored copy {cause}. "
                "Give its columns plain types, such as float and str, and fit it again."
            )
        return record

    def check(self) -> None:
        """Refuse an estimator that no longer answers as it did."""
        if (cause := self._difference()) is not None:
            raise CognizanceError(
                f"On its stored rows the estimator {cause}, so the limit would not hold. It was "
                f"saved with {self.versions}, and here is {_versions(self._evidence.estimator)}. "
                "Install those versions, or fit it again."
            )

    def read(self, values: Any) -> Dataset:
        if self.schema is None:
            items = items_of("texts", values)
            problems = {row: "the text is empty" for row, text in enumerate(items) if text is None}
        else:
            items, problems = self.schema.typed(values)
        raw = RawInput(items, self)
        arrays = {
            name: np.zeros((len(items), *like.shape[1:]), like.dtype)
            for name, like in self.expected.items()
        }
        self._fill(arrays, raw, np.setdiff1d(np.arange(len(items)), list(problems)), problems)
        unknown = arrays.pop("always_unknown", None)
        rows = Dataset(arrays, always_unknown=unknown, problems=problems, raw=raw)
        if "probabilities" in arrays:
            arrays["logits"] = arrays.pop("probabilities")
            return replace(rows, kind="probabilities")
        return rows

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"class_source": f"your estimator ({self.versions})"}

    def _fill(
        self, arrays: dict[str, Array], raw: RawInput, rows: Index, problems: Problems
    ) -> None:
        """Run the estimator on these rows. If it refuses some, find those by halving."""
        if not len(rows):
            return
        try:
            found = self._outputs(raw.take(rows).items)
        except ValueError as error:
            if len(rows) == 1:
                cause = str(error).partition("\n")[0][:_LONGEST_CAUSE].rstrip(". ")
                problems[int(rows[0])] = f"the estimator refuses it: {cause}"
            for half in np.array_split(rows, 2) if len(rows) > 1 else ():
                self._fill(arrays, raw, half, problems)
            return
        for name, values in found.items():
            arrays[name][rows] = values

    def _outputs(self, items: Any) -> dict[str, Array]:
        found = self._evidence.decisive(items if self.form is None else self.form.rebuilt(items))
        if self.space is not None:
            # Not from the rebuilt frame, in which a new category may have become a gap.
            found["embeddings"] = self.space(self.space.schema.typed(items)[0])
        return found

    def _difference(self) -> str | None:
        schema = self.schema
        items = schema.typed(self.probes)[0] if schema else self.probes["text"].tolist()
        try:
            found = self._outputs(items)
        except CognizanceError:
            raise
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            return f"fails ({str(error)[:_LONGEST_CAUSE]})"

        def same(now: Array, then: Array) -> bool:
            margin = _SAME * np.abs(then.astype(float)).max(0)
            return now.shape == then.shape and bool(
                np.all(np.abs(now - then.astype(float)) <= margin + 1e-9)
            )

        agree = found.keys() == self.expected.keys() and all(
            same(found[name], then) for name, then in self.expected.items()
        )
        return None if agree else "gives other answers"

    @lazy
    def _evidence(self) -> "Evidence":
        from cognizance.estimators.evidence import Evidence

        return Evidence.restored(storage.loads(self.packed.tobytes()))


def _versions(estimator: Any) -> str:
    used = {type(part).__module__.partition(".")[0] for part in storage.parts_of(estimator)}
    names = [name for name in ("sklearn", "lightgbm", "xgboost") if name in used]
    return ", ".join(f"{name} {sys.modules[name].__version__}" for name in names)
