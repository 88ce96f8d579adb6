import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, chisquare

from cognizance import CognizanceError, Recognizer, load
from cognizance.review.session import Session
from cognizance.tables import ColumnOptions
from cognizance.tables.formats import text
from cognizance.workflows.to_review import Traffic, holding

DRAW = "review m.cog traffic.csv -o r.csv --no-page"


def fill(**columns):
    frame = pd.read_csv("r.csv", dtype=str, keep_default_na=False)
    for name, cells in columns.items():
        frame.loc[: len(cells) - 1, name] = cells
    frame.to_csv("r.csv", index=False)


def test_the_sample_has_the_traffics_rows_but_not_its_logged_labels(cli, traffic):
    status, out, err = cli(f"{DRAW} --show label")
    assert (status, "200 used, 200 not chosen" in err) == (0, True)
    assert out.startswith("Reviewed 0 of 200 rows")
    sample = pd.read_csv("r.csv")
    source = traffic.iloc[sample.row - 1]
    assert sample.row.is_unique
    assert sample[["label", "review"]].isna().all(axis=None)
    assert set(sample["sample"]) == {"random"}
    for ours, theirs in (("text", "text"), ("id", "id"), ("traffic_label", "label")):
        assert sample[ours].tolist() == source[theirs].tolist()
    np.testing.assert_allclose(sample.filter(like="embed"), source.filter(like="embed"), rtol=1e-6)


def test_every_prefix_is_a_uniform_sample_however_the_file_is_read(cli, traffic, monkeypatch):
    traffic[:20].to_csv("few.csv", index=False)
    source = Traffic(load("m.cog"), Path("few.csv"), Path("r.csv"), ColumnOptions())
    draws = np.array([source.sample(5, seed)[0]["row"] for seed in range(200)])
    for size in (1, 2, 5):
        assert chisquare(np.bincount(draws[:, :size].ravel(), minlength=21)[1:]).pvalue > 0.01
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    assert source.sample(3, 7)[0]["row"].to_pylist() == draws[7, :3].tolist()


def test_invalid_rows_are_never_drawn(cli, traffic, rows_of):
    traffic.loc[10:, "embedding_2"] = np.nan
    traffic.to_csv("traffic.csv", index=False)
    assert "10 used, 390 invalid" in cli(DRAW)[2]
    assert sorted(int(row["row"]) for row in rows_of()) == list(range(1, 11))
    traffic[10:].to_csv("bad.csv", index=False)
    assert "no valid row" in cli("review m.cog bad.csv -o none.csv --no-page")[2]
    assert not Path("none.csv").exists()


def test_a_larger_sample_keeps_the_labels_and_equals_one_drawn_at_once(cli, traffic, rows_of):
    cli(f"{DRAW} --rows 10")
    fill(label=["card", "loan"])
    assert "not drawn from" in cli(f"{DRAW} --rows 30 --seed 1")[2]
    traffic[::-1].to_csv("other.csv", index=False)
    assert "not drawn from" in cli("review m.cog other.csv -o r.csv --no-page --rows 30")[2]
    assert cli(f"{DRAW} --rows 30")[1].startswith("Reviewed 2 of 30 rows: 2 known")
    cli("review m.cog traffic.csv -o once.csv --no-page --rows 30")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(name).drop(columns="label") for name in ("r.csv", "once.csv"))
    )
    assert cli(f"{DRAW} --rows 5")[1].startswith("Reviewed 2 of 30 rows")


def test_a_european_spreadsheet_is_carried_on_with_and_extended(cli):
    cli(f"{DRAW} --rows 10")
    frame = pd.read_csv("r.csv").assign(note="mine")
    frame.to_csv("r.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert cli(f"{DRAW} --rows 20")[0] == 0
    Session(load("m.cog"), Path("r.csv")).mark(1, 0, "unknown", "", [])
    after = pd.read_csv("r.csv", sep=";", decimal=",")
    assert (after.review[0], after.note.count(), len(after)) == ("unknown", 10, 20)
    assert after.embedding_0.dtype == float


def test_what_a_spreadsheets_labels_can_promise(cli):
    cli(DRAW)
    fill(label=["card"] * 22, review=[""] * 22 + ["Unknown "] * 8 + ["skipped"] * 3)
    about = json.loads(cli(f"{DRAW} --json")[1])
    assert [about[name] for name in ("known", "unknown", "skipped", "enough")] == [22, 8, 3, False]
    # 0.9 ** 22 is just under 10%, and 0.95 ** 45 likewise.
    assert "22 distinct known rows can promise at most 10% false" in about["promise"]
    assert "it takes 23 more" in about["promise"]
    low, high = binomtest(8, 30).proportion_ci()
    assert (
        f"27% of the traffic is unknown (95% interval {low:.0%} to {high:.0%})"
        in about["unknown_share"]
    )
    fill(label=["card"] * 45, review=[""] * 45)
    assert json.loads(cli(f"{DRAW} --json")[1])["enough"]
    fill(sample=["chosen"])
    assert not json.loads(cli(f"{DRAW} --json")[1])["enough"]


def test_a_group_counts_once_towards_the_promise(cli, traffic, rows_of):
    traffic = traffic.assign(group=np.arange(400) % 10)
    traffic.to_csv("traffic.csv", index=False)
    cli("fit traffic.csv --group-column group -o m.cog")
    cli(DRAW)
    assert {row["traffic_group"] for row in rows_of()} == set("0123456789")
    fill(label=["card"] * 200)
    assert "10 distinct known rows can promise at most 21%" in cli(DRAW)[1]


@pytest.mark.parametrize(("label", "review"), [("card", "unknown"), ("", "known"), ("", "maybe")])
def test_a_contradictory_row_is_refused(cli, label, review):
    cli(DRAW)
    fill(label=["card", label], review=["", review])
    status, _, err = cli(DRAW)
    assert (status, "ow 2" in err) == (2, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("review m.cog traffic.csv -o train.csv", "not a file of reviews"),
        ("review m.cog traffic.csv -o traffic.csv", "also an input"),
        ("review m.cog . -o r.csv", "read as traffic"),
        ("review m.cog traffic.csv", "--output=reviewed.csv"),
        ("review m.cog traffic.csv -o r.parquet", ".csv or .tsv"),
        ("review m.cog traffic.csv -o r.csv --show when", "no column 'when'"),
        ("review m.cog traffic.csv -o r.csv --train traffic.csv", "training rows"),
    ],
)
def test_a_refusal_changes_no_file(cli, line, cause):
    before = {path: path.read_bytes() for path in Path().glob("[!.]*")}
    status, _, err = cli(f"{line} --no-page")
    assert (status, cause in err) == (2, True)
    assert {path: path.read_bytes() for path in Path().glob("[!.]*")} == before


def test_two_runs_on_one_file_are_refused(cli):
    with holding(Path("r.csv")):
        for line in (DRAW, "discover m.cog traffic.csv -o r.csv"):
            assert "Another run is using r.csv" in cli(line)[2]
    assert cli(DRAW)[0] == 0


@pytest.mark.parametrize("name", ["r.csv", "r.parquet", "r.jsonl"])
def test_discover_replaces_its_list_until_somebody_has_filled_it_in(cli, name):
    line = f"discover m.cog traffic.csv -o {name}"
    assert [cli(line)[0], cli(line)[0]] == [0, 0]
    frame = pd.DataFrame({"text": ["a", "b"], "label": [None, "refund"], "review": None})
    if name == "r.jsonl":
        frame.to_json(name, orient="records", lines=True)
    else:
        getattr(frame, f"to_{name[2:]}")(name)
    assert "holds reviews" in cli(line)[2]


def test_a_label_from_another_program_is_never_overwritten(cli, rows_of):
    cli(DRAW)
    session = Session(load("m.cog"), Path("r.csv"))
    edition = session.view()["edition"]
    fill(label=["card"])
    with pytest.raises(CognizanceError, match="Another program changed"):
        session.mark(edition, 0, "unknown", "", [])
    assert (rows_of()[0]["label"], session.view()["step"]["first"]) == ("card", 1)


@pytest.mark.parametrize("name", ["", " ", "NA", "Unknown", "a\0b", "x" * 201])
def test_a_name_that_is_no_class_is_refused(cli, name, rows_of):
    cli(DRAW)
    with pytest.raises(CognizanceError, match="name"):
        Session(load("m.cog"), Path("r.csv")).mark(1, 0, "known", name, [])
    assert rows_of()[0]["review"] == ""


@pytest.mark.parametrize("argument", ["logits", "probabilities"])
def test_scores_alone_can_be_reviewed(cli, argument):
    scores = np.random.default_rng(0).normal(size=(300, 3)) * 3
    if argument == "probabilities":
        scores = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    Recognizer(classes=["z", "a", "m"]).calibrate(**{argument: scores[:200]}).save("s.cog")
    np.savez("s.npz", **{argument: scores[200:]})
    assert cli("review s.cog s.npz -o r.csv --no-page")[0] == 0
    step = Session(load("s.cog"), Path("r.csv")).view()["step"]
    own = scores[200 + pd.read_csv("r.csv").row[0] - 1]
    assert [one["label"] for one in step["likeliest"]] == ["zam"[at] for at in np.argsort(-own)]
