from contextlib import contextmanager

import numba
import pytest

from cognizance.kernels import jit


def double(value):
    return 2 * value


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


def compiles(value=21):
    """Call a fresh kernel, as a new process would, and tell whether it had to compile."""
    kernel = jit(double)
    assert kernel(value) == 2 * value
    return not kernel.stats.cache_hits


@contextmanager
def disk_that_fills_at(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "text": lambda content: b"not a pickle",
    "hole": lambda content: content[:200] + bytes(200) + content[400:],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, suffix, damage):
    assert compiles()
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("size", [0, 2000], ids=["no room", "room for the index"])
def test_a_full_disk_only_costs_the_cache(size):
    with disk_that_fills_at(size):
        compiled = [compiles(), compiles()]
    assert [*compiled, compiles(), compiles()] == [True, True, True, False]


def test_code_for_another_signature_is_never_loaded(folder):
    assert compiles(21)
    (index,) = folder.rglob("*.nbi")
    index.unlink()
    with disk_that_fills_at(2000):
        compiles(0.25)
    assert index.exists()  # It now gives the integers' code for floats.
    assert compiles(0.25)


def test_a_cache_folder_that_became_a_file_is_done_without(folder):
    kernel = jit(double)
    (inner,) = folder.iterdir()
    inner.rmdir()
    inner.touch()
    assert kernel(21) == 42
