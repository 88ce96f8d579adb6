import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cognizance import load
from cognizance.review.hints import Training
from cognizance.tables import ColumnOptions
from cognizance.workflows.reviewed import rows_labelled


@pytest.fixture
def visit(browser):
    """Open a server's page; the test fails on a script error, a blocked resource or a dialog."""
    context, faults = browser.new_context(viewport={"width": 1100, "height": 700}), []

    def open_(server):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.goto(server.address)
        page.wait_for_selector("#shown *")
        return page

    yield open_
    context.close()
    assert faults == []


def press(page, *keys):
    """Press keys, or type a list's text, without waiting between them."""
    for key in keys:
        page.keyboard.type(*key) if isinstance(key, list) else page.keyboard.press(key)
    page.evaluate("queue")


def marks(rows):
    return [(row["review"], row["label"]) for row in rows]


def test_each_key_labels_one_row_on_disk(cli, serve, visit, rows_of):
    cli("review m.cog traffic.csv -o r.csv --no-page --rows 12")
    texts, page = [row["text"] for row in rows_of()], visit(serve())
    assert page.inner_text("#shown .content") == texts[0]
    press(page, *["Enter"] * 4)
    kinds = [text.split()[0] for text in texts[:4]]
    expected = [
        ("unknown", "") if kind in ("refund", "spam") else ("known", kind) for kind in kinds
    ]
    assert marks(rows_of())[:5] == [*expected, ("", "")]
    assert {review for review, _ in expected} == {"known", "unknown"}

    second = page.inner_text("#choices button:nth-child(2) .content")
    press(page, "2", "u", "s", "/", ["LOA"], "Enter", "n", ["=new one"], "Enter", "4")
    assert marks(rows_of())[4:11] == [
        *[("known", second), ("unknown", ""), ("skipped", ""), ("known", "loan")],
        *[("known", "'=new one")] * 2,
        ("", ""),
    ]
    assert page.inner_text("#count").startswith("10 of 12")

    press(page, "z", "z", "ArrowLeft", "u")
    assert marks(rows_of())[7:10] == [("unknown", ""), ("", ""), ("", "")]
    press(page, "z")
    assert marks(rows_of())[7] == ("known", "loan")

    page = visit(serve())
    assert page.inner_text("#shown .content") == texts[8]
    page.click("#choices .unknown")
    press(page, "u", "u", "u", "u")
    assert page.inner_text("#shown .content") == "Every row is reviewed."
    assert marks(rows_of())[8:] == [("unknown", "")] * 4


def test_a_held_key_labels_one_row(cli, serve, visit):
    cli("review m.cog traffic.csv -o r.csv --no-page")
    page = visit(serve())
    for _ in range(5):
        page.keyboard.down("u")
    press(page)
    assert page.inner_text("#count").startswith("1 of 200")


def test_a_label_that_was_not_saved_is_reported(cli, serve, visit, rows_of):
    cli("review m.cog traffic.csv -o r.csv --no-page")
    page = visit(serve())
    pd.read_csv("r.csv")[::-1].to_csv("r.csv", index=False)
    press(page, "u")
    assert "was not saved" in page.inner_text("#message")
    assert page.inner_text("#shown .content") == rows_of()[0]["text"]
    press(page, "u")
    assert (page.is_hidden("#message"), rows_of()[0]["review"]) == (True, "unknown")


def test_groups_are_named_one_at_a_time_and_taught(cli, traffic, serve, visit, rows_of):
    assert "cognizance review m.cog g.csv" in cli("discover m.cog traffic.csv -o g.csv")[2]
    first = [row for row in rows_of("g.csv") if row["group"] == "0"]
    assert {(row["sample"], row["evidence"]) for row in first} == {("chosen", "strong")}
    assert [row["text"] for row in first] == [traffic.text[int(row["row"]) - 1] for row in first]
    assert "No row of g.csv is labelled" in cli("add-class m.cog new g.csv -o taught.cog")[2]
    kind, page = first[0]["text"].split()[0], visit(serve("g.csv"))
    assert f"Group 0 · {len(first)} rows · strong evidence" in page.text_content("#place")
    press(page, "ArrowDown", "Space", "Enter", [kind], "Enter")
    assert marks(rows_of("g.csv"))[: len(first) + 1] == [
        ("", ""),
        *[("known", kind)] * (len(first) - 1),
        ("", ""),
    ]
    assert "Group 0 · 1 row " in page.text_content("#place")
    press(page, "s")
    assert "Group 1" in page.text_content("#place")
    assert "set no cut-off" in page.inner_text("#promise")

    rows = traffic[traffic.label == kind].filter(like="embedding")
    for line in (f"add-class m.cog {kind} g.csv", "update m.cog g.csv"):
        assert cli(f"{line} -o taught.cog")[0] == 0
        assert np.mean(load("taught.cog").decide(embeddings=rows).label == kind) > 0.9
        assert load("taught.cog").reviews is None


def test_a_sample_labelled_on_the_page_updates_the_model(cli, serve, visit, rows_of):
    cli("review m.cog traffic.csv -o r.csv --no-page")
    page, kinds = visit(serve()), [row["text"].split()[0] for row in rows_of()[:25]]
    for kind in kinds:
        press(page, *(["u"] if kind in ("refund", "spam") else ["/", [kind[:4]], "Enter"]))
    assert "175 not reviewed" in cli("update m.cog r.csv -o u.cog")[2]
    assert load("u.cog").unknown_share == np.isin(kinds, ["refund", "spam"]).mean()
    promise = cli("inspect u.cog")[1]
    limit = re.search(r"at most \S+%", page.inner_text("#promise"))[0]
    assert limit in promise
    assert cli("review u.cog traffic.csv -o next.csv --seed 1 --train train.csv --no-page")[0] == 0
    assert visit(serve("next.csv", "u.cog")).locator("#choices meter").count() == 3


def test_texts_stay_text_and_their_nearest_examples_are_shown(cli, serve, visit):
    when = ["today", "tomorrow", "at noon", "tonight", "on monday", "on friday", "at six", "now"]
    phrases = {"will it rain": "weather", "is it hot": "weather", "set an alarm": "alarm"}
    rows = [(f"<i>{phrase} {time}", label) for phrase, label in phrases.items() for time in when]
    pd.DataFrame(rows, columns=["review", "intent"]).to_csv("texts.csv", index=False)
    cli("fit texts.csv --text-column review --label-column intent -o t.cog --false-rejection 30%")
    text = '=HYPERLINK("x") <img src=x onerror=alert(1)> set an alarm; ça va,\n"😀"'
    pd.DataFrame({"review": [text, " "], "intent": "alarm"}).to_csv("new.csv", index=False)
    assert "1 used, 1 invalid" in cli("review t.cog new.csv -o r.csv --no-page")[2]
    training = Training(load("t.cog"), Path("texts.csv"), ColumnOptions())
    page = visit(serve(model="t.cog", training=training))
    assert page.text_content("#shown .content") == text
    nearest = page.locator("#nearest .content").all_inner_texts()
    assert [example[:15] for example in nearest] == ["<i>set an alarm"] * 3
    press(page, "1")
    assert page.locator("main img, main i").count() == 0
    assert pd.read_csv("r.csv").loc[0, ["text", "label"]].tolist() == [f"'{text}", "alarm"]
    table, _ = rows_labelled(load("t.cog"), Path("r.csv"), ColumnOptions(), "alarm")
    assert table.data["texts"].raw.items == [text]


def test_pictures_are_shown_after_the_folder_has_moved(cli, serve, visit, rows_of, tmp_path):
    import transformers
    from PIL import Image

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(config).save_pretrained("vit")
    transformers.ViTImageProcessorPil(size=16).save_pretrained("vit")
    noise = np.random.default_rng(0).integers(60, size=(80, 20, 20, 3))
    for at, pixels in enumerate(noise + 180 * np.eye(3)[np.arange(80) % 2, None, None]):
        (folder := Path("work/photos" if at < 40 else "examples", str(at % 2))).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{at}.png")
    cli(f"fit examples --encoder {tmp_path}/vit -o i.cog --false-rejection 30%")
    assert cli("review i.cog work/photos -o work/r.csv --no-page")[0] == 0
    Path("work").rename("moved")
    rows = rows_of("moved/r.csv")
    assert {row["label"] for row in rows} == {""}
    Path("moved", rows[1]["image"]).unlink()
    page = visit(serve("moved/r.csv", "i.cog"))
    assert page.evaluate("document.querySelector('#shown img').naturalWidth") == 20
    press(page, "0")
    assert "no such file" in page.inner_text("#shown")
    press(page, "Enter", "1")
    assert marks(rows_of("moved/r.csv"))[:3] == [("known", "0"), ("skipped", ""), ("known", "1")]
    assert "1 used, 39 not chosen" in cli("add-class i.cog 1 moved/r.csv -o more.cog")[2]
    assert "2 known, 0 unknown, 37 not reviewed" in cli("update i.cog moved/r.csv -o u.cog")[2]


def test_numbers_are_shown_by_name(cli, traffic, serve, visit, rows_of):
    traffic.drop(columns="text").to_parquet("numbers.parquet")
    cli("review m.cog numbers.parquet -o r.csv --no-page")
    page, row = visit(serve()), traffic.iloc[int(rows_of()[0]["row"]) - 1].filter(like="embedding")
    assert page.locator("#shown dt").all_inner_texts() == row.index.tolist()
    shown = list(map(float, page.locator("#shown dd").all_inner_texts()))
    assert shown == pytest.approx(row.tolist(), rel=1e-4)


def test_a_raw_table_is_shown_explained_and_learnt_from(
    cli, serve, visit, rows_of, table_model, connections
):
    columns, labels = connections(300, 1, 4)
    traffic = pd.DataFrame(columns)
    traffic.loc[labels == "attack", "service"] = "=<b>gopher"
    traffic.to_csv("traffic.csv", index=False)
    table_model.save("m.cog")
    assert cli("review m.cog traffic.csv -o r.csv --no-page")[0] == 0
    assert {"'007", "'=<b>gopher"} < {row["service"] for row in rows_of()}

    sheet = pd.read_csv("r.csv", dtype=str, keep_default_na=False)
    chosen = sheet.row.astype(int) - 1
    sheet["label"], last = labels[chosen], np.flatnonzero(labels[chosen] == "attack")[-1]
    sheet.loc[last, "label"] = ""
    sheet.to_csv("r.csv", index=False)
    page = visit(serve())
    assert re.match(r"`bytes` is [\d,]+; the nearest known rows have", page.inner_text("#reason"))
    assert "=<b>gopher" in page.inner_text("#shown")

    assert cli("update m.cog r.csv -o new.cog")[0] == 0
    assert cli("rename-class new.cog web site -o renamed.cog")[0] == 0
    assert cli("remove-class renamed.cog attack -o last.cog")[0] == 0
    expected = np.where(labels == "web", "site", np.where(labels == "attack", None, labels))
    assert np.mean(load("last.cog").decide(table=traffic).label == expected) > 0.85
