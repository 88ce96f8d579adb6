import copy
import pickle
import re

import numpy as np
import pyarrow as pa
import pytest

from cognizance import CognizanceError, Recognizer, evaluate, load

ROW = {"bytes": 55, "rate": 0.1, "service": "http", "secure": False}


def test_it_keeps_the_limit_and_catches_a_new_class(table_model, connections):
    columns, labels = connections(2000, 1, 4)
    decisions, new = table_model.decide(table=columns), labels == "attack"
    assert decisions.known[~new].mean() > 0.95
    assert decisions.known[new].mean() < 0.1
    assert (decisions.best_guess == labels)[~new].mean() > 0.95
    assert table_model.describe()["table_columns"]["service"] == "category"


def test_a_row_has_one_verdict_in_every_frame_and_after_saving(table_model, connections, tmp_path):
    import pandas as pd
    import polars as pl

    columns, _ = connections(60, 1, 4)
    expected, records = table_model.familiarity(table=columns), pa.table(columns).to_pylist()
    table_model.save(tmp_path / "m.cog")
    frames = [
        pd.DataFrame(columns).iloc[:, ::-1].assign(more=1),
        pd.DataFrame(columns).convert_dtypes().astype({"service": "category"}),
        pd.DataFrame(columns).astype(str),
        pl.DataFrame(columns).cast({"service": pl.Categorical}),
        pa.table(columns).to_batches()[0],
        records,
    ]
    for model in (load(tmp_path / "m.cog"), pickle.loads(pickle.dumps(table_model))):
        for frame in frames:
            assert model.familiarity(table=frame) == pytest.approx(expected, abs=1e-9)
    singly = [table_model.familiarity(table=record)[0] for record in records]
    assert singly == pytest.approx(expected, abs=1e-9)
    assert len(table_model.decide(table=[])) == 0


def test_explanations_name_columns_and_values(table_model):
    rows = [ROW, ROW | {"rate": 54540}, ROW | {"service": "gopher"}, ROW | {"bytes": np.inf}]
    why = table_model.explain(table=rows)
    assert why.column.tolist() == [None, "rate", "service", "bytes"]
    assert why.reason[1].startswith("`rate` is 54,540; the nearest known rows have ")
    assert why.reason[2] == "`service` is 'gopher', which no known row has"


def test_bad_rows_are_never_known(table_model):
    rows = [ROW, ROW | {"rate": "fast"}, dict.fromkeys(ROW)]
    with pytest.raises(CognizanceError, match="In row 1, the column 'rate' holds no number"):
        table_model.decide(table=rows)
    decisions = table_model.decide(table=rows, keep_invalid=True, explain=True)
    assert decisions.known.tolist() == [True, False, False]
    assert decisions.problem[2] == "every cell is empty"


def test_ids_groups_and_unknown_rows(connections):
    columns, labels = connections(160, 0, 4)
    model = Recognizer(unknown_label="attack", ignore_columns="secure", confidence=None)
    ids = [f"c{at}" for at in range(160)]
    model.fit_calibrate(table=columns, labels=labels, ids=ids, groups=np.arange(160) // 2)
    assert model.describe()["rows"]["fit"]["unknown"] == np.sum(labels == "attack")
    assert "new groups" in model.describe()["promise"]
    known = np.flatnonzero(labels != "attack")
    nearest = model.explain(table=pa.table(columns).drop_columns("secure").take(known)).nearest_id
    assert nearest[:, 0].tolist() == [ids[at] for at in known]


def test_neither_copies_nor_order_break_the_limit(connections):
    columns, labels = connections(100)
    fresh, cutoffs = connections(1000, 1)[0], []
    for seed in range(2):
        rows = np.random.default_rng(seed).permutation(np.repeat(np.arange(100), 4))
        model = Recognizer().fit_calibrate(table=pa.table(columns).take(rows), labels=labels[rows])
        cutoffs.append(model.cutoff)
        assert model.decide(table=fresh).known.mean() > 0.95
    assert cutoffs[0] == pytest.approx(cutoffs[1])


def test_without_labels_all_rows_are_of_one_class(connections):
    model = Recognizer().fit_calibrate(table=connections(200)[0])
    assert model.decide(table=[ROW, ROW | {"rate": 99}]).label.tolist() == ["known", None]


def test_fit_then_calibrate_on_other_rows(connections):
    columns, labels = connections(200)
    model = Recognizer().fit(table=columns, labels=labels)
    with pytest.raises(CognizanceError, match="are training rows"):
        model.calibrate(table=columns)
    model.calibrate(table=connections(200, 1)[0])
    assert model.decide(table=[ROW, ROW | {"rate": 99}]).label.tolist() == ["web", None]


def test_a_table_goes_only_to_a_model_of_tables(table_model):
    numbers = Recognizer().fit_calibrate(embeddings=np.random.default_rng(0).random((60, 3)))
    with pytest.raises(CognizanceError, match="has no encoder for table"):
        numbers.decide(table=ROW)
    with pytest.raises(CognizanceError, match="takes table=, not texts="):
        table_model.decide(texts=["hello"])


def test_traffic_and_the_report(table_model, connections, tmp_path):
    columns, labels = connections(500, 1, 4)
    model, table = copy.copy(table_model), pa.table(columns)
    group = model.discover(table=table)[0]
    assert (labels[group.rows] == "attack").mean() > 0.9
    assert group.previews[0].text.startswith("bytes ")
    assert copy.copy(model).adapt(table=table, same_source=True).unknown_share == pytest.approx(
        0.25, abs=0.07
    )
    model.add_class("attack", table=table.take(group.rows))
    assert model.decide(table=ROW | {"bytes": 160_000}).label[0] == "attack"

    rows = [*table.to_pylist(), ROW | {"service": "<b>x"}]
    evaluate(table_model, table=rows, labels=[*labels, "web"]).write_html(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;x&#39;, which no known row has" in page
    assert "<b>x" not in page


def test_reviewed_rows_in_a_dense_cluster_are_not_taken_for_copies():
    def draw(n, seed):
        random = np.random.default_rng(seed)
        flood = np.arange(n) % 2 == 0
        values = random.uniform(-1, 1, (n, 30)) * np.where(flood, 0.05, 1)[:, None]
        columns = {f"x{at}": column for at, column in enumerate(values.T)}
        return {"table": columns, "labels": np.where(flood, "flood", "normal")}

    recognizer = Recognizer().fit_calibrate(**draw(100, 0)).update(**draw(120, 1))
    assert recognizer.model.calibration.draws() == 120
    assert recognizer.set_promise(wrong_answers=0.03).wrong_answers == 0.03


def test_a_reason_never_blames_a_number_within_the_range_that_it_quotes():
    random = np.random.default_rng(0)
    old, new = (random.integers(10, 99, (n, 8)) for n in (60, 400))
    old, new = ({f"x{at}": column for at, column in enumerate(x.T)} for x in (old, new))
    recognizer = Recognizer(false_rejection=0.5).fit_calibrate(table=old, labels=old["x0"] > 50)
    reasons = " ".join(filter(None, recognizer.explain(table=new).reason))
    quoted = np.array(re.findall(r"is (\d+); the nearest known rows have (\d+) to (\d+)", reasons))
    own, low, high = quoted.astype(int).T
    assert len(own) > 50
    assert ((own < low) | (own > high)).all()
