"""`cognizance fit` on a few examples."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cognizance import load

ROWS = pd.read_csv(Path(__file__).parents[1] / "fixtures" / "tables" / "routes.csv")
OFF_TOPIC = ["who painted the Mona Lisa", "what is the capital of Peru", "tell me a joke"]


def test_fifteen_texts_make_a_router(cli):
    ROWS.to_csv("routes.csv", index=False)
    result = cli("fit", "routes.csv", "-o", "routes.cog")
    assert "at most 15% of known inputs" in result.out
    assert "With whole classes left out" in result.out
    asked = ["you billed me two times", "my package is late", "I can't log in", *OFF_TOPIC]
    expected = ["billing", "delivery", "login", None, None, None]
    assert load("routes.cog").decide(texts=asked).label.tolist() == expected


def test_texts_without_labels_make_a_guardrail_but_a_misnamed_label_column_does_not(cli):
    ROWS.rename(columns={"label": "intent"}).to_csv("intents.csv", index=False)
    refusal = cli("fit", "intents.csv", "-o", "m.cog")
    assert (refusal.status, Path("m.cog").exists()) == (2, False)
    assert "'intent'" in refusal.err
    assert "--label-column" in refusal.err
    ROWS[["text"]].to_csv("texts.csv", index=False)
    cli("fit", "texts.csv", "-o", "m.cog")
    found = load("m.cog").decide(texts=["my package is late", OFF_TOPIC[1]])
    assert found.label.tolist() == ["known", None]


@pytest.fixture
def speakers():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 4))).add_prefix("embedding_")
    return frame.assign(label=np.arange(600) % 2, speaker=[f"s{at // 6}" for at in range(600)])


def test_a_group_column_makes_the_promise_one_about_groups(cli, speakers):
    speakers[:300].to_csv("train.csv", index=False)
    speakers[300:].to_csv("new.csv", index=False)
    speakers[290:].to_csv("overlapping.csv", index=False)
    fit = "fit", "train.csv", "-o", "m.cog", "--group-column", "speaker", "--json"
    assert "the 50 groups" in json.loads(cli(*fit).out)["promise"]
    assert "held-out groups" in json.loads(cli(*fit, "--calibration", "new.csv").out)["promise"]
    assert "'s48', 's49' are among" in cli(*fit, "--calibration", "overlapping.csv").err
