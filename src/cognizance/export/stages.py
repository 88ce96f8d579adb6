"""Translations of what revises a score after the scorer: repeated rows, and the stages."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from cognizance.data.batch import features
from cognizance.export.rows import GraphBatch, nearest, norms, standardize, times_transposed
from cognizance.export.symbols import Tensor, unwrapped
from cognizance.export.translation import shared, translation
from cognizance.recognizer.model import Outputs
from cognizance.recognizer.repeats import Repeats
from cognizance.traffic.correction import Adapted, Correction
from cognizance.traffic.ridge import _LEAST_EXPONENT, Surface
from cognizance.traffic.teaching import _LARGEST_MARGIN, _STEEPNESS, Taught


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
    lifted = np.pad(rows @ sphere.matrix, ((0, 0), (0, 1))) + _last_column(sphere.matrix.shape[1])
    cosines = times_transposed(lifted / norms(lifted)[:, None], surface.landmarks)
    kernel = np.exp(np.maximum((cosines - 1) * sphere.sharpness, _LEAST_EXPONENT))
    return kernel @ surface.coefficients


def _last_column(others: int) -> Tensor:
    return np.append(np.zeros(others), 1)


@translation.register
def _adapted(stage: Adapted, batch: GraphBatch, outputs: Outputs) -> Outputs:
    def in_graph(correction: Correction | None) -> Correction | None:
        """Beside its surface, a correction is plain NumPy, and so is the stage."""
        if correction is None:
            return None
        return replace(correction, surface=cast(Surface, partial(shared, correction.surface)))

    stage = replace(stage, correction=in_graph(stage.correction), earlier=in_graph(stage.earlier))
    return Outputs(*map(unwrapped, stage.apply(batch, outputs)))


@translation.register
def _taught(stage: Taught, batch: GraphBatch, outputs: Outputs) -> Outputs:
    # The first column is the margin of no taught class, which wins a tie.
    margins = np.pad(shared(stage.surface, batch) - 1, ((0, 0), (1, 0)))
    claim = margins.argmax(1)
    odds = np.exp(_STEEPNESS * np.minimum(margins, _LARGEST_MARGIN))
    shares = odds / odds.sum(1, keepdims=True)
    familiarity, seen, posterior = outputs.familiarity, outputs.known_probability, None
    if outputs.posterior is not None:
        rest = outputs.posterior * shares[:, :1]
        posterior = np.column_stack([rest[:, :-1], shares[:, 1:], rest[:, -1]])
    return Outputs(
        np.where(claim == 0, familiarity, np.maximum(familiarity, stage.level)),
        np.where(claim == 0, outputs.label, claim + (batch.logits.shape[1] - 1)),
        None if seen is None else 1 - shares[:, 0] * (1 - seen),
        posterior,
    )
