"""`cognizance monitor`: raise an alarm when rejections rise."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.cli import options
from cognizance.cli.output import INVALID_ROWS, account_for, note, print_json, progress_bar, say
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions

ALARM = 4


@options.with_columns
def command(
    model: options.ModelArgument,
    traffic: Annotated[
        Path, typer.Argument(metavar="TRAFFIC", help=f"In order of arrival: {options.TABLE_HELP}.")
    ],
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Carry on from this file, if it exists, and update it."),
    ] = None,
    usual_rate: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Rows rejected in calm times.", show_default="the model's own"
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(min=1, help="The rows that --false-alarm covers.", show_default="100000"),
    ] = None,
    false_alarm: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="The chance of an alarm in calm.", show_default="1%"),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Clear the alarm and the counts.")] = False,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Raise an alarm when rejections rise above their usual rate; the exit status is then 4."""
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.traffic import monitor_file

    if state:
        refuse_overwriting(state, model, traffic)
    given: dict[str, Any] = {
        "usual_rate": usual_rate and options.share(usual_rate, "--usual-rate"),
        "horizon": horizon,
        "false_alarm": false_alarm and options.share(false_alarm, "--false-alarm"),
    }
    recognizer = options.load_model(model)
    with progress_bar("Monitoring") as update:
        given["progress"] = lambda rows, done: update(f"Counted {rows:,} rows", done)
        monitor, account = monitor_file(recognizer, traffic, state, columns, reset=reset, **given)
    read, invalid = account_for(account), account.invalid
    if as_json:
        print_json(monitor.describe() | {"invalid": invalid} | read)
    else:
        say(str(monitor))
    if invalid:
        note(f"Did not count {counted(invalid, 'invalid row')}; decide shows the causes.")
    if monitor.alarm or invalid:
        raise typer.Exit(ALARM if monitor.alarm else INVALID_ROWS)
