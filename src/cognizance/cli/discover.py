"""`cognizance discover`: group the rejected rows into candidate classes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.adapt import TrafficArgument
from cognizance.cli.output import account_for, command_line, note, print_json, progress_bar, say
from cognizance.errors import CognizanceError

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions

MinSize = Annotated[int, typer.Option(min=1, help="The fewest rows in a group.")]
Show = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Also copy this column, to read. It can be repeated."),
]


@options.with_columns
def command(
    model: options.ModelArgument,
    traffic: TrafficArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The grouped rows, to review."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="A page with the texts or images of the examples."),
    ] = None,
    min_size: MinSize = 5,
    examples: Annotated[int, typer.Option(min=1, help="Typical rows to show a group.")] = 5,
    show: Show = None,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Group the rejected rows into candidate classes, each with its strength of evidence.

    Rows without an id are named by their number, counted from 1.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.tables.suffixes import format_of
    from cognizance.workflows.discover import discover_in_file
    from cognizance.workflows.to_review import SPREADSHEETS

    for target in filter(None, (output, report)):
        refuse_overwriting(target, model, traffic)
    if output and report and output.resolve() == report.resolve():
        raise CognizanceError(f"-o and --report are both {output}. Choose two paths.")
    recognizer = options.load_model(model)
    with progress_bar("Grouping"):
        found, account = discover_in_file(
            recognizer, traffic, output, columns, show or (), min_size=min_size, examples=examples
        )
    if report:
        from cognizance.report import page

        page.write("discovery.html", report, found=found)

    read = account_for(account)
    if as_json:
        print_json(found.to_dict() | read)
    else:
        say(found.summary)
        for at, group in enumerate(found.best):
            about = f"mistaken for {group.mistaken_for}; {group.evidence} evidence"
            say(f"\nGroup {at}: {group.size:,} rows, {about}")
            texts = [f"  {' '.join(preview.text.split())}" for preview in group.previews or ()]
            say("\n".join(texts) or "  Typical rows: " + ", ".join(map(str, group.examples)))
    if found.ranked and output and format_of(output) in SPREADSHEETS:
        note(f"To name the groups: {command_line('review', model, output)}")
    elif found.groups:
        teach = command_line("add-class", model, "NAME", traffic, "--group", 0, "-o", "NEW_MODEL")
        note(f"To teach one: {teach}")
    for target in filter(None, (output, report)):
        note(f"Wrote {target}.")
