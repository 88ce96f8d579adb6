"""Objects as a JSON document and a set of tensors, and back.

The document is a tree of plain values, arrays (kept as tensors) and objects (kept as a tag and
their fields). A class marked `@stored("tag")` therefore needs no saving code of its own. Its tag
and its field names are part of the format; its own name and its module are not.
"""

import copy
import dataclasses
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from cognizance.arrays import Array
from cognizance.errors import CognizanceError
from cognizance.lazy import lazy

T = TypeVar("T")

_TYPES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass of this package be saved and loaded, under a tag that never changes."""

    def register(cls: type[T]) -> type[T]:
        if _TYPES.get(tag, cls).__module__ != cls.__module__:
            raise TypeError(f"Two stored classes have the tag {tag}.")
        _TYPES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def build(tag: str, /, **fields: Any) -> Any:
    """The stored object with this tag and these fields."""
    return _TYPES[tag](**fields)


def _name_of(custom: Any) -> str:
    return str(getattr(custom, "__name__", type(custom).__name__))


class Writer:
    """Collects the `tensors` of the values that it encodes. What is shared is written once."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        self._written: dict[int, Any] = {}

    def encode(self, value: Any, place: str) -> Any:
        def fields(names: Iterable[str]) -> dict[str, Any]:
            return {name: self.encode(getattr(value, name), f"{place}.{name}") for name in names}

        def items(values: Iterable[Any]) -> list[Any]:
            return [self.encode(item, f"{place}.{at}") for at, item in enumerate(values)]

        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) in self._written:
            return self._written[id(value)]
        if isinstance(value, np.ndarray):
            return self._written.setdefault(id(value), self._tensor(value, place))
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": items(value)}
        if isinstance(value, dict):
            return {"dict": items(value.items())}
        kind = type(value)
        if kind in _TAGS:
            self._written[id(value)] = {"same": place}
            names = [f.name for f in dataclasses.fields(value) if f.metadata.get("stored", True)]
            return {"type": _TAGS[kind], "place": place, "fields": fields(names)}
        if hasattr(value, "familiarity") and hasattr(value, "__dict__"):
            names = [
                n for n in vars(value) if n != "needs" and not isinstance(getattr(kind, n, 0), lazy)
            ]
            return {"custom": _name_of(value), "fields": fields(names)}
        if callable(value):
            return {"function": _name_of(value)}
        raise CognizanceError(
            f"Cannot save {place}, a {kind.__name__}. Keep a scorer's state in NumPy arrays, "
            "numbers and text."
        )

    def _tensor(self, array: Array, place: str) -> dict[str, Any]:
        if array.dtype.kind in "biuf":
            kind = np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
            self.tensors[place] = np.asarray(array, kind, order="C")
            return {"array": place}
        # Text goes in a tensor too: safetensors limits the size of its header.
        try:
            self.tensors[place] = np.frombuffer(json.dumps(array.tolist()).encode(), np.uint8)
        except TypeError as error:
            raise CognizanceError(f"Cannot save {place}: {error}.") from error
        return {"texts": place}


class Reader:
    """Undoes `Writer`. `custom` holds the user's own functions and classes."""

    def __init__(self, tensors: dict[str, Array], custom: Iterable[Any]) -> None:
        self._tensors = tensors
        self._custom = {_name_of(given): given for given in custom}
        self._objects: dict[str, Any] = {}

    def decode(self, node: Any) -> Any:
        match node:
            case {"array": name}:
                return self._tensors[name]
            case {"texts": name}:
                return np.array(json.loads(self._tensors[name].tobytes()), dtype=object)
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"dict": pairs}:
                return dict(map(self.decode, pairs))
            case {"type": tag, "place": place, "fields": fields}:
                return self._objects.setdefault(place, build(tag, **self.fields(fields)))
            case {"same": place}:
                return self._objects[place]
            case {"custom": name, "fields": fields}:
                given = self._supplied(name)
                scorer = object.__new__(given) if isinstance(given, type) else copy.copy(given)
                vars(scorer).update(self.fields(fields))
                return scorer
            case {"function": name}:
                return self._supplied(name)
        return node

    def fields(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _supplied(self, name: str) -> Any:
        if name not in self._custom:
            raise CognizanceError(
                f"This model uses your own {name!r}, and a model file holds no code. "
                f"Load it in Python with load(path, custom=[{name}])."
            )
        return self._custom[name]
