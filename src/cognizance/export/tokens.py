"""A graph that starts from token ids, with the text encoder inside it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
import spox
import spox.opset.ai.onnx.v18 as op

from cognizance.arrays import Array, Mask, Matrix
from cognizance.encoders.tokenizers import BareTokenizer
from cognizance.encoders.vocabulary import Vocabulary, is_visible
from cognizance.errors import OptionError
from cognizance.export.inputs import Check, Input, Source, checked
from cognizance.export.loops import row_by_row
from cognizance.export.rows import GraphBatch
from cognizance.export.symbols import LARGEST_INLINE, Tensor, take
from cognizance.recognizer.model import Calibrated

_IDS, _MASK = "input_ids", "attention_mask"
_ROUNDING = 1e-3
"""Of a sum of fractions of words."""


def token_source(model: Calibrated) -> Source:
    """Token ids as the graph's inputs, or a refusal unless ONNX Runtime runs the encoder."""
    encoder = model.encoder.graph() if model.encoder else None
    if encoder is None or encoder.functions:
        raise OptionError(
            "A graph can start from token ids only if ONNX Runtime runs the recognizer's text "
            "encoder, and its file defines no functions.",
            "Fit on texts with {backend}, or export from embeddings by leaving that option out.",
            backend="onnx-int8",
        )
    network = network_of(model)
    prompt = network.prompt or ""
    facts = {"prompt": prompt, "add_special_tokens": network.tokenizer.marks}
    inputs = {
        _IDS: Input(np.int64, "tokens", f"at most {network.most_tokens} for a text"),
        _MASK: Input(np.int64, "tokens", "0 for padding"),
    }
    read = partial(_read, model, encoder, _weights_as_inputs(encoder), _Words.of(network.tokenizer))
    return Source(inputs, read, facts | {"tokenizer": network.tokenizer.settings()})


def network_of(model: Calibrated) -> Any:
    assert model.encoder is not None
    return model.encoder._networks["encoder"]


def tokenized(model: Calibrated, texts: list[str]) -> dict[str, Array]:
    """The graph's inputs for these texts."""
    rows = [tokens.fed for tokens in network_of(model).tokens(texts)]
    mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {_IDS: ids, _MASK: mask.astype(np.int64)}


def _weights_as_inputs(encoder: onnx.ModelProto) -> dict[str, Array]:
    """Take the large weights out of the encoder, so that they can join the graph's own."""
    weights, tensors = {}, encoder.graph.initializer
    for at, tensor in reversed(list(enumerate(tensors))):
        if np.prod(tensor.dims) > LARGEST_INLINE:
            weights[tensor.name] = onnx.numpy_helper.to_array(tensor)
            described = onnx.helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
            encoder.graph.input.append(described)
            del tensors[at]
    return weights


class _Words(NamedTuple):
    """What `Vocabulary.reads` would find in each token.

    Attributes:
        counts: Its words in scripts that the model lacks, those in others, and 1 if it is visible.
        joined: How many fewer those are if it follows a letter, and so only carries a word on.
        ends_in_letter: Whether the next token may carry its word on.
    """

    counts: Matrix
    joined: Matrix
    ends_in_letter: Mask

    @classmethod
    def of(cls, tokenizer: BareTokenizer) -> Self:
        count, texts = Vocabulary(tokenizer).count_words, tokenizer.continuations()
        for token in tokenizer.special:
            texts[token] = ""
        counts = np.array([(*count(text), any(map(is_visible, text))) for text in texts])
        once, twice = (np.array([(*count(t[:1] * n), 0) for t in texts]) for n in (1, 2))
        ends = np.array([text[-1:].isalpha() for text in texts])
        return cls(counts.astype(np.float32), (2 * once - twice).astype(np.float32), ends)

    def totals(self, ids: Tensor, present: Tensor) -> Tensor:
        """The sum of `counts` over each text."""
        after_letter = np.pad(take(self.ends_in_letter, ids) & present, ((0, 0), (1, 0)))[:, :-1]
        counts = take(self.counts, ids) - take(self.joined, ids) * after_letter[:, :, None]
        return (counts.astype(np.float64) * present[:, :, None]).sum(1)

    def unreadable(self, ids: Tensor, present: Tensor, prompt: Sequence[int]) -> Tensor:
        """The texts with no known word, or mostly in a script that the model lacks."""
        totals = self.totals(ids, present)
        if prompt:
            own = ids.beside(np.array([prompt], np.int64))
            totals = totals - self.totals(own, own >= 0)
        foreign, native, visible = totals.T
        return (visible < _ROUNDING) | ((foreign > _ROUNDING) & (native < foreign + _ROUNDING))


def _read(
    model: Calibrated,
    encoder: onnx.ModelProto,
    weights: dict[str, Array],
    words: _Words,
    input_ids: Tensor,
    attention_mask: Tensor,
) -> tuple[GraphBatch, list[Check]]:
    network = network_of(model)
    # One more place of padding gives even a text of no tokens something to run on.
    ids, mask = (np.pad(each, ((0, 0), (0, 1))) for each in (input_ids, attention_mask))
    present = mask != 0
    in_range = (~present | ((ids >= 0) & (ids < network.tokenizer.size))).all(1)
    fits = present.sum(1) <= network.most_tokens
    present = present & (in_range & fits)[:, None]
    ids = np.where(present, ids, 0)

    def embedded(row: Tensor, own: Tensor) -> list[Tensor]:
        # Each text runs alone and unpadded, since a quantised encoder magnifies any rounding.
        # One without tokens runs on its last place, which is masked.
        places: Tensor = np.pad(own.then(op.non_zero)[0], ((0, 1),), constant_values=-1)
        places = places.then(op.slice, [0], np.maximum(own.sum(0).astype(np.int64), 1)[None])
        given = {_IDS: row[places][None], _MASK: own[places][None].astype(np.int64)} | weights
        inputs = {name: row.beside(value).var for name, value in given.items()}
        (result,) = spox.inline(encoder)(**inputs).values()
        assert model.layout.embeddings is not None
        return [row.beside(result).then(op.reshape, [model.layout.embeddings.width])]

    (prompt,) = network.tokenizer.split([network.prompt or ""])
    unreadable = words.unreadable(ids, present, prompt.ids)
    (embeddings,) = row_by_row(embedded, ids, present)
    batch, checks = checked(model, np.where(unreadable[:, None], 0, embeddings))
    batch.always_unknown = unreadable
    return batch, [
        Check(in_range, "a token id is not in the encoder's vocabulary"),
        Check(fits, f"there are more than the {network.most_tokens} tokens that the encoder reads"),
        *checks,
    ]
