"""Several layers of a network as one embedding, and the way back to fewer of them."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np

from cognizance.arrays import Matrix
from cognizance.errors import CognizanceError
from cognizance.kernels.rows import norms, unit

Widths: TypeAlias = tuple[tuple[str, int], ...]
"""The name and width of each inner layer, in the order of their columns."""


class JoinedLayers(np.ndarray[Any, Any]):
    """Embeddings that say which inner layers they hold. So does any choice of their rows."""

    layers: Widths = ()

    @classmethod
    def of(cls, embeddings: Matrix, layers: Widths) -> Self:
        joined = embeddings.view(cls)
        joined.layers = layers
        return joined

    def __array_finalize__(self, source: Any) -> None:
        if getattr(source, "shape", ())[-1:] == self.shape[-1:]:
            self.layers = getattr(source, "layers", ())


def join(inner: Mapping[str, Matrix], last: Matrix) -> Matrix:
    """The inner layers and then the last, each at length one so that none drowns the others.

    A final column keeps the last layer's length, which tells of unknowns too.
    """
    length = np.log1p(norms(last)) / np.sqrt(last.shape[1])
    return np.column_stack([*map(unit, inner.values()), unit(last), length.astype(np.float32)])


def with_only(embeddings: Matrix, layers: Widths, kept: Collection[str]) -> Matrix:
    """What the network would have given with just the `kept` ones of these inner layers."""
    *inner, last = np.split(embeddings, np.cumsum([width for _, width in layers]), axis=1)
    if not kept:
        return np.asarray(last[:, :-1] * np.expm1(last[:, -1:] * (last.shape[1] - 1) ** 0.5))
    parts = (part for (name, _), part in zip(layers, inner, strict=True) if name in kept)
    return np.column_stack([*parts, last])


def names_of(layers: Widths) -> list[str]:
    return [name for name, _ in layers]


def layer_choice(layers: Any) -> tuple[str | int, ...]:
    """The user's `layers=` as a tuple, which is empty for the last layer alone."""
    if layers is None:
        return ()
    several = isinstance(layers, Iterable) and not isinstance(layers, str)
    given = tuple(layers) if several else (layers,)
    if any(isinstance(one, bool) or not isinstance(one, str | Integral) for one in given):
        raise CognizanceError(
            f'layers takes "all", or the names or positions of layers; got {layers!r:.60}.'
        )
    return tuple(str(one) if isinstance(one, str) else int(one) for one in given)
