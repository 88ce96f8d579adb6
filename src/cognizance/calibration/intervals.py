"""The exact interval of a share."""

from typing import Any

import numpy as np


def clopper_pearson(count: Any, total: Any, tail: float) -> tuple[Any, Any]:
    """The bounds for `count` of `total`, each of which is wrong with probability `tail`."""
    from scipy.special import betaincinv

    low = np.fmax(betaincinv(count, total - count + 1, tail), 0) * (count > 0)
    high = 1 - np.fmax(betaincinv(total - count, count + 1, tail), 0) * (count < total)
    return low, high
