"""Learning from files of traffic, and watching them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from cognizance.api import Recognizer
from cognizance.data.labels import MISSING_MARKS, appearance, listing, marks_unknown
from cognizance.errors import CognizanceError, OptionError
from cognizance.files import check_output, hidden_beside, locked
from cognizance.tables import ColumnOptions
from cognizance.traffic.monitor import Monitor
from cognizance.traffic.update import typed_like
from cognizance.workflows.reviewed import is_to_review, rows_labelled
from cognizance.workflows.rows import Account, read_table, stream


def adapt_to_file(
    recognizer: Recognizer, traffic: Path, columns: ColumnOptions, same_source: bool
) -> Account:
    """Adapt the recognizer to the rows of a file."""
    table = read_table(traffic, recognizer, columns, "ignored")
    return Account.of(table, traffic, recognizer.adapt(**table.data, same_source=same_source))


def add_class_from_file(
    recognizer: Recognizer,
    name: str,
    source: Path,
    columns: ColumnOptions,
    group: int | None,
    min_size: int,
) -> Account:
    """Teach the rows labelled `name`, or the `group` that `discover` finds in them."""
    label = typed_like(recognizer.model.classes, name)
    if group is None and is_to_review(recognizer, source, columns):
        table, others = rows_labelled(recognizer, source, columns, name)
        recognizer.add_class(label, **table.data)
        return Account(str(source), len(table), invalid=table.left_out, other=others)
    table = read_table(source, recognizer, columns, "optional" if group is None else "ignored")
    if group is None:
        rows = _labelled(table.labels or [None] * len(table), name, recognizer, source)
    elif group < len(found := recognizer.discover(**table.data, min_size=min_size)):
        rows = found[group].rows.tolist()
    elif group < len(found.ranked):
        raise CognizanceError(
            f"Group {group} of {source} has only {found.ranked[group].evidence} evidence. Write it "
            "out with discover -o FILE, name it with review, and pass that file."
        )
    else:
        raise CognizanceError(f"{source} has no group {group}; they count from 0. {found.summary}")
    recognizer.add_class(label, **{key: values[rows] for key, values in table.data.items()})
    return Account(str(source), len(rows), invalid=table.left_out, other=len(table) - len(rows))


def _labelled(labels: list[Any], name: str, recognizer: Recognizer, source: Path) -> list[int]:
    unknown_label, wanted = recognizer.model.unknown_label, appearance(name)
    texts = [None if marks_unknown(label, unknown_label) else appearance(label) for label in labels]
    if wanted in texts:
        return [row for row, text in enumerate(texts) if text == wanted]
    unlabelled = (MISSING_MARKS - set(map(appearance, recognizer.classes))) | {None}
    if others := [text for text in dict.fromkeys(texts) if text not in unlabelled]:
        raise CognizanceError(
            f"No row of {source} is labelled {name!r}; its labels are {listing(others)}. "
            "Use one of those names, or pass the examples without labels."
        )
    return list(range(len(texts)))


def monitor_file(
    recognizer: Recognizer,
    traffic: Path,
    state: Path | None,
    columns: ColumnOptions,
    *,
    reset: bool,
    progress: Callable[[int, float], None],
    **given: Any,
) -> tuple[Monitor, Account]:
    """Count the verdicts, carrying on from `state`.

    `given` has each setting of `Monitor`, or `None` to keep it as it was.
    """
    with _holding(state) if state else nullcontext():
        monitor = _resumed(recognizer, state, reset, given)
        before, n_rows = monitor.rows, 0
        for chunk in stream(traffic, recognizer, columns):
            monitor.update(recognizer.decide(**chunk.data, keep_invalid=True))
            n_rows += len(chunk)
            progress(monitor.rows, chunk.done)
        if state:
            monitor.save(state)
    used = monitor.rows - before
    return monitor, Account(str(traffic), used, invalid=n_rows - used)


def _holding(state: Path) -> AbstractContextManager[None]:
    """Keep other runs out: the one that saved last would erase the other's counts and alarm."""
    check_output(state)
    refusal = f"Another run is using {state}. Run again when it has ended."
    return locked(hidden_beside(state.resolve(), ".lock"), refusal)


def _resumed(
    recognizer: Recognizer, state: Path | None, reset: bool, given: dict[str, Any]
) -> Monitor:
    changes = {name: value for name, value in given.items() if value is not None}
    if state is None or not state.exists():
        return Monitor(recognizer, **changes)
    earlier = Monitor.load(state, None if reset else recognizer)
    kept = {name: getattr(earlier, name) for name in given}
    if reset:
        return Monitor(recognizer, **kept | changes)
    if kept != kept | changes:
        raise OptionError(
            f"{state} was started with other settings.",
            "Keep {usual_rate}, {horizon} and {false_alarm}, or add {reset} to change them.",
            **kept,
            reset=True,
        )
    return earlier
