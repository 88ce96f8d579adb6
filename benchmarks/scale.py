"""Large training sets: the time and memory of `fit`, and the time and price of `decide`."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.harness import (
    duration,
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
    start = time.perf_counter()
    recognizer.calibrate(embeddings=data["cal"][0])
    calibrate = time.perf_counter() - start
    recognizer.save(path := folder / "model.cog")
    return [
        f"{n_rows:,} x {width:,}, {n_classes:,} classes",
        duration(fit),
        f"{peak / 2**30:.2f} GiB",
        duration(calibrate),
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
    return [name, f"{len(rows):,}", f"{exact:.3f}", f"{merged:.3f}", f"{merged - exact:+.3f}"]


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
        "The default recognizer on synthetic rows in a memory map, with a given head, 1,000 "
        "calibration rows and 1,000 queries. Memory is the peak that `fit` allocates, by "
        "tracemalloc. Targets from 100,000 to 1,000,000 rows: `fit` takes at most ten times as "
        "long and under 2 GiB, and `decide` at most twice the time a row. The 200 wide rows "
        "also train the head; their target is under 10 s and 1 GiB.",
        table(
            [
                "Training rows",
                "`fit`",
                "Memory",
                "`calibrate`",
                "File",
                "`load`",
                "`decide`, a row in bulk",
                "`decide`, one row",
            ],
            cycles,
        ),
        "## The price of merging rows",
        "Up to 131,072 training rows the search is exact; beyond, rows are merged into that many "
        "points. No real set here is that large, so at the defaults none loses anything. To "
        "estimate the price at a million rows, the limit is lowered to the same 13% of each set. "
        "The target is at most 0.01 more unknowns missed on the largest.",
        table(
            ["Set", "Training rows", "Missed, exact", "Missed, merged", "Difference"],
            [price(name, sets[name]) for name in largest],
        ),
    )


if __name__ == "__main__":
    main()
