"""`tune=True` on TEXTOIR's table for open intent detection, on a few examples, and its time."""

import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.few_examples import chatbot, few, read
from benchmarks.harness import duration, listed, missed, options, seconds, table, write_page
from benchmarks.parallel import in_parallel
from cognizance import Recognizer, load

RATE, SEEDS = 0.12, range(3)
PUBLISHED = {
    "banking": {"0.25": (86.14, 77.01), "0.5": (82.76, 83.67), "0.75": (82.19, 86.52)},
    "oos": {"0.25": (93.07, 84.54), "0.5": (90.29, 88.86), "0.75": (89.23, 90.48)},
    "stackoverflow": {"0.25": (89.07, 82.83), "0.5": (87.78, 86.91), "0.75": (83.56, 86.84)},
}
"""The best accuracy and F1 among KNNCL, DA-ADB and DA-ADB on Llama, in TEXTOIR's results."""
FAR_OFF = {"banking": "stackoverflow", "oos": "stackoverflow", "stackoverflow": "oos"}
N_FAR, SHOTS, DRAWS, TIMED_ROWS = 500, 10, 4, (100, 1500, 3000)
PARTS = "train", "dev", "test"


def textoir(data, name, part):
    return read(data / "textoir" / f"{name}_{part}.csv.gz")


def embeddings(data, cache, name, known, tune, key):
    """Of each part and of far-off texts, by the pretrained encoder or one tuned on `train`."""
    if not (kept := cache / f"{name}_{key if tune else 'frozen'}.npz").exists():
        parts = {part: textoir(data, name, part) for part in PARTS}
        texts = {
            part: x[np.isin(y, known) | (not tune) | (part == "test")]
            for part, (x, y) in parts.items()
        }
        texts["far"] = textoir(data, FAR_OFF[name], "test")[0][:N_FAR]
        recognizer, labels = Recognizer(tune=tune), parts["train"][1]
        if tune:
            recognizer.fit(texts=texts["train"], labels=labels[np.isin(labels, known)])
        np.savez(
            kept, **{n: recognizer.encode(texts=x)["texts"].embeddings for n, x in texts.items()}
        )
    return dict(np.load(kept))


def cell(data, cache, name, share, seed, tune):
    """Accuracy and macro F1 over the known classes and "unknown", and far-off texts missed."""
    known = json.loads((data / "textoir" / "known-classes.json").read_text())[name][share][seed]
    x = embeddings(data, cache, name, known, tune, f"{share}_{seed}")
    y = {part: textoir(data, name, part)[1] for part in PARTS}
    train, dev = (x[part] if tune else x[part][np.isin(y[part], known)] for part in PARTS[:2])
    recognizer = Recognizer(false_rejection=RATE, confidence=None)
    recognizer.fit(embeddings=train, labels=y["train"][np.isin(y["train"], known)])
    decisions = recognizer.calibrate(embeddings=dev).decide(embeddings=x["test"])
    truth = np.where(np.isin(y["test"], known), y["test"], "")
    answers = np.where(decisions.known, decisions.best_guess, "").astype(str)
    scores = np.r_[decisions.familiarity[truth != ""], recognizer.familiarity(embeddings=x["far"])]
    far = missed(scores, np.where(np.arange(len(scores)) < len(scores) - N_FAR, 0, -1))
    return np.mean(answers == truth), f1_score(truth, answers, average="macro"), far


def published_table(data, cache):
    cache.mkdir(parents=True, exist_ok=True)
    in_parallel(embeddings, [(data, cache, name, [], False, "") for name in PUBLISHED])
    cells = [(name, share) for name in PUBLISHED for share in PUBLISHED[name]]
    jobs = [
        (data, cache, *each, seed, tune)
        for seed, each, tune in product(SEEDS, cells, (False, True))
    ]
    found = 100 * np.reshape(in_parallel(cell, jobs), (len(SEEDS), len(cells), 2, 3)).mean(0)
    best = np.array([PUBLISHED[name][share] for name, share in cells])
    figures = np.concatenate([best[:, None], found[:, :, :2]], 1)
    names = [f"{name}, {float(share):.0%}" for name, share in cells]
    rows = [
        [name, *(f"{accuracy:.1f} / {f1:.1f}" for accuracy, f1 in row)]
        for name, row in zip([*names, "**Mean**"], [*figures, figures.mean(0)], strict=True)
    ]
    frozen, tuned = np.all(found[:, :, :2] > best[:, None], 2).sum(0)
    far = found[:, :, 2].mean(0)
    return [
        table(["Set, known classes", "Best published", "Pretrained", "Tuned"], rows),
        f"Tuning is ahead on both figures in {tuned} of the nine, and the pretrained encoder in "
        f"{frozen}. Of far-off texts, from another of the sets, they miss {far[1]:.1f}% and "
        f"{far[0]:.1f}% at 5% false rejections.",
    ]


def one_draw(x, y, known, truth, unknown):
    figures = []
    for tune in (False, True):
        recognizer = Recognizer(tune=tune).fit_calibrate(texts=x, labels=y)
        own, others = recognizer.decide(texts=known), recognizer.decide(texts=unknown)
        figures.append(
            [1 - own.known.mean(), others.known.mean(), np.mean(own.best_guess == truth)]
        )
    return figures


def few_examples(data):
    draws = {}
    for name in PUBLISHED:
        parts = [textoir(data, name, part) for part in ("train", "test")]
        classes = min(20, len(set(parts[0][1])) // 2)
        draws[name] = [few(*parts, SHOTS, seed, classes, 1000) for seed in range(DRAWS)]
    for bot in ("sofmattress", "powerplay11"):
        parts = [read(data / "hint3" / f"{bot}_{part}.csv") for part in ("train", "test")]
        draws[f"Live bot {bot}"] = [chatbot(*parts, None, 0)]
    results = iter(in_parallel(one_draw, [draw for each in draws.values() for draw in each]))
    rows = []
    for name, each in draws.items():
        frozen, tuned = np.mean([next(results) for _ in each], 0)
        rows.append([name, *(f"{a:.1%} ({b:.1%})" for a, b in zip(tuned, frozen, strict=True))])
    return table(["Set", "Known rejected", "Unknowns missed", "Class accuracy"], rows)


def times(data, folder):
    texts, labels = textoir(data, "oos", "train")
    order, taken = np.random.default_rng(0).permutation(3000), []
    table_, model = folder / "train.csv", folder / "tuned.cog"
    for n_rows in TIMED_ROWS:
        chosen = order[order < max(n_rows, 1000)][:n_rows]
        pd.DataFrame({"text": texts[chosen], "label": labels[chosen]}).to_csv(table_, index=False)
        start = time.perf_counter()
        command = ["-m", "cognizance", "fit", table_, "--tune", "-o", model]
        subprocess.run([sys.executable, *command], check=True)
        taken.append(duration(time.perf_counter() - start))
    both = load(model), Recognizer().fit_calibrate(texts=texts[chosen], labels=labels[chosen])
    queries = textoir(data, "oos", "test")[0][:2000]
    tuned, frozen = (seconds(lambda each=each: each.decide(texts=queries)) for each in both)
    return (
        f"`cognizance fit --tune` takes {listed(taken)} on {listed(f'{n:,}' for n in TIMED_ROWS)} "
        "short texts; the first two are cross-validated, which tunes six times. This processor has "
        f"bfloat16 instructions. Deciding takes {tuned / frozen:.2f} times as long as without "
        "tuning."
    )


def main():
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="a folder for embeddings")
    paths = parser.parse_args()
    published, by_few = published_table(paths.data, paths.cache), few_examples(paths.data)
    with tempfile.TemporaryDirectory() as scratch:
        timed = times(paths.data, Path(scratch))
    write_page(
        "tuning",
        "Tuning the text encoder",
        "This is TEXTOIR's protocol: fit on `train` and calibrate on `dev`, known classes only, "
        "then judge all of `test`. Figures are accuracy / macro F1 with unknown as one more class, "
        f"over {len(SEEDS)} draws of known classes, with all-MiniLM-L6-v2 and {RATE:.0%} false "
        "rejections on average. Each published figure is the best of KNNCL, DA-ADB and DA-ADB on "
        "Llama, over ten draws. The rate and the training settings were chosen on `dev` with other "
        "draws, and the default scorer was designed on these sets. MiniLM was itself pretrained on "
        "Stack Exchange titles, which flatters its figures for stackoverflow.",
        *published,
        f"With {SHOTS} examples of each class ({DRAWS} draws), or a live bot's own examples, "
        "`fit_calibrate` gives these figures at the default promise. Brackets have them without "
        "tuning. The bots' users write unlike the examples, so the limit is not promised there.",
        by_few,
        timed,
        packages=("torch", "transformers", "peft", "onnxruntime"),
        more=" --cache CACHE",
    )


if __name__ == "__main__":
    main()
