"""Candidate classes among the rejected rows.

Each row is first moved to the mean of its nearest neighbours, which removes much of what is only
its own wording. Rows are then merged for as long as they lie closer together than neighbouring
known classes do, so the number of groups needs no choosing. False rejections gather too, at the
edges of the known classes; a group's evidence says how much larger it is than they explain.

The move is one step of the mean shift of Fukunaga and Hostetler (1975), "The Estimation of the
Gradient of a Density Function". The merging is average linkage: Sokal and Michener (1958), "A
Statistical Method for Evaluating Systematic Relationships". The groups' binomial tests are
corrected after Benjamini and Hochberg (1995), "Controlling the False Discovery Rate: A Practical
and Powerful Approach to Multiple Testing".
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cognizance.arrays import Index, Matrix, Vector
from cognizance.data.labels import UNKNOWN, Label, by_class
from cognizance.kernels.rows import unit
from cognizance.traffic.ridge import Sphere
from cognizance.wording import counted

CLUSTERED = 4000
"""At most this many rejected rows are merged. Any others then join the nearest group."""
STRONG, MODERATE = 0.05, 0.25
"""The largest `q_value` of a group with strong evidence, and of one with moderate evidence."""
_KNOWN_ROWS = 2000  # distances within and between known classes are measured on at most this many
_NEIGHBOURS = 5  # a row moves to the mean of itself and this many others
_CROWD, _CROWD_GROWTH = 25, 2  # or 2 for each row, past the 25th, as close as a classmate
_REACH = 0.6  # the reach lies this far from the distance within classes towards that between them
_LEAST_REACH = 1e-4
_LEAST_GAP = 0.3  # however much known classes overlap, the gap is this share of the distance within
_BETWEEN_RATIO = 1.5  # with one known class, the distance between classes over that within
_SMALLEST_CLUSTER = 3
_GROUPS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class DiscoveredGroup:
    """Rejected rows that are alike."""

    size: int
    mistaken_for: Label
    """The classifier's commonest guess for these rows."""
    examples: list[Any]
    """The most typical rows: their ids, or else their positions."""
    previews: list[Any] | None
    """For texts or images, the `text` and `thumbnail` of each example."""
    rows: Index = field(repr=False)
    """The positions of all its rows, most typical first."""
    q_value: float
    """Of the groups with at least this evidence, the expected share of mere false rejections."""

    @property
    def evidence(self) -> str:
        """How clearly it is more than the usual false rejections: strong, moderate or weak."""
        if self.q_value <= STRONG:
            return "strong"
        return "moderate" if self.q_value <= MODERATE else "weak"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, without its `rows` or thumbnails."""
        names = "size", "mistaken_for", "evidence", "q_value", "examples"
        texts = self.previews and [preview.text for preview in self.previews]
        return {name: getattr(self, name) for name in names} | {"texts": texts}

    def __str__(self) -> str:
        shown = [one.text for one in self.previews or () if one.text] or self.examples
        return (
            f"{self.size:,} rows, {self.evidence} evidence, mistaken for {self.mistaken_for!r}, "
            f"such as {', '.join(map(repr, shown))}"
        )

    def __repr__(self) -> str:
        return f"<Group: {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """The groups among the rejected rows. It can be indexed and looped over like `groups`."""

    ranked: list[DiscoveredGroup]
    """Every group: those with strong evidence, largest first, and then the others, best first."""
    rows: int
    rejected: int

    @property
    def groups(self) -> list[DiscoveredGroup]:
        """The candidate classes: the groups with strong evidence."""
        return [group for group in self.ranked if group.q_value <= STRONG]

    @property
    def tentative(self) -> list[DiscoveredGroup]:
        """The other groups. They are worth reading, but may be false rejections."""
        return self.ranked[len(self) :]

    @property
    def best(self) -> list[DiscoveredGroup]:
        """The groups to print: all candidate classes, and others if those are few."""
        return self.ranked[: max(len(self), _GROUPS_SHOWN)]

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, at: int) -> DiscoveredGroup:
        return self.groups[at]

    @property
    def summary(self) -> str:
        start = f"{self.rejected:,} of {self.rows:,} rows were rejected"
        if not self.ranked:
            why = ": they are too few or too scattered to form a group"
            return f"{start}. There is no candidate class{why if self.rejected else ''}."
        weaker = len(self.tentative)
        doubt = f"{'has' if weaker == 1 else 'have'} less evidence, and may be false rejections."
        if not self.groups:
            return f"{start}. There is no candidate class yet; {counted(weaker, 'group')} {doubt}"
        what = "one candidate class" if len(self) == 1 else f"{len(self)} candidate classes"
        more = f" {counted(weaker, 'more group')} {doubt}" if weaker else ""
        size = sum(group.size for group in self.groups)
        return f"{start}, and {size:,} of those form {what}.{more}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, without each group's `rows` or thumbnails."""
        return {
            "rows": self.rows,
            "rejected": self.rejected,
            "groups": [group.to_dict() for group in self.groups],
            "tentative": [group.to_dict() for group in self.tentative],
            "summary": self.summary,
        }

    def __repr__(self) -> str:
        lines = [f"  {at}: {group}" for at, group in enumerate(self.ranked[:_GROUPS_SHOWN])]
        return "\n".join([self.summary, *lines, *["  ..."] * (len(self.ranked) > _GROUPS_SHOWN)])


class Clusters(NamedTuple):
    """The mean point of each cluster, and how far from it, on average, its rows may lie."""

    sphere: Sphere
    means: Matrix
    reach: float
    members: Index
    """The cluster of each row that was merged, or `UNKNOWN`."""

    def nearest(self, points: Matrix) -> Index:
        """The cluster that each further point joins, or `UNKNOWN`."""
        best = np.argmax(points @ unit(self.means).T, axis=1)
        return np.where(self.distance(points, best) <= self.reach, best, UNKNOWN)

    def distance(self, points: Matrix, cluster: Index) -> Vector:
        """Each point's mean distance from the rows of its cluster."""
        return np.asarray(1 - np.einsum("ij,ij->i", points, self.means[cluster]))


def cluster(rejected: Matrix, known: Matrix, y: Index, embedded: bool) -> Clusters | None:
    """Cluster the `features` of rejected rows, as finely as the known classes are divided."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    both = np.concatenate([rejected, known])
    sphere = Sphere.of(both, np.r_[np.full(len(rejected), UNKNOWN), y], embedded)
    some = np.random.default_rng(0).permutation(len(known))[:_KNOWN_ROWS]
    within, reach, gap = _scales(sphere.place(known[some]), y[some])

    points = sphere.place(rejected)
    shifted = _shifted(points, within, reach)
    tree = linkage(squareform(_distances(shifted), checks=False), "average")
    merged = [
        rows[_mean_distances(points[rows]) <= reach]
        for rows in by_class(fcluster(tree, gap, "distance")).values()
    ]
    if not (large := [rows for rows in merged if len(rows) >= _SMALLEST_CLUSTER]):
        return None
    members = np.full(len(points), UNKNOWN)
    for at, rows in enumerate(large):
        members[rows] = at
    return Clusters(sphere, np.array([points[rows].mean(0) for rows in large]), reach, members)


def _scales(points: Matrix, y: Index) -> tuple[float, float, float]:
    """How far apart rows of one class usually are, and may be; and the gap to the next class."""
    apart, same = _distances(points), y[:, None] == y
    classmates = apart[np.triu(same, 1)]
    within = float(classmates.mean()) if len(classmates) else 0.0
    between = float(apart[~same].mean()) if not same.all() else _BETWEEN_RATIO * within
    reach = max(within + _REACH * (between - within), _LEAST_REACH)

    means = np.array([points[rows].mean(0) for rows in by_class(y).values()])
    squares = np.square(means).sum(1)
    # On the sphere, the cosine distance is half of the squared distance.
    gaps = (squares[:, None] + squares) / 2 - means @ means.T
    np.fill_diagonal(gaps, reach)
    return within, reach, max(float(np.median(gaps.min(1))), _LEAST_GAP * within, _LEAST_REACH)


def _shifted(points: Matrix, within: float, reach: float) -> Matrix:
    """Each point at the mean of its nearest points within reach, itself among them."""
    apart = _distances(points)
    # In a crowd, a few neighbours would only show the styles within one class.
    crowd = _CROWD_GROWTH * (np.sum(apart <= within, 1) - _CROWD)
    last = np.minimum(np.maximum(crowd - 1, _NEIGHBOURS), len(points) - 1)
    radius = np.minimum(np.take_along_axis(np.sort(apart, 1), last[:, None], 1), reach)
    return unit((apart <= radius).astype(points.dtype) @ points)


def _mean_distances(points: Matrix) -> Vector:
    """Each point's mean distance from the others. Moving can bring scattered points together."""
    return np.asarray((len(points) - points @ points.sum(0)) / max(len(points) - 1, 1))


def _distances(points: Matrix) -> Matrix:
    return np.asarray(np.maximum(1 - points @ points.T, 0))


def q_values(sizes: Index, false_rejections: Index, ratios: Vector, expected: float) -> Vector:
    """Test whether each group is larger than its falsely rejected calibration rows explain.

    `ratios` are each group's known traffic rows per calibration row, and `expected` is the number
    of false rejections in the whole traffic.
    """
    from scipy.special import bdtrc
    from scipy.stats import false_discovery_control

    chance = bdtrc(sizes - 1, sizes + false_rejections, ratios / (1 + ratios))
    # The correction need only allow for as many groups as the false rejections could fill.
    share = min(expected / sizes.min() / len(sizes), 1)
    return np.asarray(np.maximum(share * false_discovery_control(chance), chance))
