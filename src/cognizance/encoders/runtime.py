"""The one place that imports ONNX Runtime."""

import os
from typing import Any


def onnx_runtime() -> Any:
    """The `onnxruntime` module, with its telemetry off.

    Its official builds report to Microsoft and store a device id, unless the variable is set
    before they load. See `Privacy.md` in that package.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    # For a program that has loaded it already, this is all that can still be turned off.
    onnxruntime.disable_telemetry_events()
    return onnxruntime
