import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cognizance import load


@pytest.fixture
def sample(blobs):
    """100 records as `review` writes them: 60 known, 20 unknown, 15 not reviewed, 5 skipped."""
    rows, y = blobs.labelled(100)
    rows[60:80] = blobs.rows(20, [4])
    marks = [(str(label), "known") for label in y[:60]] + [("", "unknown")] * 20
    marks += [("", "")] * 15 + [("", "skipped")] * 5
    return [
        {"label": label, "review": review, "sample": "random"}
        | {f"embedding_{at}": value for at, value in enumerate(row.tolist())}
        for row, (label, review) in zip(rows, marks, strict=True)
    ]


def write(path, records, without=()):
    records = [{k: v for k, v in record.items() if k not in without} for record in records]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        lines = ({k: v for k, v in record.items() if v != ""} for record in records)
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, list(records[0]), delimiter=";")
            writer.writeheader()
            writer.writerows(records)


def update(cli, arguments="r.csv"):
    status, out, err = cli(f"update model.cog {arguments} -o new.cog --json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("name", ["r.csv", "r.parquet", "r.jsonl"])
def test_only_reviewed_rows_are_used(cli, recognizer, sample, tmp_path, name):
    write(tmp_path / name, sample)
    (account,) = update(cli, name)["inputs"]
    counts = [account[key] for key in ("known", "unknown", "unreviewed", "skipped", "rows")]
    assert counts == [60, 20, 15, 5, 100]
    rows = [list(record.values())[3:] for record in sample[:80]]
    recognizer.update(embeddings=rows, labels=[record["label"] for record in sample[:80]])
    assert (load("new.cog").cutoff, load("new.cog").unknown_share) == (recognizer.cutoff, 0.25)


def test_a_spreadsheet_needs_only_labels_and_the_word_unknown(cli, sample, tmp_path):
    for record in sample[:80]:
        record["review"] = " Unknown" * (record["review"] == "unknown")
    sample[0]["label"], sample[1]["label"], sample[80]["label"] = "'=new", "7", "oos"
    write(tmp_path / "r.csv", sample, ["sample"])
    about = update(cli, "r.csv --unknown-label oos")
    assert (about["new_classes"], about["inputs"][0]["unknown"]) == ([7, "=new"], 21)


def test_without_a_review_column_an_empty_label_needs_an_option(cli, sample, tmp_path):
    write(tmp_path / "r.csv", sample, ["review", "sample"])
    status, _, err = cli("update model.cog r.csv -o new.cog")
    assert (status, "from row 61" in err, "--empty-label=unknown" in err) == (2, True, True)
    assert update(cli, "r.csv --empty-label unknown")["reviews"]["unknown_share"] == 0.4
    assert update(cli, "r.csv --empty-label unreviewed")["reviews"]["rows"] == 60


def test_chosen_rows_only_teach(cli, sample, tmp_path):
    for record in sample[60:70]:
        record["sample"] = "chosen"
    write(tmp_path / "r.jsonl", sample)
    about = update(cli, "r.jsonl")
    assert (about["reviews"]["rows"], about["inputs"][0]["chosen"]) == (70, 10)


def test_a_second_run_on_the_same_file_counts_each_row_once(cli, sample, tmp_path):
    write(tmp_path / "r.csv", sample)
    cli("update model.cog r.csv -o first.cog")
    status, out, err = cli("update first.cog r.csv -o second.cog")
    assert (status, "By 80 reviewed rows, 25% of the traffic is unknown" in out) == (0, True)
    assert "60 known, 20 unknown, 15 not reviewed, 5 skipped" in err


def test_monitor_starts_from_the_reviewed_rate(cli, sample, blobs, tmp_path):
    write(tmp_path / "r.csv", sample)
    rate = update(cli)["reviews"]["usual_rate"]
    np.savez("calm.npz", embeddings=blobs.traffic(2000)[blobs.rng.permutation(2000)])
    status, out, _ = cli("monitor new.cog calm.npz --json")
    assert (status, json.loads(out)["usual_rate"]) == (0, rate)
    assert cli("adapt new.cog calm.npz -o adapted.cog")[0] == 0
    assert "--same-source" in cli("adapt model.cog calm.npz -o adapted.cog")[2]


@pytest.mark.parametrize(
    ("change", "option", "cause"),
    [
        ({"review": "unknown"}, "", "Row 3 has the label"),
        ({"label": ""}, "", "Row 3 has the label '' and the review 'known'"),
        ({"review": "maybe"}, "", "Row 3"),
        ({"sample": "17"}, "", "Row 3 has the sample '17'"),
        ({"label": "unknown"}, "", "--unknown-label=unknown"),
        ({"embedding_0": "x"}, "", "row 3"),
        ({}, "--empty-label unknown", "leave out --empty-label"),
        ({}, "--unknown-label 2", "is a class"),
    ],
)
def test_a_doubtful_row_is_refused(cli, sample, tmp_path, change, option, cause):
    sample[2] |= change
    write(tmp_path / "r.csv", sample)
    status, _, err = cli(f"update model.cog r.csv -o new.cog {option}")
    assert (status, cause in err, (tmp_path / "new.cog").exists()) == (2, True, False), err


def test_a_file_that_nobody_has_reviewed_is_refused(cli, sample, tmp_path):
    write(tmp_path / "r.csv", sample[80:])
    assert "None of its 20 rows has been reviewed" in cli("update model.cog r.csv -o new.cog")[2]


def test_classes_are_edited_on_the_command_line(cli, blobs):
    np.savez("one.npz", embeddings=blobs.rows(1, [5]))
    for line, said, classes in (
        ("rename-class model.cog 1 7 -o a.cog", "Renamed '1' to '7'", [0, 7, 2, 3]),
        ("rename-class a.cog 3 0 -o b.cog", "Merged '3' into '0'", [0, 7, 2]),
        ("remove-class b.cog 7 -o c.cog", "Removed '7'. The model has 2 classes", [0, 2]),
        ("add-class c.cog 2 one.npz -o d.cog", "'2' has 1 more example", [0, 2]),
        ("add-class c.cog new one.npz -o e.cog", "'new' has 1 example", [0, 2, "new"]),
    ):
        status, out, _ = cli(line)
        assert (status, said in out, load(line.split()[-1]).classes) == (0, True, classes)
    assert "not one of the classes" in cli("remove-class c.cog 7 -o f.cog")[2]
