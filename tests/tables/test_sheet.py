import csv

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cognizance import CognizanceError
from cognizance.tables import table_writer
from cognizance.tables.sheet import Sheet, guarded, unguarded

TEXTS = st.text("'=+-@ \t\r\n\",;0179./:eamytru€😀", max_size=8)


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", " @SUM(A1)", "+91 98765", "-", "\t=1", "'=1", "''007", "007", "1/2", "12:30 pm"),
        *("1e5", "5%", "$5", "TRUE", "May 5", "3 March", "4111111111111111", "1.50"),
    ],
)
def test_what_a_spreadsheet_would_run_or_respell_follows_an_apostrophe(text):
    assert guarded(text) == f"'{text}"


@pytest.mark.parametrize("text", ["hello", "2 mattresses", "500018", "0", "'tis", "a=b", "", "'5"])
def test_other_texts_are_left_alone(text):
    assert guarded(text) == unguarded(text) == text


@given(texts=st.lists(TEXTS, min_size=1, max_size=20), form=st.sampled_from(["csv", "tsv"]))
def test_texts_read_back_unchanged_and_are_never_formulas(tmp_path_factory, texts, form):
    path = tmp_path_factory.mktemp("sheet") / f"rows.{form}"
    with table_writer(path) as write:
        write(pa.table({"text": list(map(guarded, texts)), "label": ["x"] * len(texts)}))
    sheet = Sheet.read(path, ["text", "label"])
    assert sheet.column("text") == texts
    sheet.changed({row: {"label": guarded(text)} for row, text in enumerate(texts)}).saved()
    sheet = Sheet.read(path, ["text", "label"])
    kept = [text for text in texts if guarded(text).strip()]
    assert [text for text in sheet.column("label") if guarded(text).strip()] == kept
    with path.open(newline="", encoding="utf-8-sig") as file:
        cells = [cell for row in csv.reader(file, delimiter=sheet.separator) for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_change_leaves_the_rest_as_a_spreadsheet_saved_it(tmp_path):
    before = 'March;;;\r\nText; Label ;x;note\r\n"a\nb";;0,50;"mine"\r\ncafé;;1,5;keep\r\n'
    (path := tmp_path / "rows.csv").write_bytes(before.encode("cp1252"))
    with pytest.raises(CognizanceError, match="encoding"):
        Sheet.read(path, ["text", "label"])
    Sheet.read(path, ["text", "label"], "cp1252").changed({1: {"label": "x;y"}}).saved()
    assert path.read_bytes() == before.replace("café;;", 'café;"x;y";').encode("utf-8-sig")
    assert Sheet.read(path, ["text", "label"], "cp1252").column("text") == ["a\nb", "café"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("a,b\nc\n", "Line 3 has 1 cells"), ('a,b\n"c,d\ne,f\n', "Line 3 has a stray quote")],
)
def test_rows_that_may_have_shifted_are_refused(tmp_path, body, cause):
    (path := tmp_path / "rows.csv").write_text(f"text,label\n{body}")
    with pytest.raises(CognizanceError, match=cause):
        Sheet.read(path, ["text", "label"])
