"""Start-up, install size, and `cognizance decide` on each file format."""

import os
import subprocess
import sys
import tempfile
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
SIZES = 10, 1_000_000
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
    """The peaks in MiB of `cognizance decide`, for small row groups and for a single one."""
    data = synthetic(2000, 128, CLASSES, 1_000_000)
    model, source = model_of(data, folder / "wide.cog"), folder / "wide.parquet"
    for group in (50_000, 10**7):
        for rows in data["test"][0][:100_000], data["test"][0]:
            lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
            pq.write_table(pa.table({"embedding": lists}), source, row_group_size=group)
            command = program, "decide", model, source, "-o", folder / "out.parquet"
            yield min(run(*command) for _ in range(2))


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
                formats[-1].append(f"{duration(ours)} ({duration(theirs)})")
        peer = timed(sys.executable, "-c", "import pytorch_ood")
        imported = timed(programs / "python", "-c", "import cognizance")
        helped = timed(program, "--help")
        peaks = list(memory(program, folder))
    write_page(
        "files",
        "Start-up, size and files",
        f"The plain install takes {bare:.0f} MiB, or {compiled:.0f} MiB with bytecode, against "
        "5,465 MiB reported for pytorch-ood. As whole processes, `import cognizance` takes "
        f"{duration(imported)}, `cognizance --help` {duration(helped)} and `import pytorch_ood` "
        f"{duration(peer)}.",
        f"The table times `cognizance decide` on {WIDTH} columns. In brackets is a pandas script "
        "that only reads and writes, and scores nothing.",
        table(["Input", *(f"{size:,} rows" for size in SIZES)], formats),
        f"On Parquet with 128 columns, `decide` peaks at {min(peaks):.0f} to {max(peaks):.0f} MiB "
        "for 100,000 to 1,000,000 rows.",
        packages=("pyarrow", "pandas", "pytorch-ood"),
        data=False,
    )


if __name__ == "__main__":
    main()
