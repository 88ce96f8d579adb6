"""From a call's keyword arguments to a `Dataset`. No later step sees what the user passed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, TypeVar

import numpy as np

from cognizance.data import Dataset, Needs
from cognizance.data.columns import width_of
from cognizance.data.head import Head, read_head
from cognizance.data.labels import (
    MISSING_MARKS,
    Label,
    appearance,
    as_array,
    cells,
    distinct_labels,
)
from cognizance.data.layout import SCORE_ARGUMENTS, Layout
from cognizance.data.numbers import Numbers, is_missing, numbers
from cognizance.encoders import Encoder
from cognizance.encoders.coverage import check_training_texts
from cognizance.encoders.hub import trainer
from cognizance.encoders.raw import KINDS
from cognizance.errors import CognizanceError, OptionError
from cognizance.recognizer.model import Fitted, Settings
from cognizance.scorers import Auto
from cognizance.scorers.combining import learns
from cognizance.scorers.protocol import built, require, scorer_name
from cognizance.span import require_size

ON_TOPIC = "known"
"""The one class of rows that came without labels."""

M = TypeVar("M", bound=Settings)


class Data(TypedDict, total=False):
    """The rows of a call, as arrays, lists, frames or tensors."""

    embeddings: Any
    logits: Any
    probabilities: Any
    """In place of `logits`."""
    texts: Any
    """In place of all those: strings, for the recognizer's encoder."""
    images: Any
    """Likewise: a folder, or paths, file contents, PIL images or uint8 arrays."""
    table: Any
    """Likewise: raw columns, as a pandas, Polars or Arrow frame, or as records."""
    always_unknown: Any
    """Beside numbers: `True` for each row that is unknown whatever its score."""


def encoded(model: Settings, data: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were passed, with any texts or images as a `Dataset`."""
    if strangers := data.keys() - Data.__optional_keys__:
        raise TypeError(
            f"Unexpected argument {strangers.pop()!r}; data is passed as "
            f"{', '.join(Data.__annotations__)}."
        )
    passed = {name: value for name, value in data.items() if value is not None}
    if not passed.keys() - {"always_unknown"}:
        raise CognizanceError("Pass embeddings=, logits= or both; or texts=, images= or table=.")
    kind = next((kind for kind in KINDS if kind in passed), None)
    if kind is None:
        return passed
    if len(passed) > 1:
        raise CognizanceError(
            f"Pass {kind}= on its own. For the logits of your own model, "
            "use Recognizer(classifier=)."
        )
    if model.encoder is None and isinstance(model, Fitted):
        raise CognizanceError(
            f"This recognizer was made from numbers, and has no encoder for {kind}. "
            f"Pass the same kind of numbers, or fit it on {kind}."
        )
    return {kind: (model.encoder or Encoder({})).encode(kind, passed[kind])}


def rows_for(
    model: Fitted, data: Mapping[str, Any], labels: Any = None, ids: Any = None
) -> Dataset:
    """The rows of a call in the model's layout, refused unless they have what its scorer needs."""
    data = encoded(model, data)
    rows = model.layout.match(_arrays(data), model.head)
    require(model.scorer, rows)
    return _completed(rows, data, model, labels, ids)


def training_rows(
    model: Settings,
    data: Mapping[str, Any],
    labels: Any,
    head: Any = None,
    ids: Any = None,
    one_class: bool = False,
) -> tuple[Fitted, Dataset]:
    """The rows for `fit`, and a model that has their layout but has learnt nothing from them.

    With `one_class`, rows without labels or a classifier are all of one class.
    """
    if model.tune:
        _require_texts_to_tune(data, head)
    settings, data = _first_use(Settings(**model.fields_of(Settings)), data)
    arrays, raw = _arrays(data), _raw(data)
    if head is None and raw is not None:
        head = raw.head
    if head is not None:
        if "embeddings" not in arrays:
            raise CognizanceError("A head computes logits from embeddings. Pass embeddings= too.")
        head = read_head(head, width_of(arrays["embeddings"], "embeddings"))
    trains = head is None and not arrays.keys() & SCORE_ARGUMENTS
    if trains and labels is None and one_class and len(settings.classes) <= 1:
        labels = [*settings.classes, ON_TOPIC][:1] * len(arrays["embeddings"].values)
    if trains and labels is None:
        raise CognizanceError(
            "Pass labels= to train a classifier, or the head= or logits= of yours."
        )
    labels = None if labels is None else cells(labels, "labels")
    layout = _layout(settings, arrays, settings.named_classes, labels, head)
    if layout.embeddings:
        require_size(len(arrays["embeddings"].values), layout.embeddings.width)
    fields = settings.fields_of(Settings)
    fitted = Fitted(**fields, layout=layout, scorer=settings.recipe, trained_head=trains)
    rows = _completed(layout.match(arrays, head), data, fitted, labels, ids)
    if raw is not None:
        check_training_texts(replace(raw, y=rows.y))
    return fitted, _with_texts(rows, data) if model.store_texts else rows


def without_training(
    model: Settings, data: Mapping[str, Any], labels: Any = None
) -> tuple[Fitted, dict[str, Any]]:
    """A model of logits alone, with the layout of these, and the data as `encoded` gives it."""
    if model.tune:
        _require_texts_to_tune(data)
    settings, recipe = Settings(**model.fields_of(Settings)), model.recipe
    if model.encoder and "classifier" in model.encoder.sources and not model.encoder.kind:
        settings, data = _first_use(settings, data)
    elif not (model.encoder and model.encoder.kind) and data.keys() & KINDS:
        data = {}  # only an encoder is at hand, and there is no need to run it to refuse
    data = data and encoded(settings, data)
    arrays = _arrays(data)
    # Embeddings beside the logits show that the user meant `auto` to be fitted on some.
    skipped_fit = isinstance(recipe, Auto) and "embeddings" in arrays and not model.encoder
    if not arrays.keys() & SCORE_ARGUMENTS or learns(recipe) or skipped_fit:
        raise CognizanceError(
            f"Call fit on the training rows first: the scorer {scorer_name(recipe)} learns from "
            "them. Only scorers of logits alone need no fit."
        )
    if Needs.EMBEDDINGS not in recipe.needs:
        arrays.pop("embeddings", None)
    labels = None if labels is None else cells(labels, "labels")
    classes = settings.named_classes or _earlier(model, arrays, labels)
    layout = _layout(settings, arrays, classes, labels)
    scorer = built(recipe, layout.match(arrays, None))
    return Fitted(**settings.fields_of(Settings), layout=layout, scorer=scorer), dict(data)


def with_groups(rows: Dataset, groups: Any) -> Dataset:
    """The rows with a number for each of the user's groups, if there are any."""
    if groups is None:
        return rows
    names = cells(groups, "groups", len(rows))
    if missing := [row for row, name in enumerate(names) if is_missing(name)]:
        raise CognizanceError(
            f"Row {missing[0]} has no group ({len(missing):,} rows lack one). Give every row its "
            "group; a row that belongs with no other can have a group of its own."
        )
    return replace(rows, groups=np.unique(list(map(appearance, names)), return_inverse=True)[1])


def _require_texts_to_tune(data: Mapping[str, Any], head: Any = None) -> None:
    """Refuse training rows on which no text encoder can be tuned."""
    if data.get("texts") is None or head is not None:
        raise OptionError(
            "Tuning trains a text encoder and a new head on labelled texts.",
            "Fit on texts without a head of your own, or leave out {tune}.",
            tune=None,
        )
    trainer()  # a missing extra is named before the texts are encoded


def _with_texts(rows: Dataset, data: Mapping[str, Any]) -> Dataset:
    if "texts" not in data or rows.raw is None:
        raise OptionError(
            "There are no texts to store: these training rows are of another kind.",
            "Fit on texts, or leave out {store_texts}.",
            store_texts=None,
        )
    return replace(rows, texts=np.array(rows.raw.items, object))


def _layout(
    settings: Settings,
    arrays: dict[str, Numbers],
    classes: tuple[Label, ...] | None,
    labels: list[Any] | None,
    head: Head | None = None,
) -> Layout:
    return Layout.of(
        arrays,
        classes,
        labels,
        head,
        unknown_label=settings.unknown_label,
        sigmoid=settings.sigmoid,
    )


def _earlier(model: Settings, arrays: dict[str, Numbers], labels: list[Any] | None) -> Any:
    """The model's classes, if they still fit: calibration labels need not name all again."""
    found = set(map(appearance, distinct_labels(labels or (), model.unknown_label)))
    if not isinstance(model, Fitted) or found - MISSING_MARKS - set(map(appearance, model.classes)):
        return None
    argument = next(name for name in SCORE_ARGUMENTS if name in arrays)
    same_width = max(width_of(arrays[argument], argument), 2) == len(model.classes)
    return model.classes if same_width else None


def _first_use(settings: M, data: Mapping[str, Any]) -> tuple[M, dict[str, Any]]:
    """The settings with the record of the encoder that read the data, and the encoded data."""
    data = encoded(settings, data)
    rows = _raw(data)
    if settings.encoder and rows is None:
        raise CognizanceError(
            "This recognizer has an encoder, so it learns from texts=, images= or table=. "
            "For numbers of your own, make it without one."
            + " Pass layers= to extract."
            * any(s.layers for s in settings.encoder.sources.values())
        )
    if rows is not None and rows.sigmoid:
        settings = replace(settings, sigmoid=True)
    if rows is None or rows.raw is None or (settings.encoder and settings.encoder.kind):
        return settings, data
    classes = settings.named_classes or rows.classes or None
    return replace(
        settings,
        encoder=rows.raw.encoder,
        named_classes=classes,
        own_classes=classes == rows.classes,
    ), data


def _raw(data: Mapping[str, Any]) -> Dataset | None:
    return next((data[kind] for kind in KINDS if kind in data), None)


def _arrays(data: Mapping[str, Any]) -> dict[str, Numbers]:
    if (raw := _raw(data)) is not None:
        renamed = {"logits": "probabilities"} if raw.kind == "probabilities" else {}
        return {
            renamed.get(name, name): Numbers(values, layers=raw.layers * (name == "embeddings"))
            for name, values in raw.arrays.items()
        }
    return {name: numbers(data[name], name) for name in data if name != "always_unknown"}


def _completed(
    rows: Dataset, data: Mapping[str, Any], model: Fitted, labels: Any, ids: Any
) -> Dataset:
    """The matched arrays, with all else that the call says about their rows."""
    classes = model.classes
    more: dict[str, Any] = {} if classes is rows.classes else {"classes": classes}
    if (raw := _raw(data)) is not None:
        more |= {n: getattr(raw, n) for n in ("always_unknown", "truncated", "problems", "raw")}
    if "always_unknown" in data:
        marks = cells(data["always_unknown"], "always_unknown", len(rows))
        more["always_unknown"] = np.array(marks, bool)
    if labels is not None:
        more["y"] = model.positions_of(cells(labels, "labels", len(rows)))
    if ids is not None:
        more["ids"] = as_array(cells(ids, "ids", len(rows)))
    return replace(rows, **more) if more else rows
