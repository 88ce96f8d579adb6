"""What the page shows of some rows, and what the recognizer makes of them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from cognizance.api import Recognizer
from cognizance.data.labels import appearance, text_of
from cognizance.encoders.previews import image_preview
from cognizance.errors import CognizanceError, OptionError
from cognizance.recognizer import parsing
from cognizance.tables import Chunk, ColumnOptions, joined
from cognizance.tables.columns import key
from cognizance.tables.sheet import Sheet, unguarded
from cognizance.tabular.reasons import shown_cells
from cognizance.tabular.schema import with_texts
from cognizance.workflows.rows import stream, wanted_by
from cognizance.workflows.to_review import OWN_COLUMNS, name_of, number_names

LIKELIEST = 5
_NEAREST = 3
_CHARACTERS, _CAPTION = 5000, 100
_NUMBERS_SHOWN = 40
_LARGE, _SMALL = 512, 160  # pixels along the longer side of a picture


class Items:
    """The texts, images or numbers of some rows, as a recognizer takes them."""

    def __init__(self, recognizer: Recognizer, data: dict[str, Any]) -> None:
        self.data = data
        self._names = {
            argument: number_names(recognizer, argument, values.shape[1])
            for argument, values in data.items()
            if isinstance(values, np.ndarray)
        }

    def take(self, rows: Sequence[int]) -> dict[str, Any]:
        if "table" in self.data:
            return {"table": self.data["table"].take(list(rows))}
        return {
            argument: values[list(rows)] if self._names else [values[row] for row in rows]
            for argument, values in self.data.items()
        }

    def shown(self, row: int, pixels: int = _SMALL) -> dict[str, Any]:
        """One row, in plain values."""
        if "texts" in self.data:
            text = self.data["texts"][row] or ""
            return {"text": _shortened(text)}
        if "images" in self.data:
            return {"picture": image_preview(self.data["images"][row], pixels).thumbnail}
        if "table" in self.data:
            return {"numbers": shown_cells(self.data["table"], row), "more": 0}
        pairs = [
            (name, f"{value:.5g}")
            for argument, names in self._names.items()
            for name, value in zip(names, self.data[argument][row], strict=True)
        ]
        return {"numbers": pairs[:_NUMBERS_SHOWN], "more": max(len(pairs) - _NUMBERS_SHOWN, 0)}


def _unguarded(cells: list[Any]) -> list[Any]:
    return [cell and unguarded(cell) for cell in cells]


def _shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…"


class Training:
    """The table that the recognizer was fitted on, from which the nearest examples are shown."""

    def __init__(self, recognizer: Recognizer, path: Path, columns: ColumnOptions) -> None:
        table = joined(stream(path, recognizer, columns, "optional"))
        ids = table.ids or range(len(table))
        self._items = Items(recognizer, table.data)
        self._rows = {text_of(name): row for row, name in enumerate(ids)}
        if len(self._rows) < len(table) or not self._agrees(recognizer, table):
            raise OptionError(
                f"The ids and labels in {path} do not single out the model's training rows.",
                "Give {train} the table that it was fitted on, or leave that out.",
                train=None,
            )

    def _agrees(self, recognizer: Recognizer, table: Chunk) -> bool:
        """Whether its rows of one label are of one class, which may since have been renamed."""
        if (examples := recognizer.require_cutoff().examples) is None:
            return True
        labels = table.labels or [None] * len(table)
        pairs = {
            (appearance(labels[row]), y)
            for name, y in zip(examples.ids.tolist(), examples.y.tolist(), strict=True)
            if (row := self._rows.get(text_of(name))) is not None
        }
        return bool(pairs) and (not table.labels or len(dict(pairs)) == len(pairs))

    def shown(self, name: Any) -> dict[str, Any]:
        row = self._rows.get(text_of(name))
        return {} if row is None else self._items.shown(row)


class Hints:
    """The rows of one file of reviews. Each is encoded only when it comes up."""

    def __init__(self, recognizer: Recognizer, sheet: Sheet, training: Training | None) -> None:
        self._recognizer, self._training = recognizer, training
        raw, text = wanted_by(recognizer).raw, name_of("text", recognizer)
        data: dict[str, Any]
        if raw == "texts" and sheet.position(text) is not None:
            data, used = {"texts": sheet.column(text)}, [text]
        elif raw == "images" and sheet.position("image") is not None:
            folder = sheet.path.resolve().parent
            data, used = {"images": [folder / path for path in sheet.column("image")]}, []
        else:
            options = ColumnOptions(encoding=sheet.encoding, quotes="standard")
            table = joined(stream(sheet.path, recognizer, options))
            data, used = table.data, table.binding.number_columns
            if "table" in data:
                used = list(table.binding.table)
                data = {"table": with_texts(data["table"], _unguarded)}
            if len(table) != len(sheet.rows):
                raise CognizanceError(f"{sheet.path} has lines that are no rows. Remove them.")
        self._items = Items(recognizer, data)
        grouped = "group" in recognizer.columns
        self._groups = (
            sheet.column(name_of("group", recognizer)) if grouped else [""] * len(sheet.rows)
        )
        hidden = {"", *map(key, used), *OWN_COLUMNS} - {"row"}
        self._others = {name: sheet.column(name) for name in sheet.names if key(name) not in hidden}

    def shown(self, row: int, *, large: bool = False) -> dict[str, Any]:
        """A row's text, picture or numbers, and its other cells."""
        cells = {name: _shortened(cells[row]) for name, cells in self._others.items() if cells[row]}
        shown = self._items.shown(row, _LARGE if large else _SMALL)
        # Beside the user's own embeddings, the text is what a person can judge.
        if "numbers" in shown and (name := next((n for n in cells if key(n) == "text"), None)):
            shown = {"text": cells.pop(name)}
        return shown | {"row": row, "cells": list(cells.items())}

    def unit(self, row: int) -> Hashable:
        """What a row shares with the rest of its group, or else with its plain copies."""
        if self._groups[row]:
            return self._groups[row]
        if texts := self._items.data.get("texts"):
            return tuple(texts[row].casefold().split())
        return row

    def caption(self, row: int) -> str:
        """A few words that recall a row."""
        own = self._items.data.get("texts")
        others = (cells[row] for cells in self._others.values())
        return str(own[row] if own else next(others, row + 1))[:_CAPTION]

    def opinion(self, rows: Sequence[int]) -> dict[str, Any]:
        """The answer that the recognizer gives most of these rows, and why."""
        recognizer, model = self._recognizer, self._recognizer.require_cutoff()
        data = recognizer.encode(**self._items.take(rows))
        # A limit on wrong answers may be waiting for this very review.
        if recognizer.wrong_answers:
            recognizer = copy(recognizer).set_promise(wrong_answers=None)
        decisions = recognizer.decide(**data, keep_invalid=True, explain=True)
        assert decisions.problem is not None
        assert decisions.explanations is not None
        if not len(valid := np.flatnonzero([why is None for why in decisions.problem])):
            return {"problem": decisions.problem[0], "answer": None, "likeliest": [], "nearest": []}

        posterior = parsing.rows_for(model, data)[valid].values(
            lambda batch: np.asarray(model.outputs(batch, posterior=True).posterior)
        )
        chances = posterior[:, :-1].sum(0)
        likeliest = [
            {"label": text_of(model.classes[at]), "chance": float(chances[at] / chances.sum())}
            for at in np.argsort(-chances, kind="stable")[:LIKELIEST]
            if chances.sum() > 0
        ]
        answer = Counter(decisions.label[valid].tolist()).most_common(1)[0][0]
        explanation = decisions.explanations.to_records()[valid[0]]
        return {
            "problem": None,
            "reason": explanation.get("reason"),
            "answer": None if answer is None else text_of(answer),
            "likeliest": likeliest,
            "nearest": self._nearest(explanation),
        }

    def _nearest(self, explanation: dict[str, Any]) -> list[dict[str, Any]]:
        nearest = []
        for at, name in enumerate(explanation.get("nearest_id", [])[:_NEAREST]):
            example = {"id": text_of(name), "label": text_of(explanation["nearest_label"][at])}
            if texts := explanation.get("nearest_text"):
                example["text"] = _shortened(texts[at] or "")
            nearest.append(example | (self._training.shown(name) if self._training else {}))
        return nearest
