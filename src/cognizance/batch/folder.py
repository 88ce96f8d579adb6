"""Deciding many files, so that a rerun does only what is left.

Workers write into a hidden folder, under names that spell out the model and the input. Only this
process moves a file into the output, so a straggler from a killed run can spoil nothing.
"""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from cognizance.api import Recognizer
from cognizance.batch.local import Here, Processes
from cognizance.batch.planning import PART_IMAGES, form_of, output_name, split
from cognizance.batch.record import Record, digest, fingerprint
from cognizance.batch.tasks import Job, Result, Task
from cognizance.encoders.extras import needing
from cognizance.encoders.folders import image_folder, is_image
from cognizance.errors import CognizanceError
from cognizance.files import PathLike, hidden_beside, locked, refuse_overwriting
from cognizance.tables import ColumnOptions
from cognizance.tables.folders import STATE, survey
from cognizance.tables.suffixes import READ_IN_FOLDERS, format_of, listed
from cognizance.tables.writing import output_format
from cognizance.workers import stamp
from cognizance.workflows.decide import Tally
from cognizance.workflows.rows import wanted_by

Progress = Callable[[int, int], None]


class Runner(Protocol):
    def submit(self, task: Task) -> None: ...
    def next_done(self) -> tuple[Task, Result]: ...
    def close(self) -> None: ...


@dataclass
class Outcome:
    """What became of each file, by its path below the input folder."""

    decided: dict[str, Tally] = field(default_factory=dict)
    skipped: dict[str, Tally] = field(default_factory=dict)
    """Finished by an earlier run. Their `first_problem` is in the output alone."""
    errors: dict[str, CognizanceError] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    """Not tables, going by their names."""
    stale: list[str] = field(default_factory=list)
    """Outputs of an earlier run whose input has since gone or failed. They are left in place."""

    @property
    def failed(self) -> dict[str, str]:
        """The message of each of the `errors`."""
        return {name: str(error) for name, error in self.errors.items()}

    @property
    def summary(self) -> Tally:
        """Of all finished files, in order of name."""
        files = self.decided | self.skipped
        return sum((files[name] for name in sorted(files)), Tally())


@dataclass
class _File:
    name: str
    source: Path
    output: Path
    form: str
    images: tuple[Path, ...] = ()
    """For a folder of images, which gives one output as a file does."""
    stamp: tuple[Any, ...] = ()
    key: str = ""
    parts: tuple[Path, ...] = ()
    open_tasks: int = 0

    def stamp_now(self) -> tuple[Any, ...]:
        if self.images:
            return tuple((ascii(path), stamp(path)) for path in self.images)
        return stamp(self.source)

    def pieces(self, work: Path) -> list[Task]:
        """The tasks into which it is cut; none if it is one task."""

        def piece(start: int, stop: int, **rows: Any) -> Task:
            return Task(self.source, work / f"{self.key}-{start}-{stop}", "parquet", **rows)

        return [
            piece(at, at + PART_IMAGES, images=self.images[at : at + PART_IMAGES])
            for at in range(0, len(self.images), PART_IMAGES)
        ] or [piece(run.start, run.stop, row_groups=run) for run in split(self.source)]


def decide_folder(
    recognizer: Recognizer,
    source: PathLike,
    output: PathLike,
    columns: ColumnOptions | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Outcome:
    """Write the decisions on each table below `source` to the same name below `output`.

    `source` and `output` may also be one file each, and a folder of images gives one file.
    The work is done in this process, in `workers` others,
    or on the Dask cluster at `scheduler`. `progress` gets the tasks done, and in all.
    `settings` are `explain=`, the command line's column options, as in `id_column=`, and those of
    `Recognizer.decide`.
    """
    if workers is not None and scheduler is not None:
        raise CognizanceError("Give workers for this machine or a scheduler, not both.")
    if workers is not None and workers < 1:
        raise CognizanceError(f"workers must be 1 or more; got {workers}.")
    recognizer.require_cutoff()
    columns = (columns or ColumnOptions()).taking(settings)
    job, outcome = Job(recognizer, columns, settings), Outcome()
    source, output = Path(source), Path(output)
    images = _images_in(source) if wanted_by(recognizer).raw == "images" else ()
    many = source.is_dir() and not images
    files = _files_in(source, output, outcome) if many else [_one_file(source, output, images)]
    output = output.resolve()
    state = output / STATE if many else hidden_beside(output, STATE)
    (state / "work").mkdir(parents=True, exist_ok=True)

    def runner(key: str) -> Runner:
        if scheduler is None:
            return Here(job) if workers is None else Processes(job, workers)
        with needing("cluster"):
            from cognizance.batch.cluster import Cluster
        return Cluster(job, scheduler, digest(key, state))

    with locked(state / "lock", f"Another run is writing to {output}. Wait for it, or stop it."):
        record = Record(state)
        run = _Run(record, state / "work", outcome)
        key = fingerprint(job, state / "work" / "model")
        if many:
            _refuse_foreign(files, record)
        if tasks := run.plan(files, key):
            with closing(runner(key)) as opened:
                run.finish(opened, tasks, progress or (lambda done, total: None))
        run.sweep(keep={file.key for file in files if file.name in outcome.errors})
        if many:
            fresh = {output_name(name) for name in outcome.decided | outcome.skipped}
            present = (path.relative_to(output).as_posix() for path in survey(output)[0])
            outcome.stale = sorted(n for n in present if record.wrote(n) and n not in fresh)
    if not many:
        shutil.rmtree(state, ignore_errors=True)
    return outcome


def _files_in(source: Path, output: Path, outcome: Outcome) -> list[_File]:
    refuse_overwriting(output, source)
    # Spark's users call a folder "x.parquet"; nobody calls one "x.csv".
    if not output.is_dir() and (
        output.exists() or (format_of(output) and output.suffix != ".parquet")
    ):
        raise CognizanceError(f"The input is a folder, so the output must be one; got {output}.")
    tables, outcome.ignored, outcome.errors = survey(source.resolve(), output.resolve())
    if not tables:
        raise CognizanceError(f"There is no {listed(READ_IN_FOLDERS)} file in {source}.")
    files: dict[str, _File] = {}
    source, output = source.resolve(), output.resolve()
    for path in tables:
        name = path.relative_to(source).as_posix()
        file = _File(name, path, output / output_name(name), form_of(path))
        if (other := files.setdefault(output_name(name), file)) is not file:
            raise CognizanceError(f"{other.name} and {name} would have one output. Rename one.")
    return list(files.values())


def _images_in(source: Path) -> tuple[Path, ...]:
    """Every image of a folder; none of a file, or of a folder that holds only tables."""
    if source.is_dir() and any(map(is_image, survey(source)[1])):
        return tuple(image_folder(source.absolute())[0])
    return ()


def _one_file(source: Path, output: Path, images: tuple[Path, ...]) -> _File:
    if not source.is_file() and not images:
        raise CognizanceError(f"There is no file or folder {source}.")
    refuse_overwriting(output, source)
    if output.is_dir() or not output.parent.is_dir():
        raise CognizanceError(
            f"The input is {'images' if images else 'a file'}, so {output} must be "
            f"{'a file' if images else 'one'}, in a folder that exists."
        )
    return _File(source.name, source.absolute(), output.resolve(), output_format(output), images)


def _refuse_foreign(files: list[_File], record: Record) -> None:
    # Outputs have the names of inputs, so a slip in the output folder could destroy other data.
    for file in files:
        refuse_overwriting(file.output, file.source)
        if not record.wrote(output_name(file.name)) and file.output.exists():
            raise CognizanceError(
                f"{file.output} exists, and no earlier run wrote it. Move it away, or choose "
                "another output folder."
            )


class _Run:
    def __init__(self, record: Record, work: Path, outcome: Outcome) -> None:
        self._record, self._work, self._outcome = record, work, outcome
        self._files: dict[Path, _File] = {}

    def plan(self, files: list[_File], job_key: str) -> list[Task]:
        tasks = []
        for file in files:
            file.stamp = file.stamp_now()
            file.key = digest(job_key, file.name, file.stamp)
            if (
                summary := self._record.finished(output_name(file.name), file.key, file.output)
            ) is not None:
                self._outcome.skipped[file.name] = summary
                continue
            pieces = file.pieces(self._work)
            file.parts = tuple(piece.staged for piece in pieces)
            left = [piece for piece in pieces if not piece.staged.exists()] or [self._last(file)]
            file.open_tasks, self._files[file.source] = len(left), file
            tasks += left
        self.sweep(keep={file.key for file in self._files.values()})
        return tasks

    def finish(self, runner: Runner, tasks: list[Task], progress: Progress) -> None:
        for task in tasks:
            runner.submit(task)
        done, total = 0, len(tasks)
        while done < total:
            progress(done, total)
            task, result = runner.next_done()
            file, done = self._files[task.source], done + 1
            file.open_tasks -= 1
            if isinstance(result, CognizanceError):
                self._outcome.errors.setdefault(file.name, result)
            elif task.row_groups is None and not task.images:
                self._publish(file, task.staged, result)
            elif not file.open_tasks and file.name not in self._outcome.errors:
                runner.submit(self._last(file))
                total += 1

    def sweep(self, keep: set[str]) -> None:
        """Delete all unfinished work, but for whole parts under these keys."""
        for path in self._work.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name.partition("-")[0] not in keep:
                path.unlink(missing_ok=True)

    def _last(self, file: _File) -> Task:
        """The task that gives the whole output: a join, or the only one."""
        return Task(file.source, self._work / file.key, file.form, parts=file.parts)

    def _publish(self, file: _File, staged: Path, summary: Tally) -> None:
        if file.stamp_now() != file.stamp:
            self._outcome.errors[file.name] = CognizanceError(
                "It changed while it was being read. Run again."
            )
            return
        try:
            file.output.parent.mkdir(parents=True, exist_ok=True)
            if file.output.exists():
                shutil.copymode(file.output, staged)
            self._record.publish(output_name(file.name), file.key, summary, staged, file.output)
        except OSError as error:
            self._outcome.errors[file.name] = CognizanceError(
                f"Cannot write {file.output}: {error}."
            )
            return
        self._outcome.decided[file.name] = summary
        for part in file.parts:
            part.unlink(missing_ok=True)
