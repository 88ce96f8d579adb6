"""Whether the exported graph gives Python's verdicts, and what it costs."""

import csv
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import duration, open_sets, options, seconds, synthetic, table, write_page
from cognizance import CognizanceError, Recognizer
from cognizance.encoders.runtime import onnx_runtime
from cognizance.export.tokens import tokenized
from cognizance.scorers.references import MOST_REFERENCES

LOGIT_SCORERS = "auto", "cognizance", "max_softmax", "max_logit", "entropy", "gen"
FEW_ROWS, TRAFFIC_ROWS, WIDTH = 300, 1000, 384
PEAK_MEMORY = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {"embeddings": numpy.load(sys.argv[2])})
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def session_of(recognizer, path, **settings):
    recognizer.export(path, **settings)
    session = onnx_runtime().InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def differences(found, decisions):
    """Rows; those with another outcome or label, or other candidates; the scores' differences."""
    labels = ["" if label is None else str(label) for label in decisions.label]
    verdicts = (found["outcome"] != decisions.outcome) | (found["label"] != labels)
    lists = zip(found["candidates"], decisions.candidates, strict=True)
    listed = sum(list(filter(None, ours)) != list(map(str, theirs)) for ours, theirs in lists)
    moved = np.abs(found["familiarity"] - decisions.familiarity)
    return len(decisions), int(verdicts.sum()), listed, float(moved.max())


def states(data):
    """Each state's name, its recognizer, and the test rows as it takes them."""
    (rows, y), (test, truth), held_out = data["train"], data["test"], data["cal"]
    order = np.random.default_rng(0).permutation(len(test))
    seen, everything = order[: min(TRAFFIC_ROWS, len(test) // 2)], {"embeddings": test}
    many = Recognizer().fit(embeddings=rows, labels=y, head=data["head"])
    yield "Many rows", many.calibrate(embeddings=held_out[0], labels=held_out[1]), everything

    many.adapt(embeddings=test[seen], same_source=True)
    many.add_class("new", embeddings=test[seen][truth[seen] < 0][:20])
    yield "Adapted, with an added class", many, everything

    some = np.random.default_rng(0).permutation(len(rows))[: max(FEW_ROWS, 5 * (y.max() + 1))]
    few = Recognizer().fit_calibrate(embeddings=rows[some], labels=y[some])
    yield "Few rows", few, everything

    few.update(embeddings=test[seen], labels=[None if each < 0 else each for each in truth[seen]])
    for limit in (0.05, 0.1, 0.2, 0.4):
        try:
            few.set_promise(wrong_answers=limit)
            break
        except CognizanceError:
            continue
    assert few.describe()["wrong_answers"]
    yield "Reviewed, with a limit on wrong answers", few, everything

    logits, fresh = (part @ data["head"][0].T + data["head"][1] for part in (held_out[0], test))
    for scorer in LOGIT_SCORERS:
        recognizer = Recognizer(scorer).calibrate(logits=logits, labels=held_out[1])
        yield "Logits alone, under six scorers", recognizer, {"logits": fresh}


def from_tokens(folder, path):
    def read(part):
        with (folder / f"clinc150_{part}.csv").open(encoding="utf-8") as file:
            return zip(*((row["text"], row["label"]) for row in csv.DictReader(file)), strict=True)

    (texts, labels), test = read("train"), list(next(read("test")))
    recognizer = Recognizer(backend="onnx-int8").fit_calibrate(texts=texts[::5], labels=labels[::5])
    found = session_of(recognizer, path, tokens=True)(tokenized(recognizer.model, test))
    return differences(found, recognizer.decide(texts=test))


def costs(name, recognizer, rows, path):
    graph = session_of(recognizer, path)
    np.save(inputs := path.with_suffix(".npy"), rows)
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path, inputs]))
    times = [
        duration(seconds(lambda call=call, n=n: call({"embeddings": rows[:n]})) / n)
        for n in (1, len(rows))
        for call in (graph, lambda given: recognizer.decide(**given))
    ]
    return [name, f"{path.stat().st_size / 2**20:.1f} MiB", f"{peak / 1024:.0f} MiB", *times]


def main():
    folder = options(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    compared, spent = [], []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        for name, data in open_sets(folder).items():
            for state, recognizer, rows in states(data):
                found = session_of(recognizer, path)(rows)
                compared.append(differences(found, recognizer.decide(**rows)))
                if name == "clinc150" and state in ("Many rows", "Few rows"):
                    some = rows["embeddings"][:1000]
                    spent.append(costs(f"clinc150, {state.lower()}", recognizer, some, path))
        compared.append(from_tokens(folder, path))
        data = synthetic(MOST_REFERENCES, WIDTH, 100)
        large = Recognizer().fit(
            embeddings=data["train"][0], labels=data["train"][1], head=data["head"]
        )
        large.calibrate(embeddings=data["cal"][0])
        name = f"Synthetic, {MOST_REFERENCES:,} x {WIDTH}"
        spent.append(costs(name, large, data["test"][0], path))

    decisions, verdicts, lists, _ = np.sum(compared, 0)
    write_page(
        "export",
        "The exported graph",
        "Every set's test rows are decided in Python and in ONNX Runtime, by models of many rows, "
        "few rows, logits and token ids, and after `adapt`, `add_class` and `update`. Of "
        f"{decisions:,.0f} decisions, {verdicts:,.0f} get another verdict and {lists:,.0f} other "
        f"candidates. Scores differ by at most {np.max(compared, 0)[3]:.0e}.",
        "Memory is the peak of a process that decides 1,000 rows with the graph. Times are for "
        "each row.",
        table(
            ["Model", "File", "Memory", "Alone: graph", "Python", "In bulk: graph", "Python"], spent
        ),
        packages=("onnxruntime", "spox"),
    )


if __name__ == "__main__":
    main()
