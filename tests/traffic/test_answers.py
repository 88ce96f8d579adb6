"""The limit on wrong answers, from `update` to every way out."""

import copy
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cognizance import (
    CognizanceError,
    CognizanceWarning,
    Monitor,
    OpenSetClassifier,
    Recognizer,
    evaluate,
    load,
)

from ..cli.conftest import cli  # noqa: F401

CENTRES = 3.0 * np.eye(6, 8)


def draw(seed, n_rows, kinds=5):
    """Four overlapping classes and, with five kinds, a fifth of unknown rows."""
    random = np.random.default_rng(seed)
    y = random.integers(kinds, size=n_rows)
    x = CENTRES[y] + random.standard_normal((n_rows, 8))
    return {"embeddings": x, "labels": np.where(y < 4, y, None)}


TEST = draw(0, 4000)
X, TRUTH = TEST.values()


def rates(recognizer, x=X, truth=TRUTH):
    """The shares of rows answered, of answers wrong, and of known rows rejected."""
    decisions = recognizer.decide(embeddings=x)
    answered = decisions.outcome == "answer"
    wrong = np.sum(answered & (decisions.label != truth)) / max(answered.sum(), 1)
    return answered.mean(), wrong, 1 - decisions.known[pd.notna(truth)].mean()


@pytest.fixture(scope="module")
def fitted():
    return Recognizer().fit_calibrate(**draw(1, 120, 4))


@pytest.fixture(scope="module")
def reviewed(fitted):
    return copy.copy(fitted).update(**draw(2, 500))


@pytest.fixture
def updated(reviewed):
    return copy.copy(reviewed)


@pytest.fixture
def limited(reviewed):
    return copy.copy(reviewed).set_promise(wrong_answers=0.04)


@pytest.mark.filterwarnings("ignore:A limit of 5% on wrong answers cannot be met")
def test_both_limits_hold_at_once_over_draws_of_the_review():
    base = Recognizer(wrong_answers=0.05).fit_calibrate(**draw(1, 120, 4))
    found = np.array([rates(copy.copy(base).update(**draw(seed, 400))) for seed in range(10, 35)])
    assert found[:, 0].mean() > 0.55
    assert np.all(np.sum(found[:, 1:] > 0.05, axis=0) <= 6)  # the 99th percentile of 10% of 25


def test_the_limit_only_turns_answers_into_unsure_rows(updated, limited):
    before, after = (r.decide(embeddings=X) for r in (updated, limited))
    assert set(before.outcome) == {"answer", "unknown"}
    assert rates(limited)[1] < 0.04 < rates(updated)[1]
    assert (before.known == after.known).all()
    assert before.candidates.tolist() == after.candidates.tolist()
    unsure = after.outcome == "unsure"
    assert after.label.tolist() == np.where(unsure, None, before.label).tolist()
    assert after.known[unsure].all()
    assert Monitor(limited).update(after) == Monitor(updated).update(before)
    assert "unsure" not in limited.decide(embeddings=X, penalties=[1, 1, 1]).outcome
    limited.wrong_answers = None
    assert limited.decide(embeddings=X).label.tolist() == before.label.tolist()


def test_reviewed_rows_calibrate_the_candidates(updated):
    decisions = updated.set_promise(coverage=0.98).decide(embeddings=X)
    chosen = decisions.known & pd.notna(TRUTH)
    held = [y in listed for y, listed in zip(TRUTH, decisions.candidates, strict=True)]
    assert np.mean(np.compress(chosen, held)) == pytest.approx(0.98, abs=0.015)


def test_a_row_at_the_bar_has_one_outcome_in_any_batch(limited):
    outcome = limited.decide(embeddings=X).outcome
    low, high = X[outcome == "unsure"][0], X[outcome == "answer"][0]
    for _ in range(40):
        middle = (low + high) / 2
        sure = limited.decide(embeddings=[middle]).outcome[0] == "answer"
        low, high = (low, middle) if sure else (middle, high)
    rows = low + np.linspace(-3e5, 3e5, 100)[:, None] * (high - low)
    alone = [limited.decide(embeddings=[row]).outcome[0] for row in rows]
    assert limited.decide(embeddings=rows).outcome.tolist() == alone


def test_before_update_it_is_refused_with_the_way_out(fitted):
    with pytest.raises(CognizanceError, match=r"needs reviewed traffic.*pass it to update"):
        fitted.wrong_answers = 0.05
    assert fitted.wrong_answers is None
    waiting = Recognizer(wrong_answers=0.05).fit_calibrate(**draw(1, 120, 4))
    for call in (lambda: waiting.decide(embeddings=X), lambda: evaluate(waiting, **TEST)):
        with pytest.raises(CognizanceError, match="pass it to update"):
            call()
    assert waiting.describe()["answers"]["met"] is False


@pytest.mark.parametrize("value", [0, 1, 5, -0.1, "5%", float("nan")])
def test_a_limit_that_is_no_share_is_refused(updated, value):
    with pytest.raises(CognizanceError, match="wrong_answers must lie strictly between"):
        updated.wrong_answers = value


def test_a_limit_that_cannot_be_met_names_one_that_can(updated):
    with pytest.raises(CognizanceError, match=r"cannot be met.* reviews") as refusal:
        updated.wrong_answers = 0.005
    assert updated.wrong_answers is None
    tightest = str(refusal.value).partition("tightest that can is ")[2].partition("%")[0]
    updated.wrong_answers = float(tightest) / 100
    assert rates(updated)[0] > 0.1


def test_a_handful_of_reviews_is_told_to_add_more(fitted):
    few = copy.copy(fitted).set_promise(false_rejection=0.4).update(**draw(2, 8))
    with pytest.raises(CognizanceError, match=r"5% will take about [\d,]+ further reviews"):
        few.wrong_answers = 0.05


def test_storing_every_reviewed_row_three_times_changes_little(fitted, limited):
    x, labels = draw(2, 500).values()
    thrice = copy.copy(fitted).update(embeddings=np.tile(x, (3, 1)), labels=np.tile(labels, 3))
    assert rates(thrice.set_promise(wrong_answers=0.04)) == pytest.approx(rates(limited), abs=0.03)


def test_few_groups_cannot_meet_what_as_many_rows_can(fitted):
    grouped = copy.copy(fitted).set_promise(false_rejection=0.1)
    grouped.update(**draw(2, 500), groups=np.arange(500) % 44)
    with pytest.raises(CognizanceError, match=r"500 reviewed rows \(44 groups\)"):
        grouped.wrong_answers = 0.05


def test_an_update_that_breaks_the_limit_warns_and_answers_nothing(limited):
    rows = draw(3, 300)
    rows["labels"] = np.random.default_rng(0).permutation(rows["labels"])
    with pytest.warns(CognizanceWarning, match="every known row is unsure"):
        limited.update(**rows, keep=0)
    assert set(limited.decide(embeddings=X).outcome) <= {"unsure", "unknown"}
    assert evaluate(limited, **TEST).answer_promise.verdict == "untested"


def test_a_frequent_input_that_reviewers_disagree_on_counts_as_often_as_it_comes(fitted):
    def with_repeats(seed, n_rows):
        x, labels = draw(seed, n_rows).values()
        x[: n_rows // 4] = 2 * CENTRES[5]
        labels[: n_rows // 4] = (np.arange(n_rows // 4) % 4 == 0).astype(int).tolist()
        return x, labels

    x, labels = with_repeats(2, 600)
    recognizer = copy.copy(fitted).update(embeddings=x, labels=labels)
    assert rates(recognizer.set_promise(wrong_answers=0.06), *with_repeats(0, 4000))[1] < 0.06


@pytest.mark.parametrize(
    ("change", "truth"),
    [
        (lambda r: r.update(**draw(3, 300)), TRUTH),
        (lambda r: r.adapt(embeddings=draw(3, 300)["embeddings"]), TRUTH),
        (lambda r: r.set_promise(false_rejection=0.01, confidence=0.95), TRUTH),
        (lambda r: r.add_class(5, embeddings=2 * CENTRES[5] + X[:20] / 3), TRUTH),
        (lambda r: r.rename_class(0, 1), np.where(TRUTH == 0, 1, TRUTH)),
    ],
    ids=["update", "adapt", "promise", "add", "merge"],
)
def test_it_holds_after_later_changes(limited, change, truth):
    answered, wrong, _ = rates(change(limited), X, truth)
    assert wrong < 0.045
    assert answered == pytest.approx(limited.describe()["answers"]["answered"], abs=0.06)
    assert answered > 0.2


def test_inputs_of_a_removed_class_count_as_wrong_when_they_are_answered(updated):
    truth = np.where(TRUTH == 0, None, TRUTH)
    assert rates(updated.remove_class(0), X, truth)[1] > 0.1
    updated.wrong_answers = 0.08
    for change in (lambda r: r, lambda r: r.rename_class(1, 2)):
        answered, wrong, _ = rates(change(updated), X, truth)
        assert wrong < 0.08 < answered
        assert answered == pytest.approx(updated.describe()["answers"]["answered"], abs=0.06)
        truth = np.where(truth == 1, 2, truth)


def test_it_is_tested_again_when_adapt_finds_more_unknowns(fitted):
    flood = np.r_[np.flatnonzero(pd.isna(TRUTH)), :500]
    recognizer = copy.copy(fitted).update(**draw(2, 1500)).set_promise(wrong_answers=0.08)
    assert rates(recognizer, X[flood], TRUTH[flood])[1] > 0.08
    answered, wrong, _ = rates(recognizer.adapt(embeddings=X[flood]), X[flood], TRUTH[flood])
    assert wrong < 0.08
    assert answered > 0


def test_fitting_again_needs_another_review(limited):
    limited.fit_calibrate(**draw(1, 120, 4))
    with pytest.raises(CognizanceError, match="needs reviewed traffic"):
        limited.decide(embeddings=X)


def test_predict_gives_no_class_to_an_unsure_row():
    model = OpenSetClassifier(LogisticRegression())
    x, y = draw(1, 120, 4).values()
    model.fit(x, y.astype(int))
    x, labels = draw(2, 500).values()
    model.recognizer_.update(**model.evidence(x), labels=labels).set_promise(wrong_answers=0.04)
    outcome, predicted = model.decide(X).outcome, model.predict(X)
    assert (outcome == "unsure").any()
    assert ((predicted != -1) == (outcome == "answer")).all()
    assert np.mean((predicted != TRUTH)[predicted != -1]) < 0.045


def test_evaluate_judges_the_limit_and_notices_reviewed_rows(limited):
    result = evaluate(limited, **TEST)
    assert (result.answered, result.wrong_answers) == pytest.approx(rates(limited)[:2])
    assert result.answer_promise.verdict in ("held", "undecided")
    assert "The limit on wrong answers" in repr(result)
    flood = np.r_[np.flatnonzero(pd.isna(TRUTH)), :20]
    flooded = evaluate(limited, embeddings=X[flood], labels=TRUTH[flood])
    assert flooded.answer_promise.verdict == "exceeded"
    assert evaluate(limited, **draw(2, 500)).answer_promise.verdict == "untested"


def test_the_reports_slider_shows_what_each_limit_would_serve(limited, open_page, tmp_path):
    evaluate(limited, **TEST).write_html(tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")

    def shown(name):
        return page.locator(f"[data-shows={name}]").inner_text()

    assert (shown("bar"), shown("limit")) == ("4%", "5%")
    seen = set()
    for key in ("ArrowRight", "Home", "End"):
        page.locator("#answer-slider").press(key)
        seen.add(setting := shown("bar_setting"))
        limited.wrong_answers = None if setting == "None" else float(setting)
        answered, wrong, _ = rates(limited)
        assert (shown("answered"), shown("wrong")) == (f"{answered:.1%}", f"{wrong:.1%}")
        frame, point = (
            page.locator(n).bounding_box() for n in ("#answers .frame", "#answer-point")
        )
        place = (point["x"] + point["width"] / 2 - frame["x"]) / frame["width"]
        assert 1.04 * place == pytest.approx(answered, abs=0.01)
    assert len(seen) == 3
    page.locator("#answers button").click()
    assert shown("bar") == "4%"


def test_the_command_line_and_folders_count_unsure_rows(updated, limited, cli, tmp_path):  # noqa: F811
    updated.save("m.cog")
    (tmp_path / "in").mkdir()
    np.savez("in/rows.npz", embeddings=X)
    wanted = limited.decide(embeddings=X).outcome
    result = cli("decide", "m.cog", "in/rows.npz", "--wrong-answers", "4%")
    assert pd.read_csv(io.StringIO(result.out))["outcome"].tolist() == wanted.tolist()
    assert f"({np.sum(wanted == 'unsure'):,} of them unsure)" in result.err
    limited.save("m.cog")
    assert load("m.cog").decide(embeddings=X).outcome.tolist() == wanted.tolist()
    for skipped in (0, 1):
        found = json.loads(cli("decide", "m.cog", "in", "-o", "out", "--workers", 1, "--json").out)
        assert (found["unsure"], found["files_skipped"]) == (np.sum(wanted == "unsure"), skipped)
    assert "unsure" not in cli("decide", "m.cog", "in/rows.npz", "--wrong-answers", "none").out


def test_the_command_update_saves_a_limit_that_is_met(fitted, cli, tmp_path):  # noqa: F811
    fitted.save("m.cog")
    x, labels = draw(2, 500).values()
    np.savez("reviewed.npz", embeddings=x, labels=[("oos" if k is None else k) for k in labels])
    command = "update", "m.cog", "reviewed.npz", "--unknown-label", "oos", "-o", "new.cog"
    assert "cannot be met" in cli(*command, "--wrong-answers", "0.1%").err
    assert not (tmp_path / "new.cog").exists()
    assert "at most 4% of the answers" in cli(*command, "--wrong-answers", "4%").out
    assert load("new.cog").wrong_answers == 0.04
