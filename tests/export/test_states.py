"""The graph of a recognizer in every state decides as Python does, from Python and from Node.js."""

import re
import subprocess
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from cognizance import CognizanceWarning, Recognizer, load
from cognizance.recognizer.rules import promised_rule
from cognizance.scorers import Auto, Cognizance, Gen, MaxLogit, MaxSoftmax, Scaled, SoftMin
from cognizance.scorers.combining import leaves

pytest.importorskip("spox")

TESTS = Path(__file__).parent.parent
NAMES = np.array(["ant", "bée", "007", "unknown"])


class World:
    """Four known classes and three unknown ones, with a linear classifier."""

    def __init__(self, width=8, dtype=np.float32):
        self.random, self.dtype = np.random.default_rng(0), dtype
        self.means = 4 * np.eye(7, width)
        self.head = self.means[:4] / 2, np.arange(4) / 4

    def labelled(self, n, classes=4):
        y = self.random.choice(classes, n)
        rows = self.means[y] + self.random.normal(size=(n, self.means.shape[1]))
        return rows.astype(self.dtype), y

    def rows(self, n, classes=4):
        return self.labelled(n, classes)[0]

    def logits(self, rows):
        return (rows @ self.head[0].T + self.head[1]).astype(self.dtype)

    def traffic(self, unknown=4):
        return np.r_[self.rows(400), self.rows(200, [unknown])]


def on_embeddings(recognizer=None, world=None, *, n=400, head=False):
    world = world or World()
    rows, y = world.labelled(n)
    recognizer = recognizer or Recognizer(classes=NAMES)
    recognizer.fit(embeddings=rows, labels=NAMES[y], head=world.head if head else None)
    rows, y = world.labelled(300)
    recognizer.calibrate(embeddings=rows, labels=NAMES[y])
    return recognizer, {"embeddings": world.rows(300, 7)}


def cross_validated(world=None, *, n=120, classes=4, unknown=0, groups=None, **options):
    world = world or World()
    rows, y = world.labelled(n, classes)
    rows, labels = np.r_[rows, world.rows(unknown, [4])], [*(10 * y + 3), *[None] * unknown]
    recognizer = Recognizer(**options).fit_calibrate(embeddings=rows, labels=labels, groups=groups)
    return recognizer, {"embeddings": world.rows(300, 7)}


def on_scores(scorer="auto", form=np.copy, argument="logits", world=None, **options):
    world = world or World()
    recognizer = Recognizer(scorer, **options)
    rows, y = world.labelled(400)
    scores = form(world.logits(rows))
    labels = y if np.ndim(scores) == 2 and scores.shape[1] == 4 else None
    recognizer.calibrate(**{argument: scores}, labels=labels)
    return recognizer, {"logits": form(world.logits(world.rows(300, 7)))}


def on_both(scorer="auto", form=np.copy, argument="logits", **options):
    world = World()

    def data(rows, argument=argument):
        return {"embeddings": rows, argument: form(world.logits(rows))}

    rows, y = world.labelled(300)
    recognizer = Recognizer(scorer, **options).fit(**data(rows), labels=y)
    return recognizer.calibrate(**data(world.rows(300))), data(world.rows(300, 7), "logits")


def with_repeats():
    world = World()
    (rows, y), odd = world.labelled(150), world.rows(1, [6])
    recognizer = Recognizer().fit_calibrate(
        embeddings=np.r_[rows, np.repeat(odd, 20, 0)], labels=np.r_[y, np.arange(20) % 4]
    )
    assert recognizer.model.repeats
    return recognizer, {"embeddings": np.r_[odd, odd + 1e-6, odd + 3, world.rows(300, 7)]}


def after_traffic(state, *steps, world=None):
    (recognizer, rows), world = state, world or World()
    world.random = np.random.default_rng(1)
    (name,) = rows
    form = world.logits if name == "logits" else np.copy
    for step in steps:
        if step == "adapt":
            assert recognizer.adapt(**{name: form(world.traffic())}, same_source=True).adaptation
        elif step == "adapt to nothing":
            recognizer.adapt(**{name: form(world.rows(300))}, same_source=True)
            assert not recognizer.adaptation.kept
        elif step in ("update", "chosen"):
            found, y = world.labelled(400, 6)
            labels = np.array([*recognizer.classes[:4], None, "reviewed"], object)[y]
            chosen = np.arange(400) < (400 if step == "chosen" else 30)
            recognizer.update(**{name: form(found)}, labels=labels, chosen=chosen)
        elif step == "recount":
            recognizer.adapt(**{name: form(world.traffic())})
        elif callable(step):
            step(recognizer)
        else:
            recognizer.add_class(f"new {step}", **{name: form(world.rows(30, [step]))})
    return recognizer, rows


def released(name):
    (path,) = TESTS.glob(f"fixtures/format-1*/{name}.cog")
    recognizer, random = load(path), np.random.default_rng(0)
    stored = {name: rows[:100] for name, rows in recognizer.model.held_out.arrays.items()}
    if "embeddings" in stored:
        rows = stored["embeddings"]
        noise = random.normal(size=rows.shape) * random.exponential(size=(len(rows), 1))
        stored["embeddings"] = rows + noise * rows.std(0)
    return recognizer, stored


def merge(recognizer):
    recognizer.rename_class(recognizer.classes[0], recognizer.classes[2])


def remove(recognizer):
    recognizer.remove_class(recognizer.classes[1])


def limit_wrong_answers(recognizer):
    recognizer.set_promise(wrong_answers=0.15, coverage=0.99)


def close_classes():
    world = World()
    world.means *= 0.6
    world.head = world.means[:4], np.zeros(4)
    return world


def as_probabilities(logits):
    return softmax(logits, 1)


def far_apart():
    """Float32 products cannot tell the rows of a class apart."""
    world = World()
    world.means *= 3000
    return on_embeddings(world=world, head=True)


def with_offset():
    world = World(dtype=np.float64)
    world.means += 1e9
    world.head = world.head[0], -world.head[0] @ world.means.mean(0)
    return on_embeddings(world=world, head=True)


def calibrated_on_probabilities():
    recognizer, rows = on_both("max_softmax")
    fresh = World().rows(900)[600:] * np.float32(1.01)
    recognizer.calibrate(embeddings=fresh, probabilities=as_probabilities(World().logits(fresh)))
    return recognizer, rows


SIGMOIDS = {"form": lambda logits: expit(logits - 4), "argument": "probabilities", "sigmoid": True}
PROBABILITIES = {"form": as_probabilities, "argument": "probabilities"}
STATES = {
    "many rows": lambda: on_embeddings(head=True),
    "merged rows": lambda: on_embeddings(Recognizer(Auto(most_rows=100))),
    "many rows, unknown examples": lambda: cross_validated(n=200, unknown=30, scorer=Auto(150)),
    "many rows, wide": lambda: on_embeddings(world=World(120), n=50, head=True),
    "many rows, by angle": lambda: cross_validated(World(60), n=200, unknown=30, scorer=Auto(150)),
    "many rows, far apart": far_apart,
    "many rows, float64 with an offset": with_offset,
    "few rows": cross_validated,
    "few rows, held out": lambda: on_embeddings(n=60),
    "few rows, wide": lambda: cross_validated(World(300), n=80),
    "few rows, one class": lambda: cross_validated(classes=1),
    "few rows, unknown examples": lambda: cross_validated(unknown=20),
    "few rows, by angle, unknown examples": lambda: cross_validated(World(60), unknown=20),
    "few rows, groups": lambda: cross_validated(groups=np.arange(120) // 2),
    "few rows, per class": lambda: cross_validated(n=300, per_class=True),
    "repeats": with_repeats,
    "embeddings and logits": on_both,
    "embeddings and probabilities": lambda: on_both(**PROBABILITIES),
    "embeddings and sigmoids": lambda: on_both(**SIGMOIDS),
    "calibrated on probabilities": calibrated_on_probabilities,
    "with confidence": lambda: on_both(Auto(confidence=True), **PROBABILITIES),
    "with confidence, few rows": lambda: on_both(Auto(confidence=True, few_rows=True)),
    "logits": on_scores,
    "logits in float64": lambda: on_scores(world=World(dtype=np.float64)),
    "log-probabilities": lambda: on_scores(form=lambda logits: log_softmax(logits, 1)),
    "probabilities": lambda: on_scores(**PROBABILITIES),
    "sigmoids": lambda: on_scores(**SIGMOIDS),
    "logits of sigmoids": lambda: on_scores(form=lambda logits: logits - 4, sigmoid=True),
    "one logit": lambda: on_scores(form=lambda logits: logits[:, :1] - logits[:, 1:2]),
    "one probability": lambda: on_scores(
        form=lambda logits: expit(logits[:, :1] - logits[:, 1:2]), argument="probabilities"
    ),
    "adapted": lambda: after_traffic(on_embeddings(head=True), "adapt"),
    "adapted to nothing": lambda: after_traffic(cross_validated(), "adapt to nothing"),
    "adapted, then to nothing": lambda: after_traffic(
        on_embeddings(head=True), "adapt", "adapt to nothing"
    ),
    "added classes": lambda: after_traffic(cross_validated(), 5, 6),
    "adapted, with added classes": lambda: after_traffic(on_embeddings(), 5, "adapt", 6),
    "logits, adapted, with an added class": lambda: after_traffic(on_scores(), "adapt", 5),
    "renamed": lambda: after_traffic(cross_validated(), lambda r: r.rename_class(3, "three")),
    "merged and removed": lambda: after_traffic(on_embeddings(head=True), remove, merge),
    "logits, merged, with an added class": lambda: after_traffic(on_scores(), merge, 5),
    "logits of sigmoids, merged and removed": lambda: after_traffic(
        on_scores(sigmoid=True), remove, merge
    ),
    "more examples of an old class": lambda: after_traffic(
        on_embeddings(head=True), lambda r: r.add_class("007", embeddings=World().rows(20, [5]))
    ),
    "chosen rows": lambda: after_traffic(on_embeddings(head=True), "chosen"),
    "reviewed": lambda: after_traffic(cross_validated(), "update"),
    "reviewed, on a head, then edited": lambda: after_traffic(
        on_embeddings(head=True), "update", 6, remove, merge
    ),
    "reviewed logits, then recounted": lambda: after_traffic(on_scores(), "update", "recount"),
    "wrong answers": lambda: after_traffic(
        cross_validated(close_classes()), "update", limit_wrong_answers, world=close_classes()
    ),
    "candidates": lambda: on_embeddings(
        Recognizer(classes=NAMES, coverage=0.99), close_classes(), head=True
    ),
    **{name: lambda name=name: on_scores(name) for name in ("max_softmax", "max_logit", "entropy")},
    **{
        f"cognizance, {g}": lambda g=g: on_scores(Cognizance(g))
        for g in ("exp", "cubic", "square", "absolute", "identity")
    },
    **{f"gen, top {top}": lambda top=top: on_scores(Gen(0.3, top)) for top in (1, 3, 100)},
    "entropy on a head": lambda: on_embeddings(Recognizer("entropy", classes=NAMES), head=True),
    "composed": lambda: on_scores(
        SoftMin({"a": Scaled(MaxLogit(), levels_off=True), "b": Scaled(MaxSoftmax())}, {"b": 0.3})
    ),
    **{
        f"version 1, {name}": lambda name=name: released(name)
        for name in (
            *("auto", "cognizance", "entropy", "gen", "logits-only", "max_logit", "max_softmax"),
            *("taught-and-adapted", "adapted-twice", "forest", "per-class-frame"),
            *("probabilities", "taught-logits", "texts"),
        )
    },
}


def with_hard_rows(rows):
    """The rows, and copies of the first that are each spoilt in one way."""
    parts = {name: [values] for name, values in rows.items()}
    for name, values in rows.items():
        first = values[0].astype(np.float64)
        hard = [np.r_[value, first[1:]] for value in (np.nan, np.inf, -np.inf, -0.1, 1e4, 1e30)]
        hard += [first * factor for factor in (0, 1e-30, -1, 50, 1e4, 1e30, 1e200)]
        hard += [np.full_like(first, -np.inf), np.eye(len(first))[0]]
        hard += [np.r_[first[0], np.full_like(first[1:], -np.inf)]]
        for other in rows:
            parts[other].append(hard if other == name else np.repeat(rows[other][:1], len(hard), 0))
    return {name: np.concatenate(values) for name, values in parts.items()}


@pytest.fixture(scope="module")
def case(exported):
    @cache
    def made(state):
        with warnings.catch_warnings(action="ignore", category=CognizanceWarning):
            recognizer, rows = STATES[state]()
        graph = exported(recognizer)
        rows = graph.typed(with_hard_rows(rows))
        sigmoids = recognizer.layout.kind == "sigmoids"
        given = {"probabilities" if n == "logits" and sigmoids else n: rows[n] for n in rows}
        decisions = recognizer.decide(**given, keep_invalid=True)
        return recognizer, graph, rows, (decisions, recognizer.model.calibration.noise)

    return made


def texts(values):
    return ["" if value is None else str(value) for value in values]


def assert_same(found, decisions, noise):
    expected = decisions.columns()
    assert found.keys() == expected.keys() | {"classes"}
    assert found["classes"].tolist() == texts(decisions.classes)
    assert found["known"].tolist() == expected["known"].tolist()
    # Where all classes tie, as they may for a row of zeros, rounding picks the best.
    clear = ~np.isclose(expected["class_probability"], 1 / len(decisions.classes), 1e-5)
    for name in ("label", "best_guess", "problem", "outcome"):
        assert found[name][clear].tolist() == texts(expected[name][clear]), name
    listed = [[name for name in row if name] for row in found["candidates"][clear]]
    assert listed == list(map(texts, expected["candidates"][clear]))
    # Float32 cannot tell which training row is nearest to a row that is very far from all.
    far = expected["familiarity"] < -25
    np.testing.assert_allclose(found["familiarity"][far], expected["familiarity"][far], 0.05)
    for name in expected.keys() & {"familiarity", "class_probability", "known_probability"}:
        ours, theirs = found[name][~far], expected[name][~far]
        np.testing.assert_allclose(ours, theirs, 1e-4, 5e-4 + noise, err_msg=name)
    np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=0.01)


@pytest.mark.parametrize("state", STATES)
def test_the_graph_decides_as_python_does(state, case):
    _, graph, rows, (decisions, noise) = case(state)
    assert 0 < decisions.known.sum() < len(decisions)
    found = graph(**rows)
    assert_same(found, decisions, noise)
    for values in rows.values():
        assert not found["known"][(np.isnan(values) | (values == np.inf)).any(1)].any()


@pytest.mark.parametrize("state", STATES)
def test_a_row_is_decided_alike_in_any_company(state, case):
    _, graph, rows, _ = case(state)
    together = graph(**rows)
    n_rows = len(together["known"])
    for chosen in ([], [0], [n_rows - 3], np.random.default_rng(0).integers(n_rows, size=515)):
        found = graph(**{name: values[chosen] for name, values in rows.items()})
        for name in together.keys() - {"classes"}:
            if found[name].dtype == np.float64:
                np.testing.assert_allclose(found[name], together[name][chosen], 1e-9, 1e-9)
            else:
                np.testing.assert_array_equal(found[name], together[name][chosen], strict=True)


def test_the_states_hold_every_type_that_has_a_translation(case):
    from cognizance.export.translation import translation, untranslated

    held = set()
    for state in STATES:
        model = case(state)[0].model
        parts = [model.head, model.repeats, model.scorer, *leaves(model.scorer), *model.stages]
        for stage in model.stages:
            parts += [getattr(stage, name, None) for name in ("claims", "reviews")]
        held |= set(map(type, [*parts, model.renaming, promised_rule(model)]))
    translated = {kind for kind, how in translation.registry.items() if how is not untranslated}
    inner = {"Scaled", "Space", "Projection", "Span", "Surface", "Regression", "Threshold"}
    inner |= {"AngularSpace"}
    refused = {"RowDistance", "TopProbability"}
    assert {kind.__name__ for kind in translated - held} == inner | refused
    assert next(leaves(case("many rows, wide")[0].scorer)).space.project.span
    assert case("adapted")[0].adaptation.kept
    assert case("merged and removed")[0].model.renaming.penalty
    assert set(case("wrong answers")[3][0].outcome) == {"answer", "unsure", "unknown"}
    for state in ("candidates", "wrong answers"):
        assert set(map(len, case(state)[3][0].candidates)) >= {0, 1, 2}


def test_node_decides_as_python_does(case, in_node):
    cases = [case(state) for state in STATES]
    answers = in_node([(graph, rows) for _, graph, rows, _ in cases])
    for answer, (*_, expected) in zip(answers, cases, strict=True):
        assert_same(answer, *expected)


def test_the_javascript_in_the_docs_runs(node_project, monkeypatch):
    page = (TESTS.parent / "docs" / "export.md").read_text("utf-8")
    python, script = (re.search(f"```{name}\n(.*?)```", page, re.S)[1] for name in ("python", "js"))
    monkeypatch.chdir(node_project)
    exec(python, {})
    Path("docs.js").write_text(script, "utf-8")
    printed = subprocess.check_output(["node", "docs.js"], encoding="utf-8")
    assert printed.splitlines() == re.findall(r"\); // (.*)", script)
