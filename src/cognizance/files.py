"""Writing files so that nothing is lost."""

import glob
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from cognizance.errors import CognizanceError

PathLike: TypeAlias = str | os.PathLike[str]

_PARTIAL, _LOCK = "partial", "lock"
"""The files in the hidden folder of one writer."""
_LONGEST_STEM = 50
"""In characters, which may take four bytes each of the 255 that a file's name has."""


def hidden_beside(path: Path, ending: str) -> Path:
    """A hidden name in the same folder, which no other path is given."""
    stem = path.name
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}{zlib.crc32(os.fsencode(stem)):08x}"
    return path.with_name(f".{stem}{ending}")


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Hold the lock file `path`, or refuse at once. A process that dies lets go of its locks."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise CognizanceError(refusal) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes.

    It is in a hidden folder, which also catches the temporary files of the library that writes it.
    """
    check_output(path)
    target = Path(path).resolve()
    _remove_abandoned(target)
    folder = hidden_beside(target, f".{secrets.token_hex(4)}.part")
    scratch = folder / _PARTIAL
    folder.mkdir()
    try:
        with locked(folder / _LOCK, f"Cannot lock {folder}."):
            scratch.touch()
            if target.exists():
                shutil.copymode(target, scratch)
            mode = scratch.stat().st_mode
            yield scratch
            # Some writers replace the scratch file with their own, under other permissions.
            scratch.chmod(mode)
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(target: Path) -> None:
    """Remove what killed writers of `target` have left."""
    # A writer takes its lock before it makes its partial file, so a free lock means a dead writer.
    pattern = f"{glob.escape(hidden_beside(target, '').name)}.????????.part/{_PARTIAL}"
    for partial in list(target.parent.glob(pattern)):
        with suppress(CognizanceError, OSError), locked(partial.with_name(_LOCK), "It is in use."):
            shutil.rmtree(partial.parent)


def check_output(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse a file that cannot or must not be written, before the work is done."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise CognizanceError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise CognizanceError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    refuse_overwriting(path, *inputs)


def refuse_overwriting(output: PathLike, *inputs: PathLike | None) -> None:
    """Refuse an output path that is one of the inputs, under any name."""
    target = Path(output)
    for source in inputs:
        if source and target.exists() and Path(source).exists() and target.samefile(source):
            raise CognizanceError(f"The output {output} is also an input. Choose another path.")
