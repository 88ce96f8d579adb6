"""Checking, against the labels, which class each of a classifier's columns stands for."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cognizance.arrays import Index, Matrix
from cognizance.data.dataset import Dataset
from cognizance.data.labels import MISSING_MARKS, Label, appearance, listing, suggested, text_of
from cognizance.errors import CognizanceError, OptionError

_ROWS, _ROWS_PER_CLASS, _MOST_VALUES = 2000, 10, 1 << 24
_SIGNIFICANCE = 0.002
"""The chance at which a sign test tells two sort orders apart. It takes nine rows."""
_ODDS, _ODDS_IF_NAMED = 50, 50_000
"""How much likelier another order must make the labels, for each class that could be at fault."""
_HIT_RATES = np.array([[0.7], [0.95]])
"""How often a poor and a good classifier choose a class's true column over its supposed one."""
_ADVICE = "Pass {classes} in the order of the classifier's own columns."


def sort_order(rows: Dataset) -> tuple[Label, ...]:
    """The classes of these rows in the order of the columns, where libraries sort them differently.

    scikit-learn sorts the text "10" before "2", and a person sorts it after. For such labels the
    rows choose, or else the user must. Other labels keep their order unless the rows refute it.
    """
    classes = rows.classes
    keys: Any = (text_of, _natural, lambda name: text_of(name).casefold())
    rivals = dict.fromkeys(tuple(sorted(classes, key=key)) for key in keys)
    rivals.pop(classes, None)
    if not rivals:
        return classes
    y, logits = _labelled(rows, len(classes))
    is_open = all(isinstance(name, str) and name.strip().isdecimal() for name in classes)
    for rival in rivals:
        column = {name: at for at, name in enumerate(rival)}
        wins, losses = _votes(logits, y, np.array([column[name] for name in classes])[y])
        if is_open and _is_significant(wins, losses):
            return rival
        if _is_significant(wins, losses) and wins > 2 * losses:
            raise OptionError(
                f"The classifier would agree with the labels if its columns had other names: "
                f"they are taken for {listing(classes)}, and look like {listing(rival)}.",
                _ADVICE,
                classes=suggested(rival),
            )
        if is_open and not _is_significant(losses, wins):
            raise OptionError(
                f"The order of the classes is ambiguous: the labels sort as numbers "
                f"({listing(classes)}) or as text ({listing(rival)}), and these rows do not show "
                "which the classifier used.",
                _ADVICE,
                classes=None,
            )
    return classes


def check_class_order(rows: Dataset, n_columns: int, named: bool) -> None:
    """Refuse labels that contradict the columns. Classes that the user `named` get more trust.

    A weak classifier scatters a class, or merges it into another. Only a wrong order makes two or
    more classes each move to a column of its own that another has left.
    """
    y, logits = _labelled(rows, n_columns)
    if not len(y):
        return
    best, classes = logits.argmax(1), rows.classes
    odds = n_columns * (_ODDS_IF_NAMED if named else _ODDS)
    if move := _misplaced(y, best, np.log(odds)):
        label, column = move
        raise OptionError(
            "The classifier would agree with the labels if its columns had other names: "
            f"column {column} is taken for {classes[column]!r}, and looks like {classes[label]!r}.",
            _ADVICE + " If they are, and it really errs so, leave the labels out." * named,
            classes=None,
        )
    if named or list(map(appearance, classes[:n_columns])) == ["-1", "1"]:
        return
    for at, name in enumerate(classes[:n_columns]):
        if appearance(name) in MISSING_MARKS and 2 * np.sum(best[y == at] == at) < np.sum(y == at):
            raise OptionError(
                f"The label {name!r} is ambiguous: it may mark unknown rows, or be the class of "
                f"column {at}, which most of its rows do not choose.",
                _ADVICE,
                classes=None,
            )


def refuse_top_confidence(rows: Dataset) -> None:
    """Refuse one column of probabilities that is a log of the top class's confidence."""
    if rows.kind != "probabilities" or rows.logits is None or rows.logits.shape[1] != 1:
        return
    second, first = rows.logits[:, 0].astype(np.float64), rows.index == 0
    never_first = len(rows) >= 2 * _ROWS_PER_CLASS and second.min() >= 0.5
    if first.any():
        # With more classes than the labels show, a confidence may fall below a half.
        expected = np.sum(1 - second)
        too_many = first.sum() > expected + 4 * np.sqrt(expected)
        as_high = np.median(second[first]) > max(0.5, np.quantile(second, 0.35))
        never_first = second.min() >= 0.5 or (too_many and as_high)
    if never_first:
        other, name = rows.classes[:2]
        cause = (
            f"the labels contradict that: it is high on the rows labelled {other!r} too"
            if first.any()
            else f"it is never below 0.5, so no row would be {other!r}"
        )
        raise CognizanceError(
            f"One column of probabilities is read as the probability of {name!r}, but {cause}. "
            "It may be the confidence of whichever class was predicted. Pass one column for each "
            "class."
        )


def _labelled(rows: Dataset, n_columns: int) -> tuple[Index, Matrix]:
    """The class and the logits of some valid rows of every class."""
    own = (rows.index >= 0) & (rows.index < n_columns) & rows.scored
    most = max(_ROWS, min(_ROWS_PER_CLASS * n_columns, _MOST_VALUES // n_columns))
    chosen = rows.sample(most)
    some = rows.take(chosen[own[chosen]])
    (logits,), problems = some.map_keeping(lambda batch: [batch.logits])
    return np.delete(some.index, list(problems)), np.delete(logits, list(problems), 0)


def _natural(name: Label) -> list[Any]:
    parts = re.split(r"(\d{1,100})", text_of(name))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _votes(logits: Matrix, own: Index, rival: Index) -> tuple[int, int]:
    """How many rows score the rival column higher than their own, and how many lower."""
    at = np.arange(len(logits))
    theirs, ours = logits[at, rival], logits[at, own]
    return int(np.sum(theirs > ours)), int(np.sum(theirs < ours))


def _is_significant(wins: int, losses: int) -> bool:
    from scipy.special import bdtrc

    return wins > losses and bool(bdtrc(wins - 1, wins + losses, 0.5) < _SIGNIFICANCE)


def _misplaced(y: Index, best: Index, least_log_odds: float) -> tuple[int, int] | None:
    """A class and the column where it belongs, if a chain of such moves is likely enough."""
    counts = Counter(zip(y.tolist(), best.tolist(), strict=True))
    columns_hit = Counter(label for label, column in counts if label != column)
    moves: dict[int, int] = {}
    taken: set[int] = set()
    for label, column in sorted(counts, key=lambda pair: (-counts[pair], pair[0] != pair[1])):
        if label not in moves and column not in taken:
            moves[label] = column
            taken.add(column)
    moves = {a: b for a, b in moves.items() if counts[a, b] > counts[a, a]}
    for chain in _chains(moves):
        wins = np.array([counts[label, moves[label]] for label in chain])
        losses = np.array([counts[label, label] for label in chain])
        # The log odds against a coin toss. The first win, and the choice of a column, are free.
        log_odds = (wins - 1) * np.log(2 * _HIT_RATES) + losses * np.log(2 - 2 * _HIT_RATES)
        log_odds -= np.log([columns_hit[label] for label in chain])
        if len(chain) > 1 and log_odds.sum(1).max() > least_log_odds:
            label = chain[int(wins.argmax())]
            return label, moves[label]
    return None


def _chains(moves: dict[int, int]) -> Sequence[list[int]]:
    """The paths and cycles of a mapping in which no two keys have the same value."""
    left, chains = dict(moves), []
    for start in [*moves.keys() - moves.values(), *moves]:
        chain = []
        while start in left:
            chain.append(start)
            start = left.pop(start)
        chains.append(chain)
    return [chain for chain in chains if chain]
