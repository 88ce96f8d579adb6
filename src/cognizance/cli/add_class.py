"""`cognizance add-class`: teach a class from a few examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.discover import MinSize
from cognizance.cli.output import account_for, note, print_json, progress_bar, say
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions


@options.with_columns
def command(
    model: options.ModelArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A new class, or one that it has.")],
    source: Annotated[
        Path, typer.Argument(metavar="EXAMPLES", help=f"One row or more: {options.TABLE_HELP}.")
    ],
    output: options.ModelOutput,
    group: Annotated[
        int | None,
        typer.Option(min=0, help="EXAMPLES is traffic; take this group, as discover numbers them."),
    ] = None,
    min_size: MinSize = 5,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Teach a new class, or give any class more examples, without retraining.

    If the table has labels, the examples are the rows labelled NAME.
    """
    from cognizance.data.labels import appearance
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.traffic import add_class_from_file

    refuse_overwriting(output, model, source)
    recognizer = options.load_model(model)
    with progress_bar("Teaching"):
        account = add_class_from_file(recognizer, name, source, columns, group, min_size)
    recognizer.save(output)
    about, read = recognizer.describe(), account_for(account)
    summary = f"{name!r} has {counted(account.used, 'more example')}."
    added = {"name": name, "summary": summary}
    for one in about["added_classes"]:
        added = one if appearance(one["name"]) == appearance(name) else added
    if as_json:
        print_json({**added, "promise": about["promise"], "output": str(output), **read})
    else:
        say(added["summary"])
    note(f"Wrote {output}.")
