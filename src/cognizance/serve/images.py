"""Images in requests. They are always a file's contents, and never a path or an address."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from cognizance.serve.settings import Limits, Refusal, too_large

_BYTES_PER_PIXEL = 3
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def check_sizes(images: Sequence[bytes | None], limits: Limits) -> None:
    """Refuse an image whose pixels would exceed the limit on a body, going by its header."""
    from cognizance.encoders.pictures import pixels_in

    for row, contents in enumerate(images):
        if contents and _BYTES_PER_PIXEL * pixels_in(contents) > limits.body_bytes:
            raise too_large(limits, f"Unpacked, the image in row {row}", "Scale it down.")


def image_columns(batch: Any) -> tuple[list[bytes | None], Any] | None:
    """The images and any ids of an Arrow body, or `None` if it has no column `image`."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    if "image" not in columns:
        return None
    if columns["image"].type not in _BINARY:
        raise Refusal(422, "The column image must be binary, with the contents of each file.")
    return columns["image"].to_pylist(), columns.get("id")
