"""A folder of images, or one image, as a table of ids, labels and paths."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from cognizance.encoders.folders import image_folder, shown
from cognizance.errors import CognizanceError
from cognizance.tables.binding import Binding, require_raw
from cognizance.tables.chunks import Chunk, Decoder

_IMAGES_IN_CHUNK = 64


def read(path: Path, decoder: Decoder, chosen: Sequence[Path] = ()) -> Iterator[Chunk]:
    """All the images at `path`, or else the `chosen` ones in that folder, without labels."""
    root = path if path.is_dir() else path.parent
    paths, labels = list(chosen or [path]), list[str | None]()
    if path.is_dir() and not chosen:
        paths, labels = image_folder(path)
    require_raw("images", decoder.wanted)
    if decoder.labels == "required" and not any(labels):
        raise CognizanceError("The images have no labels. Put them in one subfolder per class.")
    columns = {
        "id": [shown(each.relative_to(root).as_posix()) for each in paths],
        "image": list(map(os.fsencode, paths)),
    }
    table = pa.table(columns)
    if any(labels) and decoder.labels != "ignored":
        table = table.append_column("label", [[label and shown(label) for label in labels]])
    decoder.binding = Binding({name: name for name in table.column_names})
    for start in range(0, len(paths), _IMAGES_IN_CHUNK):
        part = table.slice(start, _IMAGES_IN_CHUNK)
        yield from decoder.chunks(part, {}, (start + len(part)) / len(paths))
