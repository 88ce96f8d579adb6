import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

from cognizance import CognizanceError, CognizanceWarning
from cognizance.tabular.schema import Schema
from cognizance.tabular.survey import ColumnChoice, settle

Y = np.arange(60) % 3
MEASURED = {"size": np.random.default_rng(0).normal(size=60)}


def typed(kind, cells):
    table, problems = Schema({"x": kind, "y": "number"}).typed({"X ": cells, "y": [0] * len(cells)})
    return [None if cell != cell else cell for cell in table["x"].to_pylist()], problems


@pytest.mark.parametrize(
    "cells",
    [
        [1, None, 0],
        [1.0, np.nan, -0.0],
        [" 1.0", "NA", "0e0"],
        ["TRUE", "", "false"],
        [True, None, False],
        [1, "?", "0"],
        [decimal.Decimal("1.00"), None, decimal.Decimal(0)],
        pa.array(["1", None, "0"]).dictionary_encode(),
        pa.array(["1", None, "0"], pa.string_view()),
        pa.chunked_array([[1], [None, 0]], pa.uint8()),
    ],
)
def test_a_number_is_the_same_however_it_is_written(cells):
    assert typed("number", cells) == ([1, None, 0], {})


def test_a_category_is_the_same_however_it_is_written_but_keeps_its_zeros():
    cells = [1, 1.0, "1", " 1.0", "007", True, "TRUE", "", None, "e\u0301", "\xe9"]
    expected = ["1", "1", "1", "1", "007", "true", "true", None, None, "\xe9", "\xe9"]
    assert typed("category", cells)[0] == expected
    assert [typed("category", [cell])[0][0] for cell in cells] == expected


def test_a_word_among_numbers_spoils_only_its_row():
    cells, problems = typed("number", ["1", "12 kg", "1_0"])
    assert cells == [1, None, None]
    assert problems[1] == "the column 'x' holds no number: '12 kg'"
    assert list(problems) == [1, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"y": [1]}, "needs the columns 'x'"),
        ({"x": [1, 2], "y": [1]}, "same length"),
        ({"x": [[1, 2]], "y": [1]}, "one value a row"),
        ({"x": [1], " x": [1], "y": [1]}, "Two columns are named 'x'"),
        ("rows.csv", "got str"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, message):
    with pytest.raises(CognizanceError, match=message):
        Schema({"x": "number", "y": "number"}).typed(table)


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        (np.arange(60)[::-1], "looks like an id"),
        (np.arange(60) ** 2, "looks like an id"),
        ([f"row {at}" for at in range(60)], "looks like an id or free text"),
        (np.array(["a", "b", "c"])[Y], "gives the label away"),
        (Y * 10, "gives the label away"),
        (["2024-01-31", "2024-02-01"] * 30, "holds dates"),
        ([datetime.datetime(2024, 1, 1)] * 60, "holds dates"),
        ([None] * 60, "is empty"),
    ],
)
def test_an_unsuitable_column_is_named_and_left_out_unless_it_is_asked_for(cells, why):
    table = MEASURED | {"odd": cells}
    with pytest.warns(CognizanceWarning, match=f"'odd' {why}"):
        assert list(settle(table, Y, ColumnChoice()).types) == ["size"]
    assert list(settle(table, Y, ColumnChoice(("*", "odd"))).types) == ["size", "odd"]


def test_types_follow_the_cells_and_the_user():
    table = {
        "apart": Y + MEASURED["size"] / 100,
        "text": ["1.5", "NA"] * 30,
        "padded": ["007", "8"] * 30,
        "code": [10, 20] * 30,
        "spare": [1, 2] * 30,
    }
    types = settle(table, Y, ColumnChoice.of(None, "sp*", ["code"])).types
    assert types == {"apart": "number", "text": "number", "padded": "category", "code": "category"}


@pytest.mark.parametrize("form", ["${:.2f}", "({:.2f})", "{:.2f}-", "{:,.2f}", "{:.1f} %"])
def test_amounts_as_printed_are_not_taken_for_categories(form):
    with pytest.raises(CognizanceError, match="as plain numbers"):
        settle({"size": [form.format(1000 + at // 2) for at in range(60)]}, Y, ColumnChoice())


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.raises(
        CognizanceError, match=r"holds numbers, but also '3\.\.1'.*category_columns"
    ):
        settle({"size": [*map(str, MEASURED["size"][1:]), "3..1"]}, Y, ColumnChoice())
