"""Embeddings, logits and the last linear layer of a PyTorch classifier, in one pass."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cognizance.data.labels import as_array, cells
from cognizance.data.layers import JoinedLayers, layer_choice
from cognizance.encoders.extras import needing
from cognizance.errors import CognizanceError, OptionError

with needing("torch"):
    import torch

from cognizance.encoders.inner_layers import InnerLayers
from cognizance.encoders.last_layer import LastLayer, score_kind_of

_LABEL_KEYS = ("labels", "label")


class Extracted(dict[str, Any]):
    """The keyword arguments `embeddings` and `logits`, as in `recognizer.decide(**extracted)`.

    Attributes:
        labels: The batches' labels, or `None`.
        head: (weight, bias) of the last layer; `None` if a named layer does not give the logits,
            and with inner layers.
        layer: The name of the layer that the embeddings enter.
    """

    labels: Any
    head: Any
    layer: str


def extract(
    model: torch.nn.Module,
    batches: Any,
    *,
    layer: str | None = None,
    layers: Any = None,
    split: Callable[[Any], tuple[Any, Any]] | None = None,
    sigmoid: bool = False,
) -> Extracted:
    """Run `model` over a `DataLoader`, any iterable of batches, or one batch of inputs.

    A batch is a tensor, a pair (inputs, labels), or a mapping of keyword arguments with optional
    `labels`. For any other form, `split(batch)` returns (inputs, labels or None), where inputs is
    a tensor, a tuple of arguments or a mapping. The model runs in evaluation mode on its own
    device, and is left as it was.

    `layer` names the module whose input is the embedding, if no linear layer gives the logits.
    A multi-label Transformers model needs `sigmoid=True`, both here and in `Recognizer`.

    `layers` joins inner layers to the embeddings: names of modules, positions among the model's
    blocks, or "all" of those. Each is averaged over its places, or over the tokens that an
    `attention_mask` keeps. The logits stay as they are. `evaluate(compare=True)` ranks the layers.
    """
    if not isinstance(model, torch.nn.Module):
        raise CognizanceError(f"model must be a torch.nn.Module; got {type(model).__name__}.")
    # Hooks do not fire inside compiled code, nor once per batch on replicas.
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    if isinstance(model, torch.jit.ScriptModule):
        raise CognizanceError("A TorchScript model hides its layers. Pass the original module.")
    if score_kind_of(model) != "raw" and not sigmoid:
        raise OptionError(
            "The model's problem_type is 'multi_label_classification', so a softmax would misread "
            "its logits.",
            "Pass {sigmoid}, both here and to Recognizer.",
            sigmoid=True,
        )
    if isinstance(batches, torch.Tensor | np.ndarray | Mapping):
        batches = [batches]
    elif isinstance(batches, torch.utils.data.Dataset) or not isinstance(batches, Iterable):
        raise CognizanceError(
            f"Pass batches, such as DataLoader(dataset, 64); got {type(batches).__name__}."
        )

    last, labels = LastLayer(model, layer), []
    parts: list[Any] = []
    inner = InnerLayers(model, choice) if (choice := layer_choice(layers)) else None
    first = next(chain(model.parameters(), model.buffers()), torch.empty(0))
    with _evaluating(model), torch.no_grad():
        for batch in batches:
            inputs, given = (split or _split)(batch)
            args, kwargs = _arguments(_moved(inputs, first))
            forward = partial(last.run, *args, **kwargs)
            if inner is None:
                parts.append(forward())
            else:
                names = inspect.signature(model.forward).parameters
                parts.append(inner.run(forward, dict(zip(names, args, strict=False), **kwargs)))
            if given is not None:
                labels += cells(given, "labels in a batch", len(parts[-1][0]))
        head = last.head
    if not parts or last.name is None:
        raise CognizanceError("There are no batches. Pass a loader with at least one row.")
    embeddings, logits = map(np.concatenate, zip(*parts, strict=True))
    if inner is not None:
        embeddings, head = JoinedLayers.of(embeddings, inner.widths), None
    result = Extracted(embeddings=embeddings, logits=logits)
    result.labels, result.head, result.layer = as_array(labels) if labels else None, head, last.name
    return result


def _split(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Mapping):
        labels = next((batch[key] for key in _LABEL_KEYS if key in batch), None)
        return {key: value for key, value in batch.items() if key not in _LABEL_KEYS}, labels
    if not isinstance(batch, tuple | list):
        return batch, None
    if len(batch) not in (1, 2):
        raise CognizanceError(
            f"A batch has {len(batch)} parts, so it is not clear which are the inputs. Pass "
            "split=, as in split=lambda batch: (batch[0], batch[1])."
        )
    return batch[0], batch[1] if len(batch) == 2 else None


def _arguments(inputs: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), inputs
    return inputs if isinstance(inputs, tuple) else (inputs,), {}


def _moved(inputs: Any, like: torch.Tensor) -> Any:
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf":
        inputs = torch.from_numpy(inputs.copy())
    if isinstance(inputs, torch.Tensor):
        both_real = inputs.is_floating_point() and like.is_floating_point()
        return inputs.to(like.device, like.dtype if both_real else None)
    if isinstance(inputs, Mapping):
        return {key: _moved(value, like) for key, value in inputs.items()}
    if type(inputs) in (tuple, list):
        return type(inputs)(_moved(value, like) for value in inputs)
    return inputs.to(like.device) if hasattr(inputs, "to") else inputs


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Each module gets its own mode back: fine-tuning often keeps some in evaluation mode."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        # Parents first, through `train`, since some modules do more than set the flag.
        for module, training in modes:
            if module.training != training:
                module.train(training)
