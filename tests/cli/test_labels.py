"""What the commands make of labels and scores that could mean several things."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn.linear_model import LogisticRegression

from cognizance import load
from cognizance.batch import ArrowDecider
from cognizance.workflows.rows import Account

TABLES = Path(__file__).parents[1] / "fixtures" / "tables"


def fit(cli, *arguments):
    result = cli("fit", *arguments, "-o", "m.cog", "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def refusal(cli, *arguments):
    result = cli("fit", *arguments, "-o", "m.cog")
    assert result.status != 0
    assert not Path("m.cog").exists()
    return " ".join(result.err.split())


@pytest.mark.parametrize(
    ("name", "mark", "others"), [("sentiment", "-1", ["0", "1"]), ("from_r", "NA", ["cat", "dog"])]
)
def test_a_label_that_may_mark_unknown_rows(cli, name, mark, others):
    path, classes = TABLES / f"{name}.csv", ",".join([mark, *others])
    assert f"Pass --classes={classes} or --unknown-label={mark}." in refusal(cli, path)
    facts = fit(cli, path, f"--classes={classes}")
    assert (facts["classes"], facts["inputs"][0]["used"]) == ([mark, *others], 150)
    assert load("m.cog").decide(embeddings=pd.read_csv(path).iloc[:, :2]).known.mean() > 0.9
    facts = fit(cli, path, f"--unknown-label={mark}")
    (account,) = facts["inputs"]
    assert (facts["classes"], account["used"], account["unknown"]) == (others, 100, 50)
    evaluation = json.loads(cli("evaluate", "m.cog", path, "--json").out)
    assert (evaluation["unknown_rows"], evaluation["other_labels"]) == (50, [])
    assert mark in cli("inspect", "m.cog").out


def test_add_class_obeys_the_unknown_label(cli):
    frame = pd.read_csv(TABLES / "from_r.csv").fillna("oos")
    frame.to_csv("all.csv", index=False)
    frame[frame.label == "oos"].to_csv("new.csv", index=False)
    fit(cli, "all.csv", "--unknown-label", "oos")
    refused = cli("add-class", "m.cog", "oos", "new.csv", "-o", "n.cog")
    assert "cannot also be a class" in refused.err
    assert cli("add-class", "m.cog", "owl", "new.csv", "-o", "n.cog").status == 0
    assert load("n.cog").classes == ["cat", "dog", "owl"]


def test_an_npz_with_classes_settles_minus_one(cli):
    frame = pd.read_csv(TABLES / "sentiment.csv")
    np.savez("t.npz", embeddings=frame.iloc[:, :2], labels=frame.label, classes=["a", "b"])
    facts = fit(cli, "t.npz")
    assert (facts["classes"], facts["inputs"][0]["unknown"]) == (["a", "b"], 50)


def test_case_and_a_total_row_are_named(cli):
    message = refusal(cli, TABLES / "spellings.csv")
    assert "'Total' is on one row" in message
    assert "'Cat' and 'cat' differ only in case" in message
    text = (TABLES / "spellings.csv").read_text().replace("Cat", "cat\u200b")
    Path("t.csv").write_text(text)
    assert fit(cli, "t.csv", "--unknown-label", "Total")["classes"] == ["cat", "dog"]


def test_numbers_as_text_beside_a_head_from_scikit_learn(cli):
    y = np.r_[np.zeros(264, int), 1 + np.arange(66) % 11]
    labels = (y + 1).astype(str)
    for seed, name in enumerate(["held.csv", "train.csv"]):
        x = 8 * np.eye(12)[y] + np.random.default_rng(seed).normal(size=(330, 12))
        pd.DataFrame(x).add_prefix("embedding_").assign(label=labels).to_csv(name, index=False)
    model = LogisticRegression().fit(x, labels)
    np.savez("head.npz", weight=model.coef_, bias=model.intercept_)
    facts = fit(cli, "train.csv", "--head", "head.npz", "--calibration", "held.csv")
    assert facts["classes"] == model.classes_.tolist()


def test_a_log_of_the_top_class_is_refused(cli):
    columns = "--probability-columns", "confidence", "--label-column", "prediction"
    message = refusal(cli, "--calibration", TABLES / "top_class_log.csv", *columns)
    assert "the labels contradict" in message


@pytest.mark.parametrize("flags", [[], ["--sigmoid"]])
def test_one_sigmoid_for_each_class(cli, flags):
    path = TABLES / "sigmoid_scores.csv"
    assert fit(cli, "--calibration", path, *flags)["logit_kind"] == "sigmoids"
    scores = pd.read_csv(path)
    scores.loc[100] = [0.02, 0.0001, 0.0001, 0.0001]
    scores.to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(cli("decide", "m.cog", "new.csv").out))
    assert ("probability_" + found.best_guess).tolist() == scores.idxmax(axis=1).tolist()
    assert found.class_probability.tolist() == pytest.approx(scores.max(axis=1), abs=1e-5)
    assert found.known[:100].mean() >= 0.95
    assert not found.known[100]
    batch = ArrowDecider(load("m.cog"))(pyarrow.csv.read_csv("new.csv"))
    assert batch["known"].to_pylist() == found.known.tolist()


def test_texts_with_no_known_word_are_accounted_for():
    account = Account("a.csv", used=90, unknown=7, always_unknown=3)
    assert str(account) == (
        "Read 100 rows of a.csv: 90 used, 7 labelled unknown, 3 with no known word."
    )
