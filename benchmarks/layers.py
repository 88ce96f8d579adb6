"""Inner layers: the unknowns missed by layer, whether the pick of `compare` holds, and the cost."""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from transformers import AutoImageProcessor, AutoModel

from benchmarks.harness import duration, options, seconds, table, write_page
from cognizance import Recognizer, evaluate
from cognizance.adapters.torch import extract

BACKBONES = {
    "DINOv2": ("facebook/dinov2-small", [3, 6, 9]),
    "ResNet-50": ("microsoft/resnet-50", [1, 2, 3]),
}
PIXELS = 84  # three times those of the data; the models' own 224 would take seven times as long
DRAWS, KNOWN_CLASSES, DIGIT = 4, 6, 10
TRAINING, TEST, DIGITS = 400, 1000, 200


def fashion(folder, part, count):
    def read(name, header):
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28)[:count], read("labels-idx1", 8)[:count]


def with_digits(images, y):
    small = (load_digits().images[-DIGITS:] * 255 / 16).astype(np.uint8)
    large = [Image.fromarray(one).resize((28, 28), Image.Resampling.BILINEAR) for one in small]
    return np.concatenate([images, large]), np.r_[y, [DIGIT] * DIGITS]


def saved(name, folder):
    """The model in a folder, with a processor that scales the whole image to `PIXELS`."""
    size = {"size": {"shortest_edge": PIXELS}}
    size |= {"crop_size": PIXELS} if "dinov2" in name else {"crop_pct": 1.0}
    AutoImageProcessor.from_pretrained(name, backend="pil", **size).save_pretrained(folder)
    AutoModel.from_pretrained(name).save_pretrained(folder)
    return folder


def backbone(folder, layers, train, test):
    """From the known classes to a recognizer and the test rows. Each image is encoded once."""
    encoding = Recognizer(encoder=folder, layers=layers)
    seen, fresh = (
        encoding.encode(images=list(images))["images"] for images in (train[0][:TRAINING], test[0])
    )

    def make(classes):
        known = np.flatnonzero(np.isin(train[1][:TRAINING], classes))
        recognizer = Recognizer(encoder=folder, layers=layers)
        return recognizer.fit_calibrate(images=seen[known], labels=train[1][known]), {
            "images": fresh
        }

    return make


def small_cnn(train, test):
    """Likewise, for a network that is trained on the known classes and read by `extract`."""

    def block(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    def make(classes):
        torch.manual_seed(0)
        head = nn.Flatten(), nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, len(classes))
        model = nn.Sequential(block(1, 16), block(16, 32), block(32, 64), *head)
        known = np.isin(train[1], classes)
        x, fresh = (torch.Tensor(part[:, None] / 255) for part in (train[0][known], test[0]))
        y, optimizer = train[1][known], torch.optim.Adam(model.parameters(), 2e-3)
        for rows in torch.arange(1000, len(x)).split(64):
            optimizer.zero_grad()
            wanted = torch.tensor(np.searchsorted(classes, y[rows]))
            nn.functional.cross_entropy(model(x[rows]), wanted).backward()
            optimizer.step()
        seen, held_out, fresh = (
            extract(model, part.split(250), layers="all")
            for part in (x[1000:3000], x[:1000], fresh)
        )
        recognizer = Recognizer(classes=classes).fit(**seen, labels=y[1000:3000])
        return recognizer.calibrate(**held_out), fresh

    return make


def trials(make, y):
    """For each kind of unknown and draw: the missed share of each choice, on two halves of rows."""
    found = {"garments": [], "digits": []}
    for draw in range(DRAWS):
        classes = np.sort(np.random.default_rng(draw).permutation(10)[:KNOWN_CLASSES])
        recognizer, data = make(classes)
        names = recognizer.describe()["layers"]
        choices = [(), *((name,) for name in names), tuple(names)]
        for kind, chosen in (("garments", y != DIGIT), ("digits", np.isin(y, [*classes, DIGIT]))):
            halves = []
            for rows in np.flatnonzero(chosen)[::2], np.flatnonzero(chosen)[1::2]:
                half = {name: values[rows] for name, values in data.items()}
                lines = evaluate(recognizer, **half, labels=y[rows], compare=True).comparison.layers
                halves.append({line.layers: float(line.unknowns_missed) for line in lines})
            picked, judged = next(iter(halves[0])), halves[1]
            found[kind].append([*(judged[choice] for choice in choices), judged[picked]])
    return {kind: np.array(shares) for kind, shares in found.items()}


def line(name, kind, shares):
    last, *inner, picked = (f"{share:.2f}" for share in shares.mean(0))
    wins = np.sum(shares[:, -1] == shares[:, :-1].min(1))
    return [f"{name}, {kind}", last, "/".join(inner), picked, f"{wins}/{DRAWS}"]


def python_times(folder, layers, train, test):
    """Seconds to decide 100 images, without and with the layers."""
    for choice in (None, layers):
        recognizer = Recognizer(encoder=folder, layers=choice)
        recognizer.fit_calibrate(images=list(train[0][:100]), labels=train[1][:100])
        yield seconds(lambda one=recognizer: one.decide(images=list(test[0][:100])), repeats=3)


def command_times(folder, layers, train, test):
    """Seconds for `fit` and `evaluate --compare` on 100 images each, likewise."""
    for part, (images, y), classes in (("train", train, KNOWN_CLASSES), ("test", test, 10)):
        for at in np.flatnonzero(y < classes)[:100]:
            (place := folder.parent / part / str(y[at])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[at]).save(place / f"{at}.png")
    for option in ([], ["--layer", ",".join(map(str, layers))]):
        start = time.perf_counter()
        for command in (
            ["fit", "train", "--encoder", folder, *option, "-o", "model.cog"],
            ["evaluate", "model.cog", "test", "--compare"],
        ):
            subprocess.run(
                [sys.executable, "-m", "cognizance", *command], check=True, cwd=folder.parent
            )
        yield time.perf_counter() - start


def main():
    parser = options(__doc__, data=False)
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    data = parser.parse_args().fashion
    train, test = fashion(data, "train", 12_000), with_digits(*fashion(data, "t10k", TEST))
    with tempfile.TemporaryDirectory() as scratch:
        makers = {"CNN": small_cnn(train, test)}
        for name, (model, layers) in BACKBONES.items():
            makers[name] = backbone(saved(model, Path(scratch, name)), layers, train, test)
        lines = [
            line(name, kind, shares)
            for name, make in makers.items()
            for kind, shares in trials(make, test[1]).items()
        ]
        timed = Path(scratch, "DINOv2"), BACKBONES["DINOv2"][1], train, test
        python, commands = (
            " to ".join(map(duration, times(*timed))) for times in (python_times, command_times)
        )
    write_page(
        "layers",
        "Inner layers",
        f"Unknowns missed at 5%, over {DRAWS} draws of six Fashion-MNIST classes. The CNN is "
        f"trained here; the backbones see {PIXELS} pixels. `compare` picks on half of the test "
        "rows; figures come from the other half, where a tie wins.",
        table(
            ["Model, unknowns", "Last", "Adding early/middle/late/all", "Picked", "Pick wins"],
            lines,
        ),
        f"On 100 images, three DINOv2 layers take `decide` from {python}; the commands `fit` and "
        f"`evaluate --compare`, from {commands}.",
        packages=("torch", "transformers"),
        data=False,
    )


if __name__ == "__main__":
    main()
