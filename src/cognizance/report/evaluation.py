"""`evaluate`, and the result that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from cognizance.api import Recognizer
from cognizance.errors import CognizanceError
from cognizance.evaluation.assessment import Assessment
from cognizance.files import PathLike, atomic
from cognizance.recognizer.parsing import Data, rows_for
from cognizance.report.evaluation_text import summary


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Evaluation(Assessment):
    """How a recognizer did on test rows. Print it for a summary."""

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from cognizance.report.evaluation_page import render

        return render(self)

    def write_html(self, path: PathLike) -> None:
        """Write the report. It shows the ids, texts or images of the worst mistakes."""
        with atomic(path) as scratch:
            scratch.write_text(self.to_html(), encoding="utf-8")

    def __repr__(self) -> str:
        return summary(self)


def evaluate(
    recognizer: Recognizer,
    *,
    labels: Any = None,
    ids: Any = None,
    compare: bool = False,
    train: Mapping[str, Any] | None = None,
    keep_invalid: bool = False,
    **data: Unpack[Data],
) -> Evaluation:
    """Judge a calibrated recognizer's verdicts on rows that it has not seen.

    Args:
        recognizer: The recognizer to judge.
        labels: Each row's class. `None`, or any label that is no class, marks an unknown row.
        ids: Name the rows among the worst mistakes.
        compare: Also rank every scorer that applies, and each of the recognizer's inner `layers`.
            The recognizer is not changed.
        train: Compare with scorers fitted on these rows, as in `{"embeddings": x, "labels": y}`,
            instead of on the sample of training rows that the model holds.
        keep_invalid: Leave out and count invalid rows (with NaN, say), instead of refusing.
        **data: The rows, as for `decide`.

    Example:
        >>> from cognizance import evaluate
        >>> result = evaluate(recognizer, embeddings=traffic, labels=[*labels[800:], *[7] * 179])
        >>> result.unknown_rows, result.unknowns_missed < 0.3
        (179, True)
    """
    if not isinstance(recognizer, Recognizer):
        raise CognizanceError(
            f"evaluate takes a Recognizer; got {type(recognizer).__name__}. Open a file with load."
        )
    if not isinstance(train, Mapping | None):
        raise CognizanceError('train must be a mapping, as in {"embeddings": x, "labels": y}.')
    model, training = recognizer.require_cutoff(), None
    if train is not None:
        rows: Any = {name: train[name] for name in train if name not in ("labels", "ids", "head")}
        training = rows_for(model, rows, train.get("labels"))
    return Evaluation.of(
        model,
        rows_for(model, data),
        labels,
        ids,
        keep_invalid=keep_invalid,
        compare=compare,
        train=training,
    )
