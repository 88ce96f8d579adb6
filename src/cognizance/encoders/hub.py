"""Fetching and opening Hugging Face models, without running their code or unpickling anything."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cognizance.data import Dataset
from cognizance.encoders.extras import needing
from cognizance.encoders.network import Network, Unsupported, cause_of
from cognizance.encoders.raw import Kind
from cognizance.encoders.tuning import Tuning
from cognizance.encoders.turns import FairLock
from cognizance.errors import CognizanceError

_NETWORKS = {
    ("texts", "encoder"): ("text", "torch_text", "TextEncoder"),
    ("texts", "classifier"): ("text", "torch_text", "TextClassifier"),
    ("images", "encoder"): ("images", "vision", "ImageEncoder"),
    ("images", "classifier"): ("images", "vision", "ImageClassifier"),
}
BACKENDS = ("onnx-int8", "onnx", "torch")
_ONNX_EXTRA = ("onnx", "onnxruntime")
_DATA_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.codes", "*.jinja", "*.spm"]
_BUILT_IN = (None, True, False, "eager", "sdpa")
_OPENING = FairLock()
_TUNING = FairLock()
"""Training draws from the process's random state, so two at once would disturb each other."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_OPENING.reset)
    os.register_at_fork(after_in_child=_TUNING.reset)


def open_network(
    kind: Kind,
    role: str,
    name: str,
    revision: str | None,
    backend: str | None,
    tuning: Tuning | None = None,
) -> Network:
    """Without a `backend`, ONNX Runtime is taken where it is installed and can run the model."""
    with _OPENING:
        try:
            if (kind, role) != ("texts", "encoder") or backend == "torch":
                return _on_torch(kind, role, name, revision, tuning)
            has_torch = find_spec("sentence_transformers") is not None
            if backend is None and has_torch and not all(map(find_spec, _ONNX_EXTRA)):
                return _on_torch(kind, role, name, revision, tuning)
            try:
                return _on_onnx(name, revision, backend, tuning)
            except Unsupported as error:
                if backend is None and has_torch:
                    return _on_torch(kind, role, name, revision, tuning)
                way_out = "Choose the torch backend" if has_torch else "Install the text extra"
                raise ValueError(f"{error}. {way_out} to run it on PyTorch") from error
        except CognizanceError:
            raise
        except Exception as error:  # the hub, the tokenizer and each architecture have their own
            raise CognizanceError(
                f"Cannot use {name!r} as the {role} of {kind}: {cause_of(error)}."
            ) from error


def trainer() -> Callable[[str, str | None, Dataset, str], Tuning]:
    """The function that tunes, or a refusal if its extra is not installed."""
    with needing("tune"):
        from cognizance.encoders.training import train
    return train


def tune_network(
    name: str, revision: str | None, prompt: str | None, rows: Dataset, title: str
) -> Tuning:
    """Train a text encoder on known rows, under a progress bar with this title."""
    train = trainer()
    with _TUNING, _quietly():
        try:
            folder = _fetched(name, revision, _DATA_FILES)[0]
            if not _has_safetensors(folder):
                raise ValueError(
                    "training needs its weights as safetensors, and cannot use an ONNX file. Name "
                    "the model that it was exported from"
                )
            _refuse_code(folder)
            return train(str(folder), prompt, rows, title)
        except ValueError as error:
            raise CognizanceError(f"Cannot tune {name!r}: {cause_of(error)}.") from error


def _on_torch(
    kind: Kind, role: str, name: str, revision: str | None, tuning: Tuning | None
) -> Network:
    extra, module, class_name = _NETWORKS[kind, role]
    with needing(extra):
        network_type = getattr(import_module(f"cognizance.encoders.{module}"), class_name)
        with _quietly():
            folder, revision = _fetched(name, revision, _DATA_FILES)
            _refuse_code(folder)
            return _opened(network_type, folder, revision, _stamp(folder), *filter(None, [tuning]))


def _on_onnx(
    name: str, revision: str | None, backend: str | None, tuning: Tuning | None
) -> Network:
    with needing("onnx"):
        from cognizance.encoders.onnx.layout import SETTINGS_FILES, Layout
        from cognizance.encoders.onnx.text import OnnxEncoder

        folder, revision = _fetched(name, revision, SETTINGS_FILES)
        _modules_of(folder)
        layout = Layout(folder)
        for patterns in layout.wanted_files():
            _fetched(name, revision, [*SETTINGS_FILES, *patterns])
            if layout.network_file():
                break
        # On other architectures, nobody has measured what 8 bits cost.
        backend = backend or ("onnx-int8" if layout.is_bert else "onnx")
        return _opened(OnnxEncoder, folder, revision, _stamp(folder), backend, tuning)


def _fetched(name: str, revision: str | None, patterns: list[str]) -> tuple[Path, str | None]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if Path(name).is_absolute() and Path(name).is_dir():
        return Path(name), None
    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except HFValidationError as error:
        raise ValueError("there is no such folder, and it is no Hugging Face name") from error
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise ValueError(
            f"it is no folder here, and Hugging Face did not supply it ({type(error).__name__}). "
            f"Check the connection and the name, which has the form owner/model"
        ) from error
    return folder, folder.name


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in [*folder.glob("*"), *folder.glob("*/*")] if file.is_file())


def _stamp(folder: Path) -> Any:
    return tuple((str(file), file.stat().st_mtime_ns) for file in _files(folder))


@lru_cache(maxsize=4)
def _opened(kind: Any, folder: Path, revision: str | None, stamp: Any, *settings: Any) -> Network:
    """`stamp` keeps a folder that was saved again from being served out of the cache."""
    network: Network = kind(str(folder), *settings)
    network.revision = revision
    network.try_out()
    return network


def _modules_of(folder: Path) -> list[Any]:
    """The Sentence Transformers modules that a folder lists, if all are that library's own."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.is_file() else []
    for module in modules:
        path = Path(module["path"])
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"its module {module['type']} is code of its own, which is never run")
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"its module at {path} lies outside its folder")
    return list(modules)


def _refuse_code(folder: Path) -> None:
    for place in [folder, *(folder / module["path"] for module in _modules_of(folder))]:
        for pickled in place.rglob("pytorch_model.bin") if place != folder else ():
            if not pickled.with_name("model.safetensors").is_file():
                raise ValueError(f"{pickled} is a pickle; save the model as safetensors")
        # Sentence Transformers passes settings on from files of its own.
        for config in (
            place.glob("*config*.json") if place == folder else place.rglob("*config*.json")
        ):
            json.loads(config.read_bytes(), object_hook=_refuse_kernels)
    if not _has_safetensors(folder):
        raise ValueError("it has no safetensors weights, and pickled ones are never loaded")


def _has_safetensors(folder: Path) -> bool:
    return any(file.suffix == ".safetensors" for file in _files(folder))


def _refuse_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    # Transformers fetches kernels from the hub for these, with or without trust_remote_code.
    for key, value in settings.items():
        named = "_implementation" in key and value not in _BUILT_IN
        if named or (key == "quantization_config" and value):
            raise ValueError(f"its setting {key} can fetch code from a hub, which is never run")
    return settings  # what a hook returns is the value that the enclosing object holds


@contextmanager
def _quietly() -> Iterator[None]:
    """Without progress bars, and without the table of weights that a backbone leaves unused."""
    from transformers.utils import logging as reporting

    level, bars = reporting.get_verbosity(), reporting.is_progress_bar_enabled()
    reporting.set_verbosity(logging.ERROR)
    reporting.disable_progress_bar()
    try:
        yield
    finally:
        reporting.set_verbosity(level)
        if bars:
            reporting.enable_progress_bar()
