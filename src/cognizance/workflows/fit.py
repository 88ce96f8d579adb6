"""A calibrated recognizer from a file of training rows and a file of held-out rows."""

import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cognizance.api import Recognizer
from cognizance.data.columns import positions_by_name
from cognizance.data.labels import (
    MISSING_MARKS,
    Label,
    distinct_labels,
    listing,
    text_of,
)
from cognizance.data.numbers import Numbers
from cognizance.errors import CognizanceError, CognizanceWarning, OptionError
from cognizance.files import PathLike
from cognizance.tables import Chunk, ColumnOptions, blaming
from cognizance.tabular.encoder import ForestEncoder
from cognizance.workflows.raw_columns import settle_columns
from cognizance.workflows.rows import Account, encoded, read_table, stream

_SCORES = {"logits", "probabilities"}


def fit_tables(
    train: PathLike | None,
    calibration: PathLike | None,
    columns: ColumnOptions,
    head: PathLike | None = None,
    raw_table: bool = False,
    **settings: Any,
) -> tuple[Recognizer, list[Account]]:
    """Fit and calibrate, and account for the rows of each file. `settings` go to `Recognizer`."""
    if (first := train or calibration) is None:
        raise OptionError(
            "There are no rows.",
            "Give a table of training rows, or {calibration} with logits alone.",
            calibration=None,
        )
    recognizer = Recognizer(**settings)  # refuse bad settings before a long read
    layer = None if head is None else _read_head(Path(head))
    if raw_table := raw_table or isinstance(recognizer.model.encoder, ForestEncoder):
        settle_columns(recognizer, first, columns)
    recognizer.columns = _columns_in(first, recognizer, columns)
    table = read_table(first, recognizer, columns, encode=False)
    own = bool(layer or settings.get("classifier") or table.data.keys() & _SCORES)
    _require_enough(table, own, bool(train), bool(calibration), layer is not None)
    if not own and table.labels is None:
        _require_one_class(table, recognizer, bool(calibration))

    # Encoding takes long, so whatever can be refused without it is refused first.
    held_out = None
    remembered = recognizer.columns | table.binding.to_remember
    if not table.binding.raw:
        settings["classes"] = (
            settings.get("classes")
            or table.binding.classes
            or _classes(table, recognizer.model.unknown_label)
        )
        recognizer = Recognizer(**settings)
    recognizer.columns = remembered
    if table.binding.raw and train and calibration:
        held_out = read_table(calibration, recognizer, columns, encode=False)
    if table.binding.raw and table.id_column is None:
        table = replace(table, id_column=pa.array(np.arange(len(table))))
    if not raw_table:  # whose encoder is yet to be trained
        table = encoded(table, recognizer, first)

    with blaming(first):
        data = {"labels": table.labels, **_named(table)}
        if train is None:
            recognizer.calibrate(groups=table.groups, **data)
        elif calibration is None:
            recognizer.fit_calibrate(groups=table.groups, ids=table.ids, **data)
        else:
            recognizer.fit(ids=table.ids, head=layer, **data)
    account = Account.of(table, first, recognizer)
    unscored = recognizer.describe()["rows"].get("fit", {}).get("always_unknown", 0)
    accounts = [replace(account, used=account.used - unscored, always_unknown=unscored)]
    if train and calibration:
        if held_out is None:
            held_out = read_table(calibration, recognizer, columns, encode=False)
        held_out = encoded(held_out, recognizer, calibration)
        with blaming(calibration):
            _refuse_shared_groups(table, held_out)
            recognizer.calibrate(labels=held_out.labels, groups=held_out.groups, **held_out.data)
        accounts.append(Account.of(held_out, calibration, recognizer))
    return recognizer, accounts


def _require_enough(table: Chunk, own: bool, train: bool, calibration: bool, head: bool) -> None:
    """Refuse inputs that make no recognizer. `own` says that the classifier is the user's."""
    if head and (table.binding.raw or not train):
        raise OptionError(
            "A head goes with a table of training embeddings.",
            "Give one, or leave out {head}. For raw input, give {classifier}.",
            head=None,
            classifier=None,
        )
    if own and not calibration:
        raise OptionError(
            "The classifier is yours, and only you know which rows it never saw.",
            "Give those with {calibration}. With logits alone, that file is all it takes.",
            calibration=None,
        )
    if not (own or train):
        raise OptionError(
            "There are no training rows to train a classifier on.",
            "Give them." + " Or give {classifier}." * (table.binding.raw in ("texts", "images")),
            classifier=None,
        )


def _require_one_class(table: Chunk, recognizer: Recognizer, calibration: bool) -> None:
    """Rows without labels are all on topic, unless a column may hold labels under another name."""
    if (
        calibration
        or len(recognizer.classes) > 1
        or (table.binding.unused and not recognizer.classes)
    ):
        images = table.binding.raw == "images"
        how = "one subfolder per class" if images else "a label column (label, or {label_column})"
        others = f" Its other columns are {listing(table.binding.unused)}." * bool(
            table.binding.unused
        )
        raise OptionError(
            f"There are no labels to train a classifier on.{others}",
            f"Give {how}. If all rows are of one class, name it, as in {{classes}}"
            + ", and leave out {calibration}." * calibration
            + "." * (not calibration),
            label_column=None,
            classes=["known"],
            calibration=None,
        )


def _refuse_shared_groups(table: Chunk, held_out: Chunk) -> None:
    if shared := set(table.groups or ()) & set(held_out.groups or ()):
        raise CognizanceError(
            f"The groups {listing(sorted(shared, key=str))} are among the training rows too, so "
            "the limit would not hold for new groups. Calibrate on other groups."
        )


def _columns_in(path: PathLike, recognizer: Recognizer, columns: ColumnOptions) -> dict[str, str]:
    """What the recognizer is to remember of a table, beside the column of each role."""
    remembered = {"header": columns.header} if columns.header else {}
    with closing(stream(path, recognizer, columns)) as chunks:
        first = next((chunk for chunk in chunks if len(chunk)), None)
    if first is not None and (maximum := _maximum_column(first)):
        remembered["maximum"] = maximum
        warnings.warn(
            f"The column {maximum!r} is the maximum of the other scores, so it is not a class. "
            "It is left out.",
            CognizanceWarning,
            stacklevel=2,
        )
    return remembered


def _maximum_column(chunk: Chunk) -> str | None:
    """A column of scores that only repeats the largest of the others, as Seurat writes one."""
    for matrix in chunk.binding.matrices:
        if matrix.argument in _SCORES and len(matrix.names) > 2:
            scores = chunk.data[matrix.argument]
            largest = scores == scores.max(1, keepdims=True)
            always = np.flatnonzero(largest.all(0))
            if len(always) == 1 and (largest.sum(1) > 1).all():
                return matrix.names[int(always[0])].strip()
    return None


def _named(table: Chunk) -> dict[str, Any]:
    """The data with its column names, which the model then remembers."""
    named = {
        matrix.argument: Numbers(table.data[matrix.argument], tuple(map(str.strip, matrix.names)))
        for matrix in table.binding.matrices
        if len(matrix.names) > 1
    }
    return table.data | named


def _classes(table: Chunk, unknown_label: Label | None) -> list[Label] | None:
    """The classes that the logit columns are named after, spelled and typed as the labels are."""
    names = next((matrix.classes for matrix in table.binding.matrices if matrix.classes), None)
    if names is None:
        return None
    labels = distinct_labels(table.labels or (), unknown_label)
    texts = list(map(text_of, labels))
    if same := positions_by_name(names, texts):
        return [labels[at] for at in same]
    numbered = all(name.isdecimal() and str(int(name)) == name for name in names)
    if numbered and len(names) in (len(texts), len(set(texts) - MISSING_MARKS)):
        return None  # logit_0, logit_1, ... beside other labels: the k-th sorted label
    as_numbers = numbered and not any(isinstance(label, str) for label in labels)
    return [int(name) if as_numbers else name for name in names]


def _read_head(path: Path) -> tuple[Any, Any]:
    """The one array whose name ends in "weight", and its "bias" if there is one."""
    with blaming(path):
        try:
            arrays = load_file(path) if path.suffix == ".safetensors" else dict(np.load(path))
        except (SafetensorError, ValueError, TypeError) as error:
            raise CognizanceError("A head is an .npz or .safetensors file of numbers.") from error
        weights = [name for name in arrays if name.endswith("weight")]
        if len(weights) != 1:
            raise CognizanceError(
                f"A head holds one array named weight, and its bias; got {listing(list(arrays))}."
            )
        bias = weights[0].removesuffix("weight") + "bias"
        if bias not in arrays and len(arrays) > 1:
            raise CognizanceError(f"The head's bias must be named {bias}.")
        return arrays[weights[0]], arrays.get(bias)
