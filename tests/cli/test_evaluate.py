import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cognizance import Recognizer, evaluate, load

NAMES = np.array(["cat", "dog", "horse", None])


def frame(seed, n_rows, kinds=3):
    index = np.arange(n_rows) % kinds
    values = 3 * np.eye(4)[index] + np.random.default_rng(seed).normal(size=(n_rows, 4))
    rows = pd.DataFrame(values.round(3)).add_prefix("embedding_")
    return rows.assign(label=NAMES[index], id=[f"r{row}" for row in range(n_rows)])


def arguments(rows):
    return {"embeddings": rows.filter(like="embedding").to_numpy(), "labels": rows["label"]}


@pytest.fixture
def rows(cli):
    recognizer = Recognizer().fit(**arguments(frame(0, 300)))
    recognizer.calibrate(**arguments(frame(1, 300))).save("model.cog")
    (rows := frame(2, 400, 4)).to_csv("test.csv", index=False)
    return rows


def test_json_has_what_python_gives(cli, rows):
    result = cli("evaluate", "model.cog", "test.csv", "--json", "--false-rejection", "10%")
    recognizer = load("model.cog").set_promise(false_rejection=0.1)
    expected, found = evaluate(recognizer, **arguments(rows)).to_dict(), json.loads(result.out)
    assert result.status == 0
    assert found["recognizer"]["false_rejection"] == 0.1
    for name in ("promise", "known_rejected", "unknowns_missed", "macro_f1", "per_class"):
        assert found[name] == json.loads(json.dumps(expected[name]))
    assert found["mistakes"][0]["id"] == f"r{expected['mistakes'][0]['position']}"


def test_it_prints_a_summary_and_a_ranking_and_writes_the_report(cli, rows):
    result = cli("evaluate", "model.cog", "test.csv", "--compare", "--report", "report.html")
    assert "300 known and 100 unknown rows" in result.out
    assert "auto (in use)" in result.out
    assert "scale needs non-negative" in result.out
    assert result.err.splitlines() == [
        "Read 400 rows of test.csv: 300 used, 100 labelled unknown.",
        "Wrote report.html.",
    ]
    assert 'id="ranking"' in Path("report.html").read_text("utf-8")


def test_train_compares_on_the_training_rows(cli, rows):
    frame(0, 300).to_parquet("train.parquet")
    result = cli("evaluate", "model.cog", "test.csv", "--train", "train.parquet", "--json")
    ranking = json.loads(result.out)["comparison"]["ranking"]
    assert {one["fitted_on"] for one in ranking} == {"training rows", None}


def test_a_bad_row_is_left_out_and_shows_in_the_status(cli, rows):
    rows.loc[4, "embedding_1"] = np.nan
    rows.to_csv("test.csv", index=False)
    result = cli("evaluate", "model.cog", "test.csv", "--json")
    assert (result.status, json.loads(result.out)["known_rows"]) == (3, 299)
    assert "In row 5 " in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["test.csv", "--report", "test.csv"], "also an input"),
        (["test.csv", "--report", "model.cog"], "also an input"),
        (["test.csv", "--train", "test.csv"], "among the training rows"),
        (["unlabelled.csv"], "no label"),
        (["empty.csv"], "no test rows"),
    ],
)
def test_refusals_name_the_cause(cli, rows, options, message):
    rows.drop(columns="label").to_csv("unlabelled.csv", index=False)
    rows[:0].to_csv("empty.csv", index=False)
    result = cli("evaluate", "model.cog", *options)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
