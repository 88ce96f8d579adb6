"""What the commands make of tables: remembered columns, folders, and an account of each row."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cognizance import Monitor, load
from cognizance.tables import ColumnOptions
from cognizance.workflows.traffic import monitor_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLES = FIXTURES / "tables"


def decided(cli, *arguments):
    result = cli("decide", "m.cog", *arguments)
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.fixture
def pets():
    """300 rows, of which the first seven have no label."""
    random, kinds = np.random.default_rng(0), np.arange(300) % 2
    frame = pd.DataFrame(random.normal(size=(300, 2)) + 8 * kinds[:, None]).add_prefix("embedding_")
    return frame.assign(label=[None] * 7 + [["cat", "dog"][kind] for kind in kinds[7:]])


def test_a_class_named_text_is_not_taken_for_a_header(cli):
    path = TABLES / "class_named_text.csv"
    assert "--embedding-columns" in cli("fit", path, "-o", "m.cog").err
    cli("fit", path, "--embedding-columns", "x*", "--label-column", "kind", "-o", "m.cog")
    assert decided(cli, path)["best_guess"].tolist() == pd.read_csv(path)["kind"].tolist()


def test_a_header_that_was_given_is_remembered(cli):
    path = TABLES / "no_header.csv"
    assert "--header='label,embedding_*'" in cli("fit", path, "-o", "m.cog").err
    assert cli("fit", path, "--header=label,embedding_*", "-o", "m.cog").status == 0
    assert decided(cli, path)["best_guess"].tolist() == pd.read_csv(path, header=None)[0].tolist()


def test_every_column_named_at_fit_is_remembered(cli, pets):
    frame = pd.DataFrame({"key": range(1000, 1300), "kind": pets["label"], "who": pets.index // 3})
    frame["vector"] = pets.filter(like="embedding").to_numpy().tolist()
    # Columns with the usual names must not take their place.
    frame.assign(id=0, label="other", embedding=[[0.0, 0.0]] * 300).to_parquet("a.parquet")
    options = "--id-column key --label-column kind --group-column who --embedding-columns vector"
    assert cli("fit", "a.parquet", *options.split(), "-o", "m.cog").status == 0
    expected = {"id": "key", "label": "kind", "group": "who", "embeddings": "vector"}
    assert load("m.cog").columns == expected
    found = decided(cli, "a.parquet")
    assert found["id"].tolist() == frame["key"].tolist()
    assert found["best_guess"][7:].tolist() == frame["kind"][7:].tolist()
    assert json.loads(cli("evaluate", "m.cog", "a.parquet", "--json").out)["known_rows"] == 293
    pets.to_csv("usual.csv")
    assert decided(cli, "usual.csv")["best_guess"].equals(found["best_guess"])


def test_named_scores_go_before_those_of_another_classifier(cli):
    scores = np.random.default_rng(0).normal(size=(200, 2)) * 3
    frame = pd.DataFrame(np.c_[scores, -scores], columns=["new_a", "new_b", "logit_a", "logit_b"])
    frame.to_csv("a.csv", index=False)
    assert cli("fit", "--calibration", "a.csv", "--logit-columns", "new", "-o", "m.cog").status == 0
    assert decided(cli, "a.csv")["best_guess"].tolist() == ["ab"[at] for at in scores.argmax(1)]


def test_a_column_that_is_the_maximum_of_the_others_is_named_and_left_out(cli):
    path, option = TABLES / "cell_scores.csv", "--probability-columns=prediction.score."
    result = cli("fit", "--calibration", path, option, "-o", "m.cog")
    assert (result.status, "'prediction.score.max' is the maximum" in result.err) == (0, True)
    assert load("m.cog").classes == ["B", "DC", "Mono", "NK"]
    for found in (decided(cli, path), decided(cli, path, option)):
        assert found["best_guess"].tolist() == pd.read_csv(path)["predicted.id"].tolist()


def test_every_command_reads_a_folder_of_parts_and_accounts_for_each_row(cli, pets):
    pets.to_parquet("parts", partition_cols=["label"], index=False)
    pets.assign(embedding_1=pets["embedding_1"] + 0.5).to_parquet("later", partition_cols=["label"])
    far = pets[:40].assign(embedding_0=lambda frame: frame["embedding_0"] - 30)
    far.assign(label=["fox"] * 30 + ["owl"] * 10).to_parquet("new", partition_cols=["label"])
    for line, counts in [
        ("fit parts -o m.cog --false-rejection 20%", {"used": 293, "unknown": 7}),
        ("evaluate m.cog parts", {"used": 293, "unknown": 7}),
        ("monitor m.cog parts", {"used": 300}),
        ("discover m.cog parts", {"used": 300}),
        ("adapt m.cog later --same-source -o adapted.cog", {"used": 300}),
        ("add-class m.cog fox new -o taught.cog", {"used": 30, "other": 10}),
    ]:
        result = cli(*line.split(), "--json")
        assert result.status == 0, result.err
        (account,) = json.loads(result.out)["inputs"]
        path, rows = account.pop("path"), account.pop("rows")
        assert {name: count for name, count in account.items() if count} == counts
        assert f"Read {rows} rows of {path}: {counts['used']} used" in cli(*line.split()).err
    one = next(Path("parts").rglob("*.parquet"))
    assert "also an input" in cli("discover", "m.cog", "parts", "-o", one).err


def test_invalid_rows_are_in_the_account(cli, pets):
    pets.to_csv("pets.csv")
    cli("fit", "pets.csv", "-o", "m.cog")
    pets.loc[[0, 20], "embedding_1"] = np.nan
    pets.to_csv("gaps.csv")
    assert "292 used, 6 labelled unknown, 2 invalid." in cli("evaluate", "m.cog", "gaps.csv").err
    assert "298 used, 2 invalid." in cli("monitor", "m.cog", "gaps.csv").err


def test_a_monitor_state_belongs_to_one_model_whatever_its_promise(cli, pets):
    pets.to_csv("pets.csv")
    pets[:250].to_csv("fewer.csv")
    cli("fit", "pets.csv", "-o", "m.cog")
    cli("fit", "fewer.csv", "-o", "other.cog")
    load("m.cog").set_promise(false_rejection=0.1).save("looser.cog")
    for model in ("m.cog", "looser.cog"):
        assert cli("monitor", model, "pets.csv", "--state", "s", "--usual-rate=0.3").status == 0
    result = cli("monitor", "other.cog", "pets.csv", "--state", "s")
    assert (result.status, "another model" in result.err, Monitor.load("s").rows) == (2, True, 600)
    assert cli("monitor", "other.cog", "pets.csv", "--state", "s", "--reset").status == 0

    # A released state names no model, and takes on the first that it meets.
    shutil.copy(FIXTURES / "format-1" / "monitor.state", "old")
    before = Monitor.load("old").rows
    cli("monitor", "m.cog", "pets.csv", "--state", "old")
    assert Monitor.load("old").rows == before + 300
    assert "another model" in cli("monitor", "other.cog", "pets.csv", "--state", "old").err


def test_two_monitors_cannot_share_a_state(cli, pets):
    pets.to_csv("pets.csv")
    cli("fit", "pets.csv", "-o", "m.cog")
    results = []

    def second_run(rows, done):
        results.append(cli("monitor", "m.cog", "pets.csv", "--state", "s"))

    arguments = load("m.cog"), Path("pets.csv"), Path("s"), ColumnOptions()
    monitor_file(*arguments, reset=False, progress=second_run)
    assert [(each.status, "Another run" in each.err) for each in results] == [(2, True)]
    assert Monitor.load("s").rows == 300


def test_an_option_is_spelled_as_a_flag_for_each_failed_file(cli, pets):
    pets.to_csv("pets.csv")
    cli("fit", "pets.csv", "-o", "m.cog")
    Path("rows").mkdir()
    Path("rows/a.csv").write_text("x,y\n1,2\n")
    result = cli("decide", "m.cog", "rows", "-o", "out", "--json")
    assert "name yours with --embedding-columns." in json.loads(result.out)["failed"]["a.csv"]
    assert "Failed: a.csv: There are no embeddings" in result.err
