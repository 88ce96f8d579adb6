"""From raw input: detection on CLINC150 in two commands, and the time added to the encoder's."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from transformers import AutoImageProcessor, AutoModel, pipeline

from benchmarks.harness import duration, options, table, write_page
from cognizance import OpenSetClassifier, Recognizer
from cognizance.encoders import DEFAULT_ENCODERS

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def columns(path, *names):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [np.array([row[name] for row in rows], object) for name in names]


def two_commands(data, folder, *more):
    """Each test query's label ("" for unknown) and best guess, and each command's seconds."""
    train, held_out, test = (data / f"clinc150_{part}.csv" for part in ("train", "cal", "test"))
    model, output, times = folder / "intents.cog", folder / "decided.csv", []
    for command in (
        ["fit", train, "--text-column", "text", "--calibration", held_out, "-o", model, *more],
        ["decide", model, test, "-o", output],
    ):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cognizance", *command], check=True)
        times.append(time.perf_counter() - start)
    return columns(output, "label", "best_guess"), times


def detection(answers, guesses, truth):
    known = truth != ""
    shares = (
        (guesses == truth)[known],
        answers[~known] == "",
        (answers == truth)[known],
        answers[known] == "",
    )
    return [f"{np.mean(share):.1%}" for share in shares]


def best_times(*calls, repeats=2):
    """The calls take turns, and each one's best run counts."""
    times = np.zeros((repeats, len(calls)))
    for run, at in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[at]()
        times[run, at] = time.perf_counter() - start
    return times.min(0)


def photographs(folder, count):
    """Crops of scikit-learn's two sample photographs, as JPEG files."""
    random, scenes = np.random.default_rng(0), load_sample_images().images
    paths = [folder / f"{at}.jpg" for at in range(count)]
    for at, path in enumerate(paths):
        top, left = random.integers(120), random.integers(240)
        Image.fromarray(scenes[at % 2][top : top + 300, left : left + 400]).save(path)
    return paths


def image_time(folder):
    paths, name = photographs(folder, 48), DEFAULT_ENCODERS["images"]
    processor = AutoImageProcessor.from_pretrained(name, backend="pil")
    network = AutoModel.from_pretrained(name)
    recognizer = Recognizer(false_rejection=0.2).fit(images=paths[:16], labels=[0, 1] * 8)
    recognizer.calibrate(images=paths[16:32])

    @torch.inference_mode()
    def own():
        for start in range(0, len(paths), 16):
            images = [Image.open(path) for path in paths[start : start + 16]]
            network(**processor(images, return_tensors="pt"))

    theirs, ours = map(duration, best_times(own, lambda: recognizer.decide(images=paths)))
    return (
        f"On {len(paths)} JPEG files, `decide` takes {ours} with its encoding, where "
        f"{name} alone takes {theirs} in Transformers."
    )


def agreement(decisions, own):
    return f"{np.sum((decisions.label == own)[decisions.known]):,} of {decisions.known.sum():,}"


def main():
    data = options(__doc__).parse_args().data
    (train, labels), (held_out, held_labels), (texts, truth) = (
        columns(data / f"clinc150_{part}.csv", "text", "label") for part in ("train", "cal", "test")
    )
    with tempfile.TemporaryDirectory() as scratch:
        answers, (fitting, deciding) = two_commands(data, Path(scratch))
        tuned, (tuning, _) = two_commands(data, Path(scratch), "--tune")
        images = image_time(Path(scratch))

    words = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC())
    bag = OpenSetClassifier(words, unknown_label="")
    bag.fit(train, labels).calibrate(held_out, held_labels)
    reviews, sample = Recognizer(classifier=SENTIMENT), texts[::25].tolist()
    reviews.calibrate(texts=held_out[::30])
    own = [
        answer["label"]
        for answer in pipeline("text-classification", SENTIMENT)(sample, batch_size=32)
    ]

    write_page(
        "raw_input",
        "Raw input",
        "CLINC150 has 150 intents, with 15,000 training, 3,000 calibration and 5,500 test queries. "
        "All settings are the defaults, which were tuned on this set.",
        table(
            [
                "Start",
                "Class accuracy",
                "Out of scope, caught",
                "In scope, accepted and right",
                "Known rejected",
            ],
            [
                ["`cognizance fit`, `decide`; all-MiniLM-L6-v2", *detection(*answers, truth)],
                ["The same with `--tune`", *detection(*tuned, truth)],
                [
                    "`OpenSetClassifier`; TF-IDF, linear SVM",
                    *detection(bag.predict(texts), bag.estimator_.predict(texts), truth),
                ],
            ],
        ),
        f"The two commands take {duration(fitting)} and {duration(deciding)}, and fitting with "
        f"`--tune` takes {duration(tuning)}. Accepted rows keep the wrapped model's own label: "
        f"{agreement(bag.decide(texts), bag.estimator_.predict(texts))} for the SVM, and "
        f"{agreement(reviews.decide(texts=sample), np.array(own, object))} for a DistilBERT "
        "classifier.",
        images,
        packages=("torch", "transformers", "onnxruntime", "scikit-learn"),
    )


if __name__ == "__main__":
    main()
