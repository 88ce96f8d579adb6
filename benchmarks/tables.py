"""Raw tables: missed unknowns, spoilt columns, explanations, the ways in, and speed.

Needs rdata, LightGBM, skops, and Debian's r-cran-mlbench, r-cran-kernlab and r-cran-modeldata.
"""

import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import harness, table_sets
from benchmarks.harness import duration, seconds, table
from cognizance import OpenSetClassifier, Recognizer, load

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


def rivals(train, labels, test):
    model = forest().fit(train, labels)
    known, rows = model[0].transform(train), model[0].transform(test)
    return [
        -NearestNeighbors(n_neighbors=1).fit(known).kneighbors(rows)[0][:, 0],
        LocalOutlierFactor(novelty=True).fit(known).score_samples(rows),
        IsolationForest(random_state=0).fit(known).score_samples(rows),
        model.predict_proba(test).max(1),
    ]


def nsl_kdd(model, pipelines, train, labels, test, truth):
    known, rows = pd.notna(truth), []
    untouched = np.arange(len(test)) % 4 > 0
    found = {"`table=`": model.decide(table=test)}
    found |= {f"`OpenSetClassifier`, {name}": each.decide(test) for name, each in pipelines.items()}
    for name, decisions in found.items():
        scores, accuracy = decisions.familiarity, np.mean((decisions.best_guess == truth)[known])
        both = missed(scores, truth), missed(scores[untouched], truth[untouched])
        served = 1 - decisions.known[known].mean(), decisions.known[~known].mean()
        rows.append([name, *(f"{one:.3f}" for one in (*both, accuracy, *served))])
    for name, scores in zip(RIVALS, rivals(train, labels, test), strict=True):
        both = missed(scores, truth), missed(scores[untouched], truth[untouched])
        rows.append([name, *(f"{one:.3f}" for one in both), "", "", ""])
    header = ["", "Missed at 5%", "The same, on the other rows", "Class accuracy"]
    return table([*header, "Known rejected, as served", "Missed, as served"], rows)


def other_tables(library, sets):
    results = {}
    for name, source in sets.items():
        found = []
        for train, labels, test, truth in table_sets.draws(library, name, *source, DRAWS):
            decisions = ours(train, labels).decide(table=test)
            scores = [decisions.familiarity, *rivals(train, labels, test)]
            rejected = 1 - decisions.known[pd.notna(truth)].mean()
            found.append([*(missed(each, truth) for each in scores), rejected])
        results[name] = np.mean(found, 0)
    results["**Mean**"] = np.mean(list(results.values()), 0)
    rows = [[name, *(f"{one:.3f}" for one in found)] for name, found in results.items()]
    return table(["Table", "`table=`", *RIVALS, "Known rejected, as served"], rows)


def with_noise(frame, random):
    return frame.assign(**{f"noise_{at}": random.normal(size=len(frame)) for at in range(20)})


def with_levels(frame, random):
    return frame.assign(shop=[f"s{at}" for at in random.integers(2000, size=len(frame))])


def with_gaps(frame, random):
    return frame.mask(random.random(frame.shape) < 0.01)


def spoilt(cases):
    """`cases` has each table's draws by its name."""
    changes = {"20 columns of noise": with_noise, "2,000 levels": with_levels, "1% gaps": with_gaps}
    rows = []
    for name, draws in cases.items():
        random, found = np.random.default_rng(1), []
        for train, labels, test, truth in draws:
            clean = ours(train, labels)
            scores = [clean.familiarity(table=test)]
            for change in changes.values():
                model = ours(change(train, random), labels)
                scores.append(model.familiarity(table=change(test, random)))
            scores.append(clean.familiarity(table=with_gaps(test, random)))
            found.append([missed(each, truth) for each in scores])
        clean, *others = np.mean(found, 0)
        rows.append([name, f"{clean:.3f}", *(f"{100 * (one - clean):+.1f}" for one in others)])
    return table(["Table", "Missed at 5%", *changes, "1% gaps in traffic only"], rows)


def wild_values(cases):
    rows = []
    for name, (model, train, test, truth) in cases.items():
        random, frame = np.random.default_rng(2), test[pd.notna(truth)].head(2000).astype(object)
        types = model.describe()["table_columns"]
        changed = random.choice(list(types), len(frame))
        for column in set(changed):
            wild = "never seen"
            if types[column] == "number":
                own = pd.to_numeric(train[column].replace({"True": "1", "False": "0"}))
                wild = own.max() + 3 * (own.max() - own.min() or 1)
            frame.loc[changed == column, column] = wild
        found = model.explain(table=frame)
        rows.append(
            [name, f"{np.mean(~found.known):.1%}", f"{np.mean(found.column == changed):.1%}"]
        )
    return table(["Table", "Rejected", "Rejected, with that column named first"], rows)


def ways_in(path, test):
    """How many rows get another label or verdict than in Python, by each other way."""
    folder, command = path.parent, [sys.executable, "-m", "cognizance"]
    test.to_csv(folder / "rows.csv", index=False)
    (folder / "parts").mkdir(exist_ok=True)
    test.to_parquet(folder / "parts/rows.parquet")

    def run(*arguments):
        subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True)

    run("decide", path, "rows.csv", "-o", "decided.parquet")
    run("decide", path, "parts", "-o", path.stem, "--workers", "2")
    found = [pd.read_parquet(folder / name).label for name in ("decided.parquet", path.stem)]
    serve, answers = [*command, "serve", path, "--port", "0"], []
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            said = (re.search(rb"http://127\.0\.0\.1:\d+", line) for line in server.stdout)
            address = next(filter(None, said))[0].decode()
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                for start in range(0, len(test), 5000):
                    body = {"table": test[start : start + 5000].to_dict("records")}
                    answer = client.post("/decide", json=body).raise_for_status()
                    answers += answer.json()["decisions"]
        finally:
            server.terminate()
    return [*found, pd.DataFrame(answers).label]


def agreement(models, test):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for at, (name, (model, decisions)) in enumerate(models.items()):
            model.save(path := Path(folder) / f"model{at}.cog")
            expected = pd.Series(decisions.label).fillna("")
            found = [pd.Series(load(path).decide(table=test).label), *ways_in(path, test)]
            rows.append([name, *(int((each.fillna("") != expected).sum()) for each in found)])
    return table(["Model", "Loaded", "`decide`, CSV", "`--workers`, Parquet", "HTTP, JSON"], rows)


def speed(model, wrapped, train, labels, test):
    rival = forest().fit(train, labels)
    search = NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(rival[0].transform(train))

    def theirs(rows):
        features = rival[0].transform(rows)
        return rival[1].predict(features), search.kneighbors(features)

    result = []
    for name, rows, repeats in (("One row", test[:1], 50), (f"{len(test):,} rows", test, 3)):
        calls = theirs, lambda rows: model.decide(table=rows), wrapped.decide
        first, *others = (seconds(lambda: call(rows), repeats=repeats) for call in calls)  # noqa: B023
        result.append(
            [name, duration(first), *(f"{duration(t)} ({first / t:.1f}x)" for t in others)]
        )
    header = ["", "Pipeline, then `NearestNeighbors`", "`table=`", "`OpenSetClassifier`, forest"]
    return table(header, result)


def main():
    from lightgbm import LGBMClassifier

    parser = harness.options(__doc__)
    parser.add_argument("--r-library", type=Path, default=Path("/usr/lib/R/site-library"))
    paths = parser.parse_args()
    warnings.simplefilter("ignore")
    train, labels, test, truth = whole = table_sets.nsl_kdd(paths.data)
    model = ours(train, labels)
    boosted = pipeline(LGBMClassifier(n_estimators=50, reg_lambda=1, verbose=-1, n_jobs=1))
    pipelines = {
        name: OpenSetClassifier(each).fit(train, labels)
        for name, each in (("forest", forest()), ("LightGBM", boosted))
    }
    small = {
        name: list(table_sets.draws(paths.r_library, name, *table_sets.HELD_OUT[name], 2))
        for name in ("Soybean", "Satellite", "hpc_data")
    }
    explained = {"nsl_kdd": (model, train, test, truth)}
    explained |= {name: (ours(a, b), a, c, d) for name, ((a, b, c, d), _) in small.items()}
    saved = {
        "`table=`": (model, model.decide(table=test)),
        "LightGBM pipeline": (pipelines["LightGBM"], pipelines["LightGBM"].decide(test)),
    }
    harness.write_page(
        "tables",
        "Raw tables",
        '"Missed at 5%" is the share of unknown rows accepted where 5% of the known test rows are '
        'rejected. "As served" is at the model\'s own cut-off, for a limit of 5%. The rivals are '
        "scikit-learn's, on one-hot categories and standardised numbers.",
        "## Network attacks",
        "`nsl_kdd`, whose known test rows have drifted from the training rows. The design was "
        "tuned on every fourth test row.",
        nsl_kdd(model, pipelines, *whole),
        "## Tables kept out of the design",
        f"Missed at 5%, over {DRAWS} draws of a third of the classes as unknown, on at most "
        f"{table_sets.MOST_ROWS:,} rows. They are from the R packages mlbench and modeldata.",
        other_tables(paths.r_library, table_sets.HELD_OUT),
        "## Noise, many levels and gaps",
        "The change in missed unknowns, in points.",
        spoilt({"nsl_kdd": [whole], **small}),
        "## One wild value",
        "In each known test row, one random column gets a new category, or a number three times "
        "the column's range above its greatest.",
        wild_values(explained),
        "## The same verdicts",
        f"How many of the {len(test):,} test rows of `nsl_kdd` get another answer than in Python.",
        agreement(saved, test),
        "## Speed",
        "From a pandas frame of `nsl_kdd`. Each forest has 100 trees.",
        speed(model, pipelines["forest"], train, labels, test),
        packages=("scikit-learn", "lightgbm"),
    )


if __name__ == "__main__":
    main()
