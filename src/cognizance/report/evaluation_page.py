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
from cognizance.evaluation.answers import AnswerStep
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
        answers = _answer_curve(result.answer_trade_off, result.model.promise.wrong_answers)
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
        answers=answers.figure,
        answer_steps=[_answers_shown(step, result, answers) for step in result.answer_trade_off],
        answer_start=[step[:2] for step in result.answer_trade_off].index(
            (result.model.promise.wrong_answers, None)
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
    words |= _readings(rejected=rejected, caught=caught, accuracy=step.accuracy)
    places = {"--cutoff": _place(scores, step.cutoff, 0)[0]}
    if curve and rejected is not None and caught is not None:
        places["--x"], places["--y"] = _place(curve, rejected, caught)
    return {"words": words, "places": places}


def _answer_curve(steps: list[AnswerStep], limit: float | None) -> Axes:
    found = [(s.answered, w, w.low, w.high) for s in steps if (w := s.wrong_answers) is not None]
    answered, wrong, low, high = np.array(sorted(found)).reshape(-1, 4).T
    axes = _axes()
    axes.fill_between(answered, low, high, color=page.UNKNOWN, alpha=0.15, linewidth=0)
    axes.plot(answered, wrong, color=page.UNKNOWN)
    if limit is not None:
        axes.axhline(limit, color="grey", linestyle="--", linewidth=1)
    top = 1.3 * max(wrong.max(initial=0), limit or 0, 0.02)
    axes.set(xlabel="Rows answered", ylabel="Answers that are wrong")
    axes.set(xlim=(0, 1.04), ylim=(0, min(top, 1.02)))
    _in_percent(axes.xaxis, axes.yaxis)
    return axes


def _answers_shown(step: AnswerStep, result: Assessment, curve: Axes) -> dict[str, Any]:
    """What the page displays at one position of the control of wrong answers."""
    accepted = result.answer_trade_off[-1].answered
    assert accepted.count is not None
    assert accepted.total is not None
    unsure = share(accepted.count - (step.answered.count or 0), accepted.total)
    words = {"bar": "none", "bar_setting": "None"}
    if step.limit is not None:
        words = {"bar": percent(step.limit), "bar_setting": f"{step.limit:g}"}
    elif (least := step.class_probability) is not None:
        # Probabilities crowd near 1, where it takes more digits to tell them apart.
        digits = int(np.clip(-np.log10(max(1 - least, 1e-9)), 1, 6))
        words["bar"] = f"{least:.{digits}%}"
    words |= _readings(answered=step.answered, wrong=step.wrong_answers, unsure=unsure)
    x, y = _place(curve, step.answered, step.wrong_answers or 0)
    return {"words": words, "places": {"--x": x, "--y": y}}


def _readings(**rates: Estimate | None) -> dict[str, str]:
    """Each rate in words, and the rows behind it."""
    words = {}
    for name, rate in rates.items():
        words[name] = text.figure(rate)
        words[f"{name}_rows"] = (
            "no such rows" if rate is None else f"{rate.count:,} of {rate.total:,}"
        )
    return words


def _complement(rate: Estimate) -> Estimate:
    assert rate.count is not None
    assert rate.total is not None
    return share(rate.total - rate.count, rate.total)


def _place(axes: Axes, x: float, y: float) -> list[str]:
    """A point, as CSS percentages of the axes."""
    return [f"{part:.2%}" for part in np.clip(axes.transLimits.transform((x, y)), 0, 1)]
