from pathlib import Path

import numpy as np
import pytest

from cognizance import Recognizer


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parents[1] / "fixtures" / "tables"


@pytest.fixture(scope="session")
def recognizer():
    train, held_out = np.random.default_rng(0).normal(size=(2, 100, 2))
    fitted = Recognizer().fit(embeddings=train, labels=np.where(train[:, 0] > 0, "=1+1", "-5"))
    return fitted.calibrate(embeddings=held_out)
