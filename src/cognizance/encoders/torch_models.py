"""Loading Transformers models into PyTorch, and running them alike on every device."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from cognizance.arrays import Matrix, Vector
from cognizance.encoders.last_layer import LastLayer, score_kind_of
from cognizance.encoders.network import Network

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
WEIGHTS: dict[str, Any] = {"use_safetensors": True, "dtype": torch.float32}
"""In 16 bits, a row's neighbours in the batch would move its score by far more than rounding."""

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and PyTorch would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Inference in true float32. The caller holds the turn, since the settings are global.

    By default cuDNN convolves in TF32, which moves outputs as far as a little training does.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    with ExitStack() as stack:
        # From the top down, so that a setting which only inherits its value goes on inheriting.
        for setting in (backends, cudnn, *operators):
            if setting.fp32_precision != "ieee":
                stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = "ieee"
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            yield


class Classifier(Network):
    """A Transformers classifier. Its embeddings are what enters its last layer."""

    def load(self, auto_class: Any, folder: str) -> None:
        self.model, missing = pretrained(auto_class, folder)
        if missing:
            raise ValueError(
                f"it lacks trained weights for {missing[0]}. If it is no classifier, pass it as "
                "the encoder"
            )
        self.score_kind = score_kind_of(self.model)
        names = tuple(str(name) for _, name in sorted(self.model.config.id2label.items()))
        unnamed = names == tuple(f"LABEL_{at}" for at in range(len(names)))
        if len(names) > 1 and not unnamed:
            # ImageNet, for one, has two classes called "crane".
            self.classes = tuple(
                name if names.index(name) == at else f"{name} ({at})"
                for at, name in enumerate(names)
            )
        self._last_layer = LastLayer(self.model)

    def classify(self, inputs: Any) -> tuple[Matrix, Matrix]:
        """Embeddings and logits, for the output of a tokenizer or an image processor."""
        with full_precision(self.model.device):
            return self._last_layer.run(**inputs.to(self.model.device))

    @property
    def head(self) -> tuple[Matrix, Vector] | None:
        return self._last_layer.head


def pretrained(auto_class: Any, folder: str) -> tuple[Any, list[str]]:
    """The model on the best device, and the weights that the folder lacks, which are random."""
    model, missing = loaded(auto_class, folder, **WEIGHTS)
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return model.to(device).eval(), missing


def loaded(model_class: Any, folder: str, **settings: Any) -> tuple[Any, list[str]]:
    """The model where Transformers puts it, and the weights that the folder lacks."""
    model, report = model_class.from_pretrained(
        folder, output_loading_info=True, **SAFELY, **settings
    )
    return model, sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)


def require_trained(network: Network, model: Any, missing: list[str]) -> None:
    """Refuse `network` if its output depends on any of the `missing` weights of its `model`.

    Many a checkpoint lacks a part that is never run, such as a pooler. So the missing weights are
    set to NaN, which reaches the output from any weight that is used.
    """
    weights = model.state_dict()
    for key in missing:
        if weights[key].is_floating_point():
            weights[key].fill_(torch.nan)
    if missing and not torch.as_tensor(network.probe(slice(1))).isfinite().all():
        raise ValueError(
            f"it lacks trained weights for {missing[0]} ({len(missing)} of its {len(weights)} "
            "tensors are missing). Save or download the model again"
        )
