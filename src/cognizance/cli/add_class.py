"""`cognizance add-class`: teach a class from a few examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.cli import options
from cognizance.cli.discover import MinSize
from cognizance.cli.output import note, print_json, progress_bar, say
from cognizance.errors import CognizanceError

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions


@options.with_columns
def command(
    model: options.ModelArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new class.")],
    source: Annotated[
        Path, typer.Argument(metavar="EXAMPLES", help=f"Ten rows or more: {options.TABLE_HELP}.")
    ],
    output: options.ModelOutput,
    group: Annotated[
        int | None,
        typer.Option(min=0, help="EXAMPLES is traffic; take this group, as discover numbers them."),
    ] = None,
    min_size: MinSize = 5,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Teach a class from ten or more examples, without retraining.

    If the table has labels, the examples are the rows labelled NAME.
    """
    from cognizance.data.labels import text_of
    from cognizance.files import refuse_overwriting
    from cognizance.tables import read_table

    refuse_overwriting(output, model, source)
    recognizer = options.load_model(model)
    numbered = all(type(other) is int for other in recognizer.classes) and name.isdecimal()
    label = int(name) if numbered and name == str(int(name)) else name
    with progress_bar("Teaching"):
        labels: Any = "optional" if group is None else "ignored"
        table = read_table(source, recognizer, columns, labels=labels)
        data: Any = recognizer.encode(**table.data)
        if group is None:
            rows = _labelled(table.labels or [None] * len(table), name, source)
        elif group < len(found := recognizer.discover(**data, min_size=min_size)):
            rows = found[group].rows.tolist()
        else:
            raise CognizanceError(
                f"{source} has no group {group}; they count from 0. {found.summary}"
            )
        recognizer.add_class(label, **{key: values[rows] for key, values in data.items()})
    recognizer.save(output)
    about = recognizer.describe()
    (added,) = (one for one in about["added_classes"] if text_of(one["name"]) == name)
    if as_json:
        print_json({**added, "promise": about["promise"], "output": str(output)})
    else:
        say(added["summary"])
    note(f"Wrote {output}.")


def _labelled(labels: list[Any], name: str, source: Path) -> list[int]:
    from cognizance.data.labels import listing, text_of

    texts = [None if label in (None, -1, "-1") else text_of(label) for label in labels]
    if name in texts:
        return [row for row, text in enumerate(texts) if text == name]
    if others := [text for text in dict.fromkeys(texts) if text is not None]:
        raise CognizanceError(
            f"No row of {source} is labelled {name!r}; its labels are {listing(others)}. "
            "Use one of those names, or pass the examples without labels."
        )
    return list(range(len(texts)))
