"""Raw texts and images as embeddings and logits. PyTorch is imported only to encode."""

from cognizance.encoders.encoder import DEFAULT_ENCODERS, Encoder
from cognizance.encoders.folders import image_folder
from cognizance.encoders.previews import Preview, previews

__all__ = [
    "DEFAULT_ENCODERS",
    "Encoder",
    "Preview",
    "image_folder",
    "previews",
]
