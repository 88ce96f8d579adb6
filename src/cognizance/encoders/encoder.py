"""The record of which networks turn a recognizer's raw input into numbers."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cognizance.arrays import Array, Mask, Matrix
from cognizance.data import Dataset
from cognizance.data.dataset import RawInput
from cognizance.data.layers import layer_choice
from cognizance.encoders.endpoint import URL_VARIABLE, Endpoint, is_url
from cognizance.encoders.hub import BACKENDS, open_network, tune_network
from cognizance.encoders.network import LEAST_ROUNDING, SAME, Network, distance
from cognizance.encoders.own import OWN_BACKENDS, open_own
from cognizance.encoders.raw import Kind, items_of
from cognizance.encoders.tuning import Tuning
from cognizance.errors import CognizanceError, OptionError
from cognizance.lazy import lazy
from cognizance.modelfile import stored

DEFAULT_ENCODERS = {
    "texts": "sentence-transformers/all-MiniLM-L6-v2",
    "images": "facebook/dinov2-small",
}


@stored("network")
@dataclass(frozen=True, eq=False)
class NetworkRecord:
    """A Hugging Face model: its name on the hub, or the absolute path of its folder.

    The other fields are filled in at first use. `probe` is its output on fixed inputs, and
    `rounding` is the share of that by which a batch differed from single rows. `prompt` goes in
    front of every text; it is the user's, or else the model's own. `backend` is what runs the
    model, and `None` until first use if the user left that open. `tolerance` is how far other
    hardware may move the probe. `layers` is the user's choice of inner layers, and `tuning` is
    what training on the user's examples changed.

    For the user's own encoder, `name` is that of the function or of the endpoint's model, and
    `own` is the thing itself, which no model file holds. `address` only reminds the user.
    """

    name: str
    revision: str | None = None
    preprocessing: dict[str, Any] | None = None
    probe: Matrix | None = None
    rounding: float = 0.0
    prompt: str | None = None
    backend: str | None = "torch"
    tolerance: float = SAME
    address: str | None = None
    layers: tuple[str | int, ...] = ()
    tuning: Tuning | None = None
    own: Callable[[list[Any]], Any] | None = field(default=None, metadata={"stored": False})

    @classmethod
    def named(cls, name: Any, role: str) -> Self:
        if role == "encoder" and isinstance(name, Endpoint):
            return cls(name.model, backend="endpoint", address=name.address, own=name)
        if role == "encoder" and callable(name):
            title = getattr(name, "__qualname__", type(name).__name__)
            return cls(title, backend="function", own=name)
        if role == "encoder" and is_url(name):
            raise CognizanceError(
                "An address needs the name of a model there. Pass encoder=Endpoint(url, model), "
                "or --endpoint-model on the command line."
            )
        if not isinstance(name, str | os.PathLike) or not str(name).strip():
            raise CognizanceError(
                "An encoder or classifier is given by its Hugging Face name or its folder; got "
                f"{name!r:.60}. An encoder may also be a function or an Endpoint. For a classifier "
                "in memory, use cognizance.adapters.torch.extract."
            )
        path = Path(name).expanduser()
        return cls(str(path.resolve()) if path.is_dir() else str(name), backend=None)

    def moved(self, place: Any, role: str) -> Self:
        """The same model, as it is now reached. The probes will show whether it is the same."""
        if self.backend == "endpoint" and is_url(place):
            place = Endpoint(place, self.name)
        now = self.named(place, role)
        if (now.own is not None) != (self.backend in OWN_BACKENDS):
            made = "a Hugging Face model" if now.own is not None else f"your own {self.backend}"
            raise CognizanceError(
                f"This recognizer was made with {made}, {self.name!r}. Pass that."
            )
        if now.own is not None:
            return replace(self, own=now.own)
        return self if now.name == self.name else replace(self, name=now.name, revision=None)

    def opened(self, kind: Kind, role: str) -> Network:
        if self.prompt is not None and kind != "texts":
            raise CognizanceError(f"A prompt goes with texts, and not with {kind}. Leave it out.")
        if kind != "texts" and self.backend in ("onnx", "onnx-int8"):
            raise CognizanceError(f"The backend {self.backend} reads only texts. Leave it out.")
        if self.backend in OWN_BACKENDS:
            network = open_own(self._passed_again(), self.name, kind)
        else:
            network = open_network(kind, role, self.name, self.revision, self.backend, self.tuning)
        network = network.with_layers(self.layers) if self.layers else network
        return network if self.prompt is None else network.prompted(self.prompt)

    def _passed_again(self) -> Callable[[list[Any]], Any]:
        if self.own is not None:
            return self.own
        if self.backend == "function":
            raise CognizanceError(
                f"This recognizer's encoder is your own {self.name!r}, and a model file holds no "
                "code. Load it in Python with load(path, encoder=FUNCTION), or pass embeddings."
            )
        if url := os.environ.get(URL_VARIABLE, "").strip():
            return Endpoint(url, self.name)
        raise CognizanceError(
            f"This recognizer's encoder is {self.name!r} at {self.address!r}, and an address in a "
            "model file is never contacted. To send your texts there, pass it again: as "
            f"load(path, encoder=URL), or in the environment variable {URL_VARIABLE}."
        )

    def measured(self, network: Network) -> Self:
        probe = network.probe()
        singly = np.concatenate([network.probe(slice(at, at + 1)) for at in range(len(probe))])
        rounding = max(distance(singly, probe), LEAST_ROUNDING)
        if not probe.any() and network.backend in OWN_BACKENDS:
            raise CognizanceError(
                f"{self.name!r} gives only zeros for the probes, such as {network.probes[1]!r}, so "
                "a change to it could not be noticed. Pass its numbers as embeddings=."
            )
        stated = ("revision", "preprocessing", "prompt", "backend", "tolerance")
        fields = {name: getattr(network, name) for name in stated}
        return replace(self, probe=probe, rounding=rounding, **fields)

    def check(self, network: Network) -> None:
        if network.preprocessing != self.preprocessing:
            change = f"its preprocessing was {self.preprocessing} and is {network.preprocessing}"
        elif not self.gives(network.probe()):
            change = "it gives other numbers for the probe"
        else:
            return
        raise CognizanceError(
            f"The model {self.name!r} has changed since this recognizer was made: {change}. The "
            "limit would not hold. Restore that model, or fit a new recognizer."
        )

    def gives(self, probe: Matrix | None) -> bool:
        return (
            self.probe is not None
            and probe is not None
            and probe.shape == self.probe.shape
            and distance(probe, self.probe) <= max(self.tolerance, 4 * min(self.rounding, SAME))
        )


_DEFAULT = NetworkRecord("", backend=None)
"""The default encoder, which gets its name once it is known whether it reads texts or images."""


@stored("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """The networks by role. The "encoder" gives embeddings, and the "classifier" logits.

    A classifier on its own gives both. `kind` is set at first use.
    """

    sources: dict[str, NetworkRecord]
    kind: Kind | None = None

    @classmethod
    def named(
        cls, prompt: Any = None, backend: Any = None, layers: Any = None, **names: Any
    ) -> Self | None:
        sources = {
            role: NetworkRecord.named(name, role)
            for role, name in names.items()
            if name is not None
        }
        if not isinstance(prompt, str | None):
            raise CognizanceError(f'A prompt is a text, such as "query: "; got {prompt!r:.60}.')
        if backend not in (None, *BACKENDS):
            raise CognizanceError(f"The backends are {', '.join(BACKENDS)}; got {backend!r:.60}.")
        for option, value in {"prompt": prompt, "backend": backend}.items():
            if value is None:
                continue
            if sources.keys() == {"classifier"}:
                raise CognizanceError(
                    f"A {option} is for an encoder, and not for a classifier. Leave it out, or "
                    "name an encoder too."
                )
            encoder = sources.get("encoder", _DEFAULT)
            if option == "backend" and encoder.own is not None:
                raise CognizanceError("Your own encoder needs no backend. Leave it out.")
            sources["encoder"] = replace(encoder, **{option: value})
        if layers := layer_choice(layers):
            role = "classifier" if sources.keys() == {"classifier"} else "encoder"
            sources[role] = replace(sources.get(role, _DEFAULT), layers=layers)
        return cls(sources) if sources else None

    def moved(self, **names: Any) -> Self:
        """The same record, for models that are now kept elsewhere."""
        sources = dict(self.sources)
        for role, name in names.items():
            if name is not None and role not in sources:
                raise CognizanceError(f"This recognizer was made with no {role}. Leave it out.")
            if name is not None:
                sources[role] = sources[role].moved(name, role)
        return replace(self, sources=sources)

    def encode(self, kind: Kind, values: Any) -> Dataset:
        """The result's `raw.encoder` is this record, completed if this was its first use."""
        if self.kind not in (None, kind):
            raise CognizanceError(f"This recognizer reads {self.kind}, not {kind}.")
        if kind == "table":
            raise CognizanceError("A table needs no encoder or classifier. Call fit on it first.")
        if isinstance(values, Dataset):
            self._require_same(kind, values.raw and values.raw.encoder)
            return values
        items = items_of(kind, values)
        record = self if self.kind else self._completed(kind)
        results = {role: network.encode(items) for role, network in record._networks.items()}
        first, last = results.get("encoder"), results.get("classifier")
        if first is not None and last is not None:
            last = replace(
                last.with_arrays(embeddings=first.embeddings),
                head=None,
                layers=first.layers,
                always_unknown=~(first.scored & last.scored),
                truncated=_either(first.truncated, last.truncated),
                problems=first.problems | last.problems,
            )
        result = first if last is None else last
        assert result is not None
        return replace(result, raw=RawInput(items, record))

    @property
    def tuning(self) -> Tuning | None:
        return self.sources.get("encoder", _DEFAULT).tuning

    def require_tunable(self) -> None:
        """Refuse networks that are not this library's to train."""
        if "classifier" in self.sources or self.sources["encoder"].own is not None:
            raise OptionError(
                "Only a Hugging Face encoder can be tuned, and not your own function, endpoint or "
                "classifier.",
                "Name such an encoder, or leave out {tune}.",
                tune=None,
            )

    def tuned(self, rows: Dataset, title: str) -> Self:
        """The pretrained encoder, trained on these known rows, which it has itself embedded."""
        source = self.sources["encoder"]
        return self._with(tune_network(source.name, source.revision, source.prompt, rows, title))

    def untuned(self) -> Self:
        return self._with(None)

    def _with(self, tuning: Tuning | None) -> Self:
        return type(self)({"encoder": replace(self.sources["encoder"], tuning=tuning)})._completed(
            "texts"
        )

    def _completed(self, kind: Kind) -> Self:
        sources = {
            role: replace(source, name=source.name or DEFAULT_ENCODERS[kind])
            for role, source in (self.sources or {"encoder": _DEFAULT}).items()
        }
        networks = {role: source.opened(kind, role) for role, source in sources.items()}
        record = type(self)({r: sources[r].measured(networks[r]) for r in sources}, kind)
        vars(record)["_networks"] = networks
        return record

    @lazy
    def _networks(self) -> dict[str, Network]:
        assert self.kind is not None
        networks = {role: source.opened(self.kind, role) for role, source in self.sources.items()}
        for role, network in networks.items():
            self.sources[role].check(network)
        return networks

    def _require_same(self, kind: Kind, other: "Encoder | None") -> None:
        def same(ours: NetworkRecord, theirs: NetworkRecord) -> bool:
            if self.kind:
                return (
                    ours.gives(theirs.probe)
                    and ours.preprocessing == theirs.preprocessing
                    and (ours.prompt or "") == (theirs.prompt or "")
                )
            return (
                (ours.name or DEFAULT_ENCODERS[kind]) == theirs.name
                and ours.prompt in (None, theirs.prompt)
                and ours.backend in (None, theirs.backend)
                and ours.own == theirs.own
                and ours.layers in ((), theirs.layers)
            )

        if other is not self and (
            other is None
            or other.kind != kind
            or other.tuning != self.tuning
            or (self.sources and self.sources.keys() != other.sources.keys())
            or not all(same(source, other.sources[role]) for role, source in self.sources.items())
        ):
            raise CognizanceError(
                f"These {kind} were encoded by another model than this recognizer's. "
                "Pass the originals."
            )

    def graph(self) -> Any:
        """The text encoder as an `onnx.ModelProto`, or `None` unless ONNX Runtime runs it.

        It takes `input_ids` and `attention_mask`, int64 of shape (rows, tokens) with any padding
        at the end, and gives `embeddings`. Pooling and quantisation are part of it, so these are
        the embeddings that were calibrated. The ids come from the model's `tokenizer.json`, for
        the prompt and the text together, cut to `most_tokens`; static embeddings take no special
        tokens. It uses operators of ONNX Runtime's own domain, and the opset of the model's file.
        """
        if [each.backend for each in self.sources.values()] not in (["onnx"], ["onnx-int8"]):
            return None
        return self._networks["encoder"].graph()

    def with_rounding_noise(self, rows: Dataset) -> Dataset:
        """The rows as encoding them in another batch might have rounded them."""
        rounding = max(source.rounding for source in self.sources.values())
        random = np.random.default_rng(0)

        def noisy(values: Matrix) -> Matrix:
            # By column: some encoders have columns that never leave 1e-30, and scorers notice.
            size = rounding * np.abs(values).max(0, initial=0)
            return np.asarray(values + size * random.normal(size=values.shape), values.dtype)

        return replace(rows, arrays={name: noisy(a) for name, a in rows.arrays.items()}, raw=None)

    def reasons(self, items: Any, chosen: Mask) -> dict[str, Array]:
        """The fields of `Explanations` that only the raw input can give, for the chosen rows."""
        return {}

    def describe(self) -> dict[str, Any]:
        return {
            role: {"name": each.name, "revision": each.revision, "backend": each.backend}
            | (each.preprocessing or {})
            | ({"address": each.address} if each.address else {})
            | ({"prompt": each.prompt} if each.prompt else {})
            | ({"tuned_on": each.tuning.rows} if each.tuning else {})
            for role, each in self.sources.items()
        }


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first | second


def on_its_own(rows: Dataset, row: int) -> Dataset:
    """One row. A raw one is encoded again, since its companions in a batch change the rounding."""
    one = rows.take(np.array([row]))
    if one.raw is None:
        return one
    again = one.raw.encoder.encode(one.raw.encoder.kind, one.raw.items)
    if again.problems:  # the file has gone since it was encoded
        return one
    return replace(one, arrays={name: again.arrays[name] for name in one.arrays})
