"""Whatever users pass as `texts=` or `images=`, as a list with one item per row."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from cognizance.data.labels import cells, text_of
from cognizance.data.numbers import is_missing
from cognizance.encoders.folders import image_folder
from cognizance.errors import CognizanceError

Kind = Literal["texts", "images", "table"]
KINDS: tuple[Kind, ...] = ("texts", "images", "table")


def items_of(kind: Kind, values: Any) -> list[Any]:
    """One text or one image counts as one row; a missing text becomes `None`."""
    if kind == "texts":
        texts = [values] if isinstance(values, str) else cells(values, "texts")
        # Tokenizers refuse half a surrogate pair, which JSON can carry.
        return [
            None if is_missing(text) else text_of(text).encode(errors="replace").decode()
            for text in texts
        ]
    if isinstance(values, str | os.PathLike) and Path(values).is_dir():
        return list(image_folder(values)[0])
    if isinstance(values, str | bytes | os.PathLike) or hasattr(values, "getexif"):
        return [values]
    if isinstance(values, set | dict) or not isinstance(values, Iterable):
        raise CognizanceError(
            "images must be a folder, or a sequence of paths, file contents, PIL images or uint8 "
            f"arrays; got {type(values).__name__}."
        )
    if getattr(values, "shape", ())[2:] in ((3,), (4,)):
        return [values]
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)
