"""What the user says about a table, and what a recognizer wants from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from cognizance.data.labels import Label
from cognizance.tabular.schema import Schema

OPTION_NAMES = {
    **{role: f"{role}_column" for role in ("id", "label", "group", "text")},
    "embeddings": "embedding_columns",
    "logits": "logit_columns",
    "probabilities": "probability_columns",
    **{name: name for name in ("header", "sheet", "encoding", "decimal", "quotes")},
}
"""The keyword, and so the flag, by which users set each field of `ColumnOptions`."""


@dataclass(frozen=True)
class ColumnOptions:
    """How a table departs from the usual names and spelling.

    `embeddings`, `logits` and `probabilities` each take a list column's name, the prefix of several
    columns, a pattern such as `x*`, or names separated by commas.
    """

    id: str | None = None
    label: str | None = None
    embeddings: str | None = None
    logits: str | None = None
    probabilities: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    text: str | None = None
    group: str | None = None
    header: str | None = None
    """The names of the columns of a file that has no header; one may end in `*`."""
    quotes: str | None = None
    sheet: str | None = None

    def taking(self, keywords: dict[str, Any]) -> Self:
        """These options, with those among `keywords`, from which they are removed."""
        given = {own: keywords.pop(name) for own, name in OPTION_NAMES.items() if name in keywords}
        return replace(self, **given)


class Shape(NamedTuple):
    """A matrix's width, its column names if it had any, and whether it is read in float32."""

    width: int
    names: tuple[str, ...] | None
    single: bool


@dataclass(frozen=True)
class Wanted:
    """The columns that a recognizer takes. Before it is fitted, it takes all that there are."""

    classes: tuple[Label, ...] = ()
    embeddings: Shape | None = None
    logits: Shape | None = None
    probabilities: bool = False
    """Whether the logits came as probabilities."""
    raw: str | None = None
    """With an encoder: "texts", "images" or "table", whichever it reads."""
    remembered: Mapping[str, str] = field(default_factory=dict)
    """The column that had each role in the table that it was made from."""
    schema: Schema | None = None
    """The raw columns of a "table", once they are settled."""

    @property
    def fitted(self) -> bool:
        return bool(self.embeddings or self.logits)
