"""How every kernel is compiled: without the GIL, cached, and with named fast-math flags."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from llvmlite import ir

from cognizance.arrays import Array
from cognizance.kernels.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

FAST_SUMS = frozenset({"reassoc", "contract", "nsz"})
"""Enough to vectorise a sum. NaN and infinity keep their meaning."""


@overload
def jit(function: F, /) -> F: ...
@overload
def jit(*, fastmath: set[str] | frozenset[str]) -> Callable[[F], F]: ...
def jit(function: Any = None, /, *, fastmath: set[str] | frozenset[str] = frozenset()) -> Any:
    """Compile a function with Numba on its first call."""

    def compiled(function: F) -> F:
        kernel = numba.njit(nogil=True, error_model="numpy", fastmath=set(fastmath))(function)
        # Numba raises when no folder is writable; each process then compiles for itself.
        with suppress(RuntimeError):
            kernel._cache = KernelCache(function)
        return cast(F, kernel)

    return compiled(function) if function else compiled


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, with a type."""
    return cast(Callable[..., Any], numba.extending.intrinsic(function))


def plain(array: Array, dtype: Any = None) -> Array:
    """A contiguous read-only view: Numba compiles anew for each layout and writeability."""
    view = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def _extreme(name: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        function = builder.module.declare_intrinsic(name, [kind], ir.FunctionType(kind, [kind] * 2))
        return builder.call(function, values)

    return intrinsic(lambda typing, a, b: (a(a, b), generate))


# For use in kernels. Unlike `max` and `min`, these vectorise, and they pass a NaN on.
larger, smaller = _extreme("llvm.maximum"), _extreme("llvm.minimum")
