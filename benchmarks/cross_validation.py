"""Whether the limit of `fit_calibrate` holds on few, repeated and grouped rows."""

from functools import partial
from pathlib import Path

import numpy as np
import rdata
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.harness import open_set, options, table, write_page
from benchmarks.parallel import in_parallel
from cognizance import OpenSetClassifier, Recognizer

FRESH, WIDTH, LIMIT = 5000, 24, 0.05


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


def five_of_each(random):
    """Unit rows, in which the class shows more or less clearly."""
    y = np.arange(50 + FRESH) % 10
    x = random.normal(size=(10, 64))[y] * random.random((len(y), 1))
    x = normalize(x + random.normal(size=x.shape))
    return x[:50], y[:50], None, x[50:]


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


def one_draw(case, seed):
    """The stated limit and the share of fresh rows rejected, through each interface."""
    rows = case(np.random.default_rng([2027, seed]))
    found = through_python(*rows), through_scikit_learn(*rows)
    return [(limit, rejected.mean()) for limit, rejected in found]


def line(name, case, draws):
    limits, rates = np.transpose(in_parallel(one_draw, ((case, seed) for seed in range(draws))))
    cells = zip(np.mean(rates > limits, 1), rates.mean(1), strict=True)
    stated = np.median(limits)
    name += f"; limit {stated:.0%}" * bool(stated > LIMIT)
    return [name, *(f"{over:.1%} ({mean:.1%})" for over, mean in cells)]


def main():
    parser = options(__doc__)
    parser.add_argument("--mlbench", type=Path, default="/usr/lib/R/site-library/mlbench/data")
    parser.add_argument("--draws", type=int, default=100, help="of each case")
    paths = parser.parse_args()
    letter = open_set(paths.data / "letter.npz")
    x, y = map(np.concatenate, zip(letter["cal"], letter["test"], strict=True))
    vowel = rdata.read_rda(paths.mlbench / "Vowel.rda", default_encoding="ascii")["Vowel"]
    cases = {f"{n:,} plain rows": partial(plain, n) for n in (50, 200, 1000)}
    cases |= {f"{n} rows of letter": partial(real, x[y >= 0], y[y >= 0], n) for n in (100, 300)}
    cases |= {
        "10 classes of 5 rows, some vague": five_of_each,
        "150 rows, 11 copies each": partial(copied, 150, 11, 0),
        "300 rows, with noisy copies": partial(copied, 300, 2, 0.1),
        "2,000 rows, 15% identical": one_frequent_record,
        "115 classes, 100 of one row": classes_of_one_row,
        "400 rows, oversampled to balance": oversampled,
        "Vowel, with speakers as groups": partial(speakers, vowel),
    }
    draws = paths.draws
    write_page(
        "cross_validation",
        "Does the cross-validated limit hold?",
        f"The table gives the share of {draws} draws that reject over {LIMIT:.0%} of fresh known "
        "rows and, in brackets, the mean share rejected. The promise allows 10% of draws, or "
        f"{binom.ppf(0.99, draws, 0.1) / draws:.1%} with sampling error. Unnamed rows are "
        "synthetic, with overlapping classes and heavy tails. Vowel is Deterding's data. The "
        "default scorer was tuned on both named sets.",
        table(
            ["Training rows", "`fit_calibrate`", "`OpenSetClassifier`, logistic"],
            [line(name, case, draws) for name, case in cases.items()],
        ),
        packages=("scikit-learn",),
        more=f" --draws {draws}",
    )


if __name__ == "__main__":
    main()
