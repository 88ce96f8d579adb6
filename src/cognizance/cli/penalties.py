"""The `--penalties` option."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.errors import CognizanceError

if TYPE_CHECKING:
    from cognizance.api import Recognizer

_LARGEST_FILE = 64 << 20

PenaltiesOption = Annotated[
    str | None,
    typer.Option(
        "--penalties",
        metavar="W,M,F|FILE",
        help="After update or adapt, decide by least risk in place of the promise: the costs of a "
        "wrong class, a missed unknown and a false rejection, as in 1,5,2; or a JSON file of a "
        "matrix.",
        rich_help_panel="Promise",
    ),
]


def read_penalties(text: str, recognizer: "Recognizer") -> Any:
    """What `decide` takes, checked now so that no input file gets the blame for a fault in it."""
    recognizer.least_risk_rule(found := _parsed(text))
    return found


def _parsed(text: str) -> Any:
    if not Path(text).is_file():
        try:
            return [float(cost) for cost in text.split(",")]
        except ValueError:
            raise CognizanceError(
                f"--penalties takes three costs, as in 1,5,2, or a JSON file; {text!r} is neither."
            ) from None
    if Path(text).stat().st_size > _LARGEST_FILE:
        raise CognizanceError(f"A penalties file holds at most {_LARGEST_FILE >> 20} MiB.")
    try:
        found = json.loads(Path(text).read_bytes())
    except (ValueError, RecursionError) as error:
        raise CognizanceError(f"{text} is not JSON: {error}") from None
    if not isinstance(found, list | dict):
        raise CognizanceError(f"{text} must hold a matrix, as a list of rows, or the three costs.")
    return found
