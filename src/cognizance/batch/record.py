"""What earlier runs finished."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from safetensors import safe_open

from cognizance.batch.tasks import Job
from cognizance.workers import stamp
from cognizance.workflows.decide import Tally


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def fingerprint(job: Job, scratch: Path) -> str:
    """Changes with the model, its promise, the options and this package's version."""
    job.recognizer.save(scratch)
    with safe_open(scratch, "np") as file:
        model = sorted(file.metadata().items())  # it includes a checksum of the arrays
    scratch.unlink()
    settings = json.dumps(job.settings, sort_keys=True, default=lambda array: array.tolist())
    return digest(version("cognizance"), model, job.columns, settings)


class Record:
    """For each output: the key of what it was made from, its size and time, and its counts.

    Each entry is the name of an empty file. Polars reads every other file of a folder as a table,
    hidden or not.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state / "done"
        self._folder.mkdir(exist_ok=True)
        self._entries = {path.name.partition("-")[0]: path for path in self._folder.iterdir()}
        if (database := state / "record.sqlite").exists():
            self._adopt(database)

    def wrote(self, name: str) -> bool:
        """Whether an earlier run wrote the output of this name."""
        return digest(name) in self._entries

    def finished(self, name: str, key: str, output: Path) -> Tally | None:
        """The counts of `output`, if it was made from `key` and has not been touched since."""
        entry = self._entries.get(digest(name))
        match entry.name.split("-")[1:] if entry else []:
            case [mark, known, unknown, invalid, first, unsure] if mark == _mark(key, output):
                counts = int(known), int(unknown), int(invalid)
                return Tally(*counts, int(first) or None, unsure=int(unsure))
        return None

    def publish(self, name: str, key: str, tally: Tally, staged: Path, output: Path) -> None:
        # The record goes first. If the run dies in between, the mark does not match.
        counts = tally.known, tally.unknown, tally.invalid, tally.first_invalid_row or 0
        self._enter(name, _mark(key, staged), *counts, tally.unsure)
        staged.replace(output)

    def _enter(self, name: str, *facts: object) -> None:
        entry = self._folder / "-".join(map(str, [digest(name), *facts]))
        if earlier := self._entries.get(digest(name)):
            earlier.replace(entry)
        entry.touch()
        self._entries[digest(name)] = entry

    def _adopt(self, database: Path) -> None:
        """Take over the outputs that version 0.1 recorded, so that they may be replaced."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as base:
            for (stored,) in base.execute("SELECT name FROM outputs").fetchall():
                name = os.fsdecode(stored)
                self._enter(f"{name}.parquet" if name.lower().endswith(".npz") else name)
        for path in database.parent.glob(f"{database.name}*"):
            path.unlink()


def _mark(key: str, path: Path) -> str:
    return digest(key, stamp(path)[:2])  # a rename changes the third value
