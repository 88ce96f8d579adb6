"""The query parameters of /decide. The parser and the OpenAPI description both follow `Options`."""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType
from starlette.requests import Request

from cognizance.serve.settings import Refusal

Share = Annotated[float, Meta(gt=0, lt=1)]
Cost = Annotated[float, Meta(ge=0)]


class Options(msgspec.Struct, frozen=True):
    """What a caller may set for one request. A promise that is left unset is the model's own."""

    keep_invalid: Annotated[
        bool, Meta(description="Answer an invalid row as not known, with its `problem`.")
    ] = False
    explain: Annotated[
        bool,
        Meta(description="Add `objection` and the nearest training rows. Needs --allow-explain."),
    ] = False
    false_rejection: Annotated[
        Share | UnsetType, Meta(description="The limit on false rejections, as in 0.05.")
    ] = UNSET
    confidence: Annotated[
        Share | UnsetType | None,
        Meta(description="How sure the limit is, as in 0.9; `none` keeps it on average."),
    ] = UNSET
    per_class: Annotated[bool | UnsetType, Meta(description="Keep the limit in each class.")] = (
        UNSET
    )
    wrong_answers: Annotated[
        Share | UnsetType | None,
        Meta(description="The limit on wrong answers, or `none`. It takes an updated model."),
    ] = UNSET
    coverage: Annotated[
        Share | UnsetType, Meta(description="How often `candidates` hold the true class.")
    ] = UNSET
    penalties: Annotated[
        tuple[Cost, Cost, Cost] | UnsetType,
        Meta(
            description="The costs of a wrong class, a missed unknown and a false rejection, as in "
            "1,5,2. An adapted model then decides by least risk, in place of the promise."
        ),
    ] = UNSET

    @property
    def promise(self) -> dict[str, Any]:
        """The arguments for `Recognizer.set_promise` that were given."""
        names = ("false_rejection", "confidence", "per_class", "wrong_answers", "coverage")
        return {name: value for name in names if (value := getattr(self, name)) is not UNSET}


_DEFAULTS = Options()


def read_options(request: Request) -> Options:
    """The options in a request's query string. One that could not be obeyed is refused."""
    if not request.scope["query_string"]:
        return _DEFAULTS
    pairs, names = request.query_params.multi_items(), Options.__struct_fields__
    given: dict[str, Any] = {name: None if text.lower() == "none" else text for name, text in pairs}
    if len(given) < len(pairs) or given.keys() - names:
        raise Refusal(422, f"The query may hold only {', '.join(names)}, and each only once.")
    if given.get("penalties"):
        given["penalties"] = given["penalties"].split(",")
    try:
        options = msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:  # it names types and places, never a value
        detail = f"A query parameter is invalid. {error}. /openapi.json describes each."
        raise Refusal(422, detail.replace("$.", "")) from None
    if options.penalties and (limits := [name for name in options.promise if name != "coverage"]):
        both = f"penalties or {' and '.join(limits)}"
        raise Refusal(409, f"Penalties decide in place of the promise. Send {both}, not both.")
    return options
