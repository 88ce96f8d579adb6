"""Values of an ONNX graph that stand in for NumPy arrays.

NumPy hands its operators and functions over to such an object, which adds nodes to the graph in
place of computing. A formula in plain NumPy is thereby translated by calling it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import spox
import spox.opset.ai.onnx.v18 as op
from numpy.lib.mixins import NDArrayOperatorsMixin

from cognizance.arrays import Array

Tensor: TypeAlias = Any
"""A `Symbol`. It is typed as anything, since functions that are typed for arrays take it."""

LARGEST_INLINE = 64
"""Constants with more values than this are weights."""
_END = np.iinfo(np.int64).max


class Weights:
    """The constants of a graph, each once.

    The large ones are built as inputs and filled in last, since Spox would copy them at every step.
    """

    def __init__(self) -> None:
        self.stored: dict[int, tuple[Array, spox.Var]] = {}
        self._inline: dict[tuple[Any, ...], spox.Var] = {}

    def constant(self, values: Any) -> Tensor:
        values = np.asarray(values)
        if values.size <= LARGEST_INLINE or values.dtype.kind == "U":
            key = values.dtype, values.shape, values.tobytes()
            if key not in self._inline:
                self._inline[key] = op.const(values)
            return Symbol(self._inline[key], self)
        if id(values) not in self.stored:
            self.stored[id(values)] = values, spox.argument(spox.Tensor(values.dtype, values.shape))
        return Symbol(self.stored[id(values)][1], self)


class Symbol(NDArrayOperatorsMixin):
    """A value in the graph, with the part of an array's interface that the formulas use."""

    def __init__(self, var: spox.Var, weights: Weights) -> None:
        self.var, self.weights = var, weights

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.var.unwrap_tensor().dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis, which is a number only if every run has the same."""
        return self.var.unwrap_tensor().shape or ()

    def then(self, operator: Callable[..., spox.Var], *others: Any, **attributes: Any) -> Tensor:
        """The result of an ONNX operator on this value and on others, which may be constants."""
        inputs = [self.beside(other).var for other in others]
        return self.beside(operator(self.var, *inputs, **attributes))

    def beside(self, value: Any) -> Tensor:
        """A constant, or a result of Spox, as a value in the same graph."""
        if isinstance(value, spox.Var):
            return Symbol(value, self.weights)
        value = unwrapped(value)
        return value if isinstance(value, Symbol) else self.weights.constant(value)

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.then(op.cast, to=dtype)

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        counted = self.astype(np.float64) if self.dtype == bool else self
        return counted.then(op.reduce_sum, [axis], keepdims=int(keepdims))

    def mean(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.then(op.reduce_mean, [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.then(op.reduce_max, [axis], keepdims=int(keepdims))

    def min(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.then(op.reduce_min, [axis], keepdims=int(keepdims))

    def argmax(self, axis: int) -> Tensor:
        return self.then(op.arg_max, axis=axis, keepdims=0)

    def argmin(self, axis: int) -> Tensor:
        return self.then(op.arg_min, axis=axis, keepdims=0)

    def any(self, axis: int) -> Tensor:
        return self.sum(axis) > 0

    def all(self, axis: int) -> Tensor:
        return ~(~self).any(axis)

    def __getitem__(self, index: Any) -> Tensor:
        """Each axis, on its own, takes a slice, `None`, positions or a constant mask."""
        result, axis = self, 0
        for part in index if isinstance(index, tuple) else (index,):
            if part is None:
                result, axis = result.then(op.unsqueeze, [axis]), axis + 1
            elif not isinstance(part, slice):
                is_mask = isinstance(part, np.ndarray) and part.dtype == bool
                positions = self.beside(np.flatnonzero(part) if is_mask else part)
                result = result.then(op.gather, positions, axis=axis)
                axis += len(positions.shape)
            else:
                if part != slice(None):
                    stop = _END if part.stop is None else part.stop
                    result = result.then(op.slice, [part.start or 0], [stop], [axis])
                axis += 1
        return result

    @property
    def T(self) -> list[Tensor]:
        """The columns, to unpack."""
        return [self[:, column] for column in range(self.shape[1])]

    # No value of a graph changes, so `x -= y` makes a new one.
    __iadd__ = NDArrayOperatorsMixin.__add__
    __isub__ = NDArrayOperatorsMixin.__sub__
    __imul__ = NDArrayOperatorsMixin.__mul__
    __itruediv__ = NDArrayOperatorsMixin.__truediv__

    def __bool__(self) -> bool:
        raise TypeError("A value of the graph is not known while it is built. Use np.where.")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Many formulas end in `np.asarray`, which cannot be handed over. See `unwrapped`."""
        if dtype is not None:
            raise TypeError("Use astype to convert a value of the graph.")
        wrapper = np.empty((), object)
        wrapper[()] = self
        return wrapper

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _UFUNCS | _COMPOSED:
            return NotImplemented
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*map(unwrapped, inputs))
        return self.beside(_UFUNCS[ufunc](*self._of_one_type(*inputs)))

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.where:
            condition, *choices = inputs
            return self.beside(op.where(self.beside(condition).var, *self._of_one_type(*choices)))
        if function is np.column_stack:
            parts = map(self.beside, self._of_one_type(*inputs[0]))
            columns = [part if len(part.shape) == 2 else part[:, None] for part in parts]
            return self.beside(op.concat([column.var for column in columns], axis=1))
        if function in _COMPOSED:
            return _COMPOSED[function](*map(unwrapped, inputs), **options)
        return NotImplemented

    def _of_one_type(self, *values: Any) -> list[spox.Var]:
        """The values in the number type that NumPy would compute with."""
        values = tuple(map(unwrapped, values))
        dtype = np.result_type(*(v.dtype if isinstance(v, Symbol) else v for v in values))
        return [
            self.beside(np.array(v, dtype) if np.isscalar(v) else v).astype(dtype).var
            for v in values
        ]


def unwrapped(value: Any) -> Tensor:
    """The `Symbol` that went through `np.asarray`. Any other value is returned as it is."""
    wraps = isinstance(value, np.ndarray) and value.dtype == object and not value.ndim
    return value.item() if wraps else value


def take(table: Any, positions: Tensor) -> Tensor:
    """`table[positions]`, where `table` may be a constant."""
    return positions.beside(table)[positions]


def searchsorted(table: Array, values: Tensor) -> Tensor:
    """For each value, how many entries of a sorted table are at most that, by bisection."""
    steps = len(table).bit_length()
    padded = np.pad(table, (1, (1 << steps) - 1 - len(table)), constant_values=np.inf)
    count = values.beside(0)
    for step in (1 << power for power in reversed(range(steps))):
        count = np.where(take(padded, count + step) <= values, count + step, count)
    return np.minimum(count, len(table))


def _interp(values: Tensor, x: Array, y: Array) -> Tensor:
    values = np.clip(values, x[0], x[-1])
    left, widths = np.maximum(searchsorted(x, values) - 1, 0), np.diff(x)
    slopes = np.append(np.diff(y) / np.where(widths > 0, widths, np.inf), 0)
    return take(y, left) + take(slopes, left) * (values - take(x, left))


def _log1p(x: Tensor) -> Tensor:
    # ONNX has no such operator. The quotient undoes the rounding of 1 + x.
    rounded = 1 + x
    return np.where(rounded == 1, x, np.log(rounded) * x / (rounded - 1))


def _pad(x: Tensor, widths: Any, constant_values: float = 0) -> Tensor:
    return x.then(op.pad, np.transpose(widths).ravel(), np.array(constant_values, x.dtype))


_UFUNCS: dict[Any, Callable[..., spox.Var]] = {
    np.add: op.add,
    np.subtract: op.sub,
    np.multiply: op.mul,
    np.divide: op.div,
    np.power: op.pow,
    np.matmul: op.matmul,
    np.negative: op.neg,
    np.absolute: op.abs,
    np.positive: op.identity,
    np.sqrt: op.sqrt,
    np.exp: op.exp,
    np.log: op.log,
    np.maximum: lambda a, b: op.max([a, b]),
    np.minimum: lambda a, b: op.min([a, b]),
    np.less: op.less,
    np.less_equal: op.less_or_equal,
    np.greater: op.greater,
    np.greater_equal: op.greater_or_equal,
    np.equal: op.equal,
    np.bitwise_and: op.and_,
    np.bitwise_or: op.or_,
    np.invert: op.not_,
}
_COMPOSED: dict[Any, Callable[..., Tensor]] = {
    np.not_equal: lambda a, b: ~np.equal(a, b),
    np.square: lambda x: x * x,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.log1p: _log1p,
    np.logaddexp: lambda a, b: np.maximum(a, b) + _log1p(np.exp(-np.abs(a - b))),
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.sum: Symbol.sum,
    np.interp: _interp,
    np.pad: _pad,
}
