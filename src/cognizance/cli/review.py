"""`cognizance review`: label a random sample of traffic, or name the groups from `discover`."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.discover import Show
from cognizance.cli.output import account_for, command_line, note, print_json, progress_bar, say
from cognizance.errors import OptionError

if TYPE_CHECKING:
    from cognizance.review.session import Session
    from cognizance.tables import ColumnOptions

USUAL_ROWS = 200


@options.with_columns
def command(
    model: options.ModelArgument,
    traffic: Annotated[
        Path,
        typer.Argument(
            metavar="TRAFFIC",
            help=f"{options.TABLE_HELP}. Without -o, a file from review or discover to fill in.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE.csv", help="The reviews. If it exists, carry on."
        ),
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="The size of the sample. A larger one extends the file.",
            show_default=str(USUAL_ROWS),
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws another sample.")] = 0,
    train: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What fit was given, to show the nearest examples."),
    ] = None,
    show: Show = None,
    page: Annotated[
        bool, typer.Option(help="--no-page only writes the file, for a spreadsheet.")
    ] = True,
    browser: Annotated[
        bool, typer.Option(help="--no-browser only prints the page's address.")
    ] = True,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Label a random sample of traffic on a local page, or in a spreadsheet.

    Each label is saved at once. Stop with Ctrl-C, and run it again to carry on.
    """
    from dataclasses import asdict

    from cognizance.files import refuse_overwriting
    from cognizance.review import drawing
    from cognizance.review.hints import Training
    from cognizance.review.session import Session
    from cognizance.tables import ColumnOptions
    from cognizance.workflows.to_review import Traffic, holding

    if output is None and (rows or not drawing.is_spreadsheet(traffic)):
        raise OptionError("The sample needs a file.", "Name it: {output}.", output="reviewed.csv")
    path = output or traffic
    drawing.require_spreadsheet(path)
    refuse_overwriting(path, model, train)
    encoding = columns.encoding
    if output is None:
        drawing.opened(path, encoding)
    recognizer, accounts = options.load_model(model), []
    training = Training(recognizer, train, ColumnOptions()) if train else None
    with holding(path):
        if output:
            source = Traffic(recognizer, traffic, output, columns, show or ())
            with progress_bar("Drawing the sample"):
                if not output.exists():
                    accounts.append(drawing.draw(source, rows or USUAL_ROWS, seed))
                elif len(drawing.random_rows(sheet := drawing.opened(path, encoding))) < (
                    rows or 0
                ):
                    accounts.append(drawing.extend(sheet, source, rows or 0, seed))
            if not accounts:
                note(f"Carrying on with {output}. For a sample of other traffic, name a new file.")
        read = account_for(*accounts)
        session = Session(recognizer, path, training, encoding)
        if page:
            _serve(session, port, browser and sys.stderr.isatty())
        else:
            note(f"In {path}, give each row its class under label, or unknown under review.")
    progress = session.progress
    if as_json:
        print_json(asdict(progress) | {"output": str(path)} | read)
    else:
        say(str(progress))
    if progress.known + progress.unknown:
        note(f"To learn from them: {command_line('update', model, path, '-o', 'NEW_MODEL')}")


def _serve(session: "Session", port: int, browser: bool) -> None:
    from cognizance.review.server import ReviewServer

    with progress_bar("Starting"):
        session.view()  # loads any encoder, so that its refusal comes here and not on the page
    with ReviewServer(session, port) as server, ExitStack() as stack, suppress(KeyboardInterrupt):
        note(f"Review at {server.address}\nEach label is saved at once. Stop with Ctrl-C.")
        if browser:
            stack.enter_context(server.in_browser())
        server.serve_forever()
