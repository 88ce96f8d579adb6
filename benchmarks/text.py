"""Texts on ONNX Runtime: speed against the peers, accuracy, the service and the install."""

import json
import os
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.harness import duration, options, table, text_rates, write_page
from benchmarks.raw_input import columns
from benchmarks.service import HOST, WRK_SCRIPT, closed_loop, running
from cognizance import Recognizer
from cognizance.encoders import DEFAULT_ENCODERS

CASES = ["Queries in bulk", "One query", "Paragraphs in bulk", "One paragraph"]
EXAMPLES = 10
"""For each intent, in the comparisons of speed."""
CALLERS = 32
SIZE_SCRIPT = """
from importlib.metadata import distribution
from packaging.requirements import Requirement

def files(name, extra, seen):
    found = distribution(name)
    if found.name not in seen:
        seen[found.name] = [path.locate() for path in found.files]
        for each in map(Requirement, found.requires or ()):
            if not each.marker or each.marker.evaluate({"extra": extra}):
                files(each.name, "", seen)
    return {path for paths in seen.values() for path in paths if path.is_file()}

added = files("cognizance", "onnx", {}) - files("cognizance", "", {})
print(sum(path.stat().st_size for path in added) / 2**20)
"""


def printed(*command, **environment):
    environment = os.environ | environment
    return subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout


def accuracy(parts, backend):
    (train, labels), (held_out, _), (texts, truth) = parts
    recognizer = Recognizer(backend=backend).fit(texts=train, labels=labels)
    decisions, known = recognizer.calibrate(texts=held_out).decide(texts=texts), truth != ""
    shares = (decisions.best_guess == truth)[known], *(~decisions.known[k] for k in (~known, known))
    return recognizer, 100 * np.array([share.mean() for share in shares])


def request_rates(port, folder, work):
    rates = []
    for texts in (work["queries"], work["paragraphs"]):
        (folder / "bodies").write_text("\n".join(json.dumps({"texts": [t]}) for t in texts))
        rates.append(closed_loop(port, folder, CALLERS, 3)[0])
    return rates


def one_worker(python, model, work):
    """Seconds from the command to the first answer, and then the processes' PSS in MB."""
    start = time.perf_counter()
    with running([python, "-m", "cognizance", "serve", model], "Serving") as (port, process):
        line, first = HTTPConnection(HOST, port), None
        for text in [*work["queries"][:100], *work["paragraphs"][:10]]:
            body = json.dumps({"texts": [text]})
            line.request("POST", "/decide", body, {"Content-Type": "application/json"})
            assert b"known" in line.getresponse().read()
            first = first or time.perf_counter() - start
        used = [each.memory_full_info() for each in (process, *process.children())]
    return first, sum(each.pss for each in used) / 1e6


def main():
    parser = options(__doc__)
    parser.add_argument("--peers", required=True, help="Python with FastEmbed and semantic-router")
    parser.add_argument("--lean", required=True, help="Python with cognizance[onnx,serve] alone")
    given = parser.parse_args()
    parts = [
        columns(given.data / f"clinc150_{part}.csv", "text", "label")
        for part in ("train", "cal", "test")
    ]
    (train, labels), (test, _) = parts[0], parts[2]
    routes = {name: train[labels == name][:EXAMPLES].tolist() for name in np.unique(labels)}
    work = {
        "routes": routes,
        "queries": test[::5].tolist(),
        "paragraphs": [" ".join(test[at : at + 5 + at % 20]) for at in range(0, 5500, 91)],
    }
    few = Recognizer().fit_calibrate(
        texts=np.concatenate(list(routes.values())), labels=np.repeat(list(routes), EXAMPLES)
    )
    (full, rounded), (exact, unrounded) = accuracy(parts, None), accuracy(parts, "onnx")
    own = SentenceTransformer(DEFAULT_ENCODERS["texts"])
    rates = {
        name: text_rates(work, lambda texts, model=model: model.decide(texts=texts))
        for name, model in {"`decide`": few, '`backend="onnx"`, 15,000 examples': exact}.items()
    }
    rates["Sentence Transformers"] = text_rates(work, own.encode)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "load.lua").write_text(WRK_SCRIPT)
        (folder / "work").write_text(json.dumps(work | {"cache": str(folder / "cache")}))
        few.save(folder / "few.cog")
        full.save(folder / "full.cog")
        environment = {"PEER_WORK": str(folder / "work")}
        peers = json.loads(printed(given.peers, "-m", "benchmarks.text_peer", **environment))
        command = [given.peers, "-m", "uvicorn", "benchmarks.text_peer:service", "--factory"]
        command += ["--no-access-log", "--workers", 2, "--timeout-worker-healthcheck", 60]
        with running(command, "startup complete", 2, **environment) as (port, _):
            theirs = request_rates(port, folder, work)
        command = [given.lean, "-m", "cognizance", "serve", folder / "few.cog", "--workers", 2]
        with running(command, "Serving") as (port, _):
            ours = request_rates(port, folder, work)
        footprints = [one_worker(given.lean, folder / f"{n}.cog", work) for n in ("few", "full")]

    size = float(printed(given.lean, "-c", SIZE_SCRIPT))
    words = np.mean([len(text.split()) for text in work["paragraphs"]])
    (start, memory), (full_start, full_memory) = footprints
    right, caught, _ = rounded - unrounded
    write_page(
        "text",
        "Text speed",
        f"The table gives the time for each CLINC150 query, or paragraph of about {words:.0f} "
        f"words, with all-MiniLM-L6-v2 and {len(routes) * EXAMPLES:,} examples. Sentence "
        "Transformers and FastEmbed only encode, and FastEmbed's int8 embeddings depend on their "
        f"batch. The peers were {peers['versions']}.",
        table(
            ["", *CASES],
            [[name, *map(duration, times)] for name, times in (rates | peers["rates"]).items()],
        ),
        f"Against float32, the default 8 bits change class accuracy by {right:+.2f} points and "
        f"unknowns caught by {caught:+.2f}.",
        "## Serving",
        f"With two workers and {CALLERS} callers, `cognizance serve` answers {ours[0]:,.0f} "
        f"queries or {ours[1]:,.0f} paragraphs a second. FastAPI around semantic-router in int8 "
        f"answers {theirs[0]:,.0f} or {theirs[1]:,.0f}.",
        f"One worker first answers after {duration(start)} and holds {memory:.0f} MB (PSS), or "
        f"{duration(full_start)} and {full_memory:.0f} MB with {len(train):,} examples. The `onnx` "
        f"extra adds {size:.0f} MiB to the install.",
        packages=("onnxruntime", "torch", "sentence-transformers"),
        more=" --peers PYTHON --lean PYTHON",
    )


if __name__ == "__main__":
    main()
