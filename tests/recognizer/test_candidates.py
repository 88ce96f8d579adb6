import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from cognizance import CognizanceError, OpenSetClassifier, Recognizer, evaluate, load
from cognizance.batch import ArrowDecider
from cognizance.tables import table_writer

CENTRES = 2.2 * np.eye(7, 8)


def scores(seed, n_rows, n_classes=8, lead=2.0):
    """Logits that are the true log posterior, up to a constant."""
    random = np.random.default_rng(seed)
    labels = random.integers(n_classes, size=n_rows)
    logits = random.standard_normal((n_rows, n_classes))
    logits[np.arange(n_rows), labels] += lead
    return {"logits": lead * logits, "labels": labels}


def blobs(seed, n_rows):
    random = np.random.default_rng(seed)
    labels = random.integers(6, size=n_rows)
    return CENTRES[labels] + random.standard_normal((n_rows, 8)), labels


def covered(decisions, labels):
    pairs = zip(labels[decisions.known], decisions.candidates[decisions.known], strict=True)
    return np.mean([label in listed for label, listed in pairs])


@pytest.mark.parametrize("coverage", [0.9, 0.95, 0.99])
def test_lists_keep_their_coverage_among_accepted_rows(coverage):
    # Rejecting a third takes the hardest rows away, so coverage of all rows would be too much.
    recognizer, test = Recognizer("max_logit", 0.3, coverage=coverage), scores(0, 3000)
    found = [
        covered(
            recognizer.calibrate(**scores(seed, 400)).decide(logits=test["logits"]), test["labels"]
        )
        for seed in range(1, 41)
    ]
    assert np.mean(found) == pytest.approx(coverage, abs=0.012)


def test_lists_are_those_of_mapie_with_the_answer_added():
    from mapie.classification import SplitConformalClassifier
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(*blobs(0, 500))
    (x, y), (new, _) = blobs(1, 1000), blobs(2, 1000)
    recognizer = Recognizer("max_softmax").calibrate(logits=model.decision_function(x), labels=y)
    accepted = recognizer.decide(logits=model.decision_function(x)).known
    rival = SplitConformalClassifier(model, 0.95, "lac").conformalize(x[accepted], y[accepted])
    sets = rival.predict_set(new)[1][:, :, 0]
    decisions, chances = recognizer.decide(logits=model.decision_function(new)), model.predict_proba
    same = [
        listed == [k for k in np.argsort(-chance) if theirs[k] or k == chance.argmax()]
        for listed, theirs, chance in zip(decisions.candidates, sets, chances(new), strict=True)
    ]
    # MAPIE rounds its quantile up by one more row.
    assert np.mean(np.compress(decisions.known, same)) > 0.97
    assert sum(map(len, decisions.candidates)) <= sets[decisions.known].sum()


def test_unknown_and_invalid_rows_have_no_candidates_and_answers_lead_theirs():
    recognizer, logits = Recognizer().calibrate(**scores(0, 500)), scores(1, 300)["logits"]
    logits[0] = np.nan
    decisions = recognizer.decide(logits=logits, keep_invalid=True)
    assert 1 < np.sum(~decisions.known) < 50
    for row in decisions.to_records():
        assert row["outcome"] == ("answer" if row["known"] else "unknown")
        assert row["candidates"][:1] == [row["label"]] * row["known"]
    assert decisions.to_arrow().to_pylist() == decisions.to_records()
    assert recognizer.decide(logits=logits[:0]).to_arrow().schema.field("candidates").type == (
        pa.list_(pa.int64())
    )


def test_lists_do_not_follow_later_changes_to_the_input():
    recognizer, logits = Recognizer().calibrate(**scores(0, 500)), scores(1, 50)["logits"]
    wanted = recognizer.decide(logits=logits).candidates.tolist()
    decisions = recognizer.decide(logits=logits)
    logits[:] = 0
    assert decisions.candidates.tolist() == wanted


@pytest.mark.parametrize("how", ["calibrate", "fit_calibrate"])
def test_without_labels_a_list_is_the_answer_and_promises_nothing(how, tmp_path):
    x, _ = blobs(0, 300)
    data = {"logits": x @ CENTRES[:6].T}
    if how == "calibrate":
        recognizer = Recognizer().calibrate(**data)
    else:
        recognizer = Recognizer().fit_calibrate(**(data := data | {"embeddings": x}), unseen=True)
        recognizer.save(file := tmp_path / "m.cog")
        recognizer = load(file)
    assert max(map(len, recognizer.decide(**data).candidates)) == 1
    assert recognizer.describe()["candidates"]["coverage"] is None
    assert "calibrate with labels" in recognizer.describe()["candidates"]["summary"]


def test_a_new_promise_takes_effect_without_data():
    test, rows = scores(1, 500), scores(0, 1000)
    changed = Recognizer().calibrate(**rows)
    changed.decide(logits=test["logits"])
    changed.coverage = 0.99
    changed.false_rejection = 0.2
    direct = Recognizer(false_rejection=0.2, coverage=0.99).calibrate(**rows)
    found, wanted = (r.decide(logits=test["logits"]).candidates for r in (changed, direct))
    assert found.tolist() == wanted.tolist()
    with pytest.raises(CognizanceError, match="coverage must lie strictly between"):
        changed.coverage = 95


def test_a_thousand_classes_give_at_most_twenty_and_the_coverage_that_those_keep():
    recognizer = Recognizer(classes=range(1000)).calibrate(**scores(0, 1500, 1000))
    test = scores(1, 1500, 1000)
    decisions = recognizer.decide(logits=test["logits"])
    assert max(map(len, decisions.candidates)) == 20
    stated = recognizer.describe()["candidates"]
    assert stated["coverage"] == pytest.approx(covered(decisions, test["labels"]), abs=0.05)
    assert "95% would take" in stated["summary"]


def test_few_groups_support_less_coverage():
    rows = scores(0, 600)
    recognizer = Recognizer("max_logit", 0.3).calibrate(**rows, groups=np.arange(600) % 9)
    assert recognizer.describe()["candidates"]["coverage"] == 0.9


@pytest.mark.parametrize("scorer", ["auto", "mahalanobis"])
def test_cross_validated_lists_hold_on_fresh_rows_before_and_after_adding_a_class(scorer):
    new, truth = blobs(0, 2000)
    added = 3 * CENTRES[6] + np.random.default_rng(0).standard_normal((30, 8))
    found = []
    for seed in range(1, 5):
        x, y = blobs(seed, 300)
        recognizer = Recognizer(scorer).fit_calibrate(embeddings=x, labels=y)
        before = covered(recognizer.decide(embeddings=new), truth)
        recognizer.add_class(6, embeddings=added)
        found.append([before, covered(recognizer.decide(embeddings=new), truth)])
    assert np.mean(found, 0) == pytest.approx([0.95, 0.95], abs=0.02)
    assert recognizer.decide(embeddings=3 * CENTRES[6]).candidates[0][0] == 6


@pytest.mark.parametrize("estimator", [SVC(), RandomForestClassifier(30, random_state=0)])
def test_an_estimators_own_prediction_leads_its_list(estimator):
    (x, y), (new, truth) = blobs(1, 600), blobs(0, 2000)
    model = OpenSetClassifier(estimator).fit(x, y)
    decisions = model.decide(new)
    lists = decisions.candidates[decisions.known]
    assert [listed[0] for listed in lists] == model.predict(new)[decisions.known].tolist()
    assert all(len(set(listed)) == len(listed) for listed in lists)
    assert covered(decisions, truth) == pytest.approx(0.955, abs=0.025)


def test_a_released_file_gets_lists_from_its_stored_labels():
    file = Path(__file__).parents[1] / "fixtures" / "format-1-states" / "per-class-frame.cog"
    assert load(file).describe()["candidates"]["coverage"] == 0.95


@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl", "parquet"])
def test_every_format_keeps_odd_names_apart(form, tmp_path):
    names = ["=1+1", 'a,"b"', "c;d|e", "f\tg\n", "東京", "[]", "007", "\\"]
    rows = scores(0, 500)
    recognizer = Recognizer(classes=names).calibrate(
        logits=rows["logits"], labels=[names[k] for k in rows["labels"]]
    )
    decisions = recognizer.decide(logits=scores(1, 100)["logits"])
    with table_writer(path := tmp_path / f"out.{form}") as write:
        write(decisions.to_arrow()[:0])
        write(decisions.to_arrow()[:40])
        write(decisions.to_arrow()[40:])
    if form == "parquet":
        found = pq.read_table(path)["candidates"].to_pylist()
    elif form == "jsonl":
        found = [json.loads(line)["candidates"] for line in path.read_bytes().splitlines()]
    else:
        frame = pd.read_csv(io.BytesIO(path.read_bytes()), sep="\t" if form == "tsv" else ",")
        found = list(map(json.loads, frame["candidates"]))
    assert found == decisions.candidates.tolist()
    assert {0, 1, 2} <= set(map(len, found))


def test_arrow_engines_get_the_same_lists_under_a_fixed_schema():
    recognizer, logits = Recognizer().calibrate(**scores(0, 500)), scores(1, 100)["logits"]
    decider, table = ArrowDecider(recognizer), pa.table({"logits": list(logits)})
    assert decider(table).schema == decider.schema(table.schema)
    wanted = recognizer.decide(logits=logits).candidates.tolist()
    assert decider(table)["candidates"].to_pylist() == wanted


def test_evaluate_measures_coverage_size_and_wrong_answers():
    recognizer, test = Recognizer().calibrate(**scores(0, 500)), scores(1, 800)
    test["labels"][:100] = -1
    result, decisions = evaluate(recognizer, **test), recognizer.decide(logits=test["logits"])
    chosen = decisions.known & (test["labels"] >= 0)
    lists = decisions.candidates[chosen]
    hits = [k in listed for k, listed in zip(test["labels"][chosen], lists, strict=True)]
    assert result.candidate_coverage == pytest.approx(np.mean(hits))
    assert result.candidate_size == pytest.approx(np.mean(list(map(len, lists))))
    wrong = test["logits"].argmax(1) != test["labels"]
    assert result.wrong_answers == pytest.approx(wrong[decisions.known].mean())
    assert (result.answered, result.unsure) == (decisions.known.mean(), 0)
    step = result.answer_trade_off[10]
    sure = decisions.known & (softmax(test["logits"], 1).max(1) >= step.class_probability - 1e-6)
    assert (step.answered.count, step.wrong_answers.count) == (sure.sum(), wrong[sure].sum())
