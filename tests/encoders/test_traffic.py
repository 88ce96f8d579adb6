import numpy as np
import pytest
from PIL import Image

from cognizance import Recognizer, load
from cognizance.cli import run


def test_a_new_colour_is_discovered_shown_and_taught(tiny_vit, swatches, tmp_path, open_page):
    images, labels = swatches(300)
    recognizer = Recognizer(classifier=tiny_vit).fit(images=images[:100], labels=labels[:100])
    recognizer.calibrate(images=images[100:250]).save(tmp_path / "model")
    pixels = np.random.default_rng(1).integers(60, size=(40, 16, 16, 3)) + np.array([0, 0, 180])
    blue = list(map(Image.fromarray, pixels.astype(np.uint8)))
    (folder := tmp_path / "traffic").mkdir()
    for at, image in enumerate(images[250:] + blue[:20]):
        image.save(folder / f"{at}.png")

    with pytest.raises(SystemExit):
        run(["discover", str(tmp_path / "model"), str(folder), "--report", f"{tmp_path}/page.html"])
    page = open_page(tmp_path / "page.html")
    assert page.locator("h2").all_inner_texts() == ["Group 0: 20 rows"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [16] * 5

    recognizer.add_class("blue", images=blue[:20])
    assert np.mean(recognizer.decide(images=blue[20:]).label == "blue") > 0.9


def test_texts_without_a_known_word_stay_unknown(tiny_bert, queries):
    texts, labels = queries
    recognizer = Recognizer(classifier=tiny_bert(), false_rejection=0.2)
    recognizer.fit(texts=texts[:40], labels=labels[:40])
    recognizer.calibrate(texts=["🙂"] * 3 + texts[40:130])
    before = np.sum(recognizer.model.calibration.scores < -1e8)
    strange = [", " * n + "hey" for n in range(4, 16)]
    recognizer.add_class("commas", texts=strange).adapt(
        texts=["🙂", *texts[130:]], same_source=True
    )
    assert np.sum(recognizer.model.calibration.scores < -1e8) == before > 0
    decisions = recognizer.decide(texts=["🙂"], penalties=(0, 0, 1))
    assert (decisions.known[0], decisions.known_probability[0]) == (False, 0)
    assert recognizer.posterior(texts=["🙂"]).tolist() == [[0, 0, 0, 1]]


def update(tmp_path, lines):
    (tmp_path / "reviewed.csv").write_text("\n".join(lines), encoding="utf-8")
    paths = [str(tmp_path / name) for name in ("model", "reviewed.csv")]
    with pytest.raises(SystemExit) as stop:
        run(["update", *paths, "-o", str(tmp_path / "new")])
    assert not stop.value.code
    return load(tmp_path / "new")


def test_reviewed_texts_are_read_as_they_were_typed(tiny_bert, queries, tmp_path, capsys):
    texts, labels = queries
    recognizer = Recognizer(classifier=tiny_bert()).fit(texts=texts[:40])
    recognizer.columns = {"text": "review"}  # a name that the reviewed table needs for itself
    recognizer.calibrate(texts=texts[40:100]).save(tmp_path / "model")
    lines = [f'"{text}",{label},known' for text, label in zip(texts, labels, strict=True)][100:]
    more = ["'=hey hey,,unknown", "🙂,,unknown", " ,,unknown", "at six,,"]
    updated = update(tmp_path, ["text,label,review", *lines, *more])
    assert "row 95: " in (said := capsys.readouterr().err)
    assert "92 known, 2 unknown, 1 not reviewed, 1 invalid" in said
    recognizer.update(texts=[*texts[100:], "=hey hey", "🙂"], labels=[*labels[100:], None, None])
    assert updated.cutoff == pytest.approx(recognizer.cutoff, abs=1e-4)


def test_reviewed_images_are_found_beside_their_table(tiny_vit, swatches, tmp_path):
    images, labels = swatches(220)
    recognizer = Recognizer(classifier=tiny_vit).fit(images=images[:50])
    recognizer.calibrate(images=images[50:120]).save(tmp_path / "model")
    for at in range(120, 220):
        images[at].save(tmp_path / f"{at}.png")
    lines = [f"{at}.png,{labels[at]}," for at in range(120, 220)]
    assert update(tmp_path, ["image,label,review", *lines, "gone.png,,"]).reviews.rows == 100
