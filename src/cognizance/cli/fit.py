"""`cognizance fit`: make a calibrated recognizer from tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cognizance.cli import options
from cognizance.cli.output import account_for, print_json, progress_bar, say
from cognizance.errors import CognizanceError
from cognizance.wording import counted

if TYPE_CHECKING:
    from cognizance.tables import ColumnOptions

_PROVISIONAL = (
    "The limit is provisional until real traffic has been reviewed: other people's inputs differ "
    "from these, and more of them may be rejected. See cognizance review."
)


def _raw_columns(what: str, usual: str = "none") -> Any:
    text = f"{what} For --table: names with commas, or a pattern such as 'x*'."
    return typer.Option(metavar="NAMES", help=text, show_default=usual, rich_help_panel="Columns")


@options.with_columns
def command(
    output: options.ModelOutput,
    train: Annotated[
        Path | None,
        typer.Argument(metavar="TRAIN", help=f"{options.TABLE_HELP}. Logits alone need none."),
    ] = None,
    calibration: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Known rows that the classifier never saw. Required when it is your own.",
            show_default="cross-validation on TRAIN",
        ),
    ] = None,
    head: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Your last layer: weight and bias, .npz or .safetensors."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="The classes, with commas, in the order of any logits.",
            show_default="the column names, or the sorted labels",
        ),
    ] = None,
    unknown_label: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="A label that marks unknown rows, beside an empty one."),
    ] = None,
    sigmoid: Annotated[
        bool, typer.Option("--sigmoid", help="Your classifier has one sigmoid for each class.")
    ] = False,
    scorer: Annotated[str, typer.Option(metavar="NAME", help="How rows are scored.")] = "auto",
    g: Annotated[
        str | None,
        typer.Option(
            "--g", metavar="NAME", help="For the scorer cognizance: exp, cubic, square, and so on."
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        options.network(
            "The Hugging Face model, or its folder, that embeds texts or images; or a URL.",
            "all-MiniLM-L6-v2, dinov2-small",
        ),
    ] = None,
    endpoint_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model, if --encoder is an OpenAI-compatible API."),
    ] = None,
    classifier: Annotated[
        str | None, options.network("Your own Hugging Face classifier, likewise.", "one is trained")
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="What the encoder wants in front of every text, such as 'query: ' for E5.",
            show_default="the encoder's own",
        ),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What runs a text encoder: onnx-int8, onnx (float32) or torch.",
            show_default="the first that suits",
        ),
    ] = None,
    layer: options.Layers = None,
    tune: Annotated[
        bool,
        typer.Option(
            "--tune",
            help="Train the text encoder on your examples. It takes minutes, and the tune extra.",
            rich_help_panel="Raw input",
        ),
    ] = False,
    store_texts: Annotated[
        bool,
        typer.Option(
            "--store-texts",
            help="Keep the training texts in the model, for explanations to show.",
            rich_help_panel="Raw input",
        ),
    ] = False,
    table: Annotated[
        bool,
        typer.Option("--table", help="Learn from the raw columns: numbers, categories and gaps."),
    ] = False,
    table_columns: Annotated[str | None, _raw_columns("The columns to use.", "all")] = None,
    ignore_columns: Annotated[str | None, _raw_columns("Columns to leave out.")] = None,
    category_columns: Annotated[str | None, _raw_columns("Columns of numbered codes.")] = None,
    false_rejection: options.FalseRejection = None,
    confidence: options.Confidence = None,
    per_class: options.PerClass = None,
    coverage: options.Coverage = None,
    as_json: options.Json = False,
    *,
    columns: "ColumnOptions",
) -> None:
    """Make a recognizer from labelled embeddings, texts, images or tables, or your classifier.

    By default it promises at most 5% false rejections, with 90% confidence.
    """
    from cognizance.encoders import Endpoint
    from cognizance.files import check_output
    from cognizance.scorers import Cognizance
    from cognizance.workflows.fit import fit_tables

    check_output(output, train, calibration, head)
    if g is not None and scorer != "cognizance":
        raise CognizanceError("--g belongs to one scorer. Add --scorer cognizance.")
    settings = options.promise_changes(false_rejection, confidence, per_class, coverage=coverage)
    settings["scorer"] = scorer if g is None else Cognizance(g)
    settings["classes"] = classes and [name.strip() for name in classes.split(",")]
    settings |= {"unknown_label": unknown_label, "sigmoid": sigmoid}
    settings |= {"encoder": encoder, "classifier": classifier, "prompt": prompt, "backend": backend}
    if endpoint_model is not None:
        settings["encoder"] = Endpoint(encoder or "", endpoint_model)
    settings |= {"layers": options.layers_in(layer), "tune": tune, "store_texts": store_texts}
    settings |= {"table_columns": table_columns, "ignore_columns": ignore_columns}
    settings |= {"category_columns": category_columns}
    with progress_bar("Fitting", shown=not tune):
        recognizer, accounts = fit_tables(train, calibration, columns, head, table, **settings)
    recognizer.save(output)

    facts = recognizer.describe() | account_for(*accounts)
    if as_json:
        print_json(facts | {"output": str(output)})
        return
    fitted = f", fitted on {counted(facts['training_rows'], 'row')}" if train else ""
    say(f"Wrote {output}: {counted(len(facts['classes']), 'class')}{fitted}.")
    say(facts["promise"])
    if facts["validation"]:
        say(f"{facts['validation']['summary']} {_PROVISIONAL}".strip())
