import base64
import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from cognizance import Recognizer
from cognizance.serve.arrow_bodies import write_arrow
from cognizance.serve.settings import ARROW, JSON


def png(pixels):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_images_over_http(start, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessorPil(size=16).save_pretrained(tmp_path / "vit")
    noise = np.random.default_rng(0).integers(60, size=(130, 16, 16, 3))
    images = [png(180 * np.eye(3)[at % 2] + each) for at, each in enumerate(noise)]
    recognizer = Recognizer(encoder=tmp_path / "vit", layers="all")
    recognizer.fit(images=images[:60], labels=[0, 1] * 30).calibrate(images=images[60:120])
    server = start(recognizer, "--max-body", 1, "--max-rows", 20)

    def as_json(files, query=""):
        body = {"images": [base64.b64encode(file).decode() for file in files]}
        return server.http.post(f"/decide{query}", json=body)

    def as_arrow(**columns):
        headers = {"Content-Type": ARROW, "Accept": JSON}
        return server.http.post("/decide", content=write_arrow(pa.table(columns)), headers=headers)

    asked = [*images[120:], png(np.full((30, 20, 3), [0, 0, 255]))]
    expected = recognizer.decide(images=asked)
    assert expected.label[-1] is None
    for answer in (as_json(asked), as_arrow(image=asked, id=range(11))):
        decisions = answer.json()["decisions"]
        assert [each["label"] for each in decisions] == expected.label.tolist()
        assert [each["p_value"] for each in decisions] == pytest.approx(expected.p_value, abs=0.02)
    assert decisions[-1]["id"] == 10

    # A path is never opened, whatever form it comes in.
    (path := tmp_path / "red.png").write_bytes(images[0])
    assert as_json([images[0], bytes(path)]).status_code == 409
    assert as_arrow(image=[bytes(path)]).status_code == 409
    assert as_arrow(image=[str(path)]).status_code == 422
    assert server.http.post("/decide", json={"images": [f"{path}!"]}).status_code == 422
    kept = as_json([b"", images[0][:80], images[0]], "?keep_invalid=true").json()["decisions"]
    assert [each["problem"] is None for each in kept] == [False, False, True]

    large = png(np.zeros((600, 600)))  # 400 bytes, and just over 1 MiB as RGB
    for answer in (as_json([images[0], large]), as_arrow(image=[images[0], large])):
        assert (answer.status_code, "image in row 1" in answer.text) == (413, True)
    assert as_json(images[:21]).status_code == 413
    assert "Images" in server.http.get("/openapi.json").json()["components"]["schemas"]
