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
    same_source: Annotated[
        bool,
        typer.Option(
            "--same-source", help="Your word that known traffic is drawn like the calibration rows."
        ),
    ] = False,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Learn from unlabelled traffic how many unknowns it has.

    It needs a model from update, or --same-source. With that it also learns what they look like.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.traffic import adapt_to_file

    refuse_overwriting(output, model, traffic)
    recognizer = options.load_model(model)
    with progress_bar("Adapting"):
        account = adapt_to_file(recognizer, traffic, columns, same_source)
    recognizer.save(output)
    about, read = recognizer.describe(), account_for(account)
    if as_json:
        print_json(
            {**about["adaptation"], "promise": about["promise"], "output": str(output), **read}
        )
    else:
        say(f"{recognizer.adaptation}\n{about['promise']}")
    note(f"Wrote {output}.")
