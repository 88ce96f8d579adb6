import copy
import gzip
import json
import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from cognizance import CognizanceError, load
from cognizance.batch import decide_folder, planning
from cognizance.tables import ColumnOptions


def visible(folder):
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if not path.startswith("."))


@pytest.fixture
def two_files(world, folders):
    for seed, name in enumerate(["a.parquet", "b.parquet"]):
        pq.write_table(world.table(30, seed + 2)[0], folders[0] / name, row_group_size=10)
    return folders


def test_each_output_has_the_name_and_format_of_its_input(world, folders):
    source, output = folders
    table, rows = world.table(40, lists=False)
    frame = table.to_pandas()
    (source / "day=1").mkdir()
    frame.to_parquet(source / "day=1" / "a.parquet")
    frame.to_csv(source / "b.csv", index=False)
    frame.to_csv(source / "c.TSV", index=False, sep="\t")
    frame.to_csv(source / "d.csv.gz", index=False)
    frame.to_json(source / "e.jsonl", orient="records", lines=True)
    np.savez(source / "f.npz", embeddings=rows, ids=frame["id"])
    for name in ("_SUCCESS", ".b.csv.crc", "notes.md", "_g.csv"):
        (source / name).touch()
    (source / "loop").symlink_to(source)

    outcome = decide_folder(world.recognizer, source, output)

    readers = {
        "b.csv": pd.read_csv,
        "c.TSV": lambda path: pd.read_csv(path, sep="\t"),
        "d.csv.gz": lambda path: pd.read_csv(gzip.open(path)),  # noqa: SIM115
        "day=1/a.parquet": pd.read_parquet,
        "e.jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines())),
        "f.npz.parquet": pd.read_parquet,
    }
    assert visible(output) == list(readers)
    assert (outcome.failed, outcome.ignored) == ({}, ["_g.csv", "notes.md"])
    known = world.recognizer.decide(embeddings=rows).known
    for name, read in readers.items():
        found = read(output / name)
        assert (list(found["id"]), list(found["known"])) == (list(frame["id"]), list(known)), name
    assert (outcome.summary.rows, outcome.summary.known) == (240, 6 * known.sum())


def test_a_rerun_does_only_what_has_changed(world, two_files):
    source, output = two_files

    def redone(recognizer=world.recognizer, **settings):
        outcome = decide_folder(recognizer, source, output, **settings)
        assert (outcome.summary.rows, outcome.failed) == (60, {})
        return sorted(name[0] for name in outcome.decided)

    assert redone() == ["a", "b"]
    assert redone() == redone(load(world.model)) == []

    # Other rows, under the old time of change.
    before = (source / "a.parquet").stat()
    pq.write_table(world.table(30, 9)[0], source / "a.parquet", row_group_size=10)
    os.utime(source / "a.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert redone() == ["a"]
    assert pq.read_table(output / "a.parquet")["id"][0].as_py() == 9 * 10**7

    (output / "b.parquet").unlink()
    assert redone() == ["b"]
    (output / "b.parquet").write_bytes(b"spoilt")
    assert redone() == ["b"]

    strict = copy.copy(world.recognizer).set_promise(false_rejection=0.3)
    assert redone(strict) == ["a", "b"]
    assert redone(strict, explain=True) == ["a", "b"]
    assert redone(strict, explain=True, columns=ColumnOptions(id="ID")) == ["a", "b"]


def test_a_bad_file_is_reported_and_the_rest_finish(world, two_files):
    source, output = two_files
    whole = (source / "a.parquet").read_bytes()
    (source / "0 cut.parquet").write_bytes(whole[:-50])
    (source / "other.csv").write_text("x,y\n1,2\n")
    (source / "rows.jsonl").write_text('{"embedding": [4, 0, 0, 0]}\n{"embedding": [4]}\n')

    outcome = decide_folder(world.recognizer, source, output)
    assert sorted(outcome.failed) == ["0 cut.parquet", "other.csv"]
    assert "truncated" in outcome.failed["0 cut.parquet"]
    assert "no embeddings" in outcome.failed["other.csv"]
    assert visible(output) == ["a.parquet", "b.parquet", "rows.jsonl"]
    assert outcome.decided["rows.jsonl"].first_invalid_row == 2

    (source / "0 cut.parquet").write_bytes(whole)
    (source / "a.parquet").write_bytes(b"")
    (source / "b.parquet").unlink()
    outcome = decide_folder(world.recognizer, source, output)
    assert list(outcome.decided) == ["0 cut.parquet"]
    assert outcome.stale == ["a.parquet", "b.parquet"]
    assert len(pq.read_table(output / "a.parquet")) == 30


def test_a_large_file_resumes_from_its_finished_row_groups(world, folders, monkeypatch):
    monkeypatch.setattr(planning, "PART_ROWS", 20)
    source, output = folders
    table, rows = world.table(95)
    pq.write_table(table, source / "a.parquet", row_group_size=10)

    def interrupt(done, total):
        assert total == 5
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        decide_folder(world.recognizer, source, output, progress=interrupt)
    assert visible(output) == []

    totals = []
    decide_folder(world.recognizer, source, output, progress=lambda _, total: totals.append(total))
    assert totals == [2, 2, 3]  # two parts, and then the join
    found = pq.read_table(output / "a.parquet")
    assert found["id"].equals(table["id"])
    assert found["label"].to_pylist() == world.recognizer.decide(embeddings=rows).label.tolist()
    assert list((output / ".cognizance" / "work").iterdir()) == []


def test_parts_made_by_another_model_are_not_used(world, two_files, monkeypatch):
    monkeypatch.setattr(planning, "PART_ROWS", 10)

    with pytest.raises(ZeroDivisionError):
        decide_folder(world.recognizer, *two_files, progress=lambda done, _: 1 / (done - 2))
    strict = copy.copy(world.recognizer).set_promise(false_rejection=0.6)
    decide_folder(strict, *two_files)
    found = pq.read_table(two_files[1] / "a.parquet")["known"].to_pylist()
    assert found == strict.decide(embeddings=world.table(30)[1]).known.tolist()


def test_an_input_that_changes_under_way_is_not_called_done(world, two_files):
    source, output = two_files

    def change(done, total):
        pq.write_table(world.table(5)[0], source / "a.parquet")

    outcome = decide_folder(world.recognizer, source, output, progress=change)
    assert "changed" in outcome.failed["a.parquet"]
    assert visible(output) == ["b.parquet"]


def test_one_file_to_one_file(world, two_files, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PART_ROWS", 10)
    decide_folder(world.recognizer, two_files[0] / "a.parquet", tmp_path / "a.csv")
    assert list(pd.read_csv(tmp_path / "a.csv")["id"]) == world.table(30)[0]["id"].to_pylist()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "in"]


def test_an_output_inside_the_input_is_not_read_back(world, two_files):
    source = two_files[0]
    for name in ("out", "out", "again"):
        outcome = decide_folder(world.recognizer, source, source / name)
        assert (outcome.summary.rows, outcome.failed) == (60, {})


def test_other_data_is_never_overwritten(world, two_files):
    source, output = two_files
    with pytest.raises(CognizanceError, match="also an input"):
        decide_folder(world.recognizer, source, source)
    output.mkdir()
    (output / "b.parquet").write_bytes(b"precious")
    with pytest.raises(CognizanceError, match="no earlier run wrote it"):
        decide_folder(world.recognizer, source, output)
    assert (output / "b.parquet").read_bytes() == b"precious"


def test_two_runs_cannot_share_an_output(world, two_files):
    def second_run(done, total):
        decide_folder(world.recognizer, *two_files)

    with pytest.raises(CognizanceError, match="Another run"):
        decide_folder(world.recognizer, *two_files, progress=second_run)


@pytest.mark.parametrize(
    ("source", "output", "settings", "cause"),
    [
        ("absent", "out", {}, "no file or folder"),
        ("in", "out.csv", {}, "output must be one"),
        ("in/a.parquet", "in", {}, "input is a file"),
        ("in/empty", "out", {}, "no .csv"),
        ("in", "out", {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_refusals(world, two_files, tmp_path, source, output, settings, cause):
    (tmp_path / "in" / "empty").mkdir()
    with pytest.raises(CognizanceError, match=cause):
        decide_folder(world.recognizer, tmp_path / source, tmp_path / output, **settings)


def test_engines_read_the_output_folder_and_no_partition_overrides_a_column(world, folders):
    source, output = folders
    table, rows = world.table(40)
    (source / "label=a" / "day=1").mkdir(parents=True)
    pq.write_table(table, source / "label=a" / "day=1" / "part-0.parquet")
    assert list(decide_folder(world.recognizer, source, output).decided)
    assert list(decide_folder(world.recognizer, source, output).skipped)
    expected = world.recognizer.decide(embeddings=rows).label.tolist()
    assert None in expected
    for found in (pl.read_parquet(output), pl.from_arrow(pq.read_table(output))):
        assert found["label"].to_list() == expected
        assert (set(found["input_label"]), set(found["day"])) == ({"a"}, {1})


def test_a_delta_lake_folder_is_refused(world, two_files):
    (two_files[0] / "_delta_log").mkdir()
    with pytest.raises(CognizanceError, match="Delta Lake"):
        decide_folder(world.recognizer, *two_files)


def test_outputs_of_the_first_release_are_taken_over(world, two_files):
    output = two_files[1]
    (output / ".cognizance").mkdir(parents=True)
    (output / "a.parquet").write_bytes(b"earlier")
    with closing(sqlite3.connect(output / ".cognizance" / "record.sqlite")) as base, base:
        base.execute("CREATE TABLE outputs (name PRIMARY KEY, key, mark, summary)")
        base.execute("INSERT INTO outputs VALUES (?, '', '', '')", [b"a.parquet"])
    assert len(decide_folder(world.recognizer, *two_files).decided) == 2
    assert len(pl.read_parquet(output)) == 60


def test_a_refusal_names_a_keyword_that_settles_it(world, folders):
    table = world.table(5)[0].rename_columns(["id", "vector"])
    pq.write_table(table, folders[0] / "a.parquet")
    assert "embedding_columns=" in decide_folder(world.recognizer, *folders).failed["a.parquet"]
    assert decide_folder(world.recognizer, *folders, embedding_columns="vector").summary.rows == 5
