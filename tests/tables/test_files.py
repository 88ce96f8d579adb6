import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cognizance import CognizanceError
from cognizance.tables import ColumnOptions, table_writer
from cognizance.tables.formats import text as text_files
from cognizance.workflows.decide import decide_arrow, decide_file
from cognizance.workflows.rows import read_table

CLEAN = "id,label,embedding_0,embedding_1\n007,cat,0.5,-1.25\n008,,2,0.001\n009,dog,1e3,4\n"
NUMBERS = [[0.5, -1.25], [2, 0.001], [1000, 4]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("id,label,embedding", " ID ,Label,EMBEDDING"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "Export of May 3, draft\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
        "".join(f"{line.replace(',', ';')};a, b, c, d, e, f, g\n" for line in CLEAN.splitlines()),
        "".join(",".join(f'"{c}"' for c in r.split(",")[::-1]) + "\n" for r in CLEAN.splitlines()),
        'id,label,embedding\n007,cat,"[0.5, -1.25]"\n008,,"[2, 0.001]"\n009,dog,[1e3  4.]\n',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, tmp_path):
    (tmp_path / "a[1].csv").write_bytes(text.encode())
    table = read_table(tmp_path / "a[1].csv")
    assert (table.ids, table.labels) == (["007", "008", "009"], ["cat", None, "dog"])
    np.testing.assert_allclose(table.data["embeddings"], NUMBERS, 1e-7)


def test_options_name_other_columns_and_encodings(tmp_path):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress("key,kind,x10,x9\na,café,1,2\n".encode("cp1252")))
    with pytest.raises(CognizanceError, match="encoding='cp1252'"):
        read_table(path)
    table = read_table(path, None, ColumnOptions("key", "kind", "x*", encoding="cp1252"))
    assert (table.ids, table.labels, table.data["embeddings"].tolist()) == (
        ["a"],
        ["café"],
        [[2, 1]],
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n", "no embeddings"),
        ("embedding_0,embedding_1,embedding_2\n1,2,3\n", "3 columns.*made with 2"),
        ("embedding_0,embedding_2\n1,2\n", "skip or repeat"),
        ("id,id,embedding_0,embedding_1\n1,2,3,4\n", "Two columns"),
        (CLEAN + '"010,cat,1,2\n', "never closed"),
        (CLEAN + "010,cat,1\n", "row 4.*3 cells"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(text, cause, recognizer, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(CognizanceError, match=cause):
        read_table(tmp_path / "a.csv", recognizer)


@settings(max_examples=20)
@given(st.lists(st.text('ab,"\n é', min_size=1).map("x{}x".format), min_size=1, max_size=40))
def test_ids_keep_their_order_across_pieces(recognizer, tmp_path_factory, ids):
    folder = tmp_path_factory.mktemp("pieces")
    with (folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["id", "embedding_0", "embedding_1"], *([i, 1, 2] for i in ids)]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_CHARACTERS", 40)
        for form in ("csv", "jsonl", "parquet"):
            assert decide_file(recognizer, folder / "in.csv", folder / f"out.{form}").rows == len(
                ids
            )
    written = [(folder / f"out.{form}").read_text("utf-8") for form in ("csv", "jsonl")]
    assert [row["id"] for row in csv.DictReader(io.StringIO(written[0]))] == ids
    assert [json.loads(line)["id"] for line in written[1].splitlines()] == ids
    assert pq.read_table(folder / "out.parquet")["id"].to_pylist() == ids


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@SUM(A1)", " +cmd", "-5", "a;=1", "<b>"]
    with table_writer(tmp_path / "out.csv") as write:
        write(pa.table({"label": cells, "score": [-1.5] * 6}))
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    expected = ["'=1+1", "'@SUM(A1)", "' +cmd", "-5", '"a;=1"', "<b>"]
    assert rows == [f"{cell},-1.5" for cell in expected]


def test_an_interrupted_run_leaves_the_earlier_output(recognizer, tmp_path):
    def interrupt(summary, done):
        raise KeyboardInterrupt

    (tmp_path / "in.csv").write_text(CLEAN)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        decide_file(recognizer, tmp_path / "in.csv", tmp_path / "out.csv", progress=interrupt)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["earlier", CLEAN]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    columns = {"id": ["007", "008", "009"], "label": ["cat", "", "dog"], "embedding": NUMBERS}
    (folder / "a.csv").write_text(CLEAN)
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, pa.table(columns).to_pylist())))
    pq.write_table(pa.table(columns), folder / "a.parquet")
    pd.read_csv(folder / "a.csv").to_excel(folder / "a.xlsx")
    np.savez(folder / "a.npz", ids=columns["id"], labels=columns["label"], embeddings=NUMBERS)
    return folder


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "npz", "xlsx"])
@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 3),
            st.binary(max_size=3)
            | st.sampled_from([b'"', b"\n", b",", b";", b"[", b"null", b"e99"]),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_table_gives_a_result_or_a_refusal(recognizer, samples, form, edits):
    content = bytearray((samples / f"a.{form}").read_bytes())
    for place, length, junk in edits:
        content[int(place * len(content)) : int(place * len(content)) + length] = junk
    (path := samples / f"damaged.{form}").write_bytes(content)
    try:
        summary = decide_file(recognizer, path, samples / "out.jsonl")
        assert (samples / "out.jsonl").read_bytes().count(b"\n") == summary.rows
        read_table(path)
    except CognizanceError as refusal:
        assert path.name in str(refusal)  # noqa: PT017


def test_polars_categories_are_read_as_their_text(recognizer):
    frame = pl.DataFrame(
        {"id": pl.Series(["a", "b", "a"], dtype=pl.Categorical), "embedding": np.array(NUMBERS)}
    )
    for rows in (frame, frame[:0], pl.concat([frame, frame], rechunk=False)):
        assert decide_arrow(recognizer, pa.table(rows))["id"].to_pylist() == rows["id"].to_list()


def test_integer_labels_of_an_npz_are_positions_in_its_classes(tmp_path):
    np.savez(tmp_path / "a.npz", embeddings=NUMBERS, labels=[0, -1, 1], classes=["8", "0"])
    assert read_table(tmp_path / "a.npz").labels == ["8", None, "0"]


def test_no_changed_byte_of_a_parquet_footer_ends_the_process(recognizer, samples):
    whole, refused = (samples / "a.parquet").read_bytes(), 0
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for at in range(footer, whole.index(b"ARROW:schema")):
        for value in (0x02, 0x16):
            (path := samples / "footer.parquet").write_bytes(
                whole[:at] + bytes([value]) + whole[at + 1 :]
            )
            try:
                read_table(path, recognizer)
            except CognizanceError:
                refused += 1
    assert refused > 100
