"""The file format: safetensors, with one JSON document in its metadata. Loading runs no code."""

from cognizance.modelfile.container import FORMAT_VERSION, read, write
from cognizance.modelfile.document import stored

__all__ = ["FORMAT_VERSION", "read", "stored", "write"]
