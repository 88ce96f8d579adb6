"""The one function that gives each stored type's counterpart in the graph, or refuses it."""

from functools import singledispatch
from typing import Any, NoReturn

from cognizance.errors import CognizanceError
from cognizance.export.rows import GraphBatch
from cognizance.export.symbols import Tensor, unwrapped
from cognizance.scorers.protocol import scorer_name


def refuse(what: str) -> NoReturn:
    raise CognizanceError(
        f"Cannot export {what}. A graph holds auto, or the scorers of logits: cognizance, "
        "max_softmax, max_logit, entropy and gen. Fit with one of those, or keep to the model file."
    )


@singledispatch
def translation(part: Any, *inputs: Any) -> Any:
    """Each type registers what it computes here, or keeps this refusal."""
    if hasattr(part, "needs"):
        refuse(f"the scorer {scorer_name(part)}")
    raise CognizanceError(
        f"Cannot export a recognizer with {scorer_name(part)}. Use its model file."
    )


untranslated = translation.dispatch(object)


def translated(part: Any, *inputs: Any) -> Tensor:
    """What `part` computes from these inputs in Python, as values of the graph."""
    # A user's subclass may compute something else, so it does not inherit a translation.
    if type(part) not in translation.registry and hasattr(part, "needs"):
        refuse(f"your own scorer {type(part).__name__}")
    return unwrapped(translation.registry.get(type(part), untranslated)(part, *inputs))


def shared(part: Any, batch: GraphBatch) -> Tensor:
    """`translated`, once for a part that several others read."""
    return batch.once(part, lambda: translated(part, batch))
