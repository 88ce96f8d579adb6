"""Arguments and options that mean the same on every command."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.errors import CognizanceError

if TYPE_CHECKING:
    from cognizance.api import Recognizer

TABLE_HELP = (
    "CSV, TSV, Parquet, JSON Lines, .npz, .xlsx or Rasa's .yml; or a folder of tables or images"
)

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by fit.")]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
TableOutput = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv, .parquet or .jsonl file.",
        show_default="standard output",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Layers = Annotated[
    list[str] | None,
    typer.Option(
        "--layer",
        metavar="NAMES",
        help="Inner layers of the image model to add to the last: names or positions with commas, "
        "or all. evaluate --compare ranks them.",
        show_default="the last alone",
        rich_help_panel="Raw input",
    ),
]


def network(text: str, usual: str) -> Any:
    """The option `--encoder` or `--classifier`."""
    return typer.Option(metavar="NAME", help=text, show_default=usual, rich_help_panel="Raw input")


def _promise(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Promise", **settings)


FalseRejection = Annotated[
    str | None,
    _promise(metavar="SHARE", help="The most known inputs to reject, as in 0.05 or 5%."),
]
Confidence = Annotated[
    str | None,
    _promise(metavar="SHARE|none", help="How sure the limit is; none keeps it on average."),
]
PerClass = Annotated[
    bool | None, _promise("--per-class/--no-per-class", help="Keep the limit in each class.")
]
WrongAnswers = Annotated[
    str | None,
    _promise(metavar="SHARE|none", help="The most answers that may be wrong. It takes an update."),
]
Coverage = Annotated[
    str | None,
    _promise(metavar="SHARE", help="How often the candidates hold the true class, as in 0.95."),
]


def promise_changes(
    false_rejection: str | None = None,
    confidence: str | None = None,
    per_class: bool | None = None,
    wrong_answers: str | None = None,
    coverage: str | None = None,
) -> dict[str, Any]:
    """The promise options that were given, as `Recognizer` and `set_promise` take them."""
    changes: dict[str, Any] = {} if per_class is None else {"per_class": per_class}
    if false_rejection is not None:
        changes["false_rejection"] = share(false_rejection, "--false-rejection")
    if coverage is not None:
        changes["coverage"] = share(coverage, "--coverage")
    for name, text in (("confidence", confidence), ("wrong_answers", wrong_answers)):
        if text is not None:
            none = text.strip().lower() == "none"
            changes[name] = None if none else share(text, f"--{name.replace('_', '-')}")
    return changes


def share(text: str, option: str) -> float:
    """0.05 from "0.05" or "5%"."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise CognizanceError(f"{option} takes a share, as in 0.05 or 5%; got {text!r}.") from None


def layers_in(texts: list[str] | None) -> list[str | int]:
    """The names and positions in every `--layer` that was given."""
    parts = [part.strip() for text in texts or () for part in text.split(",")]
    return [int(part) if part.removeprefix("-").isdecimal() else part for part in parts]


def load_model(
    path: Path,
    false_rejection: str | None = None,
    confidence: str | None = None,
    per_class: bool | None = None,
    wrong_answers: str | None = None,
    coverage: str | None = None,
    **moved: Any,
) -> "Recognizer":
    """The saved recognizer, under the promise options that were given. The file is unchanged."""
    from cognizance.api import load

    changes = promise_changes(false_rejection, confidence, per_class, wrong_answers, coverage)
    recognizer = load(path, **moved)
    return recognizer.set_promise(**changes) if changes else recognizer


_SEVERAL = "a list column, a prefix, a pattern such as 'x*', or names with commas."
_COLUMN_OPTIONS = {
    "id_column": ("NAME", "The column of row ids.", "id"),
    "label_column": ("NAME", "The column of labels.", "label"),
    "group_column": ("NAME", "Rows that belong together: one speaker, camera or author.", "none"),
    "text_column": ("NAME", "The column of raw texts.", "text"),
    "embedding_columns": ("NAMES", f"The embeddings: {_SEVERAL}", "embedding"),
    "logit_columns": ("NAMES", "The logits, likewise.", "logit"),
    "probability_columns": ("NAMES", "In place of logits.", "probability"),
    "header": (
        "NAMES",
        "For a file with no header: its columns, as in 'label,embedding_*'.",
        "none",
    ),
    "sheet": ("NAME", "The sheet of a workbook.", "the one with the columns"),
    "quotes": (
        "standard|none",
        "Whether quotes in CSV or TSV enclose cells.",
        "standard, if clear",
    ),
    "encoding": ("NAME", "The encoding of a text file.", "utf-8"),
    "decimal": ("MARK", "The decimal mark in CSV or TSV: . or ,", "as found"),
}
"""For each keyword that `ColumnOptions` takes: its placeholder, help and default."""


def with_columns(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `columns: ColumnOptions` with one option for each field."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        from cognizance.tables import ColumnOptions

        columns = ColumnOptions().taking(arguments)
        command(**arguments, columns=columns)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "columns"]
    for name, (metavar, text, usual) in _COLUMN_OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        option = typer.Option(
            flag, metavar=metavar, help=text, show_default=usual, rich_help_panel="Columns"
        )
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[str | None, option],
            )
        )
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
