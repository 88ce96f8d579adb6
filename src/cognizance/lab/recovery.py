"""What the paper takes to be out of reach: the true p(y | x), recovered from unlabelled traffic."""

import warnings
from typing import NamedTuple

import numpy as np

from cognizance.errors import CognizanceWarning
from cognizance.lab.experiment import Run

TRAFFIC_ROWS = 5000


class Recovery(NamedTuple):
    error: float
    """The mean squared error of `posterior` against p(y | x), measured as ALL in Table 3."""
    unknown_share: float


def recover(run: Run, traffic_rows: int = TRAFFIC_ROWS) -> Recovery:
    """Adapt the run's recognizer to rows drawn from all classes, without their labels."""
    world, (x, _) = run.world, run.test
    traffic, _ = world.sample(traffic_rows, run.rng("traffic"))
    with warnings.catch_warnings():
        # A weak score is a finding here, and shows in the error.
        warnings.simplefilter("ignore", CognizanceWarning)
        recognizer = run.recognizer().adapt(**run.inputs(traffic), same_source=True)
    seen = 1 - recognizer.posterior(**run.inputs(x))[:, -1:]
    errors = (run.softmax(x) * seen - world.posterior(x)[:, world.seen]) ** 2
    assert recognizer.unknown_share is not None
    return Recovery(float(np.mean(errors)), recognizer.unknown_share)
