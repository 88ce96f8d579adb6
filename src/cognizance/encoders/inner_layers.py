"""The outputs of a PyTorch model's inner layers, pooled to one vector for each input."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cognizance.arrays import Matrix
from cognizance.data.labels import listing
from cognizance.data.layers import Widths, join
from cognizance.errors import CognizanceError

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_MOST_LISTED = 20


class _Output(NamedTuple):
    vectors: Matrix
    pooled: bool


class InnerLayers:
    """Joins some layers of `model` to its embeddings. The first batch settles which they are.

    `choice` holds names of modules, positions among the model's blocks, or "all" for every block.
    """

    def __init__(self, model: nn.Module, choice: Sequence[str | int]) -> None:
        self._modules, self._choice = dict(model.named_modules()), choice
        leaves = [name for name, module in self._modules.items() if not any(module.children())]
        self._blocks = list(_blocks(model, "", len(self._modules))) or leaves
        self._watched = [name for name in self._modules if name in (*self._blocks, *choice)]
        self._sources = dict(_sources(self._modules))
        self.widths: Widths = ()

    def run(
        self, forward: Callable[[], Sequence[Matrix]], inputs: Mapping[str, Any]
    ) -> Sequence[Matrix]:
        """What `forward` gives, with the layers joined to the first array, the embeddings.

        An attention mask among the model's named `inputs` keeps padding out of the means.
        """
        outputs: dict[str, _Output] = {}
        thread = threading.get_ident()
        mask = next((inputs[key] for key in inputs if key.endswith("attention_mask")), None)

        def watch(name: str) -> Any:
            def keep(_: nn.Module, __: Any, output: Any) -> None:
                if threading.get_ident() == thread and (values := _first(output)) is not None:
                    vectors = _pooled(values, self._sources[name], mask).cpu().numpy()
                    outputs[name] = _Output(vectors, values.ndim > 2)

            return self._modules[name].register_forward_hook(keep)

        hooks = list(map(watch, self._watched))
        try:
            last, *rest = forward()
        finally:
            for hook in hooks:
                hook.remove()
        outputs = {name: one for name, one in outputs.items() if len(one.vectors) == len(last)}
        if not self.widths:
            self._watched = self._chosen(outputs)
            self.widths = tuple((name, outputs[name].vectors.shape[1]) for name in self._watched)
        for name, width in self.widths:
            if name not in outputs or outputs[name].vectors.shape[1] != width:
                raise CognizanceError(
                    f"The layer {name!r} does not give {width} numbers for each input of every "
                    "batch, as it did for the first. Choose another."
                )
        return [join({name: outputs[name].vectors for name in self._watched}, last), *rest]

    def _chosen(self, outputs: dict[str, _Output]) -> list[str]:
        """The names that the choice stands for, in the model's own order."""
        ran = [name for name in self._blocks if name in outputs]
        # What follows the feature maps or tokens is the head. In an MLP, that is the last block.
        blocks = [name for name in ran if outputs[name].pooled] or ran[:-1]
        wanted: set[str] = set()
        for one in self._choice:
            if one == "all" and blocks:
                wanted.update(blocks)
            elif isinstance(one, int) and -len(blocks) <= one < len(blocks):
                wanted.add(blocks[one])
            elif isinstance(one, str) and one in outputs:
                wanted.add(one)
            else:
                cause = f"The model has no inner layer {one!r}."
                if one in self._modules:
                    cause = f"The layer {one!r} did not run, or gave no row for each input."
                if not (valid := ", ".join(f"{at} {name!r}" for at, name in enumerate(blocks))):
                    raise CognizanceError(
                        f"{cause} It has no block before the last, so name some of its modules: "
                        f"{listing(list(self._modules)[1:], _MOST_LISTED)}."
                    )
                raise CognizanceError(
                    f"{cause} Its inner layers, by position and name: {valid}. Give some of "
                    "those, 'all', or the name of another of its modules."
                )
        return [name for name in self._modules if name in wanted]


def _blocks(module: nn.Module, prefix: str, n_modules: int) -> Iterator[str]:
    """The stages of a network: groups of layers, and the activations between single layers.

    A list, or a group that holds most of the model's `n_modules`, is taken apart.
    """
    for name, child in module.named_children():
        size = len(list(child.modules()))
        holds_most = 2 * size > n_modules and not isinstance(module, nn.ModuleList)
        if size > 1 and (holds_most or isinstance(child, nn.ModuleList | nn.ModuleDict)):
            yield from _blocks(child, f"{prefix}{name}.", n_modules)
        elif size > 1 or type(child).__module__ == nn.ReLU.__module__:
            yield prefix + name


def _sources(modules: dict[str, nn.Module]) -> Iterator[tuple[str, Any]]:
    """For each module, the last convolution or linear layer in it, or else before it."""
    before, kinds = None, (*_CONVOLUTIONS, nn.Linear)
    for name, module in modules.items():
        before = module if isinstance(module, kinds) else before
        yield name, [before, *(one for one in module.modules() if isinstance(one, kinds))][-1]


def _first(output: Any) -> Tensor | None:
    """A module's result, which may come first among others."""
    output = list(output.values()) if isinstance(output, Mapping) else output
    output = output[0] if isinstance(output, tuple | list) and output else output
    return output if isinstance(output, Tensor) and output.ndim > 1 else None


def _pooled(values: Tensor, source: Any, mask: Any) -> Tensor:
    """The mean over places or tokens, as a copy. The width of `source` tells the channels' axis."""
    axis = 1 if values.ndim > 3 or isinstance(source, nn.Conv1d) else -1
    width = getattr(source, "out_channels", None) or getattr(source, "out_features", None)
    if values.shape[axis] != width and values.shape[-axis] == width:
        axis = -axis
    values = values.detach().float().movedim(axis, -1)
    values = values.reshape(len(values), -1, values.shape[-1])
    if not isinstance(mask, Tensor) or mask.shape != values.shape[:2]:
        return values.mean(1)
    real = mask.to(values.device, torch.bool)[..., None]
    return values.where(real, 0).sum(1) / real.sum(1)
