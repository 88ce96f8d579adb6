"""Raw texts and images as embeddings and logits. A backend is imported only to encode."""

from cognizance.encoders.encoder import DEFAULT_ENCODERS, Encoder
from cognizance.encoders.endpoint import Endpoint
from cognizance.encoders.folders import image_folder
from cognizance.encoders.previews import Preview, previews

__all__ = [
    "DEFAULT_ENCODERS",
    "Encoder",
    "Endpoint",
    "Preview",
    "image_folder",
    "previews",
]
