"""`cognizance inspect`: what a model file takes and promises."""

from typing import Any

from cognizance.cli import options
from cognizance.cli.output import print_json, say

_TITLES = {"tuning_rows": "scaling rows"}
"""These rows set the scorer's scales, and have nothing to do with tuning an encoder."""


def command(
    model: options.ModelArgument,
    false_rejection: options.FalseRejection = None,
    confidence: options.Confidence = None,
    per_class: options.PerClass = None,
    wrong_answers: options.WrongAnswers = None,
    coverage: options.Coverage = None,
    as_json: options.Json = False,
) -> None:
    """Show what a model takes and promises."""
    changes = false_rejection, confidence, per_class, wrong_answers, coverage
    facts = options.load_model(model, *changes).describe()
    if as_json:
        print_json(facts)
        return
    promise = facts.pop("promise")
    for name, value in facts.items():
        if value not in (None, [], {}):
            say(f"{_TITLES.get(name, name.replace('_', ' ')):<18}{_in_words(value)}")
    say(f"\n{promise or 'It is not calibrated, so it promises nothing yet.'}")


def _in_words(value: Any) -> str:
    if isinstance(value, dict) and "summary" in value:
        return str(value["summary"])
    if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
        return "; ".join(f"{name}: {_in_words(item)}" for name, item in value.items())
    if isinstance(value, dict):
        return ", ".join(f"{name} {_in_words(item)}" for name, item in value.items())
    if isinstance(value, list):
        more = f", ... ({len(value):,} in all)" if len(value) > 8 else ""
        return ", ".join(map(_in_words, value[:8])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
