"""`cognizance decide` over a folder, or with workers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.cli.output import INVALID_ROWS, note, print_json, progress_bar, worded
from cognizance.errors import CognizanceError
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.api import Recognizer
    from cognizance.batch import Outcome
    from cognizance.tables import ColumnOptions

FAILED_FILES = 4
"""Exit status of a run that finished some files, but could not finish all."""

Workers = Annotated[
    int | None,
    typer.Option(min=1, max=1024, help="Processes on this machine.", rich_help_panel="Many files"),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="A Dask cluster whose workers see the same paths.",
        rich_help_panel="Many files",
    ),
]


def run(
    recognizer: "Recognizer",
    source: Path,
    output: Path | None,
    columns: "ColumnOptions",
    as_json: bool,
    **settings: Any,
) -> None:
    from cognizance.batch import decide_folder
    from cognizance.data.labels import listing

    if output is None:
        raise CognizanceError("A folder, --workers and --scheduler each need an output. Give -o.")
    with progress_bar("Planning") as update:
        outcome = decide_folder(
            recognizer,
            source,
            output,
            columns,
            progress=lambda done, total: update(f"Task {done + 1:,} of {total:,}", done / total),
            **settings,
        )
    if as_json:
        print_json(_counts(outcome) | {"output": str(output)})

    summary, finished = outcome.summary, outcome.decided | outcome.skipped
    earlier = f", {len(outcome.skipped):,} of them by an earlier run" if outcome.skipped else ""
    note(
        f"Finished {counted(len(finished), 'file')}{earlier}. {output} holds "
        f"{counted(summary.rows, 'row')}: {summary}."
    )
    if outcome.ignored:
        note(f"Passed over by their names: {listing(outcome.ignored)}.")
    if summary.invalid:
        name = min(name for name in finished if finished[name].invalid)
        first = finished[name]
        cause = f": {first.first_problem}" if first.first_problem else ""
        note(
            "Invalid rows are kept as not known, with the cause in their problem column. The first "
            f"is row {first.first_invalid_row:,} of {name}{cause}."
        )
    for name in sorted(outcome.errors):
        note(f"Failed: {name}: {worded(outcome.errors[name])}")
    if outcome.stale:
        note(
            f"Left from an earlier run, and not counted, since their input has gone or failed: "
            f"{listing(outcome.stale)}."
        )
    if outcome.failed or summary.invalid:
        raise typer.Exit(FAILED_FILES if outcome.failed else INVALID_ROWS)


def _counts(outcome: "Outcome") -> dict[str, Any]:
    summary = outcome.summary
    counts = "rows", "known", "unsure", "unknown", "invalid"
    return {name: getattr(summary, name) for name in counts} | {
        "files_decided": len(outcome.decided),
        "files_skipped": len(outcome.skipped),
        "failed": {name: worded(error) for name, error in outcome.errors.items()},
        "ignored": outcome.ignored,
        "stale": outcome.stale,
    }
