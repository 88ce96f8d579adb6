"""What a worker does. It reads and writes the files itself; only counts go back."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from cognizance.api import Recognizer
from cognizance.errors import CognizanceError
from cognizance.files import atomic
from cognizance.tables import ColumnOptions, table_writer
from cognizance.tables.chunks import Decoder
from cognizance.tables.formats import images
from cognizance.workflows.decide import Tally, decide_chunk, decide_file
from cognizance.workflows.rows import wanted_by

Result: TypeAlias = Tally | CognizanceError
"""A task's counts, or why it failed."""


@dataclass(frozen=True)
class Job:
    """What all tasks share. It is sent to each worker once."""

    recognizer: Recognizer
    columns: ColumnOptions
    settings: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """Write the decisions on `source` to `staged`, a file that no reader of the output sees.

    With `row_groups` or `images`, only those are decided. With `parts`, finished pieces are joined
    instead.
    """

    source: Path
    staged: Path
    form: str
    row_groups: range | None = None
    parts: tuple[Path, ...] = ()
    images: tuple[Path, ...] = ()


def perform(job: Job, task: Task) -> Result:
    try:
        if task.parts:
            return _join(task)
        if task.images:
            return _decide_images(job, task)
        form = task.form.removesuffix(".gz")
        plain = task.staged if form == task.form else task.staged.with_suffix(".plain")
        summary = decide_file(
            job.recognizer,
            task.source,
            plain,
            job.columns,
            row_groups=task.row_groups,
            form=form,
            **job.settings,
        )
        if plain != task.staged:
            _compress(plain, task.staged)
        return summary
    except CognizanceError as error:
        # The outcome names the file, so take the cause as it was before its path was put in front.
        cause = error.__cause__
        return cause if isinstance(cause, CognizanceError) else error
    except Exception as error:  # one file's fault must not stop the others
        return CognizanceError(f"{type(error).__name__}: {error}")


def _decide_images(job: Job, task: Task) -> Tally:
    summary, decoder = Tally(), Decoder(wanted_by(job.recognizer), job.columns)
    with table_writer(task.staged, task.form) as write:
        for chunk in images.read(task.source, decoder, task.images):
            write(decisions := decide_chunk(job.recognizer, chunk, **job.settings))
            summary += Tally.of(decisions)
    return summary


def _join(task: Task) -> Tally:
    summary = Tally()
    with table_writer(task.staged, task.form) as write:
        for part in task.parts:
            with part.open("rb") as file:
                decisions = pq.ParquetFile(file, page_checksum_verification=True)
                for group in range(decisions.num_row_groups):
                    table = decisions.read_row_group(group, use_threads=False)
                    write(table)
                    summary += Tally.of(table)
    return summary


def _compress(plain: Path, packed: Path) -> None:
    with (
        atomic(packed) as scratch,
        plain.open("rb") as source,
        pa.CompressedOutputStream(str(scratch), "gzip") as target,
    ):
        shutil.copyfileobj(source, target)
    plain.unlink()
