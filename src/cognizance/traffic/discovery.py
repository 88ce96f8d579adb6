"""Candidate classes among the rejected rows.

Rows are merged for as long as they stay about as close together as the rows of a known class, so
the number of groups needs no choosing. False rejections gather too, at the edges of the known
classes; a group counts only if it is clearly larger than they explain.

The merging is average linkage: Sokal and Michener (1958), "A Statistical Method for Evaluating
Systematic Relationships". The groups' binomial tests are corrected after Benjamini and Hochberg
(1995), "Controlling the False Discovery Rate: A Practical and Powerful Approach to Multiple
Testing".
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Index, Mask, Matrix, Vector
from cognizance.data.labels import UNKNOWN, Label
from cognizance.traffic.ridge import Sphere

CLUSTERED = 3000
"""At most this many rejected rows are merged. Any others then join the nearest group."""
_KNOWN_ROWS = 2000  # distances within and between known classes are measured on at most this many
_REACH = 0.6  # merging stops this far from the distance within classes towards that between them
_LEAST_REACH = 1e-4
_BETWEEN_RATIO = 1.5  # with one known class, the distance between classes over that within
_SMALLEST_CLUSTER = 3
_FALSE_DISCOVERIES = 0.05  # the expected share of reported groups that are only false rejections
_GROUPS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class DiscoveredGroup:
    """A candidate class."""

    size: int
    mistaken_for: Label
    """The classifier's commonest guess for these rows."""
    examples: list[Any]
    """The most typical rows: their ids, or else their positions."""
    previews: list[Any] | None
    """For texts or images, the `text` and `thumbnail` of each example."""
    rows: Index = field(repr=False)
    """The positions of all its rows, most typical first."""

    def __str__(self) -> str:
        shown = [one.text for one in self.previews or () if one.text] or self.examples
        return (
            f"{self.size:,} rows, mistaken for {self.mistaken_for!r}, such as "
            f"{', '.join(map(repr, shown))}"
        )

    def __repr__(self) -> str:
        return f"<Group: {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """The `groups`, largest first. It can be indexed and looped over like that list."""

    groups: list[DiscoveredGroup]
    rows: int
    rejected: int

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, at: int) -> DiscoveredGroup:
        return self.groups[at]

    @property
    def summary(self) -> str:
        start = f"{self.rejected:,} of {self.rows:,} rows were rejected"
        if not self.groups:
            why = ": they are too few, scattered, or like the usual false rejections"
            return f"{start}. There is no candidate class{why if self.rejected else ''}."
        what = "one candidate class" if len(self) == 1 else f"{len(self)} candidate classes"
        return f"{start}, and {sum(group.size for group in self.groups):,} of those form {what}."

    def to_dict(self) -> dict[str, Any]:
        """Plain values, without each group's `rows` or thumbnails."""
        groups = [
            {name: getattr(group, name) for name in ("size", "mistaken_for", "examples")}
            | {"texts": group.previews and [preview.text for preview in group.previews]}
            for group in self.groups
        ]
        counts = {"rows": self.rows, "rejected": self.rejected}
        return {**counts, "groups": groups, "summary": self.summary}

    def __repr__(self) -> str:
        lines = [f"  {at}: {group}" for at, group in enumerate(self.groups[:_GROUPS_SHOWN])]
        return "\n".join([self.summary, *lines, *["  ..."] * (len(self) > _GROUPS_SHOWN)])


class Centres(NamedTuple):
    """The mean point of each cluster, and how far from it, on average, its rows may lie."""

    sphere: Sphere
    means: Matrix
    reach: float

    def nearest(self, points: Matrix) -> tuple[Index, Vector]:
        """Each point's cluster, or `UNKNOWN`, and its mean distance from that cluster's rows."""
        distances = 1 - points @ self.means.T
        least = distances.min(1)
        return np.where(least <= self.reach, distances.argmin(1), UNKNOWN), least


def cluster(rejected: Matrix, known: Matrix, y: Index, embedded: bool) -> Centres | None:
    """Cluster the `features` of rejected rows, as tightly as known rows lie in their classes."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    both = np.concatenate([rejected, known])
    sphere = Sphere.of(both, np.r_[np.full(len(rejected), UNKNOWN), y], embedded)
    some = np.random.default_rng(0).permutation(len(known))[:_KNOWN_ROWS]
    apart, same = _distances(sphere.place(known[some])), y[some, None] == y[some]
    classmates = apart[np.triu(same, 1)]
    within = float(classmates.mean()) if len(classmates) else 0.0
    between = float(apart[~same].mean()) if not same.all() else _BETWEEN_RATIO * within
    reach = max(within + _REACH * (between - within), _LEAST_REACH)

    points = sphere.place(rejected)
    tree = linkage(squareform(_distances(points), checks=False), "average")
    merged = fcluster(tree, reach, "distance")
    large = np.flatnonzero(np.bincount(merged) >= _SMALLEST_CLUSTER)
    means = [points[merged == one].mean(0) for one in large]
    return Centres(sphere, np.array(means), reach) if means else None


def _distances(points: Matrix) -> Matrix:
    return np.asarray(np.maximum(1 - points @ points.T, 0))


def are_real(sizes: Index, false_rejections: Index, ratios: Vector) -> Mask:
    """Which groups hold more traffic than their falsely rejected calibration rows explain.

    `ratios` are each group's known traffic rows per calibration row.
    """
    from scipy.special import bdtrc
    from scipy.stats import false_discovery_control

    chance = bdtrc(sizes - 1, sizes + false_rejections, ratios / (1 + ratios))
    return np.asarray(false_discovery_control(chance) <= _FALSE_DISCOVERIES)
