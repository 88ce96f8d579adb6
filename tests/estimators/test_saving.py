import copy
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

from cognizance import CognizanceError, OpenSetClassifier, Recognizer, load
from cognizance.estimators import storage

ROW = {"bytes": 55, "rate": 0.1, "service": "http", "secure": False}


def pipeline(last, logarithm=np.log1p, unknown="ignore"):
    columns = make_column_transformer(
        (FunctionTransformer(logarithm), ["bytes"]),
        (SimpleImputer(), ["rate"]),
        (OneHotEncoder(handle_unknown=unknown), ["service", "secure"]),
    )
    return make_pipeline(columns, last)


def with_ticket(columns):
    return pd.DataFrame(columns).assign(ticket=[f"t{at}" for at in range(len(columns["rate"]))])


def categorical(columns):
    return pd.DataFrame(columns).astype({"service": "category"})


def in_polars(columns):
    return pl.DataFrame(columns).cast({"service": pl.Categorical})


@pytest.fixture
def fitted(connections):
    def fit(estimator, frame=with_ticket):
        columns, labels = connections(300)
        y = np.unique(labels, return_inverse=True)[1]
        return OpenSetClassifier(estimator, calibration_share=0.4).fit(frame(columns), y)

    return fit


@pytest.mark.parametrize(
    ("estimator", "frame"),
    [
        (pipeline(RandomForestClassifier(10, random_state=0)), with_ticket),
        (pipeline(SVC()), with_ticket),
        (pipeline(LogisticRegression(max_iter=300)), in_polars),
        (HistGradientBoostingClassifier(max_iter=10), categorical),
        (HistGradientBoostingClassifier(max_iter=10), in_polars),
        (LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1), categorical),
        (XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1), categorical),
    ],
)
def test_the_saved_estimator_gives_the_same_verdicts(
    estimator, frame, fitted, connections, tmp_path
):
    model, (new, _) = fitted(estimator, frame), connections(200, 1, 4)
    model.save(tmp_path / "m.cog")
    loaded, expected = load(tmp_path / "m.cog"), model.decide(frame(new))
    as_text = {name: [None if c is None else str(c) for c in cells] for name, cells in new.items()}
    for table in (new, as_text):
        found = loaded.decide(table=table)
        assert found.label.tolist() == expected.label.tolist()
        assert found.familiarity == pytest.approx(expected.familiarity, abs=1e-5)
    assert 0.6 < expected.known.mean() < 0.85
    assert loaded.explain(table=new).reason.tolist() == model.explain(frame(new)).reason.tolist()
    assert loaded.explain(table=ROW | {"service": "gopher"}).column[0] == "service"


@pytest.mark.parametrize(
    "chosen", [slice(0, 1), slice("bytes", "bytes"), [0], [True] + [False] * 4]
)
def test_only_the_columns_that_the_pipeline_reads_are_asked_for(chosen, fitted, tmp_path):
    fitted(make_pipeline(make_column_transformer(("passthrough", chosen)), SVC())).save(
        tmp_path / "m.cog"
    )
    loaded = load(tmp_path / "m.cog")
    assert loaded.describe()["table_columns"] == {"bytes": "number"}
    assert loaded.decide(table={"bytes": [55, 1e9]}).known.tolist() == [True, False]


def test_arrays_and_texts(tmp_path):
    random, y = np.random.default_rng(0), np.arange(200) % 2
    x = random.normal(size=(200, 3)) + 4 * y[:, None]
    texts = [" ".join(f"w{label}{n}" for n in random.integers(30, size=5)) for label in y]
    words = make_pipeline(TfidfVectorizer(), LogisticRegression())
    for estimator, X, kind, new in (
        (LogisticRegression(), x, "table", np.vstack([x[:5], x[:5] + 50])),
        (words, texts, "texts", [*texts[:5], "zebra"]),
    ):
        model = OpenSetClassifier(estimator).fit(X, y)
        model.save(tmp_path / "m.cog")
        found = load(tmp_path / "m.cog").decide(**{kind: new})
        assert found.label.tolist() == model.decide(new).label.tolist()
        assert not found.known[-1]


def test_a_row_that_the_estimator_refuses_fails_alone(fitted, tmp_path):
    fitted(pipeline(SVC(), unknown="error")).save(tmp_path / "m.cog")
    rows = [ROW, ROW | {"service": "gopher"}, ROW, ROW | {"bytes": None}, ROW]
    found = load(tmp_path / "m.cog").decide(table=rows, keep_invalid=True)
    assert found.known.tolist() == [True, False, True, False, True]
    assert "the estimator refuses it: Found unknown categories" in found.problem[1]


def own_logarithm(values):
    return np.log1p(values)


def test_what_cannot_be_stored_is_refused_by_name(fitted, tmp_path):
    with pytest.raises(CognizanceError, match=r"Cannot save '.*own_logarithm'"):
        fitted(pipeline(SVC(), own_logarithm)).save(tmp_path / "m.cog")
    x = np.random.default_rng(0).normal(size=(100, 2))
    moved = OpenSetClassifier(FixedThresholdClassifier(LogisticRegression(), threshold=0.2))
    with pytest.raises(CognizanceError, match="Cannot save FixedThresholdClassifier"):
        moved.fit(x, x[:, 0] > 0).save(tmp_path / "m.cog")
    assert not list(tmp_path.iterdir())


def test_an_estimator_that_answers_otherwise_is_refused(fitted, tmp_path):
    fitted(pipeline(LogisticRegression(max_iter=300))).save(path := tmp_path / "m.cog")
    model = load(path).model
    state = storage.loads(model.encoder.packed.tobytes())
    state["estimator"][-1].intercept_[0] += 0.1
    encoder = replace(model.encoder, packed=np.frombuffer(storage.dumps(state), np.uint8))
    Recognizer.of(replace(model, encoder=encoder)).save(path)
    with pytest.raises(CognizanceError, match=r"gives other answers.*saved with sklearn \d"):
        load(path)


def test_a_type_that_is_not_on_the_list_is_not_opened():
    with pytest.raises(CognizanceError, match=r"cannot be opened safely.*open"):
        storage.loads(skops.io.dumps(FunctionTransformer(io.open)))


@pytest.mark.parametrize(("field", "value"), [(0, 10**6), (1, 0), (2, 3)])
def test_a_tree_that_points_outside_itself_is_not_opened(field, value):
    x = np.random.default_rng(0).normal(size=(100, 3))
    forest = RandomForestClassifier(2).fit(x, x[:, 0] > 0)
    boosted = HistGradientBoostingClassifier(max_iter=2).fit(x, x[:, 0] > 0)
    assert len(storage.loads(storage.dumps([forest, boosted]))) == 2
    state = copy.deepcopy(forest[1].tree_.__getstate__())
    state["nodes"][("left_child", "right_child", "feature")[field]][0] = value
    forest[1].tree_.__setstate__(state)
    boosted._predictors[1][0].nodes[("left", "right", "feature_idx")[field]][0] = value
    for edited in (forest, boosted):
        with pytest.raises(CognizanceError, match="points outside itself"):
            storage.loads(storage.dumps(edited))
