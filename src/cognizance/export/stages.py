"""Translations of what revises a score after the scorer: repeated rows, and the stages."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from cognizance.data.batch import features
from cognizance.export.embedding_scorers import kernel_outputs
from cognizance.export.rows import (
    GraphBatch,
    nearest,
    norms,
    softmax,
    standardize,
    times_transposed,
    widened,
)
from cognizance.export.symbols import Tensor, take, unwrapped
from cognizance.export.translation import shared, translated, translation
from cognizance.recognizer.model import Outputs
from cognizance.recognizer.repeats import Repeats
from cognizance.traffic.claims import LARGEST_MARGIN, STEEPNESS, Claims
from cognizance.traffic.correction import Adapted, Correction, KnownProbability
from cognizance.traffic.regression import Regression
from cognizance.traffic.reviews import Reviews
from cognizance.traffic.ridge import LEAST_EXPONENT, Surface
from cognizance.traffic.teaching import Taught


def _features(batch: GraphBatch, embedded: bool) -> Tensor:
    return unwrapped(features(batch, embedded))


@translation.register
def _repeats(repeats: Repeats, batch: GraphBatch, familiarity: Tensor) -> Tensor:
    points = standardize(_features(batch, repeats.embedded), repeats.centre, repeats.spread)
    is_copy = nearest(points, repeats.rows.rows)[1] <= repeats.radius
    return np.where(is_copy, np.maximum(familiarity, repeats.level), familiarity)


@translation.register
def _surface(surface: Surface, batch: GraphBatch) -> Tensor:
    sphere = surface.sphere
    rows = standardize(_features(batch, sphere.embedded), sphere.centre, sphere.spread)
    lifted = np.pad(rows @ sphere.matrix, ((0, 0), (0, 1)), constant_values=1)
    cosines = times_transposed(lifted / norms(lifted)[:, None], surface.landmarks)
    kernel = np.exp(np.maximum((cosines - 1) * sphere.sharpness, LEAST_EXPONENT))
    return kernel @ surface.coefficients


@translation.register
def _adapted(stage: Adapted, batch: GraphBatch, outputs: Outputs) -> Outputs:
    """The stage is plain NumPy, once its surfaces are those of the graph."""

    def in_graph(correction: Correction | None) -> Correction | None:
        if correction is None:
            return None
        return replace(correction, surface=cast(Surface, partial(shared, correction.surface)))

    traced = replace(
        stage,
        probability=cast(KnownProbability, lambda *inputs: unwrapped(stage.probability(*inputs))),
        correction=in_graph(stage.correction),
        earlier=in_graph(stage.earlier),
    )
    return Outputs(*map(unwrapped, traced.apply(batch, outputs)))


@translation.register
def _taught(stage: Taught, batch: GraphBatch, outputs: Outputs) -> Outputs:
    posterior: Tensor = outputs.posterior
    wider = np.column_stack([widened(posterior[:, :-1], len(stage.classes)), posterior[:, -1]])
    outputs, learnt = outputs._replace(posterior=wider), stage.reviews or stage.claims
    return translated(learnt, batch, outputs) if learnt else outputs


@translation.register
def _claims(claims: Claims, batch: GraphBatch, outputs: Outputs) -> Outputs:
    allowed = (outputs.label[:, None] == claims.y) | claims.overrides
    margins = np.where(allowed, shared(claims.surface, batch) - 1, -LARGEST_MARGIN)
    # The first column is the margin of no claim, which wins a tie.
    margins = np.pad(margins, ((0, 0), (1, 0)))
    claim, shares = margins.argmax(1), softmax(STEEPNESS * np.minimum(margins, LARGEST_MARGIN))
    posterior: Tensor = outputs.posterior
    share_of_class = np.full(posterior.shape[1], -1)
    share_of_class[claims.y] = np.arange(len(claims.y)) + 1
    familiarity, seen = outputs.familiarity, outputs.known_probability
    return Outputs(
        np.where(claim == 0, familiarity, np.maximum(familiarity, claims.level)),
        np.where(claim == 0, outputs.label, take(claims.y, claim - 1)),
        None if seen is None else 1 - shares[:, 0] * (1 - seen),
        posterior * shares[:, :1] + widened(shares)[:, share_of_class],
    )


@translation.register
def _regression(regression: Regression, batch: GraphBatch) -> Tensor:
    rows = GraphBatch(_features(batch, regression.broad.sphere.embedded))
    return shared(regression.broad, batch) + kernel_outputs(regression.narrow, rows)


@translation.register
def _reviews(reviews: Reviews, batch: GraphBatch, outputs: Outputs) -> Outputs:
    score, values = reviews.score, translated(reviews.regression, batch)
    familiarity = unwrapped(score.familiarity(values, outputs.familiarity))
    seen = unwrapped(score.known_probability(familiarity))
    classes = softmax(score.temperature * values[:, :-2]) * score.trust
    rest, own = np.maximum(1 - classes.sum(1, keepdims=True), 0), shared(score.renaming, batch)
    added = len(score.trust) - len(score.renaming.classes)
    classes = classes + widened(rest * own.posterior, added)
    best = classes.argmax(1)
    label = np.where(take(score.trust, best) > 0, best, own.best)
    return Outputs(familiarity, label, seen, np.column_stack([classes * seen[:, None], 1 - seen]))
