"""A calibrated recognizer from a file of training rows and a file of held-out rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cognizance.api import Recognizer
from cognizance.data.labels import Label, classes_of, listing, text_of
from cognizance.data.numbers import Numbers
from cognizance.encoders import Encoder
from cognizance.errors import CognizanceError
from cognizance.files import PathLike
from cognizance.recognizer.splitting import split
from cognizance.tables.columns import ColumnOptions, matching
from cognizance.tables.formats import blaming
from cognizance.tables.reading import Table, encoded, read_table

_YOURS = (
    "The classifier is yours, and only you know which rows it never saw. Give those with "
    "--calibration FILE. With logits alone, that file is all it takes."
)


def fit_tables(
    train: PathLike | None,
    calibration: PathLike | None,
    columns: ColumnOptions,
    head: PathLike | None = None,
    **settings: Any,
) -> Recognizer:
    """Fit and calibrate. `settings` go to `Recognizer`."""
    first = train or calibration
    if first is None:
        raise CognizanceError("Give a table of training rows, or --calibration with logits alone.")
    if head is not None and train is None:
        raise CognizanceError("--head goes with a table of training rows. Give TRAIN too.")
    fresh = Recognizer(**settings)  # refuse bad settings before a long read
    layer = None if head is None else _read_head(Path(head))
    table = read_table(first, fresh, columns, encode=False)
    if table.plan.raw:
        if layer is not None:
            raise CognizanceError("--head goes with embeddings. For raw input, give --classifier.")
        return _fit_raw(fresh, table, train, calibration, columns)
    settings["classes"] = settings.get("classes") or table.classes or _classes(table)
    recognizer = Recognizer(**settings)
    if train is None:
        with blaming(first):
            return recognizer.calibrate(labels=table.labels, **_named(table))

    if calibration is None:
        if layer is not None or table.data.keys() & {"logits", "probabilities"}:
            raise CognizanceError(_YOURS)
        with blaming(train):
            table, held_out = _split(table, recognizer)
    with blaming(train):
        recognizer.fit(labels=table.labels, ids=table.ids, head=layer, **_named(table))
    if calibration is not None:
        held_out = read_table(calibration, recognizer, columns)
    with blaming(calibration or train):
        return recognizer.calibrate(labels=held_out.labels, **held_out.data)


def _fit_raw(
    recognizer: Recognizer,
    table: Table,
    train: PathLike | None,
    calibration: PathLike | None,
    columns: ColumnOptions,
) -> Recognizer:
    """Encoding takes long, so whatever can be refused without it is refused first."""
    assert table.plan.raw is not None
    (kind, column), named, first = table.plan.raw, recognizer.model.encoder, train or calibration
    assert first is not None
    own = named is not None and "classifier" in named.sources
    if own and calibration is None:
        raise CognizanceError(_YOURS)
    if not own and (train is None or table.labels is None):
        how = "one subfolder per class" if kind == "images" else "a label column (--label-column)"
        raise CognizanceError(
            f"Training a classifier takes TRAIN, with {how}. Or give --classifier."
        )
    held_out = None
    if calibration is None:
        with blaming(first):
            split(table.labels, recognizer.model.promise)
    elif train is not None:
        reader = Recognizer()
        reader.model = replace(reader.model, encoder=Encoder({}), columns={"text": column})
        held_out = read_table(calibration, reader, columns, encode=False)

    if table.id_column is None:
        table = replace(table, id_column=pa.array(np.arange(len(table))))
    table = encoded(table, recognizer, first)
    with blaming(first):
        if calibration is None:
            rows = table.data[kind].raw.items if kind == "texts" else table.data[kind].embeddings
            parts = split(table.labels, recognizer.model.promise, rows=rows)
            table, held_out = (table.take(np.flatnonzero(part)) for part in parts)
        if train is not None:
            recognizer.fit(labels=table.labels, ids=table.ids, **table.data)
    held_out = table if held_out is None else encoded(held_out, recognizer, calibration or first)
    with blaming(calibration or first):
        recognizer.calibrate(labels=held_out.labels, **held_out.data)
    if kind == "texts":
        recognizer.columns = {"text": column.strip()}
    return recognizer


def _named(table: Table) -> dict[str, Any]:
    """The data with its column names, which the model then remembers."""
    named = {
        group.argument: Numbers(table.data[group.argument], tuple(map(str.strip, group.names)))
        for group in table.plan.groups
        if len(group.names) > 1
    }
    return table.data | named


def _classes(table: Table) -> list[Label] | None:
    """The classes that the logit columns are named after, spelled and typed as the labels are."""
    names = next((group.classes for group in table.plan.groups if group.classes), None)
    if names is None:
        return None
    labels = classes_of(table.labels, None)
    texts = list(map(text_of, labels))
    if same := matching(names, texts, labels):
        return list(same)
    numbered = all(name.isdecimal() and str(int(name)) == name for name in names)
    if numbered and len(labels) == len(names):
        return None  # logit_0, logit_1, ... beside other labels: the k-th sorted label
    as_numbers = numbered and not any(isinstance(label, str) for label in labels)
    return [int(name) if as_numbers else name for name in names]


def _split(table: Table, recognizer: Recognizer) -> tuple[Table, Table]:
    """Training and held-out rows. The latter are swapped to the end, so nothing large is copied."""
    if table.labels is None:
        raise CognizanceError(
            "There is no label column to train a classifier on. Call it label, or name yours with "
            "--label-column."
        )
    labels = table.labels
    kept, held = split(labels, recognizer.model.promise, rows=table.data["embeddings"])
    end, order = int(kept.sum()), np.arange(len(kept))
    early, late = np.flatnonzero(~kept[:end]), end + np.flatnonzero(kept[end:])
    for values in (order, *table.data.values()):
        values[early], values[late] = values[late], values[early]

    def part(rows: Any) -> Table:
        ids = order[rows] if table.id_column is None else table.id_column.take(order[rows])
        return replace(
            table,
            data={argument: values[rows] for argument, values in table.data.items()},
            labels=[labels[at] for at in order[rows]],
            id_column=pa.array(ids),
        )

    return part(slice(end)), part(held[order])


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
