import subprocess
import sys

from cognizance.files import atomic

KILLED = """
import os, signal, sys
from cognizance.files import atomic
with atomic(sys.argv[1]) as scratch:
    scratch.write_text("half")
    scratch.with_name(".tmp-of-a-library").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_writer_removes_what_a_killed_one_left(tmp_path):
    target = tmp_path / "out[1].csv"
    assert subprocess.run([sys.executable, "-c", KILLED, target]).returncode == -9
    assert [path.name[0] for path in tmp_path.iterdir()] == ["."]
    with atomic(target) as scratch:
        scratch.write_text("whole")
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "whole")


def test_a_writer_that_is_still_at_work_is_left_alone(tmp_path):
    target = tmp_path / "out.csv"
    with atomic(target) as slow:
        slow.write_text("slow")
        with atomic(target) as quick:
            quick.write_text("quick")
        assert target.read_text() == "quick"
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "slow")
