"""Real tables for `benchmarks.tables`, and their division into known and unknown classes.

The design was tuned on `DEVELOPMENT` and `nsl_kdd`. `HELD_OUT` was listed before that began.
"""

import lzma
import warnings
import zlib

import numpy as np
import pandas as pd
import rdata

DEVELOPMENT = {
    "Vehicle": ("mlbench", "Class"),
    "Shuttle": ("mlbench", "Class"),
    "Zoo": ("mlbench", "type"),
    "Vowel": ("mlbench", "Class"),
    "income": ("kernlab", "HOUSEHOLDER"),
    "ames": ("modeldata", "MS_SubClass"),
}
HELD_OUT = {
    "Soybean": ("mlbench", "Class"),
    "Glass": ("mlbench", "Type"),
    "Satellite": ("mlbench", "classes"),
    "LetterRecognition": ("mlbench", "lettr"),
    "DNA": ("mlbench", "Class"),
    "hpc_data": ("modeldata", "class"),
    "penguins": ("modeldata", "species"),
    "scat": ("modeldata", "Species"),
}
MOST_ROWS = 4000


def r_table(library, package, name):
    """A data frame of an installed R package, with all but numbers as categories."""
    folder = library / package / "data"
    with warnings.catch_warnings(action="ignore"):
        if (folder / f"{name}.rda").exists():
            frame = rdata.read_rda(folder / f"{name}.rda", default_encoding="ascii")[name]
        else:
            frame = _lazily_stored(folder, name)
    frame = frame.reset_index(drop=True).rename(columns=str)
    numeric = frame.select_dtypes("number").columns
    return frame.astype({name: float if name in numeric else "category" for name in frame})


def _lazily_stored(folder, name):
    """R keeps each object behind its length and a letter for its compression, here xz's."""
    start, length = rdata.read_rds(folder / "Rdata.rdx")["variables"][name]
    packed = (folder / "Rdata.rdb").read_bytes()[start + 5 : start + length]
    raw = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}])
    parsed = rdata.parser.parse_data(raw.decompress(packed), extension=".rds")
    return rdata.conversion.convert(parsed, default_encoding="ascii")


def draws(library, name, package, label, count):
    """Some (train, labels, test, truth), each with a third of the classes unknown (`None`)."""
    frame = r_table(library, package, name).dropna(subset=label)
    frame = frame[frame.isna().mean(axis=1) < 0.7]  # two penguins were never measured
    random = np.random.default_rng(zlib.crc32(name.encode()))
    for _ in range(count):
        rows = frame.iloc[random.permutation(len(frame))[:MOST_ROWS]].reset_index(drop=True)
        labels = rows.pop(label).to_numpy(object)
        classes = np.unique(labels)
        unknown = np.isin(labels, random.choice(classes, max(len(classes) // 3, 1), replace=False))
        train = ~unknown & (np.arange(len(rows)) < 0.6 * len(rows))
        yield rows[train], labels[train], rows[~train], np.where(unknown, None, labels)[~train]


def nsl_kdd(folder):
    train, test = (pd.read_csv(folder / f"nsl_kdd/{part}.csv.gz") for part in ("train", "test"))
    labels, truth = train.pop("label").to_numpy(object), test.pop("label").to_numpy(object)
    return train, labels, test, np.where(np.isin(truth, np.unique(labels)), truth, None)
