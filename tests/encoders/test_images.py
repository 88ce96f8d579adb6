import base64
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cognizance import CognizanceError, Recognizer, load
from cognizance.data.dataset import Dataset, RawInput
from cognizance.encoders import Encoder, image_folder, previews
from cognizance.encoders.pictures import picture

PIXELS = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def contents(image, form="PNG", **settings):
    image.save(file := io.BytesIO(), form, **settings)
    return file.getvalue()


def turned(orientation, pixels):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return contents(Image.fromarray(pixels), exif=exif)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (PIXELS, PIXELS),
        (turned(6, np.rot90(PIXELS)), PIXELS),
        (turned(2, PIXELS[:, ::-1]), PIXELS),
        (contents(Image.fromarray(GREY)), np.dstack([GREY] * 3)),
        (contents(Image.fromarray(GREY.astype(np.uint16) * 257)), np.dstack([GREY] * 3)),
        (
            np.dstack([PIXELS, (GREY > 99) * np.uint8(255)]),
            np.where(PIXELS[..., :1] > 99, PIXELS, 255),
        ),
        (contents(Image.new("P", (4, 4)), "GIF", transparency=0), np.full((4, 4, 3), 255)),
        (
            contents(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"),
            np.tile([0, 255, 255], (4, 4, 1)),
        ),
    ],
    ids=["array", "rotated", "mirrored", "grey", "16-bit", "alpha", "palette", "cmyk"],
)
def test_an_image_is_read_as_a_viewer_shows_it(stored, shown):
    assert np.array_equal(picture(stored), shown)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (b"", "not in one of the formats"),
        (contents(Image.fromarray(PIXELS), "EPS"), "not in one of the formats"),
        (contents(Image.fromarray(PIXELS))[:200], "truncated"),
        (contents(Image.new("1", (1, 5000))), "1 x 5000"),
        (PIXELS / 255, "must be uint8"),
        ("nowhere.png", "nowhere.png cannot be read: there is no such file"),
        (None, "missing"),
    ],
    ids=["empty", "postscript", "truncated", "sliver", "floats", "absent", "none"],
)
def test_an_unreadable_image_is_refused_with_its_cause(item, cause):
    with pytest.raises(CognizanceError, match=cause):
        picture(item)


def test_a_folder_gives_its_images_and_their_classes(tmp_path):
    names = ["007/b.JPG", "007/deep/a.png", "cat/x.webp", "loose.png"]
    for name in [*names, "cat/._x.webp", ".cache/y.png", "cat/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    assert image_folder(tmp_path) == ([tmp_path / n for n in names], ["007", "007", "cat", None])
    (tmp_path / "empty").mkdir()
    with pytest.raises(CognizanceError, match="holds no images"):
        image_folder(tmp_path / "empty")


def test_previews():
    def rows(kind, items):
        return Dataset({"embeddings": np.eye(3)}, raw=RawInput(items, Encoder({}, kind)))

    large = Image.fromarray(PIXELS).resize((400, 240))
    shown, broken = previews(rows("images", [b"", large, "gone.png"]), [1, 2])
    assert Image.open(io.BytesIO(base64.b64decode(shown.thumbnail.split(",")[1]))).size == (128, 77)
    assert (large.size, broken) == ((400, 240), ("gone.png", None))
    assert len(previews(rows("texts", ["long " * 999]), [0])[0].text) == 300
    assert previews(Dataset({"logits": np.eye(2)}), [0]) is None


def test_embeddings_are_the_real_encoders_own():
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    inputs = AutoImageProcessor.from_pretrained(name, backend="pil")(PIXELS, return_tensors="pt")
    own = AutoModel.from_pretrained(name)(**inputs).pooler_output.detach().numpy()
    assert Recognizer().encode(images=PIXELS)["images"].embeddings == pytest.approx(own, abs=1e-4)


@pytest.mark.parametrize("role", ["encoder", "classifier"])
def test_an_unreadable_file_does_not_lose_the_rest(tmp_path, tiny_vit, swatches, role):
    recognizer = Recognizer(**{role: tiny_vit})
    images, labels = swatches(160)
    recognizer.fit(images=images[:80], labels=labels[:80]).calibrate(images=images[80:140])
    recognizer.save(tmp_path / "m.cog")
    (folder := tmp_path / "new").mkdir()
    for at, image in enumerate([*images[140:], Image.new("RGB", (16, 16), "blue")]):
        image.save(folder / f"{at:02}.png")
    (folder / "broken.png").write_text("not an image")
    decisions = load(tmp_path / "m.cog").decide(images=folder, keep_invalid=True)
    assert decisions.known[:20].mean() > 0.8
    assert not decisions.known[20:].any()
    assert "broken.png is not in one of the formats" in decisions.problem[21]
    with pytest.raises(CognizanceError, match=r"In row 21, .*broken\.png"):
        recognizer.decide(images=folder)


def test_workers_give_a_folder_of_images_the_same_file(tiny_vit, swatches, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from cognizance.cli import app

    monkeypatch.chdir(tmp_path)
    images, labels = swatches(70)
    Recognizer(classifier=tiny_vit).calibrate(images=images).save("m.cog")
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{label}/{at}.png")
    (tmp_path / "photos/red/cut.png").write_bytes(b"\x89PNG")
    (tmp_path / "photos/notes.csv").write_text("a,b\n1,2\n")
    for options in ("-o here.csv", "-o workers.csv --workers 2"):
        result = CliRunner().invoke(app, f"decide m.cog photos {options}")
        assert result.exit_code == 3, result.output
    here, there = (pd.read_csv(f"{name}.csv") for name in ("here", "workers"))
    assert len(here) == 71
    here["problem"], there["problem"] = here["problem"].notna(), there["problem"].notna()
    exact = ["id", "known", "label", "best_guess", "problem"]
    assert here[exact].equals(there[exact])
    assert list(here) == list(there)
