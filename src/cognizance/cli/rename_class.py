"""`cognizance rename-class`: rename a class, or merge two."""

from typing import Annotated

import typer

from cognizance.cli import options
from cognizance.cli.remove_class import finish


def command(
    model: options.ModelArgument,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The class.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    output: options.ModelOutput,
    as_json: options.Json = False,
) -> None:
    """Give a class another name. If NEW is a class already, the two become one."""
    from cognizance.files import check_output
    from cognizance.traffic.update import typed_like

    check_output(output, model)
    recognizer = options.load_model(model)
    before = recognizer.model.classes
    merged = len(recognizer.rename_class(old, typed_like(before, new)).classes) < len(before)
    done = f"Merged {old!r} into {new!r}." if merged else f"Renamed {old!r} to {new!r}."
    finish(recognizer, done, output, as_json)
