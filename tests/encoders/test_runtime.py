import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cognizance

SCRIPT = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name in ("torch", "transformers"):
            raise ModuleNotFoundError(name)
        if name.startswith("onnxruntime."):
            assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"

sys.meta_path.insert(0, Watch())
from cognizance.cli import app
app(["fit", sys.argv[1], "-o", "m.cog"], standalone_mode=False)
app(["decide", "m.cog", "--text", "will it rain at six", "--json"], standalone_mode=False)
assert "onnxruntime" in sys.modules
"""


def test_the_whole_job_needs_no_pytorch_and_leaves_no_device_id(tmp_path, queries):
    pytest.importorskip("onnx")
    from huggingface_hub.constants import HF_HOME

    lines = [f'"{text}",{label}' for text, label in zip(*queries, strict=True)]
    (table := tmp_path / "queries.csv").write_text("\n".join(["text,label", *lines]))
    (home := tmp_path / "home").mkdir()
    places = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "TMPDIR")
    environment = os.environ | dict.fromkeys(places, str(home)) | {"HF_HOME": HF_HOME}
    # The script stops before ONNX Runtime loads, unless the package has set this again.
    del environment["ORT_DISABLE_TELEMETRY"]
    command = [sys.executable, "-c", SCRIPT, table]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.search(r'"label": ?"weather"', run.stdout)
    assert list(home.rglob("*")) == []


def test_only_one_module_imports_onnx_runtime():
    importing = re.compile(r"^\s*(import|from) onnxruntime\b", re.MULTILINE)
    files = Path(cognizance.__file__).parent.rglob("*.py")
    assert [f.name for f in files if importing.search(f.read_text("utf-8"))] == ["runtime.py"]
