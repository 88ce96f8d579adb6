"""Rows rounded to 8-bit codes, and the exact dot products of those codes on x86 processors.

ONNX Runtime measured no faster than the VNNI tile, and its builds send telemetry by default;
NumKong measured three times slower. Other processors use float32 BLAS instead (see `nearest`).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from cognizance.arrays import Array, Matrix
from cognizance.kernels.compiling import FAST_SUMS, intrinsic, jit, plain
from cognizance.kernels.target import instruction_sets

PANEL = 64
"""References that are stored side by side, and multiplied with a query together."""
MOST_COLUMNS = 1 << 15
"""Beyond this many columns, a dot product could overflow 32 bits."""
_WORD = 4
"""Columns whose codes part 32 bits. One instruction multiplies a word of each of many rows."""
_TILE_HEIGHT = 6
"""Queries in one tile. Their sums and the operands fill the vector registers."""
_LONGEST_16_BIT = 181
"""Codes of at most this Euclidean length have a dot product that fits 16 bits: 181^2 < 2^15."""


class Quantized(NamedTuple):
    """Row i is about `codes[i] * scales[i]`.

    `squares` holds the squared length of that approximation, and `errors` its distance to the row.
    """

    codes: Array
    scales: Array
    squares: Array
    errors: Array


@dataclass(frozen=True)
class Int8Product:
    """How one instruction set multiplies codes.

    Attributes:
        instruction_set: LLVM's name for it.
        largest_code: Codes lie between minus and plus this. The instructions take unsigned
            queries, so it is also added to each code of a query.
        accumulator: The type in which products are summed. With 16 bits, a word has two sums:
            one of its first two columns, and one of its last two.
        run: The columns after which the accumulators are emptied into 32-bit totals.
        lanes: The references in one vector register.
        registers: The most vector registers that a tile's accumulators may take.
    """

    instruction_set: str
    largest_code: int
    accumulator: type
    run: int
    lanes: int
    registers: int

    def quantize(self, rows: Matrix) -> Quantized:
        """Round rows to codes, padded with zeros to whole words."""
        codes = np.zeros((len(rows), -(-rows.shape[1] // _WORD) * _WORD), np.int8)
        result = Quantized(codes, *np.empty((3, len(rows)), np.float32))
        run = self.run if self.accumulator is np.int16 else 0
        _quantize(plain(rows, np.float32), self.largest_code, run, *result)
        return result

    def pack_queries(self, codes: Array) -> Array:
        """Lay out queries as `multiply` reads them."""
        return (codes.view(np.uint8) + np.uint8(self.largest_code)).view(np.int32)

    def pack_references(self, codes: Array) -> tuple[Array, Array]:
        """Lay out whole panels as `multiply` reads them, with the accumulators' first values.

        Those take back what was added to the queries. They may wrap around, as may every partial
        sum: only the final one has to fit.
        """
        words = codes.view(np.int32).reshape(len(codes) // PANEL, PANEL, -1)
        panels, depth = _aligned(words.transpose(0, 2, 1)), self.run // _WORD
        runs = np.split(panels.view(np.int8), range(depth, panels.shape[1], depth), axis=1)
        sums = np.stack([run.sum(1, dtype=np.int32) for run in runs], 1)
        per_accumulator = np.dtype(self.accumulator).itemsize
        sums = np.sum([sums[:, :, at::per_accumulator] for at in range(per_accumulator)], 0)
        return panels, (-self.largest_code * sums).astype(self.accumulator, order="C")


VNNI = Int8Product("avx512vnni", 127, np.int32, run=MOST_COLUMNS, lanes=16, registers=24)
# `vpmaddubsw` saturates where two products exceed 16 bits, and 2 * (90 + 90) * 90 does not.
AVX2 = Int8Product("avx2", 90, np.int16, run=128, lanes=8, registers=12)


def supported_products() -> list[Int8Product]:
    """The products that this process can compile, the fastest first."""
    return [product for product in (VNNI, AVX2) if product.instruction_set in instruction_sets()]


def _aligned(values: Array) -> Array:
    """A copy that starts on a cache line, so that no vector load straddles two."""
    buffer = np.empty(values.size + 16, np.int32)
    result = buffer[-buffer.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    result[:] = values
    return result


@jit(fastmath=FAST_SUMS | {"nnan"})
def _longest_part(row: Array, factor: np.float32, run: int) -> np.float32:
    """The greatest length of the part of `row * factor` that one 16-bit accumulator sums."""
    longest = np.float32(0)
    for start in range(0, len(row), run):
        values = row[start : start + run]
        first = second = np.float32(0)
        for j in range(len(values)):
            square = (values[j] * factor) * (values[j] * factor)
            is_second = np.float32(np.int32(j & 2) != 0)
            first += square * (np.float32(1) - is_second)
            second += square * is_second
        longest = max(longest, first, second)
    return np.float32(np.sqrt(longest))


@jit(fastmath=FAST_SUMS | {"nnan"})
def _quantize(
    rows: Matrix,
    largest_code: int,
    run: int,
    codes: Array,
    scales: Array,
    squares: Array,
    errors: Array,
) -> None:
    # Rounding moves each of an accumulator's run / 2 codes by up to a half.
    longest = np.float32(_LONGEST_16_BIT - np.sqrt(run / 2) / 2)
    for i in range(len(rows)):
        largest = np.int32(0)
        bits = rows[i].view(np.int32)
        for j in range(rows.shape[1]):
            largest = max(largest, np.int32(bits[j] & 0x7FFFFFFF))
        scale = np.int32(largest).view(np.float32) / np.float32(largest_code)
        scale = max(scale, np.float32(1e-30))
        if run:
            part = _longest_part(rows[i], np.float32(1) / scale, run)
            scale *= max(np.float32(1), part / longest)
        inverse = np.float32(1) / scale
        square = error = np.float32(0)
        for j in range(rows.shape[1]):
            code = np.rint(rows[i, j] * inverse)
            codes[i, j] = np.int32(code)
            square += (code * scale) * (code * scale)
            error += (rows[i, j] - code * scale) * (rows[i, j] - code * scale)
        scales[i], squares[i], errors[i] = scale, square, np.sqrt(error)


class _Instructions:
    """Writes one product's arithmetic as LLVM IR, on vectors of 32-bit words."""

    def __init__(self, builder: Any, product: Int8Product) -> None:
        self._builder, self._product = builder, product
        self.words, self._halves, self._bytes = (
            ir.VectorType(ir.IntType(bits), product.lanes * 32 // bits) for bits in (32, 16, 8)
        )
        self.accumulator = self.words if product is VNNI else self._halves

    def broadcast(self, word: Any) -> Any:
        zeros = self.words(None)
        first = self._builder.insert_element(zeros, word, word.type(0))
        return self._builder.shuffle_vector(first, zeros, zeros)

    def accumulate(self, sums: Any, query: Any, references: Any) -> Any:
        if self._product is VNNI:
            return self._call("avx512.vpdpbusd.512", self.words, sums, query, references)
        operands = (self._builder.bitcast(words, self._bytes) for words in (query, references))
        return self._builder.add(sums, self._call("avx2.pmadd.ub.sw", self._halves, *operands))

    def widen(self, sums: Any) -> Any:
        if self._product is VNNI:
            return sums
        return self._call("avx2.pmadd.wd", self.words, sums, self._halves(1))

    def _call(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self._builder.module, kind, f"llvm.x86.{name}")
        return self._builder.call(function, operands)


def _tile(height: int) -> Any:
    """Multiply `height` queries with one panel. Numba cannot express a register tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        queries, panel, offsets, sums = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], values[:4], strict=True)
        )
        # Numba compiles and caches once for each type of the offsets, hence for each product.
        product = VNNI if signature.args[2].dtype == numba.int32 else AVX2
        write = _Instructions(builder, product)
        depth, stride = (builder.extract_value(array.shape, 1) for array in (queries, sums))
        number = depth.type
        run = number(product.run // _WORD)
        runs = number(1) if product.run == MOST_COLUMNS else builder.extract_value(offsets.shape, 0)
        width = min(product.registers // height, PANEL // product.lanes)
        cells = [(i, j) for i in range(height) for j in range(width)]

        def address(array: Any, row: Any, length: Any, column: Any, kind: Any) -> Any:
            words = builder.bitcast(array.data, ir.IntType(32).as_pointer())
            word = builder.gep(words, [builder.add(builder.mul(row, length), column)])
            return builder.bitcast(word, kind.as_pointer())

        def load(array: Any, row: Any, column: Any, kind: Any) -> Any:
            return builder.load(address(array, row, number(PANEL), column, kind), align=2)

        def sum_run(index: Any, columns: list[Any]) -> dict[tuple[int, int], Any]:
            first = [load(offsets, index, column, write.accumulator) for column in columns]
            partial = {(i, j): cgutils.alloca_once_value(builder, first[j]) for i, j in cells}
            start = builder.mul(index, run)
            stop = builder.add(start, run)
            stop = builder.select(builder.icmp_signed("<", stop, depth), stop, depth)
            with cgutils.for_range(builder, stop, start) as word:
                references = [load(panel, word.index, column, write.words) for column in columns]
                for i in range(height):
                    place = address(queries, number(i), depth, word.index, ir.IntType(32))
                    query = write.broadcast(builder.load(place))
                    for j, reference in enumerate(references):
                        so_far = builder.load(partial[i, j])
                        builder.store(write.accumulate(so_far, query, reference), partial[i, j])
            return {cell: write.widen(builder.load(partial[cell])) for cell in cells}

        with cgutils.for_range(builder, number(PANEL // (width * product.lanes))) as strip:
            left = builder.mul(strip.index, number(width * product.lanes))
            columns = [builder.add(left, number(j * product.lanes)) for j in range(width)]
            totals = {cell: cgutils.alloca_once_value(builder, write.words(None)) for cell in cells}
            with cgutils.for_range(builder, runs) as loop:
                for cell, value in sum_run(loop.index, columns).items():
                    builder.store(builder.add(builder.load(totals[cell]), value), totals[cell])
            for (i, j), total in totals.items():
                column = builder.add(values[4], columns[j])
                place = address(sums, number(i), stride, column, write.words)
                builder.store(builder.load(total), place, align=4)

    return intrinsic(lambda typing, a, b, c, d, e: (numba.void(a, b, c, d, e), generate))


_tall_tile, _single_tile = _tile(_TILE_HEIGHT), _tile(1)


@jit
def multiply(queries: Array, panels: Array, offsets: Array, sums: Array) -> None:
    """Set sums[i, j] to the dot product of the codes of query i and reference j."""
    whole = len(queries) - len(queries) % _TILE_HEIGHT
    for p in range(len(panels)):
        for i in range(0, whole, _TILE_HEIGHT):
            _tall_tile(queries[i:], panels[p], offsets[p], sums[i:], p * PANEL)
        for i in range(whole, len(queries)):
            _single_tile(queries[i:], panels[p], offsets[p], sums[i:], p * PANEL)
