"""Every command on raw texts and on folders of images, with tiny models."""

# ruff: noqa: F811

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cognizance import load
from cognizance.encoders import pictures

from ..encoders.conftest import queries, swatches, tiny_bert, tiny_vit  # noqa: F401


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def intents(cli, queries, tiny_bert):
    """intents.cog, made from queries.csv, whose texts are in the column "query"."""
    texts, labels = queries
    pd.DataFrame({"query": texts, "label": labels}).to_csv("queries.csv", index=False)
    options = "--text-column", "query", "--encoder", tiny_bert()
    assert cli("fit", "queries.csv", *options, "-o", "intents.cog").status == 0
    return load("intents.cog")


def test_a_file_gets_the_verdicts_that_python_gives(cli, intents, queries):
    result = cli("decide", "intents.cog", "queries.csv", "--explain")
    own, rows = intents.decide(texts=queries[0]), rows_of(result.out)
    assert [row["label"] or None for row in rows] == own.label.tolist()
    assert [float(row["familiarity"]) for row in rows] == pytest.approx(own.familiarity, abs=1e-3)
    assert "most_tokens 32" in cli("inspect", "intents.cog").out


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("typed.csv", "query\nhey, wake me up now\n\nwill it rain today\n"),
        ("usual.tsv", "Text\tother\nhey, wake me up now\t1\nwill it rain today\t2\n"),
        ("title.csv", "Log, May\n\n QUERY ;n\r\nhey, wake me up now;1\r\nwill it rain today;2\r\n"),
        ("lines.csv", 'query,n\n"hey,\nwake me up now",1\nwill it rain today,2\n'),
        ("log.jsonl", '{"query": "hey, wake me up now"}\n{"query": "will it rain today"}\n'),
    ],
)
def test_files_as_people_save_them(cli, intents, tmp_path, name, contents):
    (tmp_path / name).write_text(contents)
    found = [float(row["familiarity"]) for row in rows_of(cli("decide", "intents.cog", name).out)]
    clean = intents.familiarity(texts=["hey, wake me up now", "will it rain today"])
    assert found == pytest.approx(clean, abs=1e-3)


def test_texts_on_the_command_line(cli, intents):
    result = cli("decide", "intents.cog", "--text", "wake me up now", "--text", "🙂", "--json")
    first, second = map(json.loads, result.out.splitlines())
    assert (result.status, first["id"], second["known"]) == (0, "wake me up now", False)
    assert first["best_guess"] == intents.decide(texts="wake me up now").best_guess[0]
    assert "either INPUT or --text" in cli("decide", "intents.cog").err


def test_blank_and_malformed_rows_are_kept_as_not_known(cli, intents, tmp_path):
    (tmp_path / "new.csv").write_text("id,query\n1,wake me up now\n2, \n3,hey, wake me up now\n")
    result = cli("decide", "intents.cog", "new.csv")
    problems = ["", "the text is missing or blank", "the row has 3 cells, but the header has 2"]
    assert (result.status, [row["problem"] for row in rows_of(result.out)]) == (3, problems)
    assert [row["known"].lower() for row in rows_of(result.out)[1:]] == ["false", "false"]


def test_the_other_commands_read_texts(cli, intents, queries):
    new = [f"{a} {b} {a}" for a in ("six", "noon", "now", "me", "is") for b in queries[0][:30]]
    traffic = pd.DataFrame({"query": [None, *new], "label": "numbers"})
    traffic.to_parquet("traffic.parquet")
    traffic[1:].to_csv("test.csv")
    for command in [
        ("evaluate", "intents.cog", "test.csv"),
        ("discover", "intents.cog", "traffic.parquet", "--report", "groups.html"),
        ("add-class", "intents.cog", "numbers", "traffic.parquet", "-o", "taught.cog"),
        ("monitor", "intents.cog", "queries.csv"),
    ]:
        result = cli(*command)
        assert result.status == 0, result.err
        assert ("Left out 1 of 151 rows (row 1: the text" in result.err) == (
            "traffic.parquet" in command
        )
    assert load("taught.cog").classes == ["alarm", "weather", "numbers"]


def test_a_classifier_needs_rows_that_it_never_saw(cli, queries, tiny_bert):
    frame, options = (
        pd.DataFrame({"text": queries[0]}),
        ("--classifier", tiny_bert(), "-o", "m.cog"),
    )
    frame[:100].to_csv("train.csv")
    frame[100:].to_csv("held.csv")
    assert "only you know which rows" in cli("fit", "train.csv", *options).err
    for train, width in [(["train.csv"], 16), ([], None)]:
        assert cli("fit", *train, "--calibration", "held.csv", *options).status == 0
        facts = load("m.cog").describe()
        assert (facts["classes"], facts["embedding_width"]) == (["weather", "alarm"], width)


def test_the_wrong_input_is_named(cli, intents, tmp_path):
    (tmp_path / "other.csv").write_text("message,n\nhello,1\n")
    (tmp_path / "cat.png").touch()
    assert "no column 'query' among 'message', 'n'" in cli("decide", "intents.cog", "other.csv").err
    assert "takes texts, not images" in cli("decide", "intents.cog", "cat.png").err
    assert "--text-column" in cli("fit", "other.csv", "-o", "m.cog").err
    assert "label column" in cli("fit", "other.csv", "--text-column", "message", "-o", "m.cog").err


def test_a_folder_of_images(cli, tmp_path, tiny_vit, swatches):
    for at, (image, label) in enumerate(zip(*swatches(120), strict=True)):
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "photos" / label / f"{at:03}.png")
    (tmp_path / os.fsdecode(b"photos/red/caf\xe9.jpg")).write_text("not an image")
    fitted = cli("fit", "photos", "--encoder", tiny_vit, "-o", "m.cog")
    assert (fitted.status, load("m.cog").classes) == (0, ["green", "red"])
    assert "Left out 1 of 121 rows" in fitted.err

    (tmp_path / "photos/blue").mkdir()
    Image.new("RGB", (16, 16), "blue").save("photos/blue/sky.png")
    result = cli("decide", "m.cog", "photos")
    rows = {row["id"]: row for row in rows_of(result.out)}
    assert (result.status, len(rows), rows["blue/sky.png"]["label"]) == (3, 122, "")
    assert (rows["red/000.png"]["best_guess"], rows["green/001.png"]["best_guess"]) == (
        "red",
        "green",
    )
    assert "is not in one of the formats" in rows["red/caf\\xe9.jpg"]["problem"]
    assert rows_of(cli("decide", "m.cog", "photos/red/000.png").out)[0]["id"] == "000.png"

    swatches(2)[0][0].save("photos/blue/missed.png")
    assert cli("evaluate", "m.cog", "photos", "--report", "report.html").status == 3
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_inner_layers_are_ranked_and_the_winner_is_fitted(cli, tiny_vit, swatches, monkeypatch):
    for at, (image, label) in enumerate(zip(*swatches(100), strict=True)):
        folder = Path("train", label) if at < 70 else Path("test", label if at < 90 else "blue")
        folder.mkdir(parents=True, exist_ok=True)
        (image if at < 90 else Image.fromarray(np.roll(image, 2, 2))).save(folder / f"{at}.png")
    fit = "fit", "train", "--encoder", tiny_vit, "-o", "m.cog"
    assert "by position and name: 0 'embeddings', 1 " in cli(*fit, "--layer", "0,7").err
    assert cli(*fit).status == 0
    assert "fit with --layer all" in cli("evaluate", "m.cog", "test", "--compare").out

    assert cli(*fit, "--layer", "all").status == 0
    names, read = load("m.cog").describe()["layers"], []
    assert ", ".join(names) in cli("inspect", "m.cog").out
    monkeypatch.setattr(pictures, "picture", lambda one: read.append(one) or Image.open(one))
    found = json.loads(cli("evaluate", "m.cog", "test", "--compare", "--json").out)["comparison"]
    assert len(set(read)) == 30
    assert len(read) < 35  # a row at the very cut-off is encoded again on its own
    assert sorted(line["layers"] for line in found["layers"]) == [[], names[:1], names, names[1:]]
    assert cli(*fit, "--layer", names[1]).status == 0
    (line,) = (line for line in found["layers"] if line["layers"] == names[1:])
    real = json.loads(cli("evaluate", "m.cog", "test", "--json").out)
    assert line["served_known_rejected"] == real["known_rejected"]
    assert line["auroc"] == real["auroc"]


def test_texts_are_stored_only_on_request_and_go_with_their_class(cli, intents, queries):
    texts, labels = queries
    assert intents.explain(texts=texts[0]).nearest_text is None
    assert texts[0].encode() not in Path("intents.cog").read_bytes()
    options = "--text-column", "query", "--encoder", intents.describe()["encoder"]["name"]
    assert cli("fit", "queries.csv", *options, "--store-texts", "-o", "m.cog").status == 0
    (row,) = rows_of(cli("decide", "m.cog", "--text", texts[0], "--explain").out)
    assert row["nearest_text_2"] == texts[int(row["nearest_id_2"])]

    load("m.cog").remove_class(labels[0]).save("m.cog")
    stored = Path("m.cog").read_bytes()
    kept = {
        label for text, label in zip(texts, labels, strict=True) if f'"{text}"'.encode() in stored
    }
    assert kept == set(labels) - {labels[0]}
    found = load("m.cog").explain(texts=texts[:5])
    assert found.nearest_text.tolist() == [[texts[at] for at in ids] for ids in found.nearest_id]
