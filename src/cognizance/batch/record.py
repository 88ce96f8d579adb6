"""What earlier runs finished, and the lock that keeps a second run out of the same output."""

import hashlib
import json
import os
import sqlite3
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from safetensors import safe_open

from cognizance.batch.tasks import Job
from cognizance.errors import CognizanceError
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
    """For each output: the key of what it was made from, its size and time, and its counts."""

    def __init__(self, folder: Path) -> None:
        path = folder / "record.sqlite"
        try:
            self._base = sqlite3.connect(path, timeout=0, isolation_level=None)
            # The system drops this lock when the process ends, however it ends.
            self._base.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS outputs (name PRIMARY KEY, key, mark, summary); COMMIT"
            )
            found = self._base.execute("SELECT * FROM outputs").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorname == "SQLITE_BUSY":
                raise CognizanceError(
                    f"Another run is writing to {folder.parent}. Wait for it, or stop it."
                ) from error
            raise CognizanceError(f"Cannot use {path}: {error}. Choose another output.") from error
        self.outputs = {os.fsdecode(name): entry for name, *entry in found}

    def finished(self, name: str, key: str, output: Path) -> Tally | None:
        """The counts of `output`, if it was made from `key` and has not been touched since."""
        match self.outputs.get(name):
            case [made_from, mark, summary] if (made_from, mark) == (key, _mark(output)):
                return Tally(**json.loads(summary))
        return None

    def publish(self, name: str, key: str, summary: Tally, staged: Path, output: Path) -> None:
        # The record goes first. If the run dies in between, the mark does not match.
        entry = os.fsencode(name), key, _mark(staged), json.dumps(asdict(summary))
        try:
            self._base.execute("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?)", entry)
        except sqlite3.Error as error:
            raise OSError(f"the record cannot be written: {error}") from error
        staged.replace(output)

    def close(self) -> None:
        self._base.close()


def _mark(path: Path) -> str:
    return str(stamp(path)[:2])  # a rename changes the third value
