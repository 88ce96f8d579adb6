"""`cognizance decide`: answer each row of a table with a class or "unknown"."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.cli import decide_many, options
from cognizance.cli.output import INVALID_ROWS, note, print_json, progress_bar
from cognizance.cli.penalties import PenaltiesOption, read_penalties
from cognizance.errors import CognizanceError
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions
    from cognizance.workflows.decide import Tally


@options.with_columns
def command(
    model: options.ModelArgument,
    source: Annotated[
        Path | None, typer.Argument(metavar="INPUT", help=f"{options.TABLE_HELP}.")
    ] = None,
    output: options.TableOutput = None,
    text: Annotated[
        list[str] | None,
        typer.Option(
            help="In place of INPUT: a text. Repeat for more.", rich_help_panel="Raw input"
        ),
    ] = None,
    encoder: Annotated[str | None, options.network("Where it has moved to.", "as recorded")] = None,
    classifier: Annotated[str | None, options.network("Likewise.", "as recorded")] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add what objected, and the nearest training rows."),
    ] = False,
    workers: decide_many.Workers = None,
    scheduler: decide_many.Scheduler = None,
    false_rejection: options.FalseRejection = None,
    confidence: options.Confidence = None,
    per_class: options.PerClass = None,
    wrong_answers: options.WrongAnswers = None,
    coverage: options.Coverage = None,
    penalties: PenaltiesOption = None,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print the rows as JSON Lines or, with -o, the summary."),
    ] = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Answer each row of a table with a class or "unknown".

    A bad row is kept, as not known and with its problem; the exit status is then 3.

    A folder of tables gives a folder of outputs (-o), and a rerun does only what is left. A bad
    file is reported and the rest finish; the exit status is then 4.
    """
    from cognizance.files import refuse_overwriting
    from cognizance.workflows.decide import decide_file, decide_texts

    if (source is None) == (not text):
        raise CognizanceError("Give either INPUT or --text.")
    if output:
        refuse_overwriting(output, model, source, penalties)
    promise = false_rejection, confidence, per_class, wrong_answers
    if penalties is not None and options.promise_changes(*promise):
        raise CognizanceError(
            "--penalties replaces the promise. Leave out the other promise options."
        )
    recognizer = options.load_model(
        model, *promise, coverage, encoder=encoder, classifier=classifier
    )
    settings: dict[str, Any] = {"explain": explain}
    if penalties is not None:
        settings["penalties"] = read_penalties(penalties, recognizer)
    form = "jsonl" if as_json and not output else None
    if source is None:
        summary = decide_texts(recognizer, text or [], output, form, **settings)
        return report(summary, output, as_json)
    tables = source.is_dir() and recognizer.describe()["raw_input"] != "images"
    if tables or workers or scheduler:
        where = {"workers": workers, "scheduler": scheduler}
        return decide_many.run(recognizer, source, output, columns, as_json, **settings, **where)
    with progress_bar("Deciding", shown=bool(output) or not sys.stdout.isatty()) as update:
        summary = decide_file(
            recognizer,
            source,
            output,
            columns,
            form=form,
            progress=lambda so_far, done: update(f"Decided {so_far.rows:,} rows", done),
            **settings,
        )
    return report(summary, output, as_json)


def report(summary: "Tally", output: Path | None, as_json: bool) -> None:
    """Say how it went, and end with the exit status that says the same."""
    if as_json and output:
        print_json({"rows": summary.rows, **asdict(summary), "output": str(output)})
    wrote = f" Wrote {output}." if output else ""
    note(f"Decided {counted(summary.rows, 'row')}: {summary}.{wrote}")
    if summary.invalid:
        note(
            "Invalid rows are kept as not known, with the cause in their problem column. "
            f"The first is row {summary.first_invalid_row:,}: {summary.first_problem}."
        )
        raise typer.Exit(INVALID_ROWS)
