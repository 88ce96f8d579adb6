"""An evaluation as a page. Its size does not grow with the number of rows or classes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cognizance.api.description import describe
from cognizance.calibration import percent
from cognizance.encoders import Preview, previews
from cognizance.evaluation.assessment import Assessment
from cognizance.evaluation.estimates import Estimate, share
from cognizance.evaluation.promise import Step
from cognizance.report import evaluation_text as text
from cognizance.report import page

MOST_CLASSES = 300
"""Beyond this, the table of classes has only those with the lowest F1."""
_FRAME = (0.145, 0.175, 0.83, 0.715)
"""Left, bottom, width and height of the axes. They are fixed, so the page can mark points."""


def render(result: Assessment) -> str:
    steps = result.trade_off
    with page.styled():
        scores = _distributions(result)
        curve = _curve(result) if result.unknown_rows and result.known_rows else None
    *classes, unknown = result.per_class
    if len(classes) > MOST_CLASSES:
        classes = sorted(classes, key=lambda one: 2 if one.f1 is None else one.f1.high)
    return page.render(
        "evaluation.html",
        result=result,
        about=describe(result.model),
        text=text,
        exact=percent,
        frame=_FRAME,
        scores=scores.figure,
        curve=curve and curve.figure,
        steps=[_shown(step, scores, curve) for step in steps],
        start=[step.false_rejection for step in steps].index(
            result.calibration.promise.false_rejection
        ),
        classes=[*classes[:MOST_CLASSES], unknown],
        previews=_previews(result),
    )


def _previews(result: Assessment) -> dict[int, Preview]:
    """The text or image of each mistake, by its position."""
    found = previews(result.worst_rows, range(len(result.worst_rows))) or []
    return dict(zip((one.position for one in result.mistakes), found, strict=False))


def _axes() -> Axes:
    figure = Figure(figsize=(page.WIDTH / 2, 2.7))
    figure.set_layout_engine("none")
    return figure.add_axes(_FRAME)


def _in_percent(*sides: Axis) -> None:
    for side in sides:
        side.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        side.set_major_formatter(lambda share, _: percent(share))


def _distributions(result: Assessment) -> Axes:
    known, unknown, _ = result.outcomes.scores
    groups = {"Known": (known, page.KNOWN), "Unknown": (unknown, page.UNKNOWN)}
    cutoffs = [step.cutoff for step in result.trade_off]
    marks = [
        end
        for scores in (known, unknown)
        if len(scores)
        for end in (scores[len(scores) // 200], scores[-1])
    ]
    # A few far rows would squeeze all others into one bar, so they join the outermost bars.
    cutoff = result.calibration.cutoff
    reach = 3 * abs(np.quantile(result.calibration.scores, 0.98) - cutoff) or np.inf
    low = max(min(*marks, cutoff), cutoff - reach)
    high = min(max(*marks, cutoff), max(cutoffs) + reach / 2)
    pad = 0.02 * (high - low) or max(abs(low), 1) / 100
    n_bars = int(np.clip(np.sqrt(len(known) + len(unknown)), 12, 60))
    edges = np.linspace(low - pad, high + pad, n_bars + 1)

    axes = _axes()
    for name, (scores, colour) in groups.items():
        if len(scores):
            heights = np.diff([0, *scores.searchsorted(edges[1:-1]), len(scores)]) / len(scores)
            axes.stairs(heights, edges, fill=True, color=colour, alpha=0.45, label=f"{name} rows")
            axes.stairs(heights, edges, color=colour, linewidth=1.2)
    axes.set(xlim=edges[[0, -1]], xlabel="Familiarity", ylabel="Share of rows")
    _in_percent(axes.yaxis)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, borderpad=0.3)
    return axes


def _curve(result: Assessment) -> Axes:
    rejected, caught, low, high = np.array(
        [
            (step.known_rejected, 1 - missed, 1 - missed.high, 1 - missed.low)
            for step in result.trade_off
            if (missed := step.unknowns_missed) is not None
        ]
    ).T
    axes = _axes()
    axes.fill_between(rejected, low, high, color=page.UNKNOWN, alpha=0.15, linewidth=0)
    axes.plot(rejected, caught, color=page.UNKNOWN)
    axes.set(xlabel="Known rows rejected", ylabel="Unknowns caught")
    axes.set(xlim=(0, 1.02 * rejected.max() or 0.01), ylim=(0, 1.02))
    _in_percent(axes.xaxis, axes.yaxis)
    return axes


def _shown(step: Step, scores: Axes, curve: Axes | None) -> dict[str, Any]:
    """What the page displays at one position of the control."""
    rejected, missed = step.known_rejected, step.unknowns_missed
    words = {"limit": percent(step.false_rejection), "cutoff": f"{step.cutoff:.4g}"}
    words["setting"] = f"{step.false_rejection:g}"
    caught = None if missed is None else _complement(missed)
    for name, rate in (("rejected", rejected), ("caught", caught), ("accuracy", step.accuracy)):
        words[name] = text.figure(rate)
        words[f"{name}_rows"] = (
            "no such rows" if rate is None else f"{rate.count:,} of {rate.total:,}"
        )
    places = {"--cutoff": _place(scores, step.cutoff, 0)[0]}
    if curve and rejected is not None and caught is not None:
        places["--x"], places["--y"] = _place(curve, rejected, caught)
    return {"words": words, "places": places}


def _complement(rate: Estimate) -> Estimate:
    assert rate.count is not None
    assert rate.total is not None
    return share(rate.total - rate.count, rate.total)


def _place(axes: Axes, x: float, y: float) -> list[str]:
    """A point, as CSS percentages of the axes."""
    return [f"{part:.2%}" for part in np.clip(axes.transLimits.transform((x, y)), 0, 1)]
