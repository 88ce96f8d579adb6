"""What a report shows of a raw row."""

import base64
import io
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from cognizance.data import Dataset
from cognizance.encoders.folders import shown
from cognizance.errors import CognizanceError

_CHARACTERS = 300
_PIXELS = 128


class Preview(NamedTuple):
    text: str
    """The text, shortened, or the image's path, if it has one. It is not escaped."""
    thumbnail: str | None = None
    """A data URI, for an image that can be read."""


def previews(rows: Dataset, chosen: Iterable[int]) -> list[Preview] | None:
    """A preview of each chosen row, or `None` unless the rows came as raw input."""
    if rows.raw is None:
        return None
    if rows.raw.encoder.kind == "table":
        return [_of_text(rows.raw.encoder.summary(rows.raw.items, row)) for row in chosen]
    preview = _of_text if rows.raw.encoder.kind == "texts" else image_preview
    return [preview(rows.raw.items[row]) for row in chosen]


def _of_text(text: str | None) -> Preview:
    text = text or ""
    return Preview(text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…")


def image_preview(item: Any, pixels: int = _PIXELS) -> Preview:
    from cognizance.encoders.pictures import picture

    name = shown(item) if isinstance(item, str | os.PathLike) else ""
    try:
        image = picture(item)
    except CognizanceError:
        return Preview(name)
    image.thumbnail((pixels, pixels))
    image.info.clear()  # a report gets passed around, and a photo's comments should stay behind
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return Preview(name, "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode())
