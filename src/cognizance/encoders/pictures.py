"""One image, however it is stored, as the upright RGB picture that a viewer shows."""

import io
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cognizance.data.dataset import Problems
from cognizance.data.numbers import is_missing
from cognizance.encoders.extras import needing
from cognizance.encoders.folders import FORMATS, shown
from cognizance.encoders.network import Batches
from cognizance.errors import CognizanceError

with needing("images"):
    from PIL import Image, ImageOps, UnidentifiedImageError

MOST_PIXELS = 120_000_000
MOST_ELONGATED = 100
"""Encoders scale the short side up, so a sliver would take gigabytes."""


def picture(item: Any) -> Image.Image:
    """From a path, a file's contents, a PIL image or an array; an unreadable one is refused."""
    name = shown(item) if isinstance(item, str | os.PathLike) else "the image"
    try:
        if isinstance(item, Image.Image):
            return _upright(item)
        if getattr(item, "ndim", 0):
            return _upright(_from_array(np.asarray(item)))
        if is_missing(item):
            raise CognizanceError("the image is missing")
        if not isinstance(item, bytes) and not Path(item).is_file():
            raise ValueError("there is no such file")
        with _opened(item) as file:
            return _upright(file)
    except CognizanceError:
        raise
    except UnidentifiedImageError as error:
        raise CognizanceError(
            f"{name} is not in one of the formats {', '.join(_formats())}"
        ) from error
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        raise CognizanceError(
            f"{name} cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def picture_batches(
    items: Sequence[Any], problems: Problems, size: int, prepare: Callable[[Image.Image], Any]
) -> Batches:
    """Batches of up to `size` prepared pictures. An unreadable one goes into `problems`."""
    for start in range(0, len(items), size):
        inputs = {}
        for row in range(start, min(start + size, len(items))):
            try:
                inputs[row] = prepare(picture(items[row]))
            except CognizanceError as error:
                problems[row] = str(error)
        if inputs:
            yield [[row] for row in inputs], list(inputs.values())


def pixels_in(contents: bytes) -> float:
    """The pixels that a file's header declares; 0 if it has none that can be read."""
    try:
        with _opened(contents) as file:
            return file.width * file.height
    except Image.DecompressionBombError:
        return math.inf
    except Exception:  # `picture` says what is wrong with it
        return 0


def probe_pictures() -> list[Image.Image]:
    """The fixed pictures by which a model is recognised."""
    return [_pattern(200, 300), _pattern(96, 64)]


def _pattern(height: int, width: int) -> Image.Image:
    y, x = np.mgrid[:height, :width]
    channels = [x * 255 // width, (x // 16 + y // 16) % 2 * 255, (x * x + y * y) // 40 % 256]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def _formats() -> list[str]:
    Image.init()
    return sorted(set(FORMATS.values()) & Image.OPEN.keys())


def _opened(file: Any) -> Image.Image:
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, "r", _formats())


def _from_array(array: Any) -> Image.Image:
    if array.dtype != np.uint8 or array.shape[2:] not in ((), (1,), (3,), (4,)) or array.ndim < 2:
        raise ValueError(
            f"an array must be uint8, height x width (x channels); got {array.dtype} {array.shape}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _upright(image: Image.Image) -> Image.Image:
    short, long = sorted(image.size)
    if short * long > MOST_PIXELS or not 0 < long <= MOST_ELONGATED * short:
        raise ValueError(
            f"it is {image.width} x {image.height}, and the limits are {MOST_PIXELS:,} pixels and "
            f"sides of {MOST_ELONGATED} to 1"
        )
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 255, which turns most 16-bit images white.
        values = np.asarray(image, np.float64)
        full = 1 if image.mode == "F" else 65535
        if not ((values >= 0) & (values <= full)).all():
            raise ValueError(f"its pixels lie outside 0 to {full}; save it with 8 or 16 bits")
        return Image.fromarray(np.rint(values * (255 / full)).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
