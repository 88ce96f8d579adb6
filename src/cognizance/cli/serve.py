"""`cognizance serve`: the HTTP service."""

from typing import Annotated

import typer

from cognizance.cli import options
from cognizance.serve.settings import MIB, Limits


def command(
    model: options.ModelArgument,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token in COGNIZANCE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[
        int, typer.Option(min=1, max=256, help="Processes; one a core is best.")
    ] = 1,
    max_rows: Annotated[int, typer.Option(min=1, help="Most rows in a request.")] = Limits.rows,
    max_body: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="Largest request, in MiB.")
    ] = Limits.body_bytes // MIB,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Most requests that a worker holds.")
    ] = Limits.queued_requests,
    usual_rate: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="Share of rows rejected in calm times, for the alarm.",
            show_default="the model's own",
        ),
    ] = None,
    allow_explain: Annotated[
        bool,
        typer.Option("--allow-explain", help="Obey ?explain=true, which reveals training rows."),
    ] = False,
) -> None:
    """Answer over HTTP: POST /decide, with /health, /model, /metrics and /openapi.json.

    Replace the model file to swap the model.
    """
    from cognizance.encoders.extras import needing

    with needing("serve"):
        from cognizance.serve.supervisor import serve

    rate = None if usual_rate is None else options.share(usual_rate, "--usual-rate")
    limits = Limits(max_body * MIB, max_rows, max_queue, allow_explain=allow_explain)
    serve(model, host, port, workers, limits, rate)
