"""Whether the limit of `fit_calibrate` holds on few, repeated and grouped rows."""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import rdata
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import open_set, options, table, write_page
from cognizance import OpenSetClassifier, Recognizer, load
from cognizance.cli import run

DRAWS, COMMAND_DRAWS, FRESH = 200, 5, 5000
WIDTH = 24


def blobs(random, shares):
    """A source of rows: overlapping classes of unequal spread, with heavy tails."""
    means = random.normal(size=(len(shares), WIDTH))
    spreads = random.uniform(0.6, 1.2, (len(shares), 1))

    def draw(n=None, y=None):
        y = random.choice(len(shares), n, p=shares / np.sum(shares)) if y is None else y
        return (means[y] + spreads[y] * random.standard_t(6, (len(y), WIDTH))).astype("f4"), y

    return draw


# Each case gives training rows, labels, groups and fresh known rows.


def plain(n_rows, random):
    draw = blobs(random, np.ones(6))
    return *draw(n_rows), None, draw(4 * FRESH if n_rows > 500 else FRESH)[0]


def real(x, y, n_rows, random):
    order = random.permutation(len(x))
    fresh = order[n_rows:][np.isin(y[order[n_rows:]], y[order[:n_rows]])]
    return x[order[:n_rows]], y[order[:n_rows]], None, x[fresh[:FRESH]]


def copied(n_rows, copies, noise, random):
    draw = blobs(random, np.ones(6))
    x, y = (np.repeat(part, copies, 0) for part in draw(n_rows))
    return x + noise * random.standard_normal(x.shape, "f4"), y, None, draw(FRESH)[0]


def one_frequent_record(random):
    draw = blobs(random, np.ones(6))
    (x, y), fresh = draw(2000), draw(4 * FRESH)[0]
    for rows in (x, fresh):
        rows[random.random(len(rows)) < 0.15] = 0
    return x, y, None, fresh


def classes_of_one_row(random):
    sizes = np.repeat([50, 1], [15, 100])
    draw = blobs(random, sizes)
    return *draw(y=np.repeat(np.arange(len(sizes)), sizes)), None, draw(FRESH)[0]


def oversampled(random):
    draw = blobs(random, np.array([40, 40, 5, 5, 5, 5]))
    x, y = draw(400)
    members = [np.flatnonzero(y == name) for name in np.unique(y)]
    most = max(map(len, members))
    rows = np.concatenate([np.r_[own, random.choice(own, most - len(own))] for own in members])
    return x[rows], y[rows], None, draw(FRESH)[0]


def speakers(frame, random):
    speaker, x = frame.V1.to_numpy(int), frame.drop(columns=["V1", "Class"]).to_numpy(float)
    trained = np.isin(speaker, random.choice(15, 10, replace=False))
    return x[trained], frame.Class.cat.codes.to_numpy()[trained], speaker[trained], x[~trained]


def through_python(x, y, groups, fresh):
    recognizer = Recognizer().fit_calibrate(embeddings=x, labels=y, groups=groups)
    return recognizer.false_rejection, ~recognizer.decide(embeddings=fresh).known


def through_scikit_learn(x, y, groups, fresh):
    model = OpenSetClassifier(make_pipeline(StandardScaler(), LogisticRegression()))
    model.fit(x, y, groups)
    return model.recognizer_.false_rejection, model.predict(fresh) == -1


def through_the_command(x, y, groups, fresh):
    quiet = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        rows, model = Path(folder, "rows.npz"), Path(folder, "model.cog")
        np.savez(rows, embeddings=x, labels=y, **({} if groups is None else {"group": groups}))
        grouping = [] if groups is None else ["--group-column", "group"]
        with (
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
            contextlib.suppress(SystemExit),
        ):
            run(["fit", str(rows), "-o", str(model), *grouping])
        recognizer = load(model)
    return recognizer.false_rejection, ~recognizer.decide(embeddings=fresh).known


def line(name, case):
    def draws(count):
        return (case(np.random.default_rng([2027, seed])) for seed in range(count))

    cells = []
    for interface in (through_python, through_scikit_learn):
        results = [
            (limit, rejected.mean())
            for rows in draws(DRAWS)
            for limit, rejected in [interface(*rows)]
        ]
        limits, rates = np.array(results).T
        cells.append(f"{np.mean(rates > limits):.1%} ({rates.mean():.1%})")
    same = sum(
        np.array_equal(through_the_command(*rows)[1], through_python(*rows)[1])
        for rows in draws(COMMAND_DRAWS)
    )
    print(
        row := [name, f"{np.median(limits):.0%}", *cells, f"{same} of {COMMAND_DRAWS}"], flush=True
    )
    return row


def main():
    parser = options(__doc__)
    parser.add_argument("--mlbench", type=Path, default="/usr/lib/R/site-library/mlbench/data")
    paths = parser.parse_args()
    warnings.simplefilter("ignore")
    letter = open_set(paths.data / "letter.npz")
    x, y = map(np.concatenate, zip(letter["cal"], letter["test"], strict=True))
    vowel = rdata.read_rda(paths.mlbench / "Vowel.rda", default_encoding="ascii")["Vowel"]
    cases = {f"{n:,} plain rows": partial(plain, n) for n in (50, 200, 1000, 5000)}
    cases |= {f"{n} rows of `letter`": partial(real, x[y >= 0], y[y >= 0], n) for n in (100, 300)}
    cases |= {
        "150 rows, 11 copies of each": partial(copied, 150, 11, 0),
        "60 rows, 5 copies of each": partial(copied, 60, 5, 0),
        "300 rows, each copied to within 1e-6": partial(copied, 300, 2, 1e-6),
        "300 rows, each copied with a tenth of its class's noise": partial(copied, 300, 2, 0.1),
        "2,000 rows, 15% of them one record under any label": one_frequent_record,
        "15 classes of 50 rows, and 100 of one row": classes_of_one_row,
        "400 rows, with small classes oversampled to balance": oversampled,
        "Vowel: ten speakers as groups, then five new ones": partial(speakers, vowel),
    }
    header = ["Training rows", "Stated limit", "`fit_calibrate`", "`OpenSetClassifier`"]
    write_page(
        "cross_validation",
        "Does the cross-validated limit hold?",
        f"Each case is drawn {DRAWS} times and fitted under the default promise. The table gives "
        "the share of draws that reject more fresh known rows than the stated limit and, in "
        "brackets, the mean share rejected. The promise allows 10%; with sampling error, "
        f"up to {binom.ppf(0.99, DRAWS, 0.1) / DRAWS:.1%} (99th percentile). The last column has "
        "the draws in which `cognizance fit` gives the very verdicts of `fit_calibrate`.",
        table([*header, "Command"], [line(name, case) for name, case in cases.items()]),
        f"Unless a data set is named, rows are synthetic: overlapping classes in {WIDTH} columns "
        f"with heavy tails, judged on {FRESH:,} to {4 * FRESH:,} fresh rows. 5,000 rows are ample, "
        "so that case holds rows out. Vowel is Deterding's data, from R's mlbench. "
        "`OpenSetClassifier` wraps a scaler and a logistic regression, which it fits on five "
        "folds.",
        packages=("scikit-learn",),
    )


if __name__ == "__main__":
    main()
