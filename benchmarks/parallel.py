"""Spreading a benchmark's untimed work over the cores."""

import warnings

from joblib import Parallel, delayed


def _quietly(function, arguments):
    # Some draws support only a higher limit than the default, and warn of it.
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def in_parallel(function, jobs):
    """The results of `function`, in order, for each tuple of arguments in `jobs`."""
    return Parallel(n_jobs=-1, max_nbytes=None)(delayed(_quietly)(function, job) for job in jobs)
