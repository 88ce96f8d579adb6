"""Reading format version 1, which named each object by its class, as today's objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cognizance.modelfile.document import Reader, build

_LOWEST = -1e9
"""The score of a text with no known word, which was the only record of such a row."""
_PROBES = 32

_UNCHANGED = {
    "Adaptation": "adaptation_report",
    "Belief": "known_probability",
    "Cognizance": "cognizance",
    "Columns": "columns",
    "Correction": "correction",
    "Curve": "curve",
    "Entropy": "entropy",
    "Fdbd": "fdbd",
    "Fingerprints": "fingerprints",
    "Gen": "gen",
    "Head": "linear_head",
    "Layout": "layout",
    "Mahalanobis": "mahalanobis",
    "MaxLogit": "max_logit",
    "MaxSoftmax": "max_softmax",
    "NNGuide": "nnguide",
    "Nci": "nci",
    "Neighbors": "neighbors",
    "Projection": "projection",
    "Promise": "promise",
    "React": "react",
    "References": "references",
    "RelativeMahalanobis": "relative_mahalanobis",
    "Ruler": "percentile_scale",
    "SavedMonitor": "monitor",
    "Scale": "scale",
    "Source": "network",
    "Space": "space",
    "Sphere": "sphere",
    "Surface": "surface",
    "Vim": "vim",
    "Whitened": "whitened",
}
"""Today's tag for each class whose fields are as they were."""


class Version1Reader(Reader):
    def decode(self, node: Any) -> Any:
        match node:
            case {"object": name, "fields": fields} | {
                "custom": "WithDoubt" as name,
                "fields": fields,
            }:
                upgrade = _CHANGED.get(name) or partial(build, _UNCHANGED[name])
                return upgrade(**self.fields(fields))
        return super().decode(node)


def _scaled(scorer: Any, scale: Any, trained: Any = None, **options: Any) -> Any:
    scale, trained = (pair and build("percentile_scale", middle=pair[0], spread=pair[1])
                      for pair in (scale, trained))  # fmt: skip
    return build("scaled", scorer=scorer, scale=scale, trained=trained, **options)


def _auto(most_rows: int, space: Any, trained_scales: Any, scales: Any) -> Any:
    if scales is None:
        return build("auto", most_rows=most_rows)

    def part(name: str) -> Any:
        if name in ("entropy", "cognizance"):
            scorer = build("log_entropy" if name == "entropy" else name)
        else:
            scorer = build(name, most_rows=most_rows, space=space)
        if len(scales) == 1:
            return scorer
        levels_off = bool(space) and name == "cognizance"
        return _scaled(scorer, scales[name], space and trained_scales[name], levels_off=levels_off)

    weights = {name: 1.0 if name in ("distance", "entropy") else 0.5 for name in scales}
    return build("soft_min", parts={n: part(n) for n in scales}, weights=weights, name="auto")


def _with_doubt(features: Any, scales: Any) -> Any:
    if not hasattr(features, "parts"):
        return build("auto", most_rows=features.most_rows, confidence=True)
    parts = {"features": features}
    if scales:
        parts = {
            "features": _scaled(features, scales[0], scales[0]),
            "max_softmax": _scaled(build("confidence"), scales[1], scales[1]),
        }
    return build("soft_min", parts=parts, name="auto with max_softmax")


def _rows(
    embeddings: Any, logits: Any, head: Any, probabilities: bool, raw_logits: bool, single: Any
) -> Any:
    named = {"embeddings": embeddings, "logits": logits}
    return build(
        "dataset",
        arrays={name: values for name, values in named.items() if values is not None},
        head=head,
        kind="probabilities" if probabilities else "raw" if raw_logits else "log-probabilities",
        single=tuple(name for name, narrow in zip(named, single, strict=True) if narrow),
    )


def _model(
    recipe: Any, promise: Any, named_classes: Any, encoder: Any, layout: Any, **learnt: Any
) -> Any:
    column = encoder and encoder.pop("column")
    fields = {
        "recipe": recipe,
        "promise": promise,
        "named_classes": named_classes,
        "encoder": encoder and build("encoder", **encoder),
        "columns": {"text": column} if column else {},
    }
    if layout is None:
        return build("settings", **fields)
    fields |= {name: learnt[name] for name in ("scorer", "head", "trained_head")}
    fields |= {"layout": layout, "examples": None}
    if examples := learnt["examples"]:
        sample = replace(learnt["anchors"], classes=layout.classes)
        fields["examples"] = build("examples", y=examples.pop("index"), sample=sample, **examples)
    if learnt["calibration"] is None:
        return build("fitted", **fields)
    return build("calibrated", **fields, **_calibrated(promise, layout, **learnt))


def _calibrated(
    promise: Any,
    layout: Any,
    calibration: Any,
    held_out: Any,
    tuning: Any,
    studied: Any,
    **learnt: Any,
) -> dict[str, Any]:
    # The stored rows were the first of those behind the scores.
    y, scores = calibration.pop("index"), calibration["scores"][: len(held_out)]
    held_out = replace(
        held_out, y=None if y is None else y[: len(held_out)], always_unknown=scores == _LOWEST
    )
    probes = held_out.take(np.arange(min(len(held_out), _PROBES)))
    taught = learnt["taught"] and _taught(len(layout.classes), **learnt["taught"])
    aside = [part for part in (tuning, studied) if part is not None]
    return {
        "calibration": build("calibration", y=y, promise=promise, **calibration),
        "held_out": held_out,
        "set_aside": held_out.take(np.arange(0)).joined(*aside),
        "tuning_rows": len(tuning or ()),
        "probes": probes.with_arrays(expected=scores[: len(probes)]),
        "stages": tuple(filter(None, (learnt["adapted"], taught))),
    }


def _taught(
    n_old: int, names: Any, examples: Any, index: Any, surface: Any, level: float, recognized: Any
) -> Any:
    added, no_groups = n_old + np.arange(len(names)), np.full(len(index), -1)
    return build(
        "taught",
        classes=names,
        chosen=build("dataset", arrays={"embeddings": examples}, y=n_old + index, groups=no_groups),
        overriding=tuple(added.tolist()),
        recognized=np.pad(recognized, (n_old, 0)),
        claims=build("claims", surface=surface, y=added, overrides=added >= 0, level=level),
    )


_CHANGED: dict[str, Callable[..., Any]] = {
    "Auto": _auto,
    "WithDoubt": _with_doubt,
    "Rows": _rows,
    "Labelled": lambda rows, index: replace(rows, y=index),
    "Adapted": lambda belief, **rest: build("adapted", probability=belief, **rest),
    "Model": _model,
    # These are completed by the model that holds them.
    **dict.fromkeys(("Calibration", "Encoder", "Examples", "Taught"), dict),
}
