"""An alarm on the rate of rejections, whose false alarms are limited however often it is read.

Two cumulative sums (Page, "Continuous Inspection Schemes", 1954) watch the verdicts, one for a jump
and one for a slow rise. Each rejection raises a sum, time drains it, and it never falls below zero,
so calm builds up no credit.

No state is further from an alarm than zero. So if the mean wait from zero is m rows, then
m <= n + P(no alarm in n rows) m, and an alarm comes within n rows with probability at most n / m.
The sums are whole numbers, which makes m the solution of a small linear system.
"""

import hashlib
import math
import threading
from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from cognizance import modelfile
from cognizance.arrays import Array, Mask
from cognizance.calibration import percent
from cognizance.errors import CognizanceError
from cognizance.files import PathLike
from cognizance.kernels.compiling import jit, plain

_RISES = ((3.35, 0.5), (1.5, 0.15))
"""For each sum, the factor on the odds of rejection that it awaits, and its share of false alarms.

The rest is a margin for a usual rate that was measured a little low."""
_HIGHEST_RATE = 0.9
_LONGEST_WAIT = 1e12
"""Beyond this many rows, float64 cannot solve for the mean wait."""

# The state: five counts, then for each sum its level and the first two counts at its last zero.
_ROWS, _REJECTED, _ALARM_ROW, _RISE_ROWS, _RISE_REJECTED, _SUMS = range(6)
STATE_SIZE = _SUMS + 3 * len(_RISES)

_lock = threading.Lock()


@modelfile.stored("monitor")
@dataclass(frozen=True, eq=False)
class SavedMonitor:
    usual_rate: float
    horizon: int
    false_alarm: float
    state: Array
    model: str | None = None
    """The identity of the model whose verdicts were counted, if the monitor was given one."""


class Monitor:
    """Sets `alarm` when rejections rise above their usual rate. It needs no labels.

    Args:
        recognizer: Its `usual_rate` holds, up to 90%, unless one is given.
        usual_rate: The share of rows rejected in calm times, unknowns included.
        horizon: A number of rows.
        false_alarm: The most probability of an alarm within `horizon` rows, while rows are
            rejected independently at no more than the usual rate.

    `state` is all that changes: `STATE_SIZE` int64 values, zero at the start. Processes can share
    one monitor by assigning it a view of shared memory, and holding a lock around `update`.

    Example:
        >>> from cognizance import Monitor
        >>> monitor = Monitor(recognizer)
    """

    def __init__(
        self,
        recognizer: Any = None,
        *,
        usual_rate: float | None = None,
        horizon: int = 100_000,
        false_alarm: float = 0.01,
    ) -> None:
        rate = usual_rate
        if rate is None and hasattr(recognizer, "usual_rate"):
            rate = min(recognizer.usual_rate, _HIGHEST_RATE)
        if rate is None:
            raise CognizanceError("Pass a recognizer, or usual_rate=, as in 0.05 for 5%.")
        if not isinstance(rate, Real | float) or not 1e-9 <= float(rate) <= _HIGHEST_RATE:
            raise CognizanceError(
                f"usual_rate must be above 0 and at most {_HIGHEST_RATE}, as in 0.05 for 5%; "
                f"got {rate!r}."
            )
        if not isinstance(false_alarm, Real | float) or not 0 < false_alarm < 1:
            raise CognizanceError(f"false_alarm must lie between 0 and 1; got {false_alarm!r}.")
        whole = isinstance(horizon, Integral | int) or (
            isinstance(horizon, float) and horizon % 1 == 0
        )
        if not whole or not 1 <= horizon <= _LONGEST_WAIT * false_alarm:
            raise CognizanceError(
                f"horizon must be a whole number of rows from 1 to {_LONGEST_WAIT:g} times "
                f"false_alarm; got {horizon!r}."
            )
        self._model = _identity(recognizer)
        self._settings = float(rate), int(horizon), float(false_alarm)
        self._rules = np.array(
            [_rule(float(rate), odds, horizon, false_alarm * share) for odds, share in _RISES]
        )
        self.state: Array = np.zeros(STATE_SIZE, np.int64)

    def update(self, decisions: Any) -> bool:
        """Take the next `Decisions`, or their `known` values, in order of arrival; return `alarm`.

        Invalid rows, those with a `problem`, are not counted.

        Args:
            decisions: What `decide` gave.

        Example:
            >>> monitor.update(recognizer.decide(embeddings=sevens))
            True
        """
        known = _verdicts(decisions)
        if self.state.shape != (STATE_SIZE,) or self.state.dtype != np.int64:
            raise CognizanceError(f"A monitor's state must be {STATE_SIZE} int64 values.")
        with _lock:
            _advance(self.state, self._rules, plain(known))
        return self.alarm

    def reset(self) -> None:
        """Clear the alarm and the counts.

        Example:
            >>> monitor.reset()
            >>> monitor.alarm
            False
        """
        with _lock:
            self.state[:] = 0

    @property
    def alarm(self) -> bool:
        """Whether rejections have risen. It stays set until `reset`."""
        return bool(self.state[_ALARM_ROW])

    @property
    def alarm_row(self) -> int | None:
        """How many rows had been counted when the alarm was set."""
        return int(self.state[_ALARM_ROW]) or None

    @property
    def rows(self) -> int:
        return int(self.state[_ROWS])

    @property
    def rejected(self) -> int:
        return int(self.state[_REJECTED])

    @property
    def level(self) -> float:
        """How near the alarm is: 0 in calm, 1 once it is set."""
        return 1.0 if self.alarm else float(np.max(self.state[_SUMS::3] / self._rules[:, 3]))

    @property
    def usual_rate(self) -> float:
        return self._settings[0]

    @property
    def horizon(self) -> int:
        return self._settings[1]

    @property
    def false_alarm(self) -> float:
        return self._settings[2]

    def describe(self) -> dict[str, Any]:
        """Give the settings and the state, as plain values.

        Example:
            >>> monitor.describe()["usual_rate"]
            0.05
        """
        names = ["alarm", "alarm_row", "level", "rows", "rejected"]
        names += ["usual_rate", "horizon", "false_alarm"]
        return {name: getattr(self, name) for name in names} | {"summary": str(self)}

    def save(self, path: PathLike) -> None:
        """Write the settings and the state, atomically.

        Args:
            path: The file to write.

        Example:
            >>> monitor.save("monitor.state")
        """
        with _lock:
            state = self.state.copy()
        modelfile.write(path, "monitor", SavedMonitor(*self._settings, state, self._model))

    @classmethod
    def load(cls, path: PathLike, recognizer: Any = None) -> Self:
        """Carry on where `save` left off.

        Args:
            path: The saved state.
            recognizer: If given, a state that counted another model's verdicts is refused.

        Example:
            >>> monitor.save("monitor.state")
            >>> Monitor.load("monitor.state", recognizer).horizon
            100000
        """
        saved = modelfile.read(path, "monitor", SavedMonitor)
        monitor = cls(
            usual_rate=saved.usual_rate, horizon=saved.horizon, false_alarm=saved.false_alarm
        )
        model = _identity(recognizer)
        if model and saved.model and model != saved.model:
            raise CognizanceError(
                f"{path} counts the verdicts of another model. Reset it, or give this model a "
                "state of its own."
            )
        monitor.state, monitor._model = saved.state.copy(), model or saved.model
        return monitor

    def __str__(self) -> str:
        usual = f"the usual rate is {percent(self.usual_rate)}"
        if not self.alarm:
            return f"No alarm: {self.rejected:,} of {self.rows:,} rows were rejected; {usual}."
        rows, rejected = self.state[[_RISE_ROWS, _RISE_REJECTED]]
        return (
            f"Alarm at row {self.alarm_row:,}: {rejected:,} of the {rows:,} rows up to it were "
            f"rejected ({rejected / rows:.0%}); {usual}."
        )

    def __repr__(self) -> str:
        return f"<Monitor. {self}>"


def _identity(recognizer: Any) -> str | None:
    """A digest that changes with the score and its calibration rows, but not with the promise."""
    calibration = getattr(getattr(recognizer, "model", None), "calibration", None)
    if calibration is None:
        return None
    scores = np.sort(calibration.scores).astype("<f8")
    return hashlib.sha256(scores.tobytes()).hexdigest()


def _verdicts(decisions: Any) -> Mask:
    try:
        known = np.atleast_1d(getattr(decisions, "known", decisions))
    except ValueError:
        known = np.array([None])
    if known.ndim != 1 or (len(known) and known.dtype != bool):
        raise CognizanceError(
            "Pass the Decisions from decide, or their `known` column: one True or False per row."
        )
    problem = getattr(decisions, "problem", None)
    if problem is not None:
        known = known[np.array([not isinstance(why, str) for why in problem], bool)]
    return known.astype(bool, copy=False)


@lru_cache(64)
def _rule(rate: float, odds: float, horizon: int, false_alarm: float) -> tuple[int, int, int, int]:
    """(up, down, period, limit): a rejection adds `up`, and every `period` rows drain `down`."""
    # At this rate of rejections, the log likelihood ratio of the rise neither grows nor falls.
    even = math.log1p(rate * (odds - 1)) / math.log(odds)
    period = max(int(0.1 / even), 1)
    down, up = Fraction(even * period).limit_denominator(24).as_integer_ratio()
    enough = math.ceil(horizon / period) / false_alarm
    limits = range(1, up * math.ceil(2 + 1.5 * math.log(enough) / math.log(odds)))
    at = bisect_left(limits, enough, key=lambda limit: _mean_wait(rate, up, down, period, limit))
    return up, down, period, limits.start + at


def _mean_wait(rate: float, up: int, down: int, period: int, limit: int) -> float:
    """Mean number of periods until a sum that starts at zero reaches `limit`."""
    system = np.eye(limit)
    for count in range(min(period, limit // up) + 1):
        chance = math.comb(period, count) * rate**count
        chance *= math.exp((period - count) * math.log1p(-rate))
        levels = np.arange(limit - count * up)
        system[levels, np.maximum(levels + count * up - down, 0)] -= chance
    try:
        return abs(float(np.linalg.solve(system, np.ones(limit))[0]))
    except np.linalg.LinAlgError:  # the wait is too long for float64
        return math.inf


@jit
def _advance(state: Array, rules: Array, known: Mask) -> None:
    for verdict in known:
        state[_ROWS] += 1
        state[_REJECTED] += not verdict
        for which in range(len(rules)):
            up, down, period, limit = rules[which]
            at = _SUMS + 3 * which
            state[at] += 0 if verdict else up
            if state[at] >= limit and not state[_ALARM_ROW]:
                state[_ALARM_ROW] = state[_ROWS]
                state[_RISE_ROWS] = state[_ROWS] - state[at + 1]
                state[_RISE_REJECTED] = state[_REJECTED] - state[at + 2]
            if period == 1 or state[_ROWS] % period == 0:
                state[at] = max(state[at] - down, 0)
            if not state[at]:
                state[at + 1], state[at + 2] = state[_ROWS], state[_REJECTED]
