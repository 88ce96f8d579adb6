"""Large training sets: the time and memory of `fit`, and the time and price of `decide`."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.harness import (
    duration,
    listed,
    missed,
    open_sets,
    options,
    seconds,
    synthetic,
    table,
    write_page,
)
from cognizance import Recognizer, load
from cognizance.scorers import Auto

SHAPES = [(100_000, 512, 1000), (1_000_000, 512, 1000), (60_000, 128, 20_000), (20_000, 2048, 2)]
WIDE = (200, 16_384, 10)


def wide(n_rows, width, n_classes):
    """Class means plus plain noise, and no head: `synthetic` mixes columns by a square matrix."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((n_classes, width), np.float32)

    def draw(n):
        labels = np.arange(n) % n_classes
        return means[labels] + rng.standard_normal((n, width), np.float32), labels

    return {"train": draw(n_rows), "cal": draw(1000), "test": draw(1000), "head": None}


def life_cycle(n_rows, width, n_classes, folder, make=synthetic):
    data = make(n_rows, width, n_classes)
    rows, labels = data.pop("train")
    np.save(folder / "rows.npy", rows)
    rows = np.load(folder / "rows.npy", mmap_mode="r")
    recognizer, queries = Recognizer(), data["test"][0]

    tracemalloc.start()
    start = time.perf_counter()
    recognizer.fit(embeddings=rows, labels=labels, head=data["head"])
    fit, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    recognizer.calibrate(embeddings=data["cal"][0])
    recognizer.save(path := folder / "model.cog")
    return [
        f"{n_rows:,}, {width:,}, {n_classes:,}" + "; head trained" * (data["head"] is None),
        duration(fit),
        f"{peak / 2**30:.2f} GiB",
        f"{path.stat().st_size / 2**20:.0f} MiB",
        duration(seconds(lambda: load(path), budget=2)),
        duration(seconds(lambda: recognizer.decide(embeddings=queries)) / len(queries)),
        duration(seconds(lambda: recognizer.decide(embeddings=queries[:1]))),
    ]


def price(name, data):
    (rows, labels), (queries, truth) = data["train"], data["test"]

    def result(scorer):
        recognizer = Recognizer(scorer).fit(embeddings=rows, labels=labels, head=data["head"])
        recognizer.calibrate(embeddings=data["cal"][0])
        return missed(recognizer.familiarity(embeddings=queries), truth)

    exact, merged = result(Auto(len(rows))), result(Auto(round(len(rows) * 0.131)))
    return f"from {exact:.1%} to {merged:.1%} on {name}"


def main():
    sets = open_sets(options(__doc__).parse_args().data)
    pixels, digits = load_digits(return_X_y=True)
    Recognizer().fit(embeddings=pixels.astype(np.float32), labels=digits)  # load the kernels
    with tempfile.TemporaryDirectory() as folder:
        cycles = [life_cycle(*shape, Path(folder)) for shape in SHAPES]
        cycles.append(life_cycle(*WIDE, Path(folder), wide))
    largest = sorted(sets, key=lambda name: -len(sets[name]["train"][1]))[:4]
    write_page(
        "scale",
        "Large training sets",
        "The default recognizer is fitted on synthetic rows in a memory map, with a given head. "
        "Memory is the peak that `fit` allocates. The last two columns are the time of `decide` "
        "for each row.",
        table(
            ["Rows, columns, classes", "`fit`", "Memory", "File", "`load`", "In bulk", "Alone"],
            cycles,
        ),
        "## The price of merging rows",
        "Beyond 131,072 training rows, rows are merged. No real set here is that large, so four "
        "that the scorer was tuned on are merged to 13%, as a million rows would be. Unknowns "
        "missed at 5% false rejections go "
        f"{listed(price(name, sets[name]) for name in largest)}.",
    )


if __name__ == "__main__":
    main()
