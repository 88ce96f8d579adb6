"""Workbooks, Rasa's layout, JSON Lines, Parquet, and folders of parts."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cognizance import CognizanceError
from cognizance.errors import OptionError
from cognizance.tables import ColumnOptions, Decoder, Wanted, joined, read_chunks, spool
from cognizance.tables.formats import text as text_files
from cognizance.workflows.rows import read_table


def read(path, row_groups=None, **options):
    decoder = Decoder(Wanted(), ColumnOptions(**options), "optional")
    return joined(read_chunks(path, decoder, row_groups))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_rasa_and_excel_give_the_rows_of_the_csv(fixtures, tmp_path):
    frame = pd.read_csv(fixtures / "routes.csv")
    rows = [["Our routes"], [], list(frame), *frame.to_numpy().tolist()]
    book = workbook(tmp_path / "routes.xlsx", notes=[["Ask Ann"]], routes=rows)
    for path in (fixtures / "routes_nlu.yml", book):
        found = read(path)
        assert (found.data["texts"], found.labels) == (list(frame["text"]), list(frame["label"]))


def test_every_form_of_a_rasa_example(tmp_path):
    (tmp_path / "nlu.yaml").write_text(
        "nlu:\n- intent: no\n  examples:\n  - text: |\n      not [now](time:later)\n"
        "    metadata: {mood: calm}\n- regex: code\n  examples: |\n    - \\d+\n"
        '- intent: 007\n  examples: |\n    - [Oslo][{"entity": "a"}, {"entity": "b"}] [sic]\n'
    )
    found = read(tmp_path / "nlu.yaml")
    assert (found.data["texts"], found.labels) == (["not now", "Oslo [sic]"], ["no", "007"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Rasa's layout"),
        ("pipeline: [a]", "Rasa's layout"),
        ("nlu: [intent]", "Rasa's layout"),
        ("nlu: [", "not YAML"),
        ("nlu:\n- intent: a\n  examples: |\n    - hi\n    hello\n", "'hello' of the intent 'a'"),
    ],
)
def test_other_yaml_is_refused(text, cause, tmp_path):
    (tmp_path / "a.yml").write_text(text)
    with pytest.raises(CognizanceError, match=cause):
        read(tmp_path / "a.yml")


def test_a_workbook_keeps_numbers_and_asks_which_sheet(tmp_path):
    header = ["id", "label", "embedding_0", "embedding_1"]
    rows = [header, ["007", 3, 0.1, 2e-9], [], [8, None, 1, "#N/A"], [9, 4, 1]]
    path = workbook(tmp_path / "a.xlsx", May=rows, June=[header])
    with pytest.raises(OptionError, match="'May', 'June'"):
        read(path)
    found = read(path, sheet="May")
    assert (found.ids, found.labels) == (["007", "8", "9"], ["3", None, "4"])
    assert found.problems == {1: "embedding_1 is not a number: '#N/A'", 2: "embedding_1 is empty"}
    assert found.data["embeddings"][0].tolist() == [0.1, 2e-9]
    assert len(read(path, sheet="June")) == 0


@pytest.mark.parametrize("block", [500, 1 << 22])
@pytest.mark.parametrize(("name", "options"), [("id", {}), ("ID", {}), ("clé", {"id": "clé"})])
def test_a_key_on_a_few_lines_is_kept(tmp_path, monkeypatch, block, name, options):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", block)
    records = [{"embedding": [at, 1], "more": {name: 0}} for at in range(1000)]
    for at in range(101, 1000, 100):
        records[at] |= {name: f"r{at}", "label": "cat"}
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    found = read(tmp_path / "a.jsonl", **options)
    assert found.ids == [record.get(name) for record in records]
    assert found.labels == [record.get("label") for record in records]


def test_a_range_index_of_pandas_gives_the_ids(tmp_path):
    index = pd.RangeIndex(100, 160, 2, name="id")
    frame = pd.DataFrame(np.ones((30, 2)), index).add_prefix("embedding_")
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=10)
    assert read(tmp_path / "a.parquet").ids == list(index)
    assert read(tmp_path / "a.parquet", range(1, 3)).ids == list(index[10:])
    table = pa.Table.from_pandas(frame)
    assert Decoder(Wanted(), ColumnOptions()).whole(table).ids == list(index)
    assert Decoder(Wanted(), ColumnOptions()).whole(table.slice(5)).ids is None


def test_a_flipped_bit_in_a_page_with_a_checksum_is_refused(tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"embedding": [[1.25, 2.0], [3.0, 4.0]] * 2})
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[content.index(np.float64(1.25).tobytes()) + 6] ^= 1
    path.write_bytes(content)
    assert pq.read_table(path) != table
    with pytest.raises(CognizanceError, match="checksum"):
        read(path)


def part(folder, name, **columns):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name)


def test_parts_are_read_in_order_with_their_partitions_as_columns(tmp_path):
    part(tmp_path, "label=a%2Fb/part-10.parquet", id=[2], logit_y=[4.0], logit_x=[3.0])
    part(tmp_path, "label=a%2Fb/part-2.parquet", id=[1], logit_x=[1.0], logit_y=[2.0])
    part(tmp_path, "label=a%2Fb/part-3.parquet", id=[], logit_x=[], logit_y=[])
    part(tmp_path, "label=__HIVE_DEFAULT_PARTITION__/p.parquet", id=[0], logit_x=[0], logit_y=[9])
    part(tmp_path, "_temporary/part-0.parquet", id=[7], logit_x=[0.0], logit_y=[0.0])
    (tmp_path / "_SUCCESS").touch()
    found = read(tmp_path)
    assert (found.ids, found.labels) == ([0, 1, 2], [None, "a/b", "a/b"])
    assert found.data["logits"].tolist() == [[0, 9], [1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"embedding": [[1.0, 2.0]]}, "b.parquet: This part and a.parquet differ.*'label'"),
        ({"embedding": [[1.0]], "label": ["x"]}, "row 1 of b.parquet, embedding has 1 values"),
    ],
)
def test_a_part_that_does_not_fit_is_named(tmp_path, columns, cause):
    part(tmp_path, "a.parquet", embedding=[[1.0, 2.0]], label=["x"])
    part(tmp_path, "b.parquet", **columns)
    with pytest.raises(CognizanceError, match=cause):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("given", ["", "table", "table/data", "table/data/day=1"])
def test_a_table_that_keeps_deleted_rows_is_refused(tmp_path, mark, kind, given):
    part(tmp_path, "table/data/day=1/a.parquet", embedding=[[1.0, 2.0]])
    (tmp_path / "table" / mark).parent.mkdir()
    (tmp_path / "table" / mark).touch()
    with pytest.raises(CognizanceError, match=kind):
        read(tmp_path / given)


def test_a_large_table_moves_to_a_temporary_file_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 300_000)
    rows = np.random.default_rng(0).normal(size=(70_000, 2)).astype(np.float32)
    np.savez(tmp_path / "a.npz", embeddings=rows)
    assert (read(tmp_path / "a.npz").data["embeddings"] == rows).all()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(CognizanceError, match="TMPDIR"):
        read(tmp_path / "a.npz")
