"""`cognizance evaluate`: judge a recognizer on labelled test rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.output import INVALID_ROWS, account_for, note, print_json, progress_bar, say

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions


@options.with_columns
def command(
    model: options.ModelArgument,
    test: Annotated[
        Path,
        typer.Argument(
            metavar="TEST",
            help=f"{options.TABLE_HELP}. An empty label, or one that is no class, is unknown.",
        ),
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a self-contained report.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also rank every scorer, and each --layer of fit.")
    ] = False,
    train: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Compare with scorers fitted on these rows.",
            show_default="a sample in the model",
        ),
    ] = None,
    false_rejection: options.FalseRejection = None,
    confidence: options.Confidence = None,
    per_class: options.PerClass = None,
    wrong_answers: options.WrongAnswers = None,
    coverage: options.Coverage = None,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Measure false rejections and missed unknowns on labelled test rows.

    A bad row is left out and reported; the exit status is then 3.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.report.evaluation import evaluate
    from cognizance.workflows.evaluate import evaluation_arguments
    from cognizance.workflows.rows import Account

    if report:
        refuse_overwriting(report, model, test, train)
    promise = false_rejection, confidence, per_class, wrong_answers, coverage
    recognizer = options.load_model(model, *promise)
    with progress_bar("Reading") as update:
        arguments, accounts = evaluation_arguments(recognizer, test, train, columns)
        update("Comparing scorers" if compare or train else "Evaluating", None)
        result = evaluate(recognizer, compare=compare, **arguments)
    counts = result.known_rows, result.unknown_rows, result.invalid_rows
    read = account_for(Account(str(test), *counts), *accounts)
    # The figures come first, so that a report that cannot be written does not cost them.
    if as_json:
        print_json(result.to_dict() | read)
        for text in result.notes:
            note(text)
    else:
        say(repr(result))
    if report:
        result.write_html(report)
        note(f"Wrote {report}.")
    if result.invalid_rows:
        raise typer.Exit(INVALID_ROWS)
