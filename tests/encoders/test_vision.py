"""Image models of many architectures, against what Transformers computes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from cognizance import CognizanceError, Recognizer
from cognizance.encoders import Encoder

IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8))
VIT = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VIT |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.5}
PROCESSOR = transformers.ViTImageProcessorPil(size=32)
PIXELS = PROCESSOR(IMAGES, return_tensors="pt")


def saved(folder, kind, config, processor=PROCESSOR, **settings):
    torch.manual_seed(0)
    (model := getattr(transformers, kind)(config, **settings).eval()).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


def encoded(images=IMAGES, **settings):
    return Recognizer(**settings).encode(images=images)["images"]


def assert_same(found, tensor):
    assert found == pytest.approx(tensor.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("IJepa", VIT),
        ("ViTMSN", VIT),
        ("DeiT", VIT),
        ("Segformer", {"depths": [1] * 4}),
        ("Pvt", {"depths": [1] * 4, "image_size": 32}),
    ],
)
def test_a_backbone_is_pooled_as_its_own_classifier_pools_it(tmp_path, family, sizes):
    config = getattr(transformers, f"{family}Config")(**sizes)
    model, entering = saved(tmp_path, f"{family}ForImageClassification", config), []
    model.classifier.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
    model(**PIXELS)
    assert_same(encoded(encoder=tmp_path).embeddings, entering[0])


def test_a_masked_autoencoder_sees_the_whole_image(tmp_path):
    model = saved(tmp_path, "ViTMAEModel", transformers.ViTMAEConfig(**VIT))
    model.config.mask_ratio = 0.0
    own = model(**PIXELS).last_hidden_state[:, 0]
    recognizer = Recognizer(encoder=tmp_path)
    assert_same(first := recognizer.encode(images=IMAGES)["images"].embeddings, own)
    state = torch.get_rng_state()
    assert np.array_equal(recognizer.encode(images=IMAGES)["images"].embeddings, first)
    assert torch.equal(state, torch.get_rng_state())


def test_a_record_of_a_randomly_masked_model_is_refused_as_changed(tmp_path):
    model = saved(tmp_path, "ViTMAEModel", transformers.ViTMAEConfig(**VIT))
    record = encoded(encoder=tmp_path).raw.encoder
    pixels = torch.cat([each["pixel_values"] for each in record._networks["encoder"].probes])
    masked = model(pixels).last_hidden_state[:, 0].detach().numpy()
    earlier = replace(record.sources["encoder"], probe=masked, rounding=0.5)
    with pytest.raises(CognizanceError, match="has changed since"):
        Encoder({"encoder": earlier}, "images").encode("images", IMAGES)


def test_an_unknown_pooling_is_refused(tmp_path):
    saved(tmp_path, "GLPNModel", transformers.GLPNConfig(depths=[1] * 4))
    with pytest.raises(CognizanceError, match="not known how a 'glpn' model pools"):
        encoded(encoder=tmp_path)


def test_siglip2_gets_its_mask_and_shapes(tmp_path):
    sizes = {key: VIT[key] for key in list(VIT)[:4]}
    vision = sizes | {"patch_size": 8, "num_patches": 16}
    config = transformers.Siglip2Config(text_config=sizes, vision_config=vision)
    processor = transformers.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16)
    images = [IMAGES[0], IMAGES[1][:12]]
    inputs = processor(images, return_tensors="pt")
    model = saved(tmp_path / "a", "Siglip2Model", config, processor)
    own = model.get_image_features(**inputs).pooler_output
    assert_same(encoded(images, encoder=tmp_path / "a").embeddings, own)
    model = saved(tmp_path / "b", "Siglip2ForImageClassification", config, processor)
    assert_same(encoded(images, classifier=tmp_path / "b").logits, model(**inputs).logits)


def test_a_multi_label_classifier_is_read_by_sigmoids(tmp_path):
    config = transformers.ViTConfig(**VIT, problem_type="multi_label_classification")
    model = saved(tmp_path, "ViTForImageClassification", config)
    recognizer = Recognizer("max_logit", 0.5, None, classifier=tmp_path).calibrate(images=IMAGES)
    decisions = recognizer.decide(images=IMAGES)
    assert_same(decisions.class_probability, model(**PIXELS).logits.sigmoid().amax(1))
    assert decisions.truncated is None


@pytest.mark.parametrize("role", ["encoder", "classifier"])
def test_models_run_in_true_float32_and_the_users_settings_come_back(tmp_path, request, role):
    backends, seen = torch.backends, set()
    settings = [backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul]
    saved(tmp_path, "ViTForImageClassification", transformers.ViTConfig(**VIT))
    expected = encoded(**{role: tmp_path}).embeddings
    for setting, precision in zip(settings[1:], ["tf32", "bf16"], strict=True):
        request.addfinalizer(partial(setattr, setting, "fp32_precision", setting.fp32_precision))
        setting.fp32_precision = precision
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(
            lambda *_: seen.update(each.fp32_precision for each in settings)
        ),
        torch.autocast("cpu"),
    ):
        assert np.array_equal(encoded(**{role: tmp_path}).embeddings, expected)
    assert seen == {"ieee"}
    assert [each.fp32_precision for each in settings] == ["tf32", "tf32", "bf16"]
    assert backends.cudnn.allow_tf32
