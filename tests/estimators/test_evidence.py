import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from cognizance import OpenSetClassifier, evaluate, load


def blobs(n, seed, n_classes=3):
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n)
    return 4 * np.eye(20)[y] + random.normal(size=(n, 20)), y


def test_a_polars_frame_with_categories_is_read_as_pandas_is():
    def columns(n, seed, kinds):
        x, y = blobs(n, seed)
        kind = [None if at % 50 == 0 else kinds[at % 2] for at in range(n)]
        return {"a": x[:, 0], "kind": kind, "b": x[:, 1], "flag": x[:, 5] > 0}, y

    (train, y), (new, _) = columns(400, 0, "xy"), columns(100, 1, "xz")
    results = []
    for frame in (
        lambda data: pd.DataFrame(data).astype({"kind": "category"}),
        lambda data: pl.DataFrame(data).cast({"kind": pl.Categorical}),
    ):
        model = OpenSetClassifier(HistGradientBoostingClassifier(max_iter=10)).fit(frame(train), y)
        results.append(model.decide(frame(new)))
    assert results[1].familiarity == pytest.approx(results[0].familiarity, abs=1e-3)
    assert results[1].known[1::2].mean() < 0.1 < 0.8 < results[1].known[2::2].mean()


def test_rare_gaps_are_no_worse_than_medians():
    (x, y), (new, truth) = blobs(1500, 0), blobs(2000, 1, 6)
    for rows in (x, new):
        rows[np.random.default_rng(len(rows)).random(rows.shape) < 0.01] = np.nan

    def missed(fill):
        model = OpenSetClassifier(HistGradientBoostingClassifier(max_iter=15))
        model.fit(np.where(np.isnan(x), fill, x), y)
        return np.mean(model.predict(np.where(np.isnan(new), fill, new))[truth >= 3] != -1)

    assert missed(np.nan) <= missed(np.nanmedian(x, 0)) + 0.02


def test_a_text_with_no_known_word_has_one_verdict():
    random = np.random.default_rng(0)
    labels = ["bank", "food"] * 150
    texts = [" ".join(f"{label}{n}" for n in random.integers(30, size=5)) for label in labels]
    model = OpenSetClassifier(make_pipeline(TfidfVectorizer(), LogisticRegression()))
    model.fit(texts, labels)
    new, answers = ["bank1 bank2 bank3 bank4 bank5", "zebra quartz", "?!"], ["bank", None, None]
    direct = model.recognizer_.decide(**model.evidence(new))
    assert direct.label.tolist() == answers
    assert direct.to_records() == model.decide(new).to_records()
    assert evaluate(model.recognizer_, **model.evidence(new), labels=answers).unknowns_missed == 0


def test_the_recognizer_of_a_forest_is_saved_and_loaded(tmp_path):
    model = OpenSetClassifier(RandomForestClassifier(10, random_state=0)).fit(*blobs(300, 0))
    model.recognizer_.save(tmp_path / "m.cog")
    new, _ = blobs(100, 1, 6)
    loaded = load(tmp_path / "m.cog").decide(**model.evidence(new))
    assert loaded.to_records() == model.decide(new).to_records()
