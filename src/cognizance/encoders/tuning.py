"""What tuning changed in an encoder, in a form that every backend can apply."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from cognizance.arrays import Array, Matrix
from cognizance.encoders.network import Unsupported
from cognizance.kernels.rows import require_shape
from cognizance.modelfile import stored


def mark_of(weight: Array) -> str:
    """A name for a matrix of outputs x inputs that comes from its values.

    An ONNX file does not keep PyTorch's names for its weights, but it keeps their numbers. They
    are rounded to 16 bits, in which some authors publish one of the two files.
    """
    edges = np.concatenate([weight[0], weight[:, 0]]).astype("<f2")
    return hashlib.sha256(edges.tobytes()).hexdigest()[:16]


@stored("tuning")
@dataclass(frozen=True)
class Tuning:
    """Low-rank changes to a network's weights (LoRA: Hu et al., 2021, arXiv 2106.09685).

    Attributes:
        factors: By the `mark_of` a weight W, the matrices B and A that make it W + BA.
        rows: How many texts it was trained on.
        digest: What tells one tuning from another.
    """

    factors: dict[str, tuple[Matrix, Matrix]] = field(compare=False, repr=False)
    rows: int
    digest: str = field(init=False, metadata={"stored": False})

    def __post_init__(self) -> None:
        digest = hashlib.sha256()
        for mark, (b, a) in sorted(self.factors.items()):
            require_shape(b, len(b), len(a))
            digest.update(mark.encode() + b.tobytes() + a.tobytes())
        object.__setattr__(self, "digest", digest.hexdigest())

    def add_to(self, weights: Iterable[Array]) -> None:
        """Change a network's float32 weights in place. Each matrix is outputs x inputs."""
        missing = set(self.factors)
        for weight in weights:
            if weight.ndim == 2 and weight.size and (mark := mark_of(weight)) in self.factors:
                b, a = self.factors[mark]
                weight += b.astype(np.float32) @ a.astype(np.float32)
                missing.discard(mark)
        if missing:
            raise Unsupported(
                f"{len(missing)} of the {len(self.factors)} weights that were tuned are not among "
                "its own, so it is not the model that was tuned"
            )
