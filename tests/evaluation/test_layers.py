"""Each line for a choice of layers, against a recognizer that was really made with that choice."""

import numpy as np
import pytest
import torch
from torch import nn

from cognizance import Recognizer, evaluate
from cognizance.adapters.torch import extract


@pytest.fixture(scope="module")
def rows():
    """Unknowns stand out in the last of six columns, which only the first inner layer keeps."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh()),
        nn.Linear(8, 3),
    )
    model[0].weight.data, model[2].weight.data[:, 5] = torch.eye(6) / 2, 0

    def draw(seed, n_known, n_unknown=0, layers="all", own=False):
        y = np.arange(n_known + n_unknown) % 3
        x = np.random.default_rng(seed).normal(size=(len(y), 6)) / 2 + 2 * np.eye(6)[y]
        x[n_known:, 5] += 4
        found = extract(model, x, layers=layers)
        best = found["logits"].argmax(1) if own else y
        found = found if own else {"embeddings": found["embeddings"]}
        return found | {"labels": [*best[:n_known], *[None] * n_unknown]}

    return draw


def made(rows, held_out, n_rows=150, **settings):
    recognizer = Recognizer(classes=[0, 1, 2])
    if held_out:
        unlabelled = {"labels": None} if settings.get("own") else {}
        recognizer.fit(**rows(1, n_rows, **settings))
        return recognizer.calibrate(**rows(2, 120, **settings) | unlabelled)
    return recognizer.fit_calibrate(**rows(1, n_rows, 20, **settings), unseen=True)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("held_out", [False, True])
def test_a_line_is_what_those_layers_would_serve(rows, held_out, own):
    result = evaluate(made(rows, held_out, own=own), **rows(3, 200, 100, own=own), compare=True)
    lines = result.comparison.layers
    assert sorted(line.layers for line in lines) == [(), ("1",), ("1", "3"), ("3",)]
    assert set(lines) <= set(result.comparison.ranking)
    assert "1" in lines[0].layers
    for line in lines:
        settings = {"layers": line.layers, "own": own}
        real = evaluate(made(rows, held_out, **settings), **rows(3, 200, 100, **settings))
        assert line.auroc == pytest.approx(real.auroc, abs=1e-3)
        assert line.closed_set_accuracy == real.closed_set_accuracy
        assert line.served_known_rejected == real.known_rejected
        assert line.served_unknowns_missed == real.unknowns_missed


def test_beside_a_sample_the_layers_in_use_are_fitted_on_it_too(rows):
    recognizer, test = made(rows, True, 2100, own=True), rows(3, 200, 100, own=True)
    lines = evaluate(recognizer, **test, compare=True).comparison.layers
    assert [line.fitted_on for line in lines] == ["training sample"] * 4
    lines = evaluate(recognizer, **test, train=rows(1, 2100, own=True)).comparison.layers
    assert [line.fitted_on for line in lines] == ["training rows"] * 4


def test_layers_are_not_ranked_on_rows_that_would_set_their_cut_off(rows):
    found = evaluate(made(rows, True), **rows(2, 120, 50), compare=True).comparison
    assert not found.layers
    assert "among the tested" in found.refused["inner layers"]


def test_after_an_update_they_are_ranked_and_after_an_edit_they_are_not(rows):
    recognizer, test = made(rows, False).update(**rows(4, 100, 30)), rows(3, 200, 100)
    found = evaluate(recognizer, **test, compare=True).comparison
    assert (len(found.layers), any(line.in_use for line in found.layers)) == (4, False)
    found = evaluate(recognizer.rename_class(2, 1), **test, compare=True).comparison
    assert "classes were edited" in found.refused["inner layers"]


def test_the_summary_and_the_page_say_how_to_use_the_winner(rows):
    result = evaluate(made(rows, True), **rows(3, 200, 100), compare=True)
    for text in (" ".join(repr(result).split()), result.to_html().replace("&#39;", "'")):
        assert "auto, last layer" in text
        assert "auto, layer 3" in text
        assert "fit again with layers=['1'] in extract" in text
        assert "That gap may be chance" not in text
