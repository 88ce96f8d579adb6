import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from cognizance import Recognizer, load

PIXELS, DIGITS = load_digits(return_X_y=True)
PIXELS = PIXELS / 16
NAMES = np.array(["zero", "one", "two", "three", "", "", "", "", "", ""])
KNOWN = np.random.default_rng(0).permutation(np.flatnonzero(DIGITS < 4))
TRAIN, HELD_OUT, TEST = KNOWN[:400], KNOWN[400:600], np.r_[KNOWN[600:], np.flatnonzero(DIGITS == 7)]
MODEL = LogisticRegression().fit(PIXELS[TRAIN], NAMES[DIGITS[TRAIN]])


def write(name, rows, *, embeddings=True, logits=False):
    ids, labels = [f"{at:05}" for at in rows], NAMES[DIGITS[rows]]
    arrays = {"embeddings": PIXELS[rows]} if embeddings else {}
    arrays |= {"logits": MODEL.decision_function(PIXELS[rows])} if logits else {}
    if name.endswith(".npz"):
        np.savez(name, ids=ids, labels=labels, **arrays)
        return name
    columns = {"id": ids, "label": labels}
    if name.endswith((".jsonl", ".parquet")):
        columns |= {key.replace("dings", "ding"): rows.tolist() for key, rows in arrays.items()}
    else:
        for key, values in arrays.items():
            endings = MODEL.classes_ if key == "logits" else range(64)
            columns |= {f"{key[:-1]}_{end}": values[:, at] for at, end in enumerate(endings)}
    frame = pd.DataFrame(columns)[sorted(columns, reverse=True)]
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True, double_precision=15)
    else:
        frame.to_csv(name, sep="\t" if name.endswith(".tsv") else ",")
    return name


def decided(cli, *arguments):
    result = cli("decide", "m.cog", *arguments, "--json")
    assert result.status == 0, result.err
    return pd.DataFrame(map(json.loads, result.out.splitlines()))


@pytest.mark.parametrize("form", ["csv", "tsv", "parquet", "jsonl", "npz"])
def test_every_format_gives_the_verdicts_of_python(cli, form):
    def data(rows):
        return {"embeddings": PIXELS[rows], "logits": MODEL.decision_function(PIXELS[rows])}

    recognizer = Recognizer().fit(**data(TRAIN), labels=NAMES[DIGITS[TRAIN]])
    expected = recognizer.calibrate(**data(HELD_OUT)).decide(**data(TEST))
    train, held_out, test = (
        write(f"{name}.{form}", rows, logits=True)
        for name, rows in (("train", TRAIN), ("cal", HELD_OUT), ("test", TEST))
    )
    assert cli("fit", train, "--calibration", held_out, "-o", "m.cog").status == 0
    for source in (test, write("other.csv", TEST, logits=True)):
        found = decided(cli, source)
        assert found["id"].tolist() == [f"{at:05}" for at in TEST]
        assert found["known"].tolist() == expected.known.tolist()
        assert found["best_guess"].tolist() == MODEL.predict(PIXELS[TEST]).tolist()
        np.testing.assert_allclose(found["familiarity"], expected.familiarity, atol=1e-3)


def test_fit_uses_every_row_when_it_trains_the_head_and_says_what_it_promises(cli):
    result = cli("fit", write("train.csv", KNOWN[:600]), "-o", "m.cog", "--false-rejection", "10%")
    facts = json.loads(cli("inspect", "m.cog", "--json").out)
    assert (facts["training_rows"], facts["calibration_rows"]) == (600, 600)
    assert "With 90% confidence, at most 10% of known inputs" in result.out
    assert "provisional until real traffic" in result.out
    assert "estimated by cross-validation, not proved" in cli("inspect", "m.cog").out
    found = decided(cli, write("test.csv", TEST), "--explain")
    assert np.mean(found["label"].fillna("") == NAMES[DIGITS[TEST]]) > 0.85
    assert [NAMES[DIGITS[int(ids[0])]] for ids in found["nearest_id"]] == [
        labels[0] for labels in found["nearest_label"]
    ]


def test_your_own_classifier_needs_calibration_rows(cli):
    np.savez("head.npz", weight=MODEL.coef_, bias=MODEL.intercept_)
    for arguments in (
        [write("a.csv", TRAIN, logits=True)],
        [write("b.csv", TRAIN), "--head", "head.npz"],
    ):
        result = cli("fit", *arguments, "-o", "m.cog")
        assert (result.status, "--calibration" in result.err) == (2, True)
    cli(
        "fit",
        "b.csv",
        "--head",
        "head.npz",
        "--calibration",
        write("c.csv", HELD_OUT),
        "-o",
        "m.cog",
    )
    expected = MODEL.predict_proba(PIXELS[TEST]).max(1)
    np.testing.assert_allclose(
        decided(cli, write("d.csv", TEST))["class_probability"], expected, 1e-4
    )


def test_logits_alone_need_no_training_rows(cli):
    held_out = write("cal.csv", HELD_OUT, embeddings=False, logits=True)
    cli("fit", "--calibration", held_out, "-o", "m.cog", "--scorer", "cognizance", "--g", "cubic")
    found = decided(cli, write("test.csv", TEST, embeddings=False, logits=True))
    logits = MODEL.decision_function(PIXELS[TEST])
    np.testing.assert_allclose(found["familiarity"], np.sum(logits**3, 1))
    assert found["best_guess"].tolist() == MODEL.predict(PIXELS[TEST]).tolist()


@pytest.mark.parametrize(
    ("header", "labels", "classes"),
    [
        ("logit_1,logit_0", ["b", "a"], ["a", "b"]),
        ("logit_7,logit_10", ["10", "7"], ["7", "10"]),
        ("LOGIT_DOG,LOGIT_CAT", ["cat", "dog"], ["dog", "cat"]),
        ("logit_dog,logit_cat", ["cat", "cat"], ["dog", "cat"]),
    ],
)
def test_logit_columns_name_the_classes(cli, header, labels, classes):
    rows = [f"{labels[at % 2]},{at},{at * at % 17}" for at in range(60)]
    Path("cal.csv").write_text("\n".join([f"label,{header}", *rows]))
    assert cli("fit", "--calibration", "cal.csv", "-o", "m.cog").status == 0
    assert load("m.cog").classes == classes


def test_a_bad_row_is_kept_and_reported_and_the_rest_finish(cli):
    cli("fit", write("train.csv", KNOWN), "-o", "m.cog")
    frame = pd.read_csv(write("test.csv", TRAIN[:5]), dtype=str)
    frame.loc[1, "embedding_3"], frame.loc[3, "embedding_9"] = "inf", "n/a?"
    frame.to_csv("test.csv", index=False)
    result = cli("decide", "m.cog", "test.csv", "-o", "out.csv")
    found = pd.read_csv("out.csv")
    assert (result.status, "2 invalid" in result.err, "row 2" in result.err) == (3, True, True)
    assert found["problem"].notna().tolist() == [False, True, False, True, False]
    assert not found["known"][[1, 3]].any()
    assert "In row 2" in cli("fit", "test.csv", "-o", "n.cog").err


def test_refusals_name_the_cause_and_lose_nothing(cli):
    cli("fit", write("train.csv", KNOWN), "-o", "m.cog")
    before = {name: Path(name).read_bytes() for name in ("m.cog", "train.csv")}
    for arguments, cause in [
        (["fit", "train.csv", "-o", "./train.csv"], "also an input"),
        (["decide", "m.cog", "train.csv", "-o", "train.csv"], "also an input"),
        (["fit", "train.csv", "--calibration", "train.csv", "-o", "m.cog"], "are training rows"),
        (["fit", "absent.csv", "-o", "m.cog"], "no such file"),
        (["fit", "train.csv", "-o", "absent/m.cog"], "does not exist"),
        (["fit", "train.csv", "-o", "m.cog", "--scorer", "best"], "No scorer is named"),
        (["fit", "train.csv", "-o", "m.cog", "--head", "train.csv"], "A head is"),
        (["inspect", "train.csv"], "not a cognizance model"),
    ]:
        result = cli(*arguments)
        assert (result.status, cause in result.err) == (2, True), result.err
    assert before == {path.name: path.read_bytes() for path in Path().iterdir()}


def test_demo_sets_softmax_beside_the_recognizer(cli):
    rates = json.loads(cli("demo", "--json").out)["rates"]
    assert rates["cognizance"]["missed"] < rates["softmax with a threshold"]["missed"] / 2
    assert f"{rates['cognizance']['missed']:.1%}" in cli("demo").out


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cognizance", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "decide" in result.stdout
    assert "numpy" not in result.stderr
