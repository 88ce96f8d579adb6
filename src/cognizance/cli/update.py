"""`cognizance update`: learn from reviewed traffic."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cognizance.cli import options
from cognizance.cli.output import note, print_json, progress_bar, say

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions


class EmptyLabel(StrEnum):
    UNKNOWN = "unknown"
    UNREVIEWED = "unreviewed"


@options.with_columns
def command(
    model: options.ModelArgument,
    reviewed: Annotated[
        Path,
        typer.Argument(
            metavar="REVIEWED",
            help="A file from review, or any table of a random sample of traffic with its labels.",
        ),
    ],
    output: options.ModelOutput,
    empty_label: Annotated[
        EmptyLabel | None,
        typer.Option(help="What an empty label means, in a table with no column review."),
    ] = None,
    unknown_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="A label that marks unknown rows.")
    ] = None,
    keep: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="ROWS",
            help="How many rows of earlier samples to keep, newest first.",
            show_default="all",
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
    """Learn from a reviewed random sample of traffic, and set the cut-off on it.

    The limit is then about real traffic. A new label becomes a class.
    """
    from cognizance.data.labels import listing
    from cognizance.files import check_output
    from cognizance.workflows.reviewed import update_from_file

    check_output(output, model, reviewed)
    # A new limit on wrong answers can only be tested once the reviews are in.
    limit = options.promise_changes(wrong_answers=wrong_answers)
    lifted = "none" if limit else None
    recognizer = options.load_model(model, false_rejection, confidence, per_class, lifted, coverage)
    n_before = len(recognizer.classes)
    with progress_bar("Updating"):
        account = update_from_file(
            recognizer,
            reviewed,
            columns,
            empty_label.value if empty_label else None,
            unknown_label,
            keep,
        )
    if limit:
        recognizer.set_promise(**limit)
    recognizer.save(output)
    about, new = recognizer.describe(), recognizer.classes[n_before:]
    note(str(account))
    if as_json:
        more = {"new_classes": new, "output": str(output), "inputs": [account.to_dict()]}
        print_json(about | more)
    else:
        if new:
            say(f"New classes: {listing(new, len(new))}.")
        if recognizer.reviews:
            say(str(recognizer.reviews))
        say(about["promise"])
        if about["answers"]:
            say(about["answers"]["summary"])
    note(f"Wrote {output}.")
