"""A PyTorch classifier's last linear layer, found by watching the model run."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cognizance.arrays import Matrix, Vector
from cognizance.data.labels import listing
from cognizance.data.score_kinds import ScoreKind
from cognizance.errors import CognizanceError


class _Call(NamedTuple):
    name: str
    features: Tensor


class LastLayer:
    """Runs `model`, and keeps what enters the layer that computes its logits.

    A layer that is given by `name` need not compute them; if it does not, there is no `head`.
    """

    def __init__(self, model: nn.Module, name: str | None = None) -> None:
        self._model, self._named = model, name is not None
        modules = dict(model.named_modules())
        self._linear = {key: module for key, module in modules.items() if _is_linear(module)}
        if name is not None and name not in modules:
            raise CognizanceError(f"The model has no layer {name!r}. {self._choices()}")
        self._watched = self._linear if name is None else {name: modules[name]}
        self.name = name
        self._reproduces: bool | None = None

    @property
    def head(self) -> tuple[Matrix, Vector] | None:
        if not self._reproduces or self.name is None:
            return None
        weight, bias = _parameters(self._watched[self.name])
        return _array(weight), _array(bias).astype(np.float64)

    def run(self, *args: Any, **kwargs: Any) -> tuple[Matrix, Matrix]:
        """Embeddings and logits of one batch."""
        calls: list[_Call] = []
        thread = threading.get_ident()

        def watch(name: str, module: nn.Module) -> Any:
            def keep(_: nn.Module, inputs: Any, keywords: Any) -> None:
                features = next(iter([*inputs, *keywords.values()]), None)
                if threading.get_ident() == thread and isinstance(features, Tensor):
                    # Copied, since a layer may work in place; capped, to hold little memory.
                    calls[:] = [*calls[-7:], _Call(name, features.detach().clone())]

            return module.register_forward_pre_hook(keep, with_kwargs=True)

        hooks = [watch(name, module) for name, module in self._watched.items()]
        try:
            logits = _logits_in(self._model(*args, **kwargs))
        finally:
            for hook in hooks:
                hook.remove()

        for call in reversed(calls):
            if (found := _reproducing(self._watched[call.name], call.features, logits)) is not None:
                self.name, self._watched = call.name, {call.name: self._watched[call.name]}
                self._reproduces = self._reproduces is not False
                return _array(found), _array(logits)
        if self._named and calls and len(calls[-1].features) == len(logits):
            self._reproduces, features = False, calls[-1].features
            if features.ndim > 2:  # tokens come before channels, and pixels after
                features = features.mean(1) if features.ndim == 3 else features.flatten(2).mean(2)
            return _array(features.reshape(len(logits), -1)), _array(logits)
        if self._named:
            raise CognizanceError(
                f"The layer {self.name!r} did not get one row per input. {self._choices()}"
            )
        raise CognizanceError(
            "No linear layer reproduces the model's output. If the model ends in a softmax, pass "
            "it without; otherwise pass layer=, the name of the layer whose input is the "
            f"embedding. {self._choices()}"
        )

    def _choices(self) -> str:
        return f"Its linear layers, from the last: {listing(list(self._linear)[::-1]) or 'none'}."


def score_kind_of(model: Any) -> ScoreKind:
    """How Transformers reads a model's logits, going by its `problem_type`, if it has one.

    A single logit is read by its sigmoid, there and here.
    """
    config: Any = getattr(model, "config", None)
    problem = getattr(config, "problem_type", None)
    if problem == "regression":
        raise CognizanceError(
            "The model's problem_type is 'regression': its outputs are amounts, and not the "
            "scores of classes. Pass it as the encoder, with labels."
        )
    each_alone = problem == "multi_label_classification" and config.num_labels > 1
    return "sigmoid-logits" if each_alone else "raw"


def _is_linear(module: nn.Module) -> bool:
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return set(module.kernel_size) == {1} and module.groups == 1
    return isinstance(module, nn.Linear)


def _parameters(layer: Any) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().flatten(1)
    return weight, weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()


def _logits_in(output: Any) -> Tensor:
    found = (
        output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    )
    if isinstance(found, tuple | list):
        found = next((part for part in found if isinstance(part, Tensor) and part.ndim), None)
    if not isinstance(found, Tensor) or not found.ndim or found.shape[2:].numel() != 1:
        got = f"shape {tuple(found.shape)}" if isinstance(found, Tensor) else type(output).__name__
        raise CognizanceError(
            f"The model must return rows x classes, alone, first or as `logits`; got {got}."
        )
    return found.detach().reshape(len(found), -1)


def _reproducing(layer: nn.Module, features: Tensor, logits: Tensor) -> Tensor | None:
    """One row of features per input, if the layer turns those into the logits."""
    if not _is_linear(layer) or len(features) != len(logits) or features.ndim < 2:
        return None
    weight, bias = _parameters(layer)
    if len(weight) != logits.shape[1]:
        return None
    precision = max(torch.finfo(part.dtype).eps for part in (logits, weight))
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    weight, bias, logits = (part.to(features.dtype) for part in (weight, bias, logits))
    places = features if isinstance(layer, nn.Linear) else features.movedim(1, -1)
    places = places.reshape(len(logits), -1, weight.shape[1])

    def agrees(rows: Tensor) -> bool:
        # The rounding of a sum goes with the size of its terms; TF32 keeps ten bits of each.
        terms = (rows.square() @ weight.square().T + bias.square()).sqrt() + logits.abs()
        slack = max(4 * precision, 1e-4 if rows.device.type == "cpu" else 4e-3) * terms
        # A row with NaN neither confirms nor refutes; the recognizer reports it.
        return not ((rows @ weight.T + bias - logits).abs() > slack).any()

    # Some models apply the layer at every pixel and average; others at every token and pick one.
    if agrees(mean := places.mean(1)):
        return mean
    misfit = (places @ weight.T + bias - logits[:, None]).abs().amax(2)
    picked = places[torch.arange(len(places)), misfit.argmin(1)]
    return picked if agrees(picked) else None


def _array(tensor: Tensor) -> Matrix:
    kind = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.detach().to("cpu", kind, copy=True).numpy()
