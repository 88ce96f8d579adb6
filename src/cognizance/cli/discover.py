"""`cognizance discover`: group the rejected rows into candidate classes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.adapt import TrafficArgument
from cognizance.cli.output import account_for, note, print_json, progress_bar, say
from cognizance.errors import CognizanceError

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions

MinSize = Annotated[int, typer.Option(min=1, help="The fewest rows in a group.")]


@options.with_columns
def command(
    model: options.ModelArgument,
    traffic: TrafficArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A table of every grouped row."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="A page with the texts or images of the examples."),
    ] = None,
    min_size: MinSize = 5,
    examples: Annotated[int, typer.Option(min=1, help="Typical rows to show a group.")] = 5,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Group the rejected rows into candidate classes.

    Rows without an id are named by their number, counted from 1.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.traffic import discover_in_file

    for target in filter(None, (output, report)):
        refuse_overwriting(target, model, traffic)
    if output and report and output.resolve() == report.resolve():
        raise CognizanceError(f"-o and --report are both {output}. Choose two paths.")
    recognizer = options.load_model(model)
    with progress_bar("Grouping"):
        found, account = discover_in_file(
            recognizer, traffic, output, columns, min_size=min_size, examples=examples
        )
    if report:
        from cognizance.report import page

        page.write("discovery.html", report, found=found)

    read = account_for(account)
    if as_json:
        print_json(found.to_dict() | read)
    else:
        say(found.summary)
        for at, group in enumerate(found.groups):
            say(f"\nGroup {at}: {group.size:,} rows, mistaken for {group.mistaken_for}")
            texts = [f"  {preview.text}" for preview in group.previews or ()]
            say("\n".join(texts) or "  Typical rows: " + ", ".join(map(str, group.examples)))
    if found.groups:
        note(f"To teach one: cognizance add-class {model} NAME {traffic} --group 0 -o NEW_MODEL")
    for target in filter(None, (output, report)):
        note(f"Wrote {target}.")
