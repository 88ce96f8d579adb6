"""A model in plain values, for `inspect`, reports and the service."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np

from cognizance.api.answers import describe_answers, describe_candidates
from cognizance.calibration import LOWEST, percent
from cognizance.data.labels import listing
from cognizance.data.layers import names_of
from cognizance.data.layout import Layout
from cognizance.modelfile import FORMAT_VERSION
from cognizance.recognizer.model import Calibrated, Fitted, Settings
from cognizance.scorers.protocol import scorer_name
from cognizance.traffic.adapt import adaptation_of
from cognizance.traffic.classes import AddedClass, added_classes
from cognizance.traffic.update import summary


def describe(model: Settings) -> dict[str, Any]:
    """Every key is there in every state, with `None`, 0 or nothing where it does not apply yet."""
    fitted = model if isinstance(model, Fitted) else None
    layout = fitted.layout if fitted else Layout(model.classes)
    source = "your logits"
    if fitted and fitted.head and not layout.logits:
        source = "trained head" if fitted.trained_head else "your head"
    networks = model.encoder.describe() if model.encoder else {}
    facts = {
        "format_version": FORMAT_VERSION,
        "scorer": scorer_name(fitted.scorer if fitted else model.recipe),
        "classes": list(model.classes),
        "unknown_label": model.unknown_label,
        "class_source": networks.get("class_source", source),
        "raw_input": model.encoder and model.encoder.kind,
        "encoder": networks.get("encoder"),
        "classifier": networks.get("classifier"),
        "table_columns": networks.get("table_columns"),
        "noise_columns": networks.get("noise_columns", []),
        "layers": names_of(layout.layers),
        "embedding_width": layout.embeddings and layout.embeddings.width,
        "logit_width": layout.logits and layout.logits.width,
        "logit_kind": layout.kind if layout.logits or layout.sigmoid else None,
        **asdict(model.promise),
        "training_rows": len(fitted.examples.y) if fitted and fitted.examples else 0,
        "rows": deepcopy(fitted.accounts) if fitted else {},
        "tuning_rows": 0,
        "calibration_rows": 0,
        **dict.fromkeys(("cutoff", "basis", "promise", "validation", "adaptation", "reviews")),
        **dict.fromkeys(("candidates", "answers")),
        "stored_texts": bool(fitted and fitted.examples and fitted.examples.texts is not None),
        "added_classes": [],
    }
    if not isinstance(model, Calibrated):
        return facts
    added, adapted, reviewed = added_classes(model), adaptation_of(model), summary(model)
    columns = model.of_columns(np.arange(len(model.layout.classes)))
    return facts | {
        **asdict(model.calibration.promise),
        "basis": model.calibration.basis,
        "validation": model.validation
        and model.validation.describe(
            tuple(model.classes[at] for at in columns), model.calibration
        ),
        "tuning_rows": model.tuning_rows,
        "calibration_rows": len(model.calibration.scores),
        "cutoff": model.calibration.cutoff,
        "promise": _in_words(model, added),
        "candidates": describe_candidates(model),
        "answers": describe_answers(model),
        "adaptation": adapted and _plain(adapted),
        "reviews": reviewed and _plain(reviewed),
        "added_classes": list(map(_plain, added)),
    }


def _plain(report: Any) -> dict[str, Any]:
    values = {name: list(v) if isinstance(v, tuple) else v for name, v in asdict(report).items()}
    return values | {"summary": str(report)}


def _in_words(model: Calibrated, added: list[AddedClass]) -> str:
    calibration = model.calibration
    promise, n_draws, exact = (
        calibration.promise,
        calibration.draws(),
        calibration.basis == "held-out",
    )
    surety = (
        f"With {percent(promise.confidence)} confidence" if promise.confidence else "On average"
    )
    inputs = "known inputs" + " of each class" * promise.per_class
    inputs += " from new groups" * (calibration.counts == "groups")
    distinct = calibration.counts == "rows" and n_draws < len(calibration.scores)
    source = f"{n_draws:,} {'distinct ' * distinct}{'held-out ' * exact}{calibration.counts}"
    condition = f", if they come from the same source as the {source} that set the cut-off."
    if model.before_reviews:
        condition = (
            f" in real traffic, while it stays like the reviewed sample whose {source} of known "
            "inputs set the cut-off."
        )
    limit = percent(promise.false_rejection)
    sentences = [f"{surety}, at most {limit} of {inputs} will be rejected{condition}"]
    if not exact:
        sentences.append("This limit is estimated by cross-validation, not proved.")
    if left := [one.name for one in added if not one.promised]:
        sentences.append(f"That does not yet cover the added classes {listing(left)}.")
    return " ".join(sentences)


def shortfall(model: Calibrated) -> str:
    """Why the promise is weaker than the one that was asked for."""
    asked, calibration = model.promise, model.calibration
    what = "groups" if calibration.counts == "groups" else "distinct rows"
    what = what.replace("distinct", "reviewed known") if model.before_reviews else what
    if hopeless := int((calibration.scores == LOWEST).sum()):
        return (
            f"Left out, {hopeless:,} of the {len(calibration.scores):,} texts have no known word "
            f"and are rejected. So the limit is {percent(calibration.promise.false_rejection)}, "
            f"the least that these {what} support, and not {percent(asked.false_rejection)}."
        )
    return (
        f"The limit of {percent(asked.false_rejection)} that was asked for takes "
        f"{asked.rows_needed:,} {what}{' of each class' * asked.per_class}, so the limit is "
        f"{percent(calibration.promise.false_rejection)}, the least that yours support."
    )
