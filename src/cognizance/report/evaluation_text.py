"""An evaluation in words: the names that the page and the terminal share, and the summary."""

import shlex
import textwrap
from collections.abc import Iterator

import numpy as np

from cognizance.calibration import percent
from cognizance.evaluation.assessment import Assessment
from cognizance.evaluation.comparison import Candidate, Comparison
from cognizance.evaluation.estimates import Estimate, bounds
from cognizance.evaluation.metrics import ClassMetrics, Counts, per_class
from cognizance.scorers.protocol import scorer_name

VERDICTS = {
    "held": "The promise held",
    "undecided": "The promise is not contradicted",
    "exceeded": "The limit was exceeded",
    "untested": "The promise was not tested",
}
ANSWER_VERDICTS = {
    "held": "The limit on wrong answers held",
    "undecided": "The limit on wrong answers is not contradicted",
    "exceeded": "The limit on wrong answers was exceeded",
    "untested": "The limit on wrong answers was not tested",
}
METRICS = {
    "known_rejected": ("Known rows rejected", ".1%"),
    "unknowns_missed": ("Unknowns missed", ".1%"),
    "answered": ("Rows answered", ".1%"),
    "wrong_answers": ("Answers that are wrong", ".1%"),
    "candidate_coverage": ("Candidates that hold the true class", ".1%"),
    "candidate_size": ("Mean number of candidates", ".2f"),
    "accuracy": ("Accuracy, K + 1 classes", ".1%"),
    "macro_f1": ("Macro F1, K + 1 classes", ".3f"),
    "closed_set_accuracy": ("Accuracy on known rows, none rejected", ".1%"),
    "auroc": ("AUROC", ".3f"),
    "oscr": ("OSCR", ".3f"),
    "aupr_known": ("AUPR, known as positive", ".3f"),
    "aupr_unknown": ("AUPR, unknown as positive", ".3f"),
    "unknowns_missed_at_95_known_accepted": ("Unknowns missed at 95% of known accepted", ".1%"),
    "known_rejected_at_95_unknowns_caught": ("Known rejected at 95% of unknowns caught", ".1%"),
}
"""Each metric's title and number format."""
_WIDTH = 80


def figure(value: float | None, spec: str = ".1%") -> str:
    return "-" if value is None else format(value, spec)


def span(value: float | None, spec: str = ".1%") -> str:
    return f"{value.low:{spec}} to {value.high:{spec}}" if isinstance(value, Estimate) else ""


def rejected_most(result: Assessment, most: int) -> list[ClassMetrics]:
    """By the low end of the interval, so that 1 of 1 does not outrank 40 of 100."""
    counts = result.outcomes.counts
    hit = np.flatnonzero(counts.rejected[:-1])
    low, _ = bounds(counts.rejected[hit], counts.rows[hit])
    chosen = hit[np.argsort(-low, kind="stable")[:most]]
    theirs = Counts(*np.array(counts)[:, [*chosen, -1]])
    return per_class(theirs, [result.classes[at] for at in chosen])[:-1]


def summary(result: Assessment) -> str:
    model, check = result.model, result.promise
    paragraphs = [
        _wrapped(
            f"The scorer {scorer_name(model.scorer)} on {result.known_rows:,} known and "
            f"{result.unknown_rows:,} unknown rows, promising {model.calibration.promise}."
        ),
        _wrapped(f"{VERDICTS[check.verdict]}. {check.reason}"),
        _table(
            ["", "", "95% interval"],
            [
                [title, figure(value, spec), span(value, spec)]
                for name, (title, spec) in METRICS.items()
                if (value := getattr(result, name)) is not None
            ],
        ),
    ]
    if limited := result.answer_promise:
        unsure = f"{result.unsure:.1%} of the rows are unsure."
        paragraphs.insert(
            2, _wrapped(f"{ANSWER_VERDICTS[limited.verdict]}. {limited.reason} {unsure}")
        )
    rows = [
        [f"{one.label!r:.40}", f"{rate.count:,} of {one.rows:,}", figure(rate), span(rate)]
        for one in rejected_most(result, 5)
        if (rate := one.known_rejected) is not None
    ]
    if rows:
        paragraphs.append(_table(["Classes rejected most", "", "", ""], rows))
    if result.comparison:
        paragraphs += _compared(result.comparison)
        paragraphs += map(_wrapped, layer_advice(result))
    return "\n\n".join([*paragraphs, *map(_wrapped, result.notes)])


def title(one: Candidate, comparison: Comparison) -> str:
    """The scorer's name, and its inner layers where they are not those in use."""
    if one.layers == next(other.layers for other in comparison.ranking if other.in_use):
        return one.scorer
    return f"{one.scorer}, layer {one.layers[0]}" if one.layers else f"{one.scorer}, last layer"


def layer_advice(result: Assessment) -> Iterator[str]:
    """Which choice of inner layers won, and how to use it; or else how to compare some."""
    assert result.comparison is not None
    encoder, lines = result.model.encoder, result.comparison.layers
    if not lines:
        networks = encoder.sources.values() if encoder and encoder.kind == "images" else ()
        if networks and all(one.backend == "torch" and not one.layers for one in networks):
            yield "To rank inner layers too, fit with --layer all (layers='all' in Python)."
        return
    yield "A line that names a layer adds it to the last. Other scorers read all the layers in use."
    best, last = lines[0], next(one for one in lines if not one.layers)
    if best is last:
        option = "--layer (layers= in Python)" if encoder else "layers= in extract"
        yield f"No inner layer beats the last layer alone. Fit again without {option}."
        return
    how = f"layers={list(best.layers)} in extract"
    if encoder:
        how = f"--layer {shlex.quote(','.join(best.layers))} (layers= in Python)"
    which = repr(best.layers[0]) if len(best.layers) == 1 else f"all {len(best.layers)} together"
    sentences = [
        f"The best choice of inner layers is {which}. It misses {best.unknowns_missed:.1%} of the "
        f"unknowns and gets {best.closed_set_accuracy:.1%} of the classes right; the last layer "
        f"alone, {last.unknowns_missed:.1%} and {last.closed_set_accuracy:.1%}.",
        "That gap may be chance." * (best.unknowns_missed.high >= last.unknowns_missed.low),
        "It is in use." if best.in_use else f"To use it, fit again with {how}.",
    ]
    yield " ".join(filter(None, sentences))


def _compared(comparison: Comparison) -> Iterator[str]:
    limit = percent(comparison.false_rejection)
    yield _wrapped(f"Scorers by unknowns missed, when each rejects {limit} of the known test rows:")
    yield _table(
        ["", "Missed", "95% interval", "AUROC", "Fitted on"],
        [
            [
                title(one, comparison) + " (in use)" * one.in_use,
                figure(one.unknowns_missed),
                span(one.unknowns_missed),
                figure(one.auroc, ".3f"),
                one.fitted_on or "-",
            ]
            for one in comparison.ranking
        ],
    )
    if comparison.note:
        yield _wrapped(comparison.note)
    if comparison.refused:
        reasons = (_wrapped(f"  {name}: {why}", "    ") for name, why in comparison.refused.items())
        yield "\n".join(["Not applicable:", *reasons])


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, *rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]).rstrip()
        for line in lines
    )
