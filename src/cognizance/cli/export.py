"""`cognizance export`: a model file as one ONNX graph."""

from pathlib import Path
from typing import Annotated

import typer

from cognizance.cli import options
from cognizance.cli.output import note, print_json, progress_bar, say


def command(
    model: options.ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")
    ],
    tokens: Annotated[
        bool, typer.Option("--tokens", help="Put the text encoder in, and start from token ids.")
    ] = False,
    false_rejection: options.FalseRejection = None,
    confidence: options.Confidence = None,
    per_class: options.PerClass = None,
    wrong_answers: options.WrongAnswers = None,
    coverage: options.Coverage = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as one ONNX graph, which decides without Python.

    The graph holds the training embeddings, as the model file does.
    """
    from cognizance.export import signature
    from cognizance.files import check_output

    check_output(output, model)
    changes = false_rejection, confidence, per_class, wrong_answers, coverage
    recognizer = options.load_model(model, *changes)
    with progress_bar("Exporting"):
        recognizer.export(output, tokens=tokens)
    values, promise = signature(output), recognizer.describe()["promise"]
    if as_json:
        print_json({**values, "promise": promise, "output": str(output)})
    else:
        for side, described in values.items():
            say(f"{side.capitalize()}:")
            for name, description in described.items():
                say(f"  {name:<19}{description}")
        say(f"\n{promise}")
    note(f"Wrote {output}.")
