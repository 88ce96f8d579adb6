"""Translations of the rules, and of the lists of candidates."""

import numpy as np

from cognizance.calibration.candidates import MOST_CANDIDATES, TIE, Threshold
from cognizance.export.rows import GraphBatch, at_columns, highest, is_column
from cognizance.export.symbols import Tensor
from cognizance.export.translation import translation, untranslated
from cognizance.kernels.runners_up import NONE
from cognizance.recognizer.model import Outputs
from cognizance.recognizer.rules import LEAST_DOUBT, AnswerRule, CutoffRule, LeastRiskRule, Verdict

TINY = np.finfo(np.float64).tiny
_NO_CLOSE_CALLS: Tensor = None
"""In float64, no batch rounds a score differently enough to matter."""

# Penalties are an argument of one call, and no part of a recognizer.
translation.register(LeastRiskRule, untranslated)


@translation.register
def _cutoff_rule(rule: CutoffRule, outputs: Outputs) -> Verdict:
    return Verdict(rule.calibration.accepts(outputs.familiarity), outputs.label, _NO_CLOSE_CALLS)


@translation.register
def _answer_rule(rule: AnswerRule, outputs: Outputs) -> Verdict:
    posterior: Tensor = outputs.posterior
    own, total = at_columns(posterior, outputs.label), posterior[:, :-1].sum(1)
    floor = LEAST_DOUBT * total + TINY
    signs = np.column_stack([np.log((own + floor) / (total - own + floor)), outputs.familiarity])
    verdict: Verdict = _cutoff_rule(CutoffRule(rule.calibration), outputs)
    return verdict._replace(unsure=rule.chance.log_odds(signs) < rule.least)


@translation.register
def _candidates(threshold: Threshold, rated: GraphBatch, first: Tensor) -> Tensor:
    """Each row's whole list, with `NONE` in its empty places."""
    n_classes = rated.logits.shape[1]
    if not threshold.lists_more or n_classes == 1:
        return first[:, None]
    others = np.where(is_column(first, n_classes), -np.inf, rated.logits)
    logits, columns = highest(others, min(MOST_CANDIDATES, n_classes) - 1)
    listed = logits - rated.log_sum_exp[:, None] >= threshold.least - TIE
    return np.column_stack([first, np.where(listed, columns, NONE)])
