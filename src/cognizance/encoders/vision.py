"""Images through a Transformers backbone or classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification

from cognizance.arrays import Mask, Matrix
from cognizance.data.dataset import Problems
from cognizance.encoders.network import SAFELY, Network, pretrained
from cognizance.encoders.pictures import picture
from cognizance.errors import CognizanceError

_IMAGES_IN_BATCH = 8
_IMAGES_ON_ACCELERATOR = 64
_RECORDED = ("size", "crop_size", "crop_pct", "image_mean", "image_std")


def _pattern(height: int, width: int) -> Image.Image:
    y, x = np.mgrid[:height, :width]
    channels = [x * 255 // width, (x // 16 + y // 16) % 2 * 255, (x * x + y * y) // 40 % 256]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


class _ImageNetwork(Network):
    model: Any

    def __init__(self, folder: str) -> None:
        super().__init__()
        # The torchvision backend resizes differently, and would be chosen wherever it is installed.
        self.processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **SAFELY)
        settings = self.processor.to_dict()
        self.preprocessing = {
            key: list(value) if isinstance(value, tuple) else value
            for key in _RECORDED
            if (value := settings.get(key)) is not None
        }
        self.probes = [self._pixels(_pattern(*size)) for size in [(200, 300), (96, 64)]]

    def _pixels(self, image: Image.Image) -> Any:
        return self.processor(images=image, return_tensors="pt")["pixel_values"]

    def batches(
        self, items: Sequence[Any], problems: Problems, wordless: Mask
    ) -> Iterator[tuple[list[list[int]], list[Any]]]:
        size = _IMAGES_IN_BATCH if self.model.device.type == "cpu" else _IMAGES_ON_ACCELERATOR
        for start in range(0, len(items), size):
            pixels = {}
            for row in range(start, min(start + size, len(items))):
                try:
                    pixels[row] = self._pixels(picture(items[row]))
                except CognizanceError as error:
                    problems[row] = str(error)
            if pixels:
                yield [[row] for row in pixels], list(pixels.values())


class ImageEncoder(_ImageNetwork):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        model, missing = pretrained(AutoModel, folder)
        if untrained := [key for key in missing if "pooler" not in key and "mask" not in key]:
            raise ValueError(f"it lacks trained weights for {untrained[0]}")
        # A ViT that was saved as a classifier has no pooler, and would get a random one.
        self._pools = not any("pooler" in key for key in missing)
        self.model = model
        self._tower = getattr(model, "vision_model", model)

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        output = self._tower(pixel_values=torch.cat(inputs).to(self.model.device))
        pooled = getattr(output, "pooler_output", None) if self._pools else None
        if pooled is None:
            states = output.last_hidden_state
            pooled = states[:, 0] if states.ndim == 3 else states.mean((2, 3))
        return [pooled.flatten(1).cpu().numpy()]


class ImageClassifier(_ImageNetwork):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.model = self.load_classifier(AutoModelForImageClassification, folder)

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        assert self.last_layer is not None
        return self.last_layer.run(pixel_values=torch.cat(inputs).to(self.model.device))
