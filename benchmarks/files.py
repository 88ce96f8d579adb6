"""Start-up, install size, and `cognizance decide` on each file format."""

import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import duration, options, seconds, synthetic, table, write_page
from cognizance import Recognizer

ROOT = Path(__file__).parent.parent
WIDTH, CLASSES = 32, 10
SIZES = 10, 1000, 1_000_000
FIT_ROWS, FIT_WIDTH, GROUP_ROWS = 1_000_000, 384, 50_000
BY_HAND = """
import sys, numpy as np, pandas as pd
source, output = sys.argv[1:]
form = source.rpartition(".")[2]
if form == "npz":
    frame = pd.DataFrame(np.load(source)["embeddings"])
else:
    lines = {"lines": True} if form == "jsonl" else {}
    frame = getattr(pd, "read_" + form.removesuffix("l"))(source, **lines)
scores = frame.to_numpy()[:, :3]
result = pd.DataFrame(scores, columns=["class_probability", "familiarity", "p_value"])
result.assign(known=True, label=1, best_guess=1).to_csv(output, index=False)
"""


def run(*command):
    """Run a command to its end, and return its peak resident memory in MiB."""
    # Through a small process: a child's peak starts from the size of the one that forked it.
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-S", "-c", script, *command])) / 1024


def timed(*command):
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), budget=4)


def plain_install(folder):
    """Install without extras, and return the programs' folder and the size without pip's own."""

    def size():
        files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
        return sum(file.lstat().st_size for file in files) / 2**20

    venv.create(folder, with_pip=True)
    python, empty = folder / "bin" / "python", size()
    run(python, "-m", "pip", "install", "--no-compile", ROOT)
    bare = size() - empty
    subprocess.run([python, "-m", "compileall", "-q", folder / "lib"], capture_output=True)
    return folder / "bin", bare, size() - empty


def write(rows, path):
    frame = pd.DataFrame(rows).add_prefix("embedding_")
    match path.suffix:
        case ".csv":
            frame.to_csv(path, index=False)
        case ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        case ".parquet":
            frame.to_parquet(path)
        case ".npz":
            np.savez(path, embeddings=rows)
    return path


def model_of(data, path):
    recognizer = Recognizer().fit(embeddings=data["train"][0], labels=data["train"][1])
    recognizer.calibrate(embeddings=data["cal"][0]).save(path)
    return path


def memory(program, folder):
    data = synthetic(2000, 128, CLASSES, 1_000_000)
    model, source = model_of(data, folder / "wide.cog"), folder / "wide.parquet"
    for name, group in ("Row groups of 50,000", 50_000), ("One row group", 10**7):
        peaks = []
        for rows in data["test"][0][:100_000], data["test"][0]:
            lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
            pq.write_table(pa.table({"embedding": lists}), source, row_group_size=group)
            command = program, "decide", model, source, "-o", folder / "out.parquet"
            peaks.append(min(run(*command) for _ in range(2)))
        yield name, *(f"{peak:.0f} MiB" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}x"


def fit_memory(program, folder):
    """The peak in MiB and the seconds of `cognizance fit` on a large Parquet file."""
    random, source = np.random.default_rng(0), folder / "large.parquet"
    centres = random.normal(size=(CLASSES, FIT_WIDTH)).astype(np.float32)
    schema = pa.schema({"label": pa.string(), "embedding": pa.list_(pa.float32(), FIT_WIDTH)})
    with pq.ParquetWriter(source, schema, use_dictionary=False) as writer:
        for _ in range(FIT_ROWS // GROUP_ROWS):
            labels = random.integers(CLASSES, size=GROUP_ROWS)
            rows = centres[labels] + random.standard_normal((GROUP_ROWS, FIT_WIDTH), np.float32)
            lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), FIT_WIDTH)
            # One class is left unlabelled, so that fit must also choose among the rows.
            names = [f"class {at}" if at else None for at in labels]
            writer.write_table(pa.table([names, lists], schema=schema))
    start = time.perf_counter()
    peak = run(program, "fit", source, "-o", folder / "large.cog")
    return peak, time.perf_counter() - start


def main():
    options(__doc__, data=False).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs, bare, compiled = plain_install(folder / "plain")
        program, output = programs / "cognizance", folder / "out.csv"
        data = synthetic(2000, WIDTH, CLASSES, max(SIZES))
        model, formats = model_of(data, folder / "model.cog"), []
        for form in ("csv", "jsonl", "parquet", "npz"):
            formats.append([form])
            for size in SIZES:
                source = write(data["test"][0][:size], folder / f"{size}.{form}")
                ours = timed(program, "decide", model, source, "-o", output)
                theirs = timed(sys.executable, "-c", BY_HAND, source, output)
                formats[-1].append(f"{duration(ours)} / {duration(theirs)}")
        peer = timed(sys.executable, "-c", "import pytorch_ood")
        ten = program, "decide", model, folder / "10.csv", "-o", output
        starts = [
            [f"`{what}`", duration(own := timed(*command)), f"{own / peer:.3f}", target]
            for what, command, target in (
                ("import cognizance", (programs / "python", "-c", "import cognizance"), 0.1),
                ("cognizance --help", (program, "--help"), 0.1),
                ("cognizance decide, ten rows", ten, 0.5),
            )
        ]
        peaks = list(memory(program, folder))
        fit_peak, fit_seconds = fit_memory(program, folder)
    write_page(
        "files",
        "Start-up, size and files",
        "Whole processes from a fresh install without extras; medians after one warm-up run. "
        f"`import pytorch_ood` takes {duration(peer)}.",
        table(["What", "Time", "Share of that import", "Target"], starts),
        f"The install takes {bare:.0f} MiB, or {compiled:.0f} MiB with the bytecode that pip "
        "writes by default. It has no PyTorch. The target is 683 MiB, an eighth of the 5,465 MiB "
        "reported for pytorch-ood.",
        "## File formats",
        f"`cognizance decide` to CSV, with {WIDTH} columns and the default scorer on 2,000 "
        "training rows / a pandas script that only reads the file and writes a result of the same "
        "shape. That script scores nothing; one around pytorch-ood also pays for the import above.",
        table(["Input", *(f"{size:,} rows" for size in SIZES)], formats),
        "## Memory",
        "Peak resident memory of `cognizance decide` on Parquet with 128 columns. The target is "
        "within 1.3x on ten times the rows.",
        table(["File", "100,000 rows", "1,000,000 rows", "Ratio"], peaks),
        f"`cognizance fit` on {FIT_ROWS:,} rows of {FIT_WIDTH} columns in Parquet, a tenth of "
        f"them unknown, peaks at "
        f"{fit_peak:,.0f} MiB, and takes {duration(fit_seconds)}. The target is 2,048 MiB. The "
        f"rows themselves, {FIT_ROWS * FIT_WIDTH * 4 / 2**20:,.0f} MiB, are in a temporary file.",
        packages=("pyarrow", "pandas", "pytorch-ood"),
        data=False,
    )


if __name__ == "__main__":
    main()
