import os
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

from cognizance import Recognizer
from cognizance.kernels.nearest import NearestRows

pytestmark = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64") or not binding.get_host_cpu_features()["avx2"],
    reason="stands in for older x86 processors, which needs one with AVX2",
)

HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
VNNI = "+avx512f,+avx512bw,+avx512vnni"


def python(code, settings, given=b""):
    return subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | settings, input=given
    )


@pytest.mark.parametrize(
    ("processor", "features", "expected"),
    [
        ("generic", "", []),
        ("haswell", "", ["avx2"]),
        ("skylake-avx512", "", ["avx2"]),
        ("cascadelake", VNNI, ["avx2", "avx512vnni"]),
        ("cascadelake", f"{VNNI},-avx512vnni", ["avx2"]),
        ("cascadelake", f"{VNNI},-avx512f", ["avx2"]),
        ("cascadelake", f"{VNNI},-avx", []),
    ],
)
def test_instruction_sets_follow_numbas_settings(processor, features, expected):
    code = "from cognizance.kernels.target import *; print(*instruction_sets())"
    printed = python(code, {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features})
    assert sorted(printed.decode().split()) == expected


@pytest.mark.parametrize("settings", [HASWELL, {"NUMBA_ENABLE_AVX": "0"}], ids=["avx2", "no avx"])
def test_a_pickled_recognizer_gives_the_same_verdicts_on_another_processor(settings):
    """The two processes also share Numba's cache."""
    random = np.random.default_rng(0)
    labels = np.arange(600) % 3
    rows = (random.normal(size=(600, 150)) + 3 * np.eye(3, 150)[labels]).astype(np.float32)
    recognizer = Recognizer().fit(embeddings=rows[:300], labels=labels[:300])
    recognizer.calibrate(embeddings=rows[300:400])
    queries = np.r_[rows[400:], 1.2 * rows[400:]]
    here = recognizer.decide(embeddings=queries)
    assert 0.1 < here.known.mean() < 0.9
    code = """
import pickle, sys
recognizer, queries = pickle.load(sys.stdin.buffer)
decisions = recognizer.decide(embeddings=queries)
pickle.dump((decisions.known, decisions.familiarity), sys.stdout.buffer)
"""
    known, familiarity = pickle.loads(python(code, settings, pickle.dumps((recognizer, queries))))
    assert (known == here.known).all()
    np.testing.assert_allclose(familiarity, here.familiarity, atol=1e-3)


def test_a_pickled_search_holds_only_its_rows():
    rows = np.random.default_rng(0).normal(size=(500, 64)).astype(np.float32)
    pickled = pickle.dumps(NearestRows(rows))
    assert len(pickled) < rows.nbytes + 500
    assert (pickle.loads(pickled).search(rows)[0][:, 0] == np.arange(500)).all()
