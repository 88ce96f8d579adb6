"""Images through a Transformers backbone or classifier."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from PIL import Image
from transformers import (
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
    BatchFeature,
)

from cognizance.arrays import Matrix
from cognizance.encoders.inner_layers import InnerLayers
from cognizance.encoders.network import Batches, Network, RowFlags
from cognizance.encoders.pictures import picture_batches, probe_pictures
from cognizance.encoders.torch_models import (
    SAFELY,
    Classifier,
    full_precision,
    pretrained,
    require_trained,
)
from cognizance.errors import CognizanceError

_IMAGES_IN_BATCH = 8
_IMAGES_ON_ACCELERATOR = 64
_RECORDED = ("size", "crop_size", "crop_pct", "image_mean", "image_std")


def _class_token(output: Any) -> Any:
    return output.last_hidden_state[:, 0]


def _mean_of_patches(output: Any) -> Any:
    """The mean of the tokens after the class token."""
    return output.last_hidden_state[:, 1:].mean(1)


def _mean(output: Any) -> Any:
    """The mean of all tokens, or of all places of a feature map."""
    states = output.last_hidden_state
    return states.mean(1) if states.ndim == 3 else states.mean((2, 3))


def _cvt(output: Any) -> Any:
    return _mean(output) if output.cls_token_value is None else output.cls_token_value


_POOLINGS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["deit", "pvt", "vit", "vit_mae", "vit_msn"], _class_token),
    **dict.fromkeys(["beit", "data2vec-vision"], _mean_of_patches),
    **dict.fromkeys(["ijepa", "poolformer", "pvt_v2", "segformer", "swiftformer"], _mean),
    "cvt": _cvt,
}
"""For a backbone with no trained pooler: what the architecture's classifier in Transformers reads.

The one for ViT-MAE is ViT's, into which its documentation says to load the weights.
"""


class _ImageNetwork(Network):
    model: Any
    _tower: Any
    """The part of `model` that reads images."""
    _inner: InnerLayers | None = None

    def __init__(self, folder: str) -> None:
        # The torchvision backend resizes differently, and would be chosen wherever it is installed.
        self.processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **SAFELY)
        settings = self.processor.to_dict()
        self.preprocessing = {
            key: list(value) if isinstance(value, tuple) else value
            for key in _RECORDED
            if (value := settings.get(key)) is not None
        }
        self.probes = list(map(self._processed, probe_pictures()))

    def _processed(self, image: Image.Image) -> Any:
        return self.processor(images=image, return_tensors="pt")

    def batches(self, items: Sequence[Any], flags: RowFlags) -> Batches:
        size = _IMAGES_IN_BATCH if self.model.device.type == "cpu" else _IMAGES_ON_ACCELERATOR
        return picture_batches(items, flags.problems, size, self._processed)

    def with_layers(self, choice: Sequence[str | int]) -> Self:
        twin = copy.copy(self)
        twin._inner = InnerLayers(self._tower, choice)
        try:
            twin.try_out()
        except ValueError as error:
            raise CognizanceError(f"Cannot use the layers {list(choice)}: {error}") from error
        twin.layers = twin._inner.widths
        return twin

    def forward(self, inputs: list[Any]) -> Sequence[Matrix]:
        batch = _joined(inputs)
        if self._inner is None:
            return self._outputs(batch)
        return self._inner.run(lambda: self._outputs(batch), batch)

    @abstractmethod
    def _outputs(self, batch: BatchFeature) -> Sequence[Matrix]:
        """What `forward` gives without inner layers."""


def _joined(inputs: list[Any]) -> BatchFeature:
    """One batch of all that the processor gave. SigLIP 2, for one, needs more than the pixels."""
    return BatchFeature({key: torch.cat([each[key] for each in inputs]) for key in inputs[0]})


class ImageEncoder(_ImageNetwork):
    """A Transformers vision backbone, or the vision half of a model such as CLIP."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.model, missing = pretrained(AutoModel, folder)
        self._tower = getattr(self.model, "vision_model", self.model)
        self._architecture = self._tower.config.model_type
        # A ViT that was saved as a classifier has no pooler, and would get a random one.
        self._pools = not any("pooler" in key for key in missing)
        if self._architecture == "vit_mae":
            self._tower.config.mask_ratio = 0.0
        require_trained(self, self.model, missing)

    def _outputs(self, batch: BatchFeature) -> Sequence[Matrix]:
        if self._architecture == "vit_mae":  # it would shuffle the patches by random noise
            patches = self._tower.embeddings.patch_embeddings.num_patches
            batch["noise"] = torch.arange(float(patches)).expand(len(batch.pixel_values), -1)
        with full_precision(self.model.device):
            output = self._tower(**batch.to(self.model.device))
            return [self._pooled(output).flatten(1).cpu().numpy()]

    def _pooled(self, output: Any) -> Any:
        # I-JEPA's optional pooler reads the first token, which is only the top-left patch.
        trusted = self._pools and self._architecture != "ijepa"
        own = getattr(output, "pooler_output", None) if trusted else None
        if own is not None and own.shape[2:].numel() == 1:
            return own
        if self._architecture not in _POOLINGS:
            raise ValueError(
                f"it is not known how a {self._architecture!r} model pools an image into one "
                "embedding. Choose another backbone, or pool its output and pass embeddings"
            )
        return _POOLINGS[self._architecture](output)


class ImageClassifier(_ImageNetwork, Classifier):
    """A Transformers model for image classification."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.load(AutoModelForImageClassification, folder)
        self._tower = self.model

    def _outputs(self, batch: BatchFeature) -> Sequence[Matrix]:
        return self.classify(batch)
