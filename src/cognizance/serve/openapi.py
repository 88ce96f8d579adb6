"""The OpenAPI description. msgspec generates its schemas, for the model in service."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import MISSING, fields
from importlib.metadata import version
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from cognizance.arrays import Mask, Vector
from cognizance.decisions import NOT_COLUMNS, OUTCOMES, Decisions, Explanations
from cognizance.serve.json_bodies import FIELDS, LIST_TYPES, Inputs
from cognizance.serve.options import Options
from cognizance.serve.settings import ARROW, JSON, MIB, Limits

Schema = dict[str, Any]

_CELL_TYPES: dict[Any, Any] = {Mask | None: bool, Vector | None: float | None}
"""The JSON type of one cell of a column. Other columns may hold any value, as labels do."""
_MADE_CELL_TYPES: dict[str, Any] = {"outcome": Literal[OUTCOMES], "candidates": list[Any]}
_REFERENCE = "#/components/schemas/{name}"
_BINARY = {"schema": {"type": "string", "contentMediaType": ARROW}}


def describe_api(inputs: Inputs, limits: Limits, token: bool) -> Schema:
    """The OpenAPI document of a service with these inputs and limits, with or without a token."""
    schemas: Schema = {}

    def schema(kind: Any) -> Schema:
        (found,), named = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        schemas.update(named)
        return found

    def response(meaning: str, kind: Any) -> Schema:
        return {"description": meaning, "content": {JSON: {"schema": schema(kind)}}}

    def operation(name: str, summary: str, responses: Schema, **more: Any) -> Schema:
        refusals = (
            {"401": "The token is missing or wrong."}
            if token
            else {"403": "The request names another host, or comes from a web page."}
        )
        refusals["422"] = "This route takes no query parameters."
        refusals |= _decide_refusals(limits) if name == "decide" else {}
        body = _struct("Refusal", ("detail", str))
        responses |= {status: response(why, body) for status, why in refusals.items()}
        return {"operationId": name, "summary": summary, "responses": responses, **more}

    columns = {name: (name, cell, default) for name, cell, default in _columns(Decisions)}
    for name, kind in _MADE_CELL_TYPES.items():
        cell: Any = Annotated[kind, Meta(description=getattr(Decisions, name).__doc__)]
        columns[name] = name, cell, msgspec.NODEFAULT
    for name, cell, _ in _columns(Explanations):
        columns.setdefault(name, (name, cell, msgspec.UNSET))
    decision: Any = _struct("Decision", *columns.values())
    answer = response(
        "One decision for each row, in order.", _struct("Answer", ("decisions", list[decision]))
    )
    answer["content"][ARROW] = _BINARY
    digest = {"description": "The SHA-256 of the model file that answered.", "schema": schema(str)}
    answer["headers"] = {"Cognizance-Model": digest}
    forms = [schema(_request(form, inputs, limits)) for form in inputs.forms]
    content = {JSON: {"schema": {"oneOf": forms} if forms[1:] else forms[0]}, ARROW: _BINARY}
    schema(Options)
    parameters = [
        {"name": name, "in": "query", "explode": False}
        | {"description": found.pop("description"), "schema": found}
        for name, found in schemas.pop("Options")["properties"].items()
    ]
    decide = operation("decide", "Answer each row with a class or unknown", {"200": answer})
    decide |= {"parameters": parameters, "requestBody": {"required": True, "content": content}}
    healthy = response("Warm and serving.", _struct("Health", ("status", Literal["ok"])))
    model = response("Its classes, inputs and promise.", dict)
    metrics = {"description": "Prometheus' text format.", "content": {"text/plain": {}}}
    cleared = {"description": "The alarm is off."}
    document: Schema = {
        "openapi": "3.1.0",
        "info": {"title": "cognizance", "version": version("cognizance")},
        "paths": {
            "/decide": {"post": decide},
            "/health": {"get": operation("health", "Health", {"200": healthy}, security=[])},
            "/model": {"get": operation("model", "The model in service", {"200": model})},
            "/metrics": {"get": operation("metrics", "Counts and the alarm", {"200": metrics})},
            "/alarm": {"delete": operation("clearAlarm", "Clear the alarm", {"204": cleared})},
        },
        "components": {"schemas": schemas},
    }
    if token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def _decide_refusals(limits: Limits) -> dict[str, str]:
    return {
        "400": "The body is not JSON, or not exactly one Arrow stream.",
        "403": "`explain` is not allowed, or a web page calls a service that has no token.",
        "408": f"The body took over {limits.seconds:g} s to come.",
        "409": "The body has the right shape, but the model refuses its values: fields differ in "
        "their number of rows, a row is invalid, or the model cannot keep the promise or use the "
        "penalties.",
        "413": f"Over {limits.body_bytes / MIB:g} MiB or {limits.rows:,} rows, or an image that "
        "unpacks to more.",
        "415": "The content type is neither JSON nor Arrow.",
        "422": "A field or a query parameter is missing, unknown, or of the wrong type or width.",
        "503": "The queue is full, or the encoder's endpoint is down. Try again.",
    }


def _request(form: tuple[str, ...], inputs: Inputs, limits: Limits) -> Any:
    """The type of a JSON body that holds the fields in `form`."""

    def field(name: str) -> tuple[Any, ...]:
        if name in inputs.ignored:
            return name, Annotated[Any, Meta(description="This model ignores it.")], None
        if name not in (*form, "ids"):
            return name, None, None
        width = inputs.widths.get(name)
        matrix = list[Annotated[list[float], Meta(min_length=width, max_length=width)]]
        limit = Meta(description=f"At most {limits.rows:,}, or 413.")
        kind = inputs.records if name == "table" else LIST_TYPES.get(name, matrix)
        rows: Any = Annotated[kind, limit]
        return (name, rows) if name in form else (name, rows | None, None)

    return _struct("And".join(map(str.title, form)), *map(field, FIELDS))


def _columns(table: type[Any]) -> Iterator[tuple[Any, ...]]:
    """The fields of one row of a dataclass of columns, described by their docstrings."""
    # Python keeps the docstring of a field only in the source.
    docstrings = {
        ast.unparse(field.target): ast.literal_eval(after.value)
        for field, after in pairwise(ast.walk(ast.parse(inspect.getsource(table))))
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    for field in fields(table):
        if field.name not in NOT_COLUMNS:
            meaning = Meta(description=docstrings.get(field.name))
            kind: Any = field.type
            cell: Any = Annotated[_CELL_TYPES.get(kind | None, Any), meaning]
            yield field.name, cell, msgspec.NODEFAULT if field.default is MISSING else msgspec.UNSET


def _struct(name: str, *members: Any) -> Any:
    return msgspec.defstruct(name, members, kw_only=True, forbid_unknown_fields=True)
