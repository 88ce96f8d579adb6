"""Make 25 further development sets: other known classes, networks and data, and fewer rows.

    python -m benchmarks.further_sets --data FOLDER -o FURTHER

Needs PyTorch, sentence-transformers, rdata, and Debian's dataset-fashion-mnist and r-cran-mlbench.
"""

import gzip
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import rdata
from sklearn.datasets import load_digits
from torch import nn

from benchmarks.harness import open_set, options
from benchmarks.set_making import (
    GREY_28,
    PARTS,
    cnn,
    dinov2,
    e5,
    frozen,
    logistic,
    make,
    mlp,
    resnet50,
    tfidf,
    word_network,
)

# Sources: the parsed options -> (rows, labels).


def digits(_):
    return load_digits(return_X_y=True)


def fashion(paths):
    def read(name, header):
        raw = gzip.decompress((paths.fashion / f"t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8)


def mlbench(name, target, paths):
    frame = rdata.read_rda(paths.mlbench / f"{name}.rda", default_encoding="ascii")[name]
    frame = frame.dropna().drop_duplicates()
    return frame.drop(columns=target).astype(float).to_numpy(), frame[target].to_numpy(str)


def queries(paths):
    frame = pd.read_csv(paths.data / "clinc150_train.csv")
    return frame.text.to_numpy(object), frame.label.to_numpy(str)


def embedded(name, paths):
    parts = map(open_set(paths.data / name).get, PARTS)
    rows, labels = map(np.concatenate, zip(*parts, strict=True))
    return rows[labels >= 0], labels[labels >= 0]


letter = partial(mlbench, "LetterRecognition", "lettr")
satellite = partial(mlbench, "Satellite", "classes")
vowel = partial(mlbench, "Vowel", "Class")
vehicle = partial(mlbench, "Vehicle", "Class")
shuttle = partial(mlbench, "Shuttle", "Class")
soybean = partial(mlbench, "Soybean", "Class")
dna = partial(mlbench, "DNA", "Class")

# name: (source, classifier, known classes, most training rows, most rows of each other part)
SETS = {
    "banking_minilm_10shot": (partial(embedded, "banking77.npz"), logistic, 20, 200, 800),
    "clinc_e5": (queries, e5, 50, 1250, 700),
    "clinc_minilm_30": (partial(embedded, "clinc150.npz"), logistic, 30, 1500, 1000),
    "clinc_tfidf": (queries, frozen(tfidf), 40, 2000, 1000),
    "clinc_words_relu": (queries, word_network, 25, 1200, 1000),
    "digits_cnn": (digits, cnn(pooled=True), 6, 500, 500),
    "digits_columns": (digits, logistic, 6, 500, 500),
    "digits_relu": (digits, mlp(nn.ReLU, 64, 64), 5, 400, 500),
    "dna_relu": (dna, mlp(nn.ReLU, 64, 32), 2, 1000, 600),
    "fashion_cnn": (fashion, cnn(pooled=False), 6, 3000, 1000),
    "fashion_dinov2": (fashion, dinov2(GREY_28, 84), 5, 600, 500),
    "fashion_gelu": (fashion, mlp(nn.GELU, 128, 64), 5, 1500, 1000),
    "fashion_pooled_cnn": (fashion, cnn(pooled=True), 7, 3000, 1000),
    "fashion_resnet50": (fashion, resnet50(GREY_28, 64), 6, 900, 500),
    "handsigns_resnet18_4": (partial(embedded, "handsigns.npz"), logistic, 4, 300, 400),
    "letter_columns": (letter, logistic, 13, 3000, 1000),
    "letter_layernorm": (letter, mlp(nn.GELU, 128, 64, norm=True), 10, 2000, 1000),
    "letter_tanh": (letter, mlp(nn.Tanh, 128, 128), 18, 2500, 1000),
    "satellite_columns": (satellite, logistic, 4, 1500, 1000),
    "satellite_tanh": (satellite, mlp(nn.Tanh, 64, 32), 4, 1500, 1000),
    "shuttle_relu": (shuttle, mlp(nn.ReLU, 64, 32), 3, 3000, 1000),
    "soybean_columns": (soybean, logistic, 9, 150, 300),
    "vehicle_layernorm": (vehicle, mlp(nn.ReLU, 64, 64, norm=True), 3, 300, 300),
    "vowel_columns": (vowel, logistic, 7, 300, 300),
    "vowel_relu": (vowel, mlp(nn.ReLU, 128, 128), 6, 260, 300),
}


def main():
    parser = options(__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--mlbench", type=Path, default="/usr/lib/R/site-library/mlbench/data")
    paths = parser.parse_args()
    read = cache(lambda source: source(paths))
    paths.output.mkdir(parents=True, exist_ok=True)
    for name, (source, *recipe) in SETS.items():
        target = paths.output / f"{name}.npz"
        if not target.exists():
            np.savez(target, **make(name, *read(source), *recipe))
            print(target, flush=True)


if __name__ == "__main__":
    main()
