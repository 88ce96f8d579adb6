import csv
import json

import numpy as np
import pytest

from cognizance import Monitor, load


def test_the_whole_loop(cli, recognizer, blobs, tmp_path, open_page):
    traffic = np.r_[blobs.traffic(600), blobs.rows(100, [5])]
    np.savez("traffic.npz", embeddings=traffic, ids=[f"<b>{at}" for at in range(700)])
    status, out, _ = cli("monitor model.cog traffic.npz")
    assert (status, out.startswith("Alarm at row")) == (4, True)

    status, out, _ = cli("discover model.cog traffic.npz -o groups.csv --report page.html --json")
    groups = json.loads(out)["groups"]
    far = next(at for at, group in enumerate(groups) if int(group["examples"][0][3:]) >= 600)
    with (tmp_path / "groups.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["group"] == str(far)]
    assert [row["id"] for row in rows[:5]] == groups[far]["examples"]
    assert all(row["id"] == f"<b>{int(row['row']) - 1}" for row in rows)
    assert groups[far]["examples"][0] in open_page(tmp_path / "page.html").inner_text("body")

    status, out, _ = cli(f"add-class model.cog 9 traffic.npz --group {far} -o taught.cog")
    assert (status, out.startswith(f"9 has {len(rows)} examples")) == (0, True)
    status, out, _ = cli("adapt taught.cog traffic.npz --same-source -o adapted.cog --json")
    recognizer.add_class(9, embeddings=traffic[[int(row["row"]) - 1 for row in rows]])
    assert (
        json.loads(out)["unknown_share"]
        == recognizer.adapt(embeddings=traffic, same_source=True).unknown_share
    )
    assert load("adapted.cog").classes == [0, 1, 2, 3, 9]


def test_decide_takes_penalties(cli, adapted, blobs, tmp_path):
    rows, matrix = blobs.traffic(100), blobs.rng.random((5, 5))
    np.savez("rows.npz", embeddings=rows)
    adapted.save("adapted.cog")
    (tmp_path / "w.json").write_text(json.dumps(matrix.tolist()), encoding="utf-8-sig")
    for option, penalties in (("1,9,2", (1, 9, 2)), ("w.json", matrix)):
        out = cli(f"decide adapted.cog rows.npz --json --penalties {option}")[1]
        expected = adapted.decide(embeddings=rows, penalties=penalties).label.tolist()
        assert [json.loads(line)["label"] for line in out.splitlines()] == expected
    for options, cause in (
        ("model.cog rows.npz --penalties 1,1,1", "adapt"),
        ("adapted.cog rows.npz --penalties 1,1", "three costs"),
        ("adapted.cog rows.npz --penalties gone.json", "neither"),
        ("adapted.cog rows.npz --penalties rows.npz", "not JSON"),
        ("adapted.cog rows.npz --penalties 1,1,1 --false-rejection 0.1", "replaces the promise"),
    ):
        status, _, err = cli(f"decide {options}")
        assert (status, cause in err) == (2, True)


def test_monitor_carries_on_from_its_state(cli, recognizer, blobs):
    calm = blobs.rows(300)
    calm[0] = np.nan
    np.savez("calm.npz", embeddings=calm)
    assert cli("monitor model.cog calm.npz --state s --usual-rate 10%")[0] == 3
    about = json.loads(cli("monitor model.cog calm.npz --state s --json")[1])
    rejected = int(np.sum(~recognizer.decide(embeddings=calm[1:]).known))
    assert (about["rows"], about["rejected"], about["usual_rate"]) == (598, 2 * rejected, 0.1)
    assert "--reset" in cli("monitor model.cog calm.npz --state s --usual-rate 0.2")[2]
    cli("monitor model.cog calm.npz --state s --usual-rate 0.2 --reset")
    assert (Monitor.load("s").rows, Monitor.load("s").usual_rate) == (299, 0.2)


def test_add_class_takes_the_rows_with_its_label(cli, blobs):
    rows = np.r_[blobs.rows(12, [5]), blobs.rows(30, [6])]
    np.savez("new.npz", embeddings=rows, labels=["a"] * 12 + ["b"] * 30)
    assert json.loads(cli("add-class model.cog a new.npz -o a.cog --json")[1])["examples"] == 12
    assert "its labels are 'a', 'b'" in cli("add-class model.cog c new.npz -o c.cog")[2]


def test_no_group_gives_an_empty_table(cli, blobs, tmp_path):
    np.savez("calm.npz", embeddings=blobs.rows(200))
    assert "no candidate class" in cli("discover model.cog calm.npz -o groups.csv")[1]
    assert len((tmp_path / "groups.csv").read_text().splitlines()) == 1
    assert "no group 0" in cli("add-class model.cog a calm.npz --group 0 -o a.cog")[2]


@pytest.mark.parametrize(
    "line",
    [
        "adapt model.cog rows.npz -o model.cog",
        "add-class model.cog a rows.npz -o rows.npz",
        "update model.cog rows.npz -o rows.npz",
        "rename-class model.cog 1 2 -o model.cog",
        "remove-class model.cog 1 -o model.cog",
        "discover model.cog rows.npz --report rows.npz",
        "monitor model.cog rows.npz --state model.cog",
    ],
)
def test_an_input_is_never_overwritten(cli, blobs, line):
    np.savez("rows.npz", embeddings=blobs.traffic(100))
    status, _, err = cli(line)
    assert (status, "also an input" in err) == (2, True)
