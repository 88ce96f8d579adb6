import copy

import numpy as np
import pytest

from cognizance import CognizanceError, Recognizer, evaluate

HOSTILE = ["<b>bold</b>", "</script><script>throw 1</script>", '"><img src=x>', "$x^2$ {{ 1 }}"]


def draw(seed, n_known, n_unknown=0, n_classes=4):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(n_known) % n_classes, np.full(n_unknown, -1)]
    logits = random.standard_normal((len(labels), n_classes), np.float32)
    logits[np.arange(n_known), labels[:n_known]] += 2.5
    return {"logits": logits, "labels": labels}


@pytest.fixture
def recognizer():
    return Recognizer("max_logit", classes=HOSTILE).calibrate(**draw(0, 1000))


@pytest.fixture
def show(open_page, tmp_path):
    def show(result):
        result.write_html(tmp_path / "report.html")
        return open_page(tmp_path / "report.html")

    return show


def test_the_control_shows_what_each_limit_would_serve(recognizer, show):
    test = draw(1, 600, 400)
    page = show(evaluate(recognizer, **test))

    def shown(name):
        return page.locator(f"[data-shows={name}]").inner_text()

    def assert_served():
        other = copy.copy(recognizer).set_promise(false_rejection=float(shown("setting")))
        known = other.decide(logits=test["logits"]).known
        assert shown("rejected_rows") == f"{np.sum(~known[:600])} of 600"
        assert shown("caught") == f"{np.mean(~known[600:]):.1%}"
        parts = "#limit .frame", "#point"
        frame, point = (page.locator(name).last.bounding_box() for name in parts)
        height = (frame["y"] + frame["height"] - point["y"] - point["height"] / 2) / frame["height"]
        assert 1.02 * height == pytest.approx(np.mean(~known[600:]), abs=0.01)
        return page.locator("#cut").bounding_box()["width"]

    assert shown("limit") == "5%"
    start = assert_served()
    page.locator("#slider").press("End")
    assert shown("limit") == "50%"
    assert assert_served() > start
    page.locator("#slider").press("Home")
    assert shown("limit") == "0.3%"
    assert assert_served() < start
    page.locator("#reset").click()
    assert assert_served() == start


def test_the_page_has_every_part_and_users_text_stays_text(recognizer, show):
    test = draw(1, 600, 400)
    test["logits"][:600][test["labels"][:600] == 1] -= 1.5
    labels = [HOSTILE[k] if k >= 0 else "<i>stray</i>" for k in test["labels"]]
    ids = [f"<u>{row}</u>" for row in range(1000)]
    result = evaluate(recognizer, logits=test["logits"], labels=labels, ids=ids, compare=True)
    page = show(result)
    assert "The limit was exceeded" in page.locator("#promise").inner_text()
    assert page.locator("#rejected-most tbody th").first.inner_text() == HOSTILE[1]
    assert page.locator("#per-class tbody th").all_text_contents() == [*HOSTILE, "unknown"]
    assert "<i>stray</i>" in page.locator("#other-labels").inner_text()
    surest = 600 + test["logits"][600:].max(1).argmax()
    assert page.locator("#missed-unknown td").first.inner_text() == f"<u>{surest}</u>"
    assert page.locator("#ranking tbody tr").count() == len(result.comparison.ranking)
    assert "needs embeddings" in page.locator("#refused").inner_text()
    assert f"{result.auroc:.3f}" in page.locator("#auroc").inner_text()
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("rows", "words"), [((300, 0), "no unknown test rows"), ((0, 1), "Check the labels")]
)
def test_one_side_alone_makes_a_page_that_says_what_is_missing(recognizer, show, rows, words):
    page = show(evaluate(recognizer, **draw(1, *rows)))
    page.locator("#slider").press("End")
    assert words in page.locator("main").inner_text()
    assert "no such rows" in page.locator("#limit .readings").inner_text()


def test_a_perfect_result_with_tied_scores_makes_a_page():
    logits, labels = np.tile([[3.0, 0], [0, 3]], (50, 1)), [0, 1] * 50
    with pytest.warns(UserWarning, match="cannot discriminate"):
        recognizer = Recognizer("max_logit").calibrate(logits=logits)
    page = evaluate(recognizer, logits=logits, labels=labels).to_html()
    assert "Every test row got the right answer" in page


@pytest.mark.parametrize(("n_rows", "n_classes"), [(1_000_000, 4), (300, 20_000)])
def test_the_page_stays_small(n_rows, n_classes):
    recognizer = Recognizer("max_logit").calibrate(**draw(0, 100, 0, n_classes))
    result = evaluate(recognizer, **draw(1, n_rows // 2, n_rows // 2, n_classes))
    assert len(result.per_class) == n_classes + 1
    assert len(result.to_html()) < 250_000


def test_a_missing_folder_is_named(recognizer, tmp_path):
    with pytest.raises(CognizanceError, match="does not exist"):
        evaluate(recognizer, **draw(1, 10, 10)).write_html(tmp_path / "no" / "report.html")
