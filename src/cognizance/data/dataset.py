"""Some rows, and the one way to work through them: in blocks, checked, on all cores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from cognizance.arrays import Array, Index, Mask, Matrix, Vector
from cognizance.data.batch import Batch, Memo
from cognizance.data.head import Head
from cognizance.data.labels import UNKNOWN, Label, turns_in_class
from cognizance.data.layers import Widths
from cognizance.data.memory_maps import copy_rows
from cognizance.data.numbers import is_negligible, working_type
from cognizance.data.score_kinds import INVALID, SIGMOID_KINDS, ScoreKind, as_logits
from cognizance.errors import CognizanceError
from cognizance.kernels.compiling import plain
from cognizance.kernels.pool import map_blocks
from cognizance.lazy import lazy
from cognizance.modelfile import stored

Problems: TypeAlias = dict[int, str]
"""Why each invalid row is invalid, by its position."""
Work: TypeAlias = Callable[[Batch], Sequence[Any]]
"""From a batch to some results, each an array with one entry for each row, or `None`."""

_BLOCK_VALUES = 1 << 20
_PER_ROW = ("y", "ids", "groups", "always_unknown", "truncated", "texts")


class RawInput(NamedTuple):
    """The list of texts or images, or the Arrow table, behind encoded rows, and their `Encoder`."""

    items: Any
    encoder: Any

    def take(self, rows: Index) -> "RawInput":
        items = self.items
        chosen = [items[row] for row in rows] if isinstance(items, list) else items.take(rows)
        return RawInput(chosen, self.encoder)


@stored("dataset")
@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Memo):
    """Rows with all that is known about them. Their values are checked as they are read.

    Attributes:
        arrays: Arrays by name, with one entry for each row. Scorers read `embeddings` and
            `logits`, which keep the user's number type and may be memory maps. Stored rows may
            have a `familiarity` from a model that left them out, which then stands for theirs.
        head: What computes the logits, where `arrays` has none.
        kind: What the array `logits` really holds.
        single: The names of the arrays that are read in float32.
        classes: The classes that `y` numbers.
        y: Each row's position among the classes, or `UNKNOWN`. It is `None` without labels.
        ids: The user's name for each row.
        groups: A number that is the same for rows that belong together.
        always_unknown: Valid rows that are unknown whatever their score, such as a text with no
            word that the encoder knows.
        truncated: Texts that were longer than the encoder reads.
        texts: Training texts that the user chose to store.
        problems: The rows that are already known to be invalid.
        unknown_examples: Beside known training rows, the embeddings of rows marked unknown.
        raw: The texts, images or table, which are never saved.
        layers: The inner layers in the embeddings, as an encoder gives them.
    """

    arrays: dict[str, Array]
    head: Head | None = None
    kind: ScoreKind = "raw"
    single: tuple[str, ...] = ()
    classes: tuple[Label, ...] = ()
    y: Index | None = None
    ids: Array | None = None
    groups: Index | None = None
    always_unknown: Mask | None = None
    truncated: Mask | None = None
    texts: Array | None = None
    problems: Problems = field(default_factory=dict)
    unknown_examples: Matrix | None = None
    raw: RawInput | None = None
    layers: Widths = ()

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __repr__(self) -> str:
        return f"<Dataset: {len(self):,} rows, {len(self.problems):,} with a problem>"

    @property
    def embeddings(self) -> Matrix:
        if "embeddings" not in self.arrays:
            raise CognizanceError("These rows have no embeddings.")
        return self.arrays["embeddings"]

    @property
    def logits(self) -> Matrix | None:
        return self.arrays.get("logits")

    @property
    def has_embeddings(self) -> bool:
        return "embeddings" in self.arrays

    @property
    def sigmoid(self) -> bool:
        """Whether the classifier has one sigmoid for each class."""
        return self.kind in SIGMOID_KINDS.values()

    @property
    def index(self) -> Index:
        """`y`, with `UNKNOWN` on every row if there are no labels."""
        return np.full(len(self), UNKNOWN) if self.y is None else self.y

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def width(self) -> int:
        """How many values one row has."""
        return sum(array.shape[1] for array in self.arrays.values() if array.ndim > 1)

    @property
    def scored(self) -> Mask:
        """The rows whose verdict rests on their score."""
        return np.ones(len(self), bool) if self.always_unknown is None else ~self.always_unknown

    def with_arrays(self, **arrays: Array) -> Self:
        return replace(self, arrays=self.arrays | arrays)

    def with_head(self, head: Head | None) -> Self:
        """The same rows under another head, still sharing what has been worked out about them."""
        result = replace(self, head=head)
        vars(result)["_results"] = self._results
        return result

    def take(self, chosen: Any) -> Self:
        """A copy of the rows at these positions, or under this mask or slice."""
        positions = isinstance(chosen, np.ndarray) and chosen.dtype.kind == "i"
        rows = np.atleast_1d(chosen if positions else np.arange(len(self))[chosen])
        changes: dict[str, Any] = {
            name: array[rows] for name in _PER_ROW if (array := getattr(self, name)) is not None
        }
        if self.raw:
            changes["raw"] = self.raw.take(rows)
        moved = enumerate(rows.tolist()) if self.problems else ()
        problems = {at: self.problems[row] for at, row in moved if row in self.problems}
        arrays = {name: copy_rows(array, rows) for name, array in self.arrays.items()}
        return replace(self, arrays=arrays, problems=problems, **changes)

    __getitem__ = take

    def where(self, chosen: Mask) -> Self:
        """The rows under a mask, without a copy if that is all of them."""
        return self if chosen.all() else self.take(chosen)

    def to_store(self, chosen: Any) -> Self:
        """A copy of some rows for a model to keep, without their ids, texts or images."""
        bare = replace(self, ids=None, truncated=None, texts=None, unknown_examples=None, raw=None)
        return bare.take(chosen)

    def joined(self, *others: Self) -> Self:
        """These stored rows followed by others with the same arrays."""
        parts = [self, *others]
        groups: list[Any] = [part.groups for part in parts]
        return replace(
            self,
            arrays={n: np.concatenate([part.arrays[n] for part in parts]) for n in self.arrays},
            y=np.concatenate([part.index for part in parts]),
            groups=None if any(g is None for g in groups) else np.concatenate(groups),
            always_unknown=~np.concatenate([part.scored for part in parts]),
        )

    def sample(self, most: int) -> Index:
        """At most `most` positions, in order: a fixed draw that keeps small classes whole."""
        if len(self) <= most:
            return np.arange(len(self))
        shuffled = np.random.default_rng(0).permutation(len(self))
        turns = turns_in_class(self.index[shuffled])
        return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])

    @lazy
    def column_scales(self) -> tuple[Vector, Vector]:
        """The mean and deviation of each embedding column. A constant one gets the usual one."""
        rows, first = self.embeddings, self.embeddings[0].astype(np.float64)

        def sums(part: slice) -> Matrix:
            block = rows[part] - first
            return np.array([block.sum(0), np.einsum("ij,ij->j", block, block)])

        step = _BLOCK_VALUES // rows.shape[1] + 1
        shift, square = np.sum(map_blocks(sums, len(rows), step, step), 0) / len(rows)
        spread = np.sqrt(np.maximum(square - shift**2, 0))
        alive = spread > 0
        usual = np.median(spread[alive]) if alive.any() else np.abs(first).max() or 1.0
        return first + shift, np.where(alive & ~is_negligible(spread, usual), spread, usual)

    def account(self, **left_out: Mask) -> dict[str, int]:
        """How many rows were given, left out for each reason (the first that applies), and used."""
        counts, used = {"given": len(self)}, np.ones(len(self), bool)
        unknown = ~used if self.y is None else self.y == UNKNOWN
        for reason, rows in {"unknown": unknown, **left_out}.items():
            counts[reason] = int(np.sum(used & rows))
            used &= ~rows
        return counts | {"used": int(used.sum())}

    def check(self) -> None:
        """Refuse the rows if any is invalid."""
        self.map(lambda batch: [])

    def as_batch(self) -> Batch:
        """All rows as one batch, for a few rows that are known to be valid."""
        return self._checked(slice(0, len(self)))[0]

    def values(self, work: Callable[[Batch], Array]) -> Array:
        """The one result of `work`, joined over all blocks. An invalid row is refused."""
        result: Array = self.map(lambda batch: [work(batch)])[0]
        return result

    def map(self, work: Work) -> list[Any]:
        """Each result of `work`, joined over all blocks. An invalid row is refused."""
        results, problems = self.map_keeping(work)
        refuse(problems)
        return results

    def map_keeping(self, work: Work) -> tuple[list[Any], Problems]:
        """As `map`, but an invalid row is reported, and its results mean nothing."""

        def block(part: slice) -> tuple[Sequence[Any], Problems]:
            batch, problems = self._checked(part)
            return work(batch), problems

        width = self.width + (self.head.n_classes if self.head else 0)
        # Waking a thread costs more than scoring a few narrow rows. Blocks of embeddings are kept
        # tall enough for matrix products, and small enough to stay in a core's cache.
        least = (1 << 17) // width + 1
        if self.has_embeddings:
            most = min(max(_BLOCK_VALUES // 4 // width, 192), 1 << 13)
        else:
            most = min(max(2 * _BLOCK_VALUES // width, 8), 1 << 15)
        blocks = map_blocks(block, len(self), most, min(least, most))
        problems = {row: why for _, found in blocks for row, why in found.items()} | self.problems
        if len(blocks) == 1:
            return list(blocks[0][0]), problems
        columns = zip(*(results for results, _ in blocks), strict=True)
        return [None if parts[0] is None else np.concatenate(parts) for parts in columns], problems

    def _checked(self, part: slice) -> tuple[Batch, Problems]:
        """A block as a batch in which invalid values are zero, and the problems of its rows."""
        embeddings, logits = self._floats("embeddings", part), self._floats("logits", part)
        logits = None if logits is None else as_logits(logits, self.kind)
        batch = Batch(embeddings, self.head if logits is None else logits)
        problems: Problems = {}
        if logits is not None and not (valid := np.isfinite(batch.top_logit)).all():
            why = INVALID[self.kind]
            problems |= dict.fromkeys((np.flatnonzero(~valid) + part.start).tolist(), why)
            logits = np.where(valid[:, None], logits, 0)
        if embeddings is not None and not (valid := np.isfinite(batch.norm)).all():
            why = "embeddings hold NaN, infinity or a number too large to compute with"
            problems |= dict.fromkeys((np.flatnonzero(~valid) + part.start).tolist(), why)
            embeddings = np.where(valid[:, None], embeddings, 0)
        if problems:
            batch = Batch(embeddings, self.head if logits is None else logits)
        batch.sigmoid = self.sigmoid
        if self.y is not None:
            batch.y = self.y[part]
        if self.always_unknown is not None:
            batch.always_unknown = self.always_unknown[part]
        if "familiarity" in self.arrays:
            batch.stored_familiarity = self.arrays["familiarity"][part]
        return batch, problems

    def _floats(self, name: str, part: slice) -> Matrix | None:
        if name not in self.arrays:
            return None
        # Reading as the model's own rows were read makes a row the same from memory, CSV or JSON.
        values = self.arrays[name][part]
        kind = np.float32 if name in self.single else working_type(values)
        if values.dtype == kind:
            return plain(values)
        with np.errstate(over="ignore"):
            return plain(values, kind)


def refuse(problems: Mapping[int, str]) -> None:
    """Raise an error that names the first invalid row, if there is one."""
    if problems:
        row = min(problems)
        others = f" ({len(problems):,} rows are invalid in all)" if len(problems) > 1 else ""
        raise CognizanceError(f"In row {row}, {problems[row]}{others}. Correct or drop such rows.")
