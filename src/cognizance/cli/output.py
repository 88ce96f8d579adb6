"""What commands print. Results go to standard output, everything else to standard error."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from cognizance.errors import OptionError

if TYPE_CHECKING:
    from cognizance.workflows.rows import Account

REFUSED = 2
INVALID_ROWS = 3
"""Exit status of a command that finished, but met rows that it could not judge."""

_FLAGS = {"groups": "--group-column", "layers": "--layer"}
"""The flags that are not named after the argument in Python."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _printable(text: str) -> str:
    """Users' text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str = "") -> None:
    typer.echo(_printable(text))


def note(text: str) -> None:
    typer.echo(_printable(text), err=True)


def command_line(*arguments: object) -> str:
    """A command to suggest, which can be pasted into a shell."""
    return shlex.join(["cognizance", *map(str, arguments)])


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def account_for(*accounts: "Account") -> dict[str, Any]:
    """Say what became of each row that was read, and return the same for `print_json`."""
    for account in accounts:
        note(str(account))
    return {"inputs": [account.to_dict() for account in accounts]}


def worded(error: BaseException) -> str:
    """The message, with each option that it names spelled as a flag."""
    return error.worded(_flag) if isinstance(error, OptionError) else str(error)


def _flag(name: str, value: Any) -> str:
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag}={shlex.quote(text)}"


@contextmanager
def progress_bar(text: str, *, shown: bool = True) -> Iterator[Callable[[str, float | None], None]]:
    """Yield `update(text, share done or None)`. Only a terminal shows anything."""
    if not (shown and sys.stderr.isatty()):
        yield lambda text, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(_printable(text), total=None)

        def update(text: str, done: float | None) -> None:
            bar.tasks[0].total = None if done is None else 1
            bar.update(task, description=_printable(text), completed=done or 0)

        yield update
