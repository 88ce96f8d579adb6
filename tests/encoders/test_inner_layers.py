"""Inner layers, from `extract` and from image models, against what the networks compute."""

import numpy as np
import pytest
import torch
import transformers
from sklearn.preprocessing import normalize
from torch import nn

from cognizance import CognizanceError, Recognizer, load
from cognizance.adapters.torch import extract
from cognizance.data.layers import join, with_only
from cognizance.encoders.pictures import probe_pictures


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_holds(embeddings, *layers):
    expected = np.hstack([normalize(layer) for layer in layers])
    assert np.asarray(embeddings)[:, :-1] == pytest.approx(expected, abs=1e-5)


def flat_cnn(convolution=nn.Conv2d, pool=nn.AdaptiveMaxPool2d):
    stages = convolution(2, 4, 3), nn.ReLU(inplace=True), convolution(4, 4, 3), nn.ReLU()
    return nn.Sequential(*stages, pool(1), nn.Flatten(), nn.Linear(4, 3))


def test_feature_maps_are_averaged_and_the_logits_stay():
    model, x = flat_cnn(), torch.randn(10, 2, 6, 6)  # the first map is 4 x 4 x 4
    found, plain = extract(model, x.split(4), layers="all"), extract(model, x.split(4))
    maps = (model[:end](x).mean((2, 3)) for end in (2, 4))
    assert_holds(found["embeddings"], *maps, model[:6](x))
    assert np.array_equal(found["logits"], plain["logits"])
    assert found.head is None
    before_relu = extract(model, x, layers="0")["embeddings"]
    assert_holds(before_relu, model[0](x).mean((2, 3)), model[:6](x))
    for same in (["3", 0], [-1, "1", 1], np.arange(2)):
        assert np.array_equal(
            extract(model, x.split(4), layers=same)["embeddings"], found["embeddings"]
        )
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("length", [6, 9])
def test_a_signal_is_averaged_over_time(length):
    model, x = flat_cnn(nn.Conv1d, nn.AdaptiveMaxPool1d), torch.randn(5, 2, length)
    assert_holds(extract(model, x, layers=0)["embeddings"], model[:2](x).mean(2), model[:6](x))


def test_channels_may_come_last():
    model = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Flatten(), nn.Linear(45, 3))
    x = torch.randn(4, 3, 3, 2)
    found = extract(model, x, layers="all")["embeddings"]
    assert_holds(found, model[:2](x).mean((1, 2)), model[:3](x))


def test_all_of_an_mlp_are_its_earlier_activations():
    model = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3))
    x = torch.randn(9, 2)
    assert_holds(extract(model, x, layers="all")["embeddings"], model[:2](x), model[:4](x))
    with pytest.raises(CognizanceError, match="name some of its modules: '2', '3', '4'"):
        extract(model[2:], model[:2](x), layers="all")


@pytest.mark.parametrize("as_arguments", [False, True])
def test_padding_is_left_out_of_the_mean_of_tokens(tiny_bert, as_arguments):
    model = transformers.BertForSequenceClassification.from_pretrained(tiny_bert())
    ids = torch.tensor([[2, 7, 8, 3, 0, 0]])
    batch = {"input_ids": ids, "attention_mask": ids > 0}
    split = (lambda batch: (tuple(batch.values()), None)) if as_arguments else None
    own = model.bert(ids[:, :4], output_hidden_states=True)
    found = extract(model, batch, layers="all", split=split)["embeddings"]
    assert_holds(found, *(states.mean(1) for states in own.hidden_states), own.pooler_output)


@pytest.mark.parametrize("seed", range(5))
def test_no_scale_of_a_layer_matters_and_the_last_comes_back(seed):
    random = np.random.default_rng(seed)
    a, b, last = (random.normal(size=(6, width)) for width in random.integers(1, 40, 3))
    last *= 10.0 ** random.integers(-6, 7, (6, 1))
    a[0] = last[1] = 0
    both, widths = join({"a": 1e5 * a, "b": 1e-5 * b}, last), (("a", a.shape[1]), ("b", b.shape[1]))
    assert_holds(both, a, b, last)
    assert np.array_equal(with_only(both, widths, ["b"]), join({"b": 1e-5 * b}, last))
    assert with_only(both, widths, []) == pytest.approx(last, rel=1e-5, abs=0)


@pytest.mark.parametrize("wrong", ["conv9", 2, -3])
def test_a_wrong_layer_gets_the_valid_ones(wrong):
    with pytest.raises(CognizanceError, match="by position and name: 0 '1', 1 '3'"):
        extract(flat_cnn(), torch.randn(2, 2, 6, 6), layers=["1", wrong])


@pytest.mark.parametrize("wrong", [True, 1.5, [None]])
def test_layers_are_names_or_positions(wrong):
    with pytest.raises(CognizanceError, match="names or positions"):
        Recognizer(layers=wrong)


def test_rows_of_other_layers_or_with_nan_are_refused():
    model, x = flat_cnn(), torch.randn(200, 2, 6, 6)
    recognizer = Recognizer().fit_calibrate(**extract(model, x, layers=0), unseen=True)
    assert recognizer.describe()["layers"] == ["1"]
    for other in (1, None):  # the first is just as wide
        with pytest.raises(CognizanceError, match=r"made with layers=\['1'\]"):
            recognizer.decide(**extract(model, x, layers=other))
    x[1] = torch.nan
    with pytest.raises(CognizanceError, match="In row 1, embeddings hold NaN"):
        recognizer.decide(**extract(model, x, layers=0))


def test_positions_in_a_pretrained_model_are_those_of_its_hidden_states():
    name, images = "facebook/dinov2-small", probe_pictures()[:1]
    pixels = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(
        images, return_tensors="pt"
    )
    own = transformers.AutoModel.from_pretrained(name)(**pixels, output_hidden_states=True)
    found = Recognizer(layers=[3, 8]).encode(images=images)["images"].embeddings
    assert_holds(found, *(own.hidden_states[at].mean(1) for at in (3, 8)), own.pooler_output)


@pytest.mark.parametrize("roles", [["encoder"], ["classifier"], ["encoder", "classifier"]])
def test_the_model_file_keeps_the_layers(tiny_vit, swatches, tmp_path, roles):
    (images, labels), networks = swatches(80), dict.fromkeys(roles, tiny_vit)
    recognizer = Recognizer(**networks, layers=0)
    recognizer.fit_calibrate(images=images[:70], labels=labels[:70], unseen=True)
    recognizer.save(tmp_path / "m.cog")
    again = load(tmp_path / "m.cog")
    assert again.describe()["layers"] == ["embeddings" if "encoder" in roles else "vit.embeddings"]
    ours, theirs = (one.decide(images=images[70:], explain=True) for one in (recognizer, again))
    assert np.array_equal(ours.familiarity, theirs.familiarity)
    assert theirs.explanations.nearest_label[:, 0].tolist() == labels[70:]
    plain, layered = (
        one.encode(images=images[:4])["images"] for one in (Recognizer(**networks), again)
    )
    assert (plain.width + 17, plain.layers) == (layered.width, ())
    assert np.array_equal(plain.logits, layered.logits)
    with pytest.raises(CognizanceError, match="encoded by another model"):
        again.decide(images=plain)


def test_a_change_that_only_an_inner_layer_shows_is_noticed(tiny_vit, swatches, tmp_path):
    images, labels = swatches(60)
    recognizer = Recognizer(classifier=tiny_vit, layers=1)
    recognizer.fit_calibrate(images=images, labels=labels, unseen=True).save(tmp_path / "m.cog")
    model = transformers.ViTForImageClassification.from_pretrained(tiny_vit)
    before = Recognizer(classifier=tiny_vit).encode(images=images[:2])["images"].logits
    # The final LayerNorm takes a common shift away again.
    [*(one for one in model.vit.modules() if isinstance(one, nn.Linear))][-1].bias += 0.1
    model.save_pretrained(tiny_vit)
    after = Recognizer(classifier=tiny_vit).encode(images=images[:2])["images"].logits
    assert after == pytest.approx(before, abs=1e-5)
    with pytest.raises(CognizanceError, match="has changed since"):
        load(tmp_path / "m.cog").decide(images=images[:2])


def test_other_encoders_have_no_inner_layers(tiny_bert):
    for settings in ({"classifier": tiny_bert()}, {"encoder": lambda texts: [[1.0]] * len(texts)}):
        with pytest.raises(CognizanceError, match="Leave out layers="):
            Recognizer(**settings, layers="all").encode(texts=["wake me up"])
    with pytest.raises(CognizanceError, match="Pass layers= to extract"):
        Recognizer(layers="all").fit(embeddings=np.eye(2), labels=[0, 1])
