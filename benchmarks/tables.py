"""Raw tables: missed unknowns, spoilt columns, explanations and speed.

Needs rdata, LightGBM, and Debian's r-cran-mlbench and r-cran-modeldata.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import harness, table_sets
from benchmarks.harness import duration, listed, seconds, table
from benchmarks.parallel import in_parallel
from cognizance import OpenSetClassifier, Recognizer

DRAWS = 4
RIVALS = "Nearest row", "LOF", "IsolationForest", "Forest's confidence"


def missed(familiarity, truth):
    return harness.missed(familiarity, np.where(pd.isna(truth), -1, 0))


def ours(train, labels):
    return Recognizer(classes=np.unique(labels)).fit_calibrate(table=train, labels=labels)


def pipeline(classifier):
    """What a user would write: one-hot categories, and standardised numbers with filled gaps."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    parts = [
        ("numbers", numbers, make_column_selector(dtype_include="number")),
        ("categories", one_hot, make_column_selector(dtype_exclude="number")),
    ]
    return make_pipeline(ColumnTransformer(parts), classifier)


def forest():
    return pipeline(RandomForestClassifier(random_state=0))


def rivals(model, train, test):
    """The scores of each of `RIVALS`. `model` is the fitted forest."""
    known, rows = model[0].transform(train), model[0].transform(test)
    return [
        -NearestNeighbors(n_neighbors=1).fit(known).kneighbors(rows)[0][:, 0],
        LocalOutlierFactor(novelty=True).fit(known).score_samples(rows),
        IsolationForest(random_state=0).fit(known).score_samples(rows),
        model.predict_proba(test).max(1),
    ]


def one_draw(train, labels, test, truth):
    """The unknowns missed by `table=` and by each rival, and the known rows that it rejects."""
    decisions = ours(train, labels).decide(table=test)
    scores = [decisions.familiarity, *rivals(forest().fit(train, labels), train, test)]
    return [*(missed(each, truth) for each in scores), 1 - decisions.known[pd.notna(truth)].mean()]


def other_tables(library):
    results = {
        name: np.mean(in_parallel(one_draw, table_sets.draws(library, name, *source, DRAWS)), 0)
        for name, source in table_sets.HELD_OUT.items()
    }
    return results | {"**Mean**": np.mean(list(results.values()), 0)}


def with_noise(frame, random):
    return frame.assign(**{f"noise_{at}": random.normal(size=len(frame)) for at in range(20)})


def with_levels(frame, random):
    return frame.assign(shop=[f"s{at}" for at in random.integers(2000, size=len(frame))])


def with_gaps(frame, random):
    return frame.mask(random.random(frame.shape) < 0.01)


def wild_values(model, train, test, truth):
    """The share of known rows with one wild value that are rejected, with that column named."""
    random, frame = np.random.default_rng(2), test[pd.notna(truth)].head(2000).astype(object)
    types = model.describe()["table_columns"]
    changed = random.choice(list(types), len(frame))
    for column in set(changed):
        wild = "never seen"
        if types[column] == "number":
            own = pd.to_numeric(train[column].replace({"True": "1", "False": "0"}))
            wild = own.max() + 3 * (own.max() - own.min() or 1)
        frame.loc[changed == column, column] = wild
    return np.mean(model.explain(table=frame).column == changed)


def spoilt(draws):
    """The largest rise in missed unknowns from spoiling a table, and `wild_values` on it."""
    random, found, named = np.random.default_rng(1), [], None
    for train, labels, test, truth in draws:
        clean = ours(train, labels)
        scores = [clean.familiarity(table=test)]
        for change in (with_noise, with_levels, with_gaps):
            model = ours(change(train, random), labels)
            scores.append(model.familiarity(table=change(test, random)))
        scores.append(clean.familiarity(table=with_gaps(test, random)))
        found.append([missed(each, truth) for each in scores])
        named = wild_values(clean, train, test, truth) if named is None else named
    before, *after = np.mean(found, 0)
    return max(after) - before, named


def speed(model, wrapped, rival, train, test):
    search = NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(rival[0].transform(train))

    def theirs(rows):
        features = rival[0].transform(rows)
        return rival[1].predict(features), search.kneighbors(features)

    calls, result = (lambda rows: model.decide(table=rows), wrapped.decide, theirs), []
    for rows, repeats in ((test[:1], 50), (test, 3)):
        times = (seconds(partial(call, rows), repeats=repeats) for call in calls)
        result.append([f"{len(rows):,}", *map(duration, times)])
    header = ["Rows of nsl_kdd", "`table=`", "`OpenSetClassifier`, forest"]
    return table([*header, "Forest and `NearestNeighbors`"], result)


def main():
    from lightgbm import LGBMClassifier

    parser = harness.options(__doc__)
    parser.add_argument("--r-library", type=Path, default=Path("/usr/lib/R/site-library"))
    paths = parser.parse_args()
    warnings.simplefilter("ignore")
    train, labels, test, truth = whole = table_sets.nsl_kdd(paths.data)
    model, rival = ours(train, labels), forest().fit(train, labels)
    boosted = pipeline(LGBMClassifier(n_estimators=50, reg_lambda=1, verbose=-1, n_jobs=1))
    wrapped = [OpenSetClassifier(each).fit(train, labels) for each in (forest(), boosted)]
    drifted = 1 - model.decide(table=test).known[pd.notna(truth)].mean()
    untuned = np.arange(len(test)) % 4 > 0
    rows, truth = test[untuned], truth[untuned]
    scores = [model.familiarity(table=rows), *rivals(rival, train, rows)]
    around = [missed(each.decide(rows).familiarity, truth) for each in wrapped]
    others = other_tables(paths.r_library)
    lines = {name: found[:-1] for name, found in others.items()}
    lines["nsl_kdd"] = [missed(each, truth) for each in scores]
    cases = [[whole]] + [
        list(table_sets.draws(paths.r_library, name, *table_sets.HELD_OUT[name], 2))
        for name in ("Soybean", "Satellite", "hpc_data")
    ]
    rises, named = zip(*in_parallel(spoilt, zip(cases)), strict=True)
    harness.write_page(
        "tables",
        "Raw tables",
        "The figures are unknowns missed at 5% false rejections. The rivals are scikit-learn's, on "
        "one-hot categories and standardised numbers. The tables above the mean have a third of "
        f"their classes unknown, over {DRAWS} draws. The handling of columns was tuned on none of "
        "them, but on other test rows of nsl_kdd. The default scorer was tuned on Soybean, "
        "Satellite, LetterRecognition and DNA.",
        table(
            ["Table", "`table=`", *RIVALS],
            [[name, *(f"{one:.1%}" for one in found)] for name, found in lines.items()],
        ),
        f"Under a limit of 5%, {others['**Mean**'][-1]:.1%} of those tables' known rows are "
        f"rejected, but {drifted:.1%} of nsl_kdd's, which have drifted. There, `OpenSetClassifier` "
        f"misses {listed(f'{one:.1%}' for one in around)} around a forest and LightGBM.",
        f"On {len(cases)} tables, 20 columns of noise, a column of 2,000 levels or 1% gaps cost at "
        f"most {100 * max(rises):.1f} points. One wild value gets at least {min(named):.1%} of "
        "rows rejected with its column named.",
        speed(model, wrapped[0], rival, train, test),
        packages=("scikit-learn", "lightgbm"),
    )


if __name__ == "__main__":
    main()
