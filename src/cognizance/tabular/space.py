"""A space in which the Euclidean distance suits a table of numbers, categories and gaps."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data.labels import turns_in_class
from cognizance.kernels import jit
from cognizance.kernels.nearest import NearestRows
from cognizance.kernels.pool import map_blocks
from cognizance.kernels.rows import require_shape
from cognizance.lazy import lazy
from cognizance.modelfile import stored
from cognizance.tabular import noise
from cognizance.tabular.cells import GAP_MARKS, as_arrow, distinct, mapped
from cognizance.tabular.schema import CATEGORY, NUMBER, Schema

UNSEEN = -1
"""The code of a category that no training row had."""
COPY_DISTANCE = 0.1
"""Rows farther apart are no copies. Tables have dense clusters, which would pass for some."""

_RANGE = 4.0
"""The distance from one end of a column of numbers to the other."""
_FARTHEST = 100.0
_TRIMMED = 0.0002
"""The share of values at each end that do not count towards a column's range."""
_SKEWED = 2.0
_CODE_WIDTH = 32
"""Up to this many levels are one-hot. More get random codes of this width, about as far apart."""
_FULL_WEIGHT_LEVELS = 16
_UNSEEN_DISTANCE, _UNSEEN_IS_USUAL = 2.0, 0.01
_ROWS_TO_TRIM = 20
_NOISE_ROWS = 100
"""Fewer rows cannot show that a column is noise. With more, its weight falls as their square."""
_NEARLY_CONSTANT = 0.9
_FREE_GAPS, _GAP_DISTANCE = 0.25, 8.0
"""Beyond this share of empty cells, or that of known rows, a row moves away at this rate."""
_MOST_KNOWN, _MOST_DONORS, _TESTED_ROWS, _TESTED_CLASSES = 1 << 16, 2048, 5000, 32


@stored("number_scales")
@dataclass(frozen=True, eq=False)
class NumberScales:
    """Maps the range of each column to 0 to 4, by the inverse sinh where it is `skewed`."""

    skewed: Mask
    origin: Vector
    unit: Vector
    width: Vector

    @classmethod
    def of(cls, numbers: Matrix) -> Self:
        found = np.array([_scale(column[np.isfinite(column)]) for column in numbers.T])
        skewed, origin, unit, width = found.reshape(-1, 4).T
        return cls(skewed > 0, origin, unit, width)

    def __call__(self, numbers: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            scaled = (numbers - self.origin) / self.unit
            scaled[:, self.skewed] = np.arcsinh(scaled[:, self.skewed])
            return np.asarray(np.clip(scaled * (_RANGE / self.width), -_FARTHEST, _FARTHEST))


def _scale(values: Vector) -> tuple[bool, float, float, float]:
    """The fields of `NumberScales` for one column."""
    if not len(values):
        return False, 0.0, 1.0, 1.0
    values = np.sort(values) / 2  # halved, so that no difference overflows
    trimmed = int(_TRIMMED * len(values)) + (len(values) > _ROWS_TO_TRIM)
    low, high = values[trimmed], values[-1 - trimmed]
    low, high = (low, high) if low < high else (values[0], values[-1])
    if low == high:
        return False, 2 * low, 2 * abs(low) or 1.0, 1.0
    shares = (np.clip(values, low, high) - low) / (high - low)
    if np.mean((shares - shares.mean()) ** 3) <= _SKEWED * shares.std() ** 3:
        return False, 2 * low, high - low, 2.0
    small = float(np.percentile(shares[shares > 0], 10))
    return True, 2 * low, 2 * small * (high - low), float(np.arcsinh(1 / small))


@stored("table_space")
@dataclass(frozen=True, eq=False)
class TableSpace:
    """Turns the typed columns of a table into embeddings.

    A row's `values` are its numbers, then the codes of its categories, with NaN for gaps. Its
    `places` are those with the numbers scaled and weighted, and the gaps filled from a similar row.

    Attributes:
        numbers: The names of the columns of numbers.
        levels: The levels of each column of categories, by its name.
        known: The values of the distinct training rows. Any first part has all the classes.
        noise: The columns that depend on no other, nor on the class.
        weights: How much each column counts. A number outside its known range counts in full.
        unseen: For each column of categories, how far away a new level lies.
        telling_gaps: The columns in which it means something that a cell is empty.
        free_gaps: The share of empty cells that is ordinary.
    """

    numbers: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    scales: NumberScales
    known: Matrix
    noise: Mask
    weights: Vector
    unseen: Vector
    telling_gaps: Mask
    free_gaps: float

    def __post_init__(self) -> None:
        require_shape(self.known, len(self.known), len(self.names))
        require_shape(self.weights, len(self.names))

    @classmethod
    def of(cls, schema: Schema, table: Any, y: Index) -> Self:
        """From the typed training rows and their classes. Neither order nor copies matter."""
        numbers = tuple(name for name in sorted(schema.types) if schema.types[name] == NUMBER)
        levels = {
            name: tuple(sorted(set(distinct(as_arrow(table[name]))[0][:-1]) - GAP_MARKS))
            for name in sorted(schema.types)
            if name not in numbers
        }
        values = _values(table, numbers, _codes(levels))
        keys = np.column_stack([np.nan_to_num(values, nan=-np.pi), y])
        first = np.unique(keys, axis=0, return_index=True)[1]
        first = first[np.random.default_rng(0).permutation(len(first))]
        values, y, split = values[first], y[first], len(numbers)
        scales, gaps = NumberScales.of(values[:, :split]), np.isnan(values)
        tested = np.hstack([scales(values[:_TESTED_ROWS, :split]), values[:_TESTED_ROWS, split:]])
        is_noise, telling_gaps = _dependence(tested, split, y[:_TESTED_ROWS])
        counts = [np.bincount(c[c >= 0].astype(int), minlength=1) for c in values[:, split:].T]
        # Good and Turing: a new level is about as likely as the share of rows with a lone one.
        new = np.array([np.sum(each == 1) / len(values) for each in counts])
        space = cls(
            numbers,
            levels,
            scales,
            values[np.argsort(turns_in_class(y), kind="stable")[:_MOST_KNOWN]],
            is_noise & (len(values) > _NOISE_ROWS),
            np.array([1.0] * split + list(map(_category_weight, counts))),
            _UNSEEN_DISTANCE * np.maximum(1 - new / _UNSEEN_IS_USUAL, 0),
            telling_gaps,
            max(float(np.quantile(gaps.mean(1), 1 - _TRIMMED)), _FREE_GAPS),
        )
        # Among many columns, known rows lie far apart, and a new level must lie farther still.
        rare = np.maximum(1 - new * len(new) / _UNSEEN_IS_USUAL, 0)
        far = _UNSEEN_DISTANCE * rare * (space._spacing() if rare.any() else 0)
        return replace(space, unseen=np.maximum(space.unseen, far))

    @property
    def names(self) -> tuple[str, ...]:
        return *self.numbers, *self.levels

    @lazy
    def schema(self) -> Schema:
        return Schema(dict.fromkeys(self.numbers, NUMBER) | dict.fromkeys(self.levels, CATEGORY))

    def without_noise(self) -> Self:
        """The same space, with no column taken for noise."""
        return replace(self, noise=np.zeros_like(self.noise))

    def __call__(self, table: Any) -> Matrix:
        return self.embed(self.values(table))

    def values(self, table: Any) -> Matrix:
        return _values(table, self.numbers, self._level_codes)

    def places(self, values: Matrix) -> Matrix:
        places = self._scaled(values)
        if len(rows := np.flatnonzero(np.isnan(places).any(1))):
            some, (donors, costs), split = places[rows], self._donors, len(self.numbers)
            map_blocks(lambda part: _fill(some[part], donors, costs, split), len(rows), 256, 16)
            places[rows] = some
        return places

    def embed(self, values: Matrix) -> Matrix:
        places, split, gaps = self.places(values), len(self.numbers), np.isnan(values)
        codes = places[:, split:].astype(np.intp).T
        parts = [
            places[:, :split],
            *(points[code] for points, code in zip(self.level_points, codes, strict=True)),
            gaps[:, self.telling_gaps] * np.sqrt(2),
            self.excess_gaps(gaps)[:, None],
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def excess_gaps(self, gaps: Mask) -> Vector:
        """How far rows lie from all known ones for having too many empty cells."""
        return np.asarray(_GAP_DISTANCE * np.maximum(gaps.mean(1) - self.free_gaps, 0))

    @property
    def informative(self) -> Index:
        """The columns of an embedding that do not come from noise."""
        widths = [1] * len(self.numbers) + [points.shape[1] for points in self.level_points]
        kept = np.repeat(~self.noise, widths)
        return np.flatnonzero(np.append(kept, np.ones(self.telling_gaps.sum() + 1, bool)))

    @lazy
    def level_points(self) -> list[Matrix]:
        """For each column of categories, the point of each level, and last that of a new one."""
        result, weights = [], self._weights[len(self.numbers) :]
        for levels, weight, unseen in zip(self.levels.values(), weights, self.unseen, strict=True):
            codes = np.eye(len(levels)) if len(levels) <= _CODE_WIDTH else _signs(len(levels))
            points = np.pad(weight * codes, ((0, 1), (0, 1)))
            points[UNSEEN, -1] = max(weight, unseen)
            result.append(points.astype(np.float32))
        return result

    @lazy
    def _weights(self) -> Vector:
        return np.where(self.noise, (_NOISE_ROWS / len(self.known)) ** 2, 1) * self.weights

    @lazy
    def _level_codes(self) -> dict[str, dict[str | None, float]]:
        return _codes(self.levels)

    @lazy
    def ends(self) -> tuple[Vector, Vector]:
        """The least and greatest known number of each column, once scaled."""
        scaled = self.scales(self.known[:, : len(self.numbers)])
        return np.fmin.reduce(scaled, initial=0), np.fmax.reduce(scaled, initial=0)

    @lazy
    def _donors(self) -> tuple[Matrix, Vector]:
        """The rows that gaps are filled from, by column, and what a mismatch costs in each."""
        return np.ascontiguousarray(self._scaled(self.known[:_MOST_DONORS]).T), self._weights**2

    def _spacing(self) -> float:
        """The distance within which nearly all known rows have another."""
        points = self.embed(self.known[:_MOST_DONORS])
        distances = NearestRows(points).search(points, min(len(points), 2))[1][:, -1]
        return float(np.percentile(distances, 95))

    def _scaled(self, values: Matrix) -> Matrix:
        split = len(self.numbers)
        scaled = self.scales(values[:, :split])
        scaled -= np.clip(scaled, *self.ends) * (1 - self._weights[:split])
        return np.hstack([scaled, values[:, split:]])


def _codes(levels: dict[str, tuple[str, ...]]) -> dict[str, dict[str | None, float]]:
    gaps = dict.fromkeys([None, *GAP_MARKS], np.nan)
    return {name: gaps | {one: at for at, one in enumerate(own)} for name, own in levels.items()}


def _values(table: Any, numbers: tuple[str, ...], codes: dict[str, Any]) -> Matrix:
    values = np.empty((len(numbers) + len(codes), len(table)))
    for at, name in enumerate(numbers):
        values[at] = table[name].to_numpy()
    for at, (name, own) in enumerate(codes.items(), len(numbers)):
        values[at] = mapped(as_arrow(table[name]), lambda c, own=own: own.get(c, UNSEEN), float)  # type: ignore[misc]
    return np.ascontiguousarray(values.T)


def _signs(n_levels: int) -> Matrix:
    """Random codes of length 1. NumPy keeps the stream of `RandomState` the same for good."""
    signs = np.random.RandomState(0).randint(2, size=(n_levels, _CODE_WIDTH), dtype=np.int32)
    return np.asarray((2 * signs - 1) / np.sqrt(_CODE_WIDTH))


def _category_weight(counts: Index) -> float:
    """Less for very many levels: hardly two rows would match, whatever else they share."""
    shares = counts[counts > 0] / max(counts.sum(), 1)
    return min(float(np.sqrt(_FULL_WEIGHT_LEVELS / np.exp(-shares @ np.log(shares)))), 1.0)


def _dependence(values: Matrix, split: int, y: Index) -> tuple[Mask, Mask]:
    """The columns that are noise, and those whose gaps are not."""
    width, gaps = values.shape[1], np.isnan(values)
    codes = np.nan_to_num(values[:, split:], nan=-1).astype(np.intp).T
    binned = [*map(noise.quantile_bins, values[:, :split].T), *map(noise.commonest_bins, codes)]
    # A rare flag adds little to the distances among known rows, and much when it is raised.
    counts = (np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in values.T)
    quiet = [each.max(initial=0) >= _NEARLY_CONSTANT * each.sum() for each in counts]
    many = [at for at in range(split, width) if codes[at - split].max() >= noise.BINS]
    holed = np.flatnonzero(gaps.any(0)).tolist()
    binned += [noise.commonest_bins(noise.class_of_previous(codes[at - split], y)) for at in many]
    binned += [gaps[:, at].astype(np.intp) for at in holed]
    binned.append(noise.commonest_bins(y, _TESTED_CLASSES))
    found = noise.dependent(binned, [*range(width), *many, *holed, -1])
    matters, telling = found[:width] | quiet, np.zeros(width, bool)
    matters[many] |= found[width : width + len(many)]
    telling[holed] = found[width + len(many) : -1]
    return ~matters & found[:width].any(), telling


@jit
def _fill(places: Matrix, donors: Matrix, costs: Vector, split: int) -> None:
    """Fill each gap from the nearest donor that has a value there, or else with 0."""
    width, n_donors = donors.shape
    apart = np.empty(n_donors)
    for row in places:
        apart[:] = 0
        for column in range(width):
            own, theirs, cost = row[column], donors[column], costs[column]
            if np.isnan(own):
                continue
            if column < split:
                for at in range(n_donors):
                    square = (own - theirs[at]) ** 2
                    apart[at] += square if square == square else cost / 4
            else:
                for at in range(n_donors):
                    apart[at] += 0.0 if own == theirs[at] else 2 * cost
        for column in range(width):
            if np.isnan(row[column]):
                least, row[column] = np.inf, 0.0
                for at in range(n_donors):
                    if apart[at] < least and not np.isnan(donors[column, at]):
                        least, row[column] = apart[at], donors[column, at]
