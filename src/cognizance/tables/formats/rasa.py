"""The intents of Rasa's `nlu.yml`, as a table of texts and labels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from cognizance.errors import CognizanceError
from cognizance.tables.chunks import Chunk, Decoder
from cognizance.tables.formats.text import TextFile

_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\s*\{.*?\}\s*\])")
"""An annotated span: [Oslo](city), [Oslo]{"entity": "city"}, or with a list of such objects."""
_LAYOUT = (
    "A YAML file must have Rasa's layout: a list `nlu`, with `intent` and `examples` in items."
)


def read(path: Path, decoder: Decoder) -> Iterator[Chunk]:
    with TextFile(path, decoder.options.encoding) as file:
        content = "".join(iter(file.block, ""))
    try:
        # This loader builds no objects, and leaves an intent named "no" or "007" as text.
        items = yaml.load(content, yaml.BaseLoader)["nlu"]
        rows = [
            {"text": _ENTITY.sub(r"\1", text.strip()), "label": item["intent"].strip()}
            for item in items
            if "intent" in item.keys()  # noqa: SIM118
            for text in _examples(item)
        ]
    except yaml.YAMLError as error:
        raise CognizanceError(f"This is not YAML: {' '.join(str(error).split())}") from error
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise CognizanceError(_LAYOUT) from error
    table = pa.Table.from_pylist(rows, pa.schema({"text": pa.string(), "label": pa.string()}))
    decoder.settle(table.column_names)
    yield from decoder.chunks(table, {}, 1.0)


def _examples(item: Any) -> list[str]:
    """An intent's examples are lines that start with a dash, or a list of items with a `text`."""
    if not isinstance(examples := item["examples"], str):
        return [each if isinstance(each, str) else each["text"] for each in examples]
    lines = [line for line in map(str.strip, examples.split("\n")) if line[:1] not in ("", "#")]
    if stray := [line for line in lines if line[0] != "-"]:
        raise CognizanceError(
            f"The example {stray[0][:40]!r} of the intent {item['intent']!r} must start with '- '."
        )
    return [line[1:] for line in lines]
