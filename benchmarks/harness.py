"""What every benchmark shares: options, data, timing and the page that it writes."""

import argparse
import os
import platform
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything loads ONNX Runtime

PAGES = Path(__file__).parent.parent / "docs" / "benchmarks"


def options(description, *, data=True):
    """An argument parser, with `--data` for the benchmarks that read the open-set data."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("--data", type=Path, required=True, help="folder of .npz sets")
    return parser


def open_set(path):
    """One set as a dict: `head`, `classes`, and `train`, `cal`, `test` as (embeddings, labels)."""
    with np.load(path) as arrays:
        parts = {
            part: (arrays[f"{part}_embeddings"].astype(np.float32), arrays[f"{part}_labels"])
            for part in ("train", "cal", "test")
        }
        head = arrays["head_weight"].astype(np.float32), arrays["head_bias"].astype(np.float32)
        return {**parts, "head": head, "classes": arrays["classes"]}


def open_sets(folder):
    return {path.stem: open_set(path) for path in sorted(folder.glob("*.npz"))}


def synthetic(n_rows, width, n_classes, n_queries=1000):
    """Rows like a ReLU layer's: class means plus noise with a falling spectrum."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((n_classes, width), np.float32)
    mixing = rng.standard_normal((width, width), np.float32) / np.arange(1, width + 1) ** 0.5
    mixing = (mixing.T / np.linalg.norm(mixing, axis=1).mean()).astype(np.float32)

    def draw(n):
        labels = rng.permutation(n) % n_classes
        rows = np.empty((n, width), np.float32)
        for start in range(0, n, 10_000):
            part = means[labels[start : start + 10_000]]
            noise = rng.standard_normal(part.shape, np.float32) @ mixing
            rows[start : start + 10_000] = np.maximum(part + noise, 0)
        return rows, labels

    head = means * np.float32(20 / width), np.zeros(n_classes, np.float32)
    return {"train": draw(n_rows), "cal": draw(1000), "test": draw(n_queries), "head": head}


def missed(familiarity, labels):
    """Share of unknown rows (label -1) accepted at the cut-off that rejects 5% of known rows."""
    cutoff = np.percentile(familiarity[labels >= 0], 5)
    return float(np.mean(familiarity[labels < 0] >= cutoff))


def seconds(call, *, repeats=5, budget=5.0):
    """Median time of `call` after one warm-up, over `repeats` runs or `budget` seconds."""
    call()
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def text_rates(work, bulk, one=None):
    """Seconds a text: queries in bulk, one query, paragraphs in bulk, one paragraph."""
    one, found = one or (lambda text: bulk([text])), []
    for texts, singles in ((work["queries"], 100), (work["paragraphs"], 10)):
        bulk(texts[:20])
        runs = []
        while len(runs) < 3 and sum(runs) < 1.5:
            start = time.perf_counter()
            bulk(texts)
            runs.append(time.perf_counter() - start)
        found.append(min(runs) / len(texts))
        few = texts[:: len(texts) // singles]
        found.append(seconds(lambda few=few: list(map(one, few)), budget=0.7) / len(few))
    return found


def duration(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size or unit == "µs":
            return f"{float(f'{value / size:.3g}'):g} {unit}"
    raise AssertionError


def listed(items):
    """The items as in a sentence: "a, b and c"."""
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def write_page(name, title, *sections, packages=(), data=True, more=""):
    """Write docs/benchmarks/NAME.md, ending with the command, the hardware and the versions."""
    versions = ", ".join(f"{package} {version(package)}" for package in ("numpy", *packages))
    command = f"python -m benchmarks.{name}" + (" --data FOLDER" if data else "") + more
    footer = (
        f"Written by `{command}` on {os.cpu_count()} cores of {processor()}, "
        f"with Python {platform.python_version()}, {versions}."
    )
    text = "\n\n".join([f"# {title}", *sections, footer]) + "\n"
    PAGES.mkdir(parents=True, exist_ok=True)
    (PAGES / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
