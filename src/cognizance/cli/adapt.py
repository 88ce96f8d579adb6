"""`cognizance adapt`: learn from unlabelled traffic."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.output import account_for, note, print_json, progress_bar, say

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions

TrafficArgument = Annotated[
    Path,
    typer.Argument(
        metavar="TRAFFIC", help=f"All inputs, not only rejected ones: {options.TABLE_HELP}."
    ),
]


@options.with_columns
def command(
    model: options.ModelArgument,
    traffic: TrafficArgument,
    output: options.ModelOutput,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Learn from unlabelled traffic what its unknowns look like, and how many there are.

    The score changes only if rows left out show a gain. The promise holds either way.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.traffic import adapt_to_file

    refuse_overwriting(output, model, traffic)
    recognizer = options.load_model(model)
    with progress_bar("Adapting"):
        account = adapt_to_file(recognizer, traffic, columns)
    recognizer.save(output)
    about, read = recognizer.describe(), account_for(account)
    if as_json:
        print_json(
            {**about["adaptation"], "promise": about["promise"], "output": str(output), **read}
        )
    else:
        say(f"{recognizer.adaptation}\n{about['promise']}")
    note(f"Wrote {output}.")
