import copy
import pickle
import threading
from dataclasses import dataclass

import pytest
from sklearn.base import BaseEstimator

from cognizance.lazy import lazy


@dataclass(frozen=True)
class Frozen:
    size: int = 3

    @lazy
    def lock(self):
        return threading.Lock()


class Extended(Frozen):
    @lazy
    def other_lock(self):
        return threading.Lock()


class WithOwnState(BaseEstimator):
    def __init__(self, size=3):
        self.size = size

    @lazy
    def lock(self):
        return threading.Lock()


@pytest.mark.parametrize("kind", [Frozen, Extended, WithOwnState])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_value_is_computed_once_and_stays_out_of_copies(kind, clone):
    original = kind(5)
    lock = original.lock
    getattr(original, "other_lock", None)
    cloned = clone(original)
    assert vars(cloned) == {"size": 5}
    assert original.lock is lock
    assert cloned.lock is not lock
