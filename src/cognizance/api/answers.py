"""What a model promises about its candidates and its wrong answers, in plain values and words."""

import warnings
from typing import Any

import numpy as np

from cognizance.calibration import percent
from cognizance.calibration.candidates import MOST_CANDIDATES
from cognizance.errors import CognizanceError, CognizanceWarning
from cognizance.recognizer.model import Calibrated, Settings
from cognizance.recognizer.rules import needs_review


def describe_candidates(model: Calibrated) -> dict[str, Any]:
    """The `coverage` that the lists keep, which is `None` if nothing is promised."""
    _, coverage, draws = model.candidate_threshold
    if coverage is None:
        summary = (
            "Each list holds the best class alone, and nothing is promised about it. For more, "
            "calibrate with labels."
        )
        return {"coverage": None, "summary": summary}
    calibration = model.calibration
    summary = (
        f"On average, the candidates hold the true class of at least {percent(coverage)} of "
        f"accepted known inputs, if those come from the same source as the {draws:,} labelled "
        f"{calibration.counts} behind that figure."
    )
    if calibration.basis != "held-out":
        summary += " It is estimated by cross-validation."
    if coverage < model.promise.coverage:
        summary += (
            f" {percent(model.promise.coverage)} would take more of them, or a classifier that "
            f"more often has the true class among its first {MOST_CANDIDATES}."
        )
    if len(model.promised_classes(calibration.y)) < len(model.classes):
        summary += " That does not yet cover all added classes."
    return {"coverage": coverage, "summary": summary}


def describe_answers(model: Calibrated) -> dict[str, Any] | None:
    """Whether the limit on wrong answers is `met`, and the share of reviewed rows `answered`."""
    if (limit := model.promise.wrong_answers) is None:
        return None
    if (reviewed := model.answers) is None:
        return {"met": False, "answered": None, "summary": str(needs_review(model))}
    bar, confidence = model.answer_bar, model.promise.confidence
    if not bar.met:
        summary = f"{why_unmet(model)} Until then every known row is unsure."
        return {"met": False, "answered": 0.0, "summary": summary}
    surety = f"With {percent(confidence)} confidence" if confidence else "On average"
    summary = (
        f"{surety}, at most {percent(limit)} of the answers will be wrong, if the traffic stays "
        f"like the {reviewed.n_rows:,} reviewed rows. About {bar.answered:.0%} of it then gets "
        "an answer. This limit is estimated by cross-validation, not proved."
    )
    return {"met": True, "answered": bar.answered, "summary": summary}


def why_unmet(model: Calibrated) -> str:
    """That the reviewed rows do not support the limit on wrong answers, and what would help."""
    reviewed, promise = model.answers, model.promise
    assert reviewed is not None
    assert promise.wrong_answers is not None
    n_rows, n_draws = reviewed.n_rows, len(np.unique(reviewed.groups))
    what = "groups" if model.calibration.counts == "groups" else "of which count"
    sentences = [
        f"A limit of {percent(promise.wrong_answers)} on wrong answers cannot be met on these "
        f"{n_rows:,} reviewed rows{f' ({n_draws:,} {what})' * (n_draws < n_rows)}."
    ]
    if looser := reviewed.next_limit(model.calibration, promise):
        limit, bar = looser
        sentences.append(
            f"The tightest that can is {percent(limit)}, which answers {bar.answered:.0%} of them."
        )
    if more := reviewed.further_reviews(model.calibration, promise):
        sentences.append(
            f"{percent(promise.wrong_answers)} will take about {more:,} further reviews, or more."
        )
    else:
        sentences.append(
            "Further reviews will only help as far as they teach the model: even its surest "
            "answers are wrong too often."
        )
    return " ".join(sentences)


def answers_are_met(model: Settings) -> bool:
    """Whether reviewed rows support the model's limit on wrong answers, or its having none."""
    return isinstance(model, Calibrated) and model.answer_bar.met


def warn_if_unmet(model: Settings, stacklevel: int) -> None:
    """Say so if reviewed rows leave a model without answers. It is kept for all that it learnt."""
    limited = isinstance(model, Calibrated) and model.answers and describe_answers(model)
    if limited and not limited["met"]:
        warnings.warn(limited["summary"], CognizanceWarning, stacklevel=stacklevel)


def require_answers(model: Settings) -> None:
    """Refuse a limit on wrong answers under which a calibrated model could answer nothing."""
    if isinstance(model, Calibrated) and model.promise.wrong_answers is not None:
        if model.answers is None:
            raise needs_review(model)
        if not model.answer_bar.met:
            raise CognizanceError(why_unmet(model))
