"""The command line. Commands import what is heavy inside their bodies, so that help is instant."""

import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from cognizance.cli import lab
from cognizance.cli.output import REFUSED, note, worded
from cognizance.errors import CognizanceError

COMMANDS = (
    *("demo", "fit", "decide", "evaluate", "inspect"),
    *("adapt", "discover", "monitor", "serve", "export"),
    *("review", "update", "add_class", "rename_class", "remove_class"),
)
"""Modules of this package, each with a function named `command`."""

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name in COMMANDS:
    app.command(_name.replace("_", "-"))(import_module(f"{__name__}.{_name}").command)
app.add_typer(lab.app, name="lab")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(import_module("cognizance").__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Let any trained classifier answer "unknown". New here? Run: cognizance demo"""


def run(arguments: list[str] | None = None) -> None:
    """Run a command, printing each refusal and warning as one plain line."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        note(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            app(arguments, prog_name="cognizance")
        except (CognizanceError, OSError, MemoryError) as error:
            note(f"Error: {worded(error) or 'out of memory'}")
            sys.exit(REFUSED)


def main() -> None:
    """The entry point of the process."""
    # Unwind on `kill` as on Ctrl-C, so that no half-written file is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Arrow's own allocator holds on to freed memory, and reserves more for each thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    run()
