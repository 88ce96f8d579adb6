"""`cognizance remove-class`: delete a class and its stored rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.output import note, print_json, progress_bar, say
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.api import Recognizer


def command(
    model: options.ModelArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The class.")],
    output: options.ModelOutput,
    as_json: options.Json = False,
) -> None:
    """Delete a class and its stored rows, and set the cut-off again. Its inputs become unknown."""
    from cognizance.files import check_output

    check_output(output, model)
    recognizer = options.load_model(model)
    with progress_bar("Removing"):
        recognizer.remove_class(name)
    finish(recognizer, f"Removed {name!r}.", output, as_json)


def finish(recognizer: "Recognizer", done: str, output: Path, as_json: bool) -> None:
    """Save a recognizer whose classes were edited, and say what it now promises."""
    recognizer.save(output)
    about = recognizer.describe()
    if as_json:
        print_json(about | {"output": str(output)})
    else:
        say(f"{done} The model has {counted(len(about['classes']), 'class')}.\n{about['promise']}")
    note(f"Wrote {output}.")
