import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from cognizance.kernels.pool import map_blocks


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("n_rows", [0, 1, 9, 10, 11, 1001])
def test_blocks_cover_every_row_once_and_in_order(n_rows):
    blocks = map_blocks(lambda part: range(n_rows)[part], n_rows, most=10)
    assert [row for block in blocks for row in block] == list(range(n_rows))
    assert max(map(len, blocks)) <= 10


def test_blocks_run_side_by_side(monkeypatch):
    monkeypatch.setenv("COGNIZANCE_THREADS", "3")
    meeting = threading.Barrier(3, timeout=30)
    assert sorted(map_blocks(lambda part: meeting.wait(), 3, most=1)) == [0, 1, 2]


def test_a_failure_is_raised_and_blas_gets_its_threads_back():
    with threadpool_limits(2):
        before = blas_threads()
        with pytest.raises(ZeroDivisionError):
            map_blocks(lambda part: 1 / (part.start - 5), 10, most=1)
        assert blas_threads() == before
