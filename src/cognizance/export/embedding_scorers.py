"""Translations of the heads, and of the parts of `auto` that read embeddings."""

from typing import NoReturn

import numpy as np

from cognizance.arrays import Vector
from cognizance.data import LinearHead
from cognizance.errors import CognizanceError
from cognizance.export.rows import (
    GraphBatch,
    nearest,
    neighbors,
    norms,
    rounded,
    squares,
    standardize,
    times_transposed,
    unit,
)
from cognizance.export.symbols import Tensor, take, unwrapped
from cognizance.export.translation import shared, translated, translation, untranslated
from cognizance.kernel_head import FAINTEST, KernelHead
from cognizance.scorers.angles import ClassDistance, Direction, Discriminant
from cognizance.scorers.few_rows import (
    SQUARE_FLOOR,
    NearestDirections,
    NearestExample,
    ShrunkClassFit,
    TopVote,
    Vote,
    closeness,
)
from cognizance.scorers.gaussian import Mahalanobis, RelativeMahalanobis, Whitened
from cognizance.scorers.last_layer import Fdbd, Nci, React, Scale, Vim
from cognizance.scorers.neighbors import Neighbors, NNGuide
from cognizance.scorers.space import (
    ACROSS_FLOOR,
    NEIGHBORS,
    AngularSpace,
    ClassFit,
    Distance,
    Projection,
    RelativeDistance,
    Space,
    third_side,
)
from cognizance.scorers.tables import RowDistance, TopProbability
from cognizance.scorers.unknown_examples import UnknownExamples
from cognizance.span import Span

REFUSED = Mahalanobis, RelativeMahalanobis, Neighbors, NNGuide, Vim, Fdbd, Nci, React, Scale
for _scorer in REFUSED:
    translation.register(_scorer, untranslated)


@translation.register
def _for_tables(_: RowDistance | TopProbability, batch: GraphBatch) -> NoReturn:
    raise CognizanceError(
        "Cannot export the scorer auto for tables, since only Python can prepare its raw columns. "
        "Fit on embeddings of your own, or serve the model file."
    )


@translation.register
def _linear_head(head: LinearHead, batch: GraphBatch) -> Tensor:
    weight, bias = head.standardized
    return rounded(standardize(batch.embeddings, head.centre, head.spread) @ weight + bias)


# Many rows.


@translation.register
def _span(span: Span, rows: Tensor) -> Tensor:
    scaled = standardize(rows, span.centre, span.spread)
    inside = scaled @ span.basis
    return np.column_stack([inside, norms(scaled - times_transposed(inside, span.basis))])


@translation.register
def _projection(project: Projection, batch: GraphBatch) -> Tensor:
    if project.span:
        return rounded(translated(project.span, batch.embeddings) @ project.matrix)
    return rounded(standardize(batch.embeddings, project.centre, project.spread) @ project.matrix)


@translation.register
def _space(space: Space, batch: GraphBatch) -> tuple[Tensor, Tensor]:
    """`Space.nearest_point`."""
    return nearest(shared(space.project, batch), space.references.rows)


@translation.register
def _distance(scorer: Distance, batch: GraphBatch) -> Tensor:
    position, distance = shared(scorer.space, batch)
    return np.log(np.sqrt(take(scorer.space.spacing, position)) / (distance + scorer.space.floor))


@translation.register
def _relative_distance(scorer: RelativeDistance, batch: GraphBatch) -> Tensor:
    space = scorer.space
    share = shared(space, batch)[1] / (_lengths(batch, space.project.spread) + space.floor)
    return -np.log(share + space.floor / space.usual_length)


@translation.register
def _class_fit(scorer: ClassFit, batch: GraphBatch) -> Tensor:
    space = scorer.space
    return _fit_to_classes(shared(space.project, batch), space.classes, space.between)


@translation.register
def _unknown_examples(scorer: UnknownExamples, batch: GraphBatch) -> Tensor:
    space = scorer.space
    to_unknown = nearest(shared(space.project, batch), scorer.unknown.rows)[1]
    return np.log((to_unknown + space.floor) / (shared(space, batch)[1] + space.floor))


def _lengths(batch: GraphBatch, spread: Vector) -> Tensor:
    return norms(standardize(batch.embeddings, np.zeros(()), spread))


def _fit_to_classes(points: Tensor, classes: Whitened, between: Vector) -> Tensor:
    along, to_class = _to_nearest_mean(points, classes)
    across = np.maximum(squares(points) - squares(along), 0) + ACROSS_FLOOR
    return np.sqrt(across + (along * along * (1 - between)).sum(1)) - np.sqrt(across + to_class)


def _to_nearest_mean(points: Tensor, classes: Whitened) -> tuple[Tensor, Tensor]:
    """`Whitened.project`, and the squared distance from there to the nearest class mean."""
    along = standardize(points, classes.centre, classes.spread) @ classes.matrix
    halves = np.square(classes.means, dtype=np.float64).sum(1) / 2
    closest = (times_transposed(along, classes.means) - halves).argmax(1)
    return along, squares(along - take(classes.means, closest))


# Many rows, by angle.


def _nearest_directions(space: AngularSpace, batch: GraphBatch) -> tuple[Tensor, Tensor]:
    def search() -> tuple[Tensor, Tensor]:
        return neighbors(unit(shared(space.project, batch)), space.references.rows, NEIGHBORS)

    return batch.once(space.references, search)


@translation.register
def _angular_space(space: AngularSpace, batch: GraphBatch) -> tuple[Tensor, Tensor]:
    """`AngularSpace.nearest_point`."""
    position, chord = (found[:, 0] for found in _nearest_directions(space, batch))
    length = norms(shared(space.project, batch))
    return position, unwrapped(third_side(length, take(space.radii, position), chord))


@translation.register
def _direction(scorer: Direction, batch: GraphBatch) -> Tensor:
    positions, chords = _nearest_directions(scorer.space, batch)
    return scorer.closeness(chords, take(scorer.space.chords, positions))


@translation.register
def _class_distance(scorer: ClassDistance, batch: GraphBatch) -> Tensor:
    points = shared(scorer.space.project, batch)
    along, to_class = _to_nearest_mean(points, scorer.classes)
    across = np.maximum(squares(points - scorer.classes.centre) - squares(along), 0)
    return -np.log(across + to_class + ACROSS_FLOOR) / 2


@translation.register
def _discriminant(scorer: Discriminant, batch: GraphBatch) -> Tensor:
    return -np.sqrt(_to_nearest_mean(shared(scorer.space.project, batch), scorer.classes)[1])


# Few rows.


@translation.register
def _kernel_head(head: KernelHead, batch: GraphBatch) -> Tensor:
    return head.temperature * rounded(kernel_outputs(head, batch)[:, : head.n_classes])


def _placed(head: KernelHead, batch: GraphBatch) -> Tensor:
    return batch.once(head.centre, lambda: standardize(batch.embeddings, head.centre, head.spread))


def kernel_outputs(head: KernelHead, batch: GraphBatch) -> Tensor:
    """`KernelHead.outputs`."""

    def compute() -> Tensor:
        rows, own = _placed(head, batch), np.square(head.points, dtype=np.float64).sum(1)
        exponents = times_transposed(rows + rows, head.points) - own - squares(rows)[:, None]
        return np.exp(np.clip(exponents, FAINTEST, 0)) @ head.weights

    return batch.once(head.weights, compute)


@translation.register
def _vote(scorer: Vote | TopVote, batch: GraphBatch) -> Tensor:
    return scorer.cleanness(kernel_outputs(scorer.head, batch))


@translation.register
def _few_directions(scorer: NearestDirections, batch: GraphBatch) -> Tensor:
    directions = unit(_placed(scorer.head, batch) - scorer.mean)
    return closeness(np.square(neighbors(directions, scorer.references.rows, NEIGHBORS)[1]))


@translation.register
def _nearest_example(scorer: NearestExample, batch: GraphBatch) -> Tensor:
    head, known = scorer.head, scorer.references.rows
    # Without examples of unknowns these are the head's points, which the file then holds once.
    known = head.points if np.array_equal(head.points, known) else known
    position, distance = nearest(_placed(head, batch), known)
    spacing = take(scorer.spacing, position)
    score = (
        scorer.power * np.log(spacing + SQUARE_FLOOR) - np.log(distance * distance + SQUARE_FLOOR)
    ) / 2
    if not scorer.shortest:
        return score
    return score + np.log(np.clip(2 * _lengths(batch, head.spread) / scorer.shortest, 1e-9, 1))


@translation.register
def _shrunk_class_fit(scorer: ShrunkClassFit, batch: GraphBatch) -> Tensor:
    rows = _placed(scorer.head, batch) - scorer.mean
    inside, spans_all = rows @ scorer.axes, scorer.axes.shape[0] == scorer.axes.shape[1]
    across = np.maximum(squares(rows) - squares(inside), 0) * float(not spans_all)
    white = np.column_stack([inside, np.sqrt(across)]) * scorer.gains
    return _fit_to_classes(white, scorer.classes, scorer.between)
