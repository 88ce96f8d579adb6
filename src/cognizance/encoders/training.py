"""Training a text encoder to tell a user's classes apart, while it keeps what it knew.

The loss is a softmax over the cosines to one vector for each class, which starts at the class's
mean. Only low-rank changes to the transformer's linear layers are learnt.
"""

import math
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from tqdm.auto import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from cognizance.arrays import Index, Matrix
from cognizance.data import Dataset
from cognizance.encoders.torch_text import sentence_model
from cognizance.encoders.tuning import Tuning, mark_of

_RANK = 16
_LEARNING_RATE, _TEXTS_FOR_FULL_RATE = 2e-3, 1000
"""Fewer texts get a lower rate, at which they are not learnt by heart."""
_SCALE_PER_NAT, _LEAST_SCALE = 5.0, 8.0
"""Cosines are multiplied by so much times the log of the number of classes. A low scale pulls
classmates close together, which helps a few broad classes and blurs many narrow ones."""
_WARM_UP = 0.1
_BATCH = 32
_EPOCHS = 3
_FEWEST_STEPS, _MOST_STEPS = 20, 2000
_MOST_TOKENS = 256
"""Training reads only this much of a text, since it holds every layer's values in memory."""


def train(folder: str, prompt: str | None, rows: Dataset, title: str) -> Tuning:
    """Tune the encoder in `folder` on known rows, which hold their texts and its embeddings."""
    assert rows.raw is not None
    y = np.unique(rows.index, return_inverse=True)[1]
    # Copies count once, and the order of the rows does not matter.
    place = {pair: at for at, pair in enumerate(zip(rows.raw.items, y.tolist(), strict=True))}
    pairs = sorted(place)
    chosen = [place[pair] for pair in pairs]
    with (
        _own_random_state(),
        torch.inference_mode(False),
        torch.enable_grad(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        model = _Classifier(folder, prompt, rows.embeddings[chosen], y[chosen])
        tokens = model.encoder.tokenizer(
            [text for text, _ in pairs], truncation=True, max_length=_MOST_TOKENS
        ).input_ids
        examples = [
            {"text": text, "label": label, "input_ids": ids}
            for (text, label), ids in zip(pairs, tokens, strict=True)
        ]
        trainer = Trainer(
            model,
            _arguments(scratch, len(pairs)),
            data_collator=model.collate,
            train_dataset=examples,
            callbacks=[_Progress(title)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return Tuning(model.factors(), len(pairs))


def _arguments(scratch: str, n_texts: int) -> TrainingArguments:
    steps = _EPOCHS * -(-n_texts // _BATCH)
    return TrainingArguments(
        scratch,
        per_device_train_batch_size=_BATCH,
        max_steps=min(max(steps, _FEWEST_STEPS), _MOST_STEPS),
        learning_rate=_LEARNING_RATE * min(n_texts / _TEXTS_FOR_FULL_RATE, 1) ** 0.5,
        warmup_steps=_WARM_UP,
        train_sampling_strategy="group_by_length",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


class _Classifier(nn.Module):
    """The encoder with low-rank adapters, and a vector for each class."""

    def __init__(self, folder: str, prompt: str | None, embeddings: Matrix, y: Index) -> None:
        super().__init__()
        # On a CPU, the fused attention takes as long in 16 bits as all else together.
        self.encoder = sentence_model(folder, attn_implementation="eager")
        self.encoder.requires_grad_(False)
        self._prompt = prompt
        transformer = getattr(self.encoder[0], "auto_model", None)
        if transformer is None:
            raise ValueError("it does not start with a transformer, whose layers tuning changes")
        self.encoder.max_seq_length = min(self.encoder.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
        self._marks = {
            name: mark_of(layer.weight.numpy(force=True))
            for name, layer in transformer.named_modules()
            if isinstance(layer, nn.Linear)
        }
        if not self._marks:
            raise ValueError("it has no linear layers, which are what tuning changes")
        adapters = LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=list(self._marks))
        inject_adapter_in_model(adapters, transformer)
        self._halves = self.encoder.device.type == "cpu" and any(
            torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16")
        )
        if self._halves:
            for weight in self.encoder.parameters():
                weight.data = weight.data if weight.requires_grad else weight.data.bfloat16()
        unit = normalize(torch.tensor(embeddings))
        sums = torch.zeros(int(y.max()) + 1, unit.shape[1]).index_add(0, torch.tensor(y), unit)
        self.classes = nn.Parameter(normalize(sums))

    def collate(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        features = self.encoder.preprocess([each["text"] for each in examples], prompt=self._prompt)
        return {"features": dict(features), "y": torch.tensor([each["label"] for each in examples])}

    def forward(self, features: dict[str, Any], y: torch.Tensor) -> dict[str, torch.Tensor]:
        self.encoder.eval()  # dropout costs a CPU much time, and gains nothing in so few steps
        with torch.autocast("cpu", torch.bfloat16, enabled=self._halves):
            embeddings = self.encoder(features)["sentence_embedding"]
        cosines = normalize(embeddings.float()) @ normalize(self.classes).T
        scale = max(_SCALE_PER_NAT * math.log(len(self.classes)), _LEAST_SCALE)
        return {"loss": cross_entropy(scale * cosines, y)}

    def factors(self) -> dict[str, tuple[Matrix, Matrix]]:
        """B and A of each layer that changed. One that is never run, such as a pooler, has not."""
        found = {}
        for name, layer in self.encoder[0].auto_model.named_modules():
            if name in self._marks:
                b, a = (
                    each["default"].weight.numpy(force=True)
                    for each in (layer.lora_B, layer.lora_A)
                )
                if b.any():
                    found[self._marks[name]] = b, a
        return found


class _Progress(TrainerCallback):
    """A bar on standard error. The library's own also prints its logs to standard output."""

    def __init__(self, title: str) -> None:
        self._title = title

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = tqdm(desc=self._title, total=state.max_steps, unit="step", mininterval=1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()


@contextmanager
def _own_random_state() -> Iterator[None]:
    """Draw the same numbers each time, and undo the trainer's seeding of the user's program."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
