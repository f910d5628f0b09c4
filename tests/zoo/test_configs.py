"""What the configs of transformers, timm and sentence-transformers record is built, or refused by name."""

import dataclasses
import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.references import PHOTOS, prepared, real_weights, task_for
from tests.zoo.seeded import enliven, images, seed
from tests.zoo.test_transformers import MINILM, detr_config
from zoo import factory
from zoo.command import references, stamps
from zoo.models.spec import Preprocessing

transformers, timm = pytest.importorskip("transformers"), pytest.importorskip("timm")
X = images(2, 64, 64)
IDS, MASK = np.random.default_rng(0).integers(0, 50, (2, 9)), np.int64(np.arange(9) < [[9], [4]])


def run(model, *inputs):
    return td.trace(model, *(td.Input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(inputs))).simulate(*inputs)


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def amended(folder, other, **fields):
    """Another folder with the same weights, whose config has these fields."""
    other.mkdir(exist_ok=True)
    (other / "model.safetensors").hardlink_to(folder / "model.safetensors")
    write(other / "config.json", json.loads((folder / "config.json").read_text()) | fields)
    return other


def verified(name, source, *inputs):
    """The model's result, which must also be that of the reference for --verify."""
    model = factory.restore(name, checkpoint := td.read_checkpoint(source))[0]
    network = td.trace(model, *(td.Input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(inputs)))
    reference = references.find(name, model, checkpoint, {})()
    actual, expected = network.simulate(*inputs), reference(*map(torch.tensor, inputs))
    actual, expected = (y["logits"] if isinstance(y, dict) else y for y in (actual, expected))
    assert relative_error(actual, expected.detach()) < 1e-4
    return actual


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = transformers.ResNetConfig(**sizes, hidden_act="silu", id2label=dict(enumerate("abc")))
    model = enliven(transformers.ResNetForImageClassification(config), torch.tensor(X))
    model.save_pretrained(folder := tmp_path_factory.mktemp("resnet"))
    return model, folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    sizes = MINILM | {"num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 50}
    model = seed(transformers.BertModel(transformers.BertConfig(**sizes, hidden_act="relu", layer_norm_eps=0.1)), IDS)
    model.save_pretrained(folder := tmp_path_factory.mktemp("bert"))
    return model, folder


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    sizes = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 5, "num_labels": 3}
    config = detr_config(**sizes, activation_function="gelu", encoder_attention_heads=4, decoder_attention_heads=2)
    config.backbone_config.output_stride = 16
    model = seed(transformers.DetrForObjectDetection(config), X)
    model.save_pretrained(folder := tmp_path_factory.mktemp("detr"))
    return model, folder


def test_transformers_resnet(resnet, tmp_path):
    reference, folder = resnet
    expected = reference(torch.tensor(X)).logits
    assert relative_error(verified("resnet18", folder, X), expected) < 1e-4
    torch.save(reference, tmp_path / "whole.pt")
    for source in folder / "model.safetensors", reference, tmp_path / "whole.pt":
        model = zoo.load("resnet18", source)
        assert relative_error(run(model, X), expected) < 1e-4
        assert model.names == ["a", "b", "c"]


def test_a_stride_in_the_first_convolution_of_a_bottleneck(tmp_path):
    config = transformers.ResNetConfig(downsample_in_bottleneck=True)
    reference = enliven(transformers.ResNetForImageClassification(config), torch.tensor(X))
    reference.save_pretrained(tmp_path)
    model = zoo.load("resnet50", tmp_path)
    assert relative_error(run(model, X), reference(torch.tensor(X)).logits) < 1e-4
    assert not hasattr(model, "names")  # LABEL_0 and LABEL_1


def test_detr(detr):
    reference, folder = detr
    expected = reference(torch.tensor(X)).logits
    assert relative_error(verified("detr_resnet50", folder, X), expected) < 1e-4
    assert relative_error(run(zoo.load("detr_resnet50", reference), X)["logits"], expected) < 1e-4
    options = {"output_stride": 16, "activation": "gelu", "heads": 4, "decoder_heads": 2}
    assert (
        relative_error(run(zoo.load("detr_resnet50", reference.state_dict(), **options), X)["logits"], expected) < 1e-4
    )


def test_detrs_dilation_in_an_older_config(detr, tmp_path):
    folder = amended(detr[1], tmp_path, backbone_config=None, backbone="resnet50", dilation=True)
    write(folder / "preprocessor_config.json", {"size": 600, "max_size": 1000})
    model, found = factory.restore("detr_resnet50", td.read_checkpoint(folder))
    assert (found["output_stride"], model.preprocessing.size) == (16, "64:600:1000")


def test_vit(tmp_path, monkeypatch):
    """A ViT of one layer stands for the zoo's."""
    spec = zoo.registry.find("vit_b_32")
    shallow = partial(spec.constructor.func, 32, 128, 1, 2)
    monkeypatch.setitem(zoo.registry._SPECS, "vit_b_32", dataclasses.replace(spec, constructor=shallow))
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 1, "image_size": 64, "patch_size": 32}
    config = transformers.ViTConfig(**sizes, num_attention_heads=8, hidden_act="quick_gelu", layer_norm_eps=0.1)
    (reference := seed(transformers.ViTForImageClassification(config), X)).save_pretrained(tmp_path)
    expected, options = reference(torch.tensor(X)).logits, {"num_heads": 8, "activation": "quick_gelu", "eps": 0.1}
    assert relative_error(verified("vit_b_32", tmp_path, X), expected) < 1e-4
    for model in zoo.load("vit_b_32", reference), zoo.load("vit_b_32", reference.state_dict(), **options):
        assert relative_error(run(model, X), expected) < 1e-4


def test_bert(bert):
    reference, folder = bert
    expected = verified("all_minilm_l6_v2", folder, IDS, MASK)
    options = {"heads": 4, "activation": "relu", "eps": 0.1}
    for model in (
        zoo.load("all_minilm_l6_v2", reference),
        zoo.load("all_minilm_l6_v2", reference.state_dict(), **options),
    ):
        assert relative_error(run(model, IDS, MASK), expected) < 1e-5
    with pytest.raises(td.CheckpointError, match="records heads=4, but 12"):
        zoo.load("all_minilm_l6_v2", folder, heads=12)


def with_steps(folder, pooling, *more):
    steps = [
        {"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(["Transformer", "Pooling", *more])
    ]
    write(folder / "modules.json", steps)
    write(folder / "1_Pooling/config.json", pooling)
    return folder


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.sum(0) / 2),
        ({"pooling_mode": "mean", "include_prompt": True}, lambda states: states.mean(0)),
    ],
)
def test_pooling_without_normalisation(bert, tmp_path, pooling, pool):
    actual = verified("all_minilm_l6_v2", with_steps(amended(bert[1], tmp_path), pooling), IDS, MASK)
    assert relative_error(actual[1], pool(bert[0](torch.tensor(IDS[1:, :4])).last_hidden_state[0])) < 1e-4


@pytest.mark.parametrize(
    ("pooling", "more", "message"),
    [({"pooling_mode_lasttoken": True}, [], "lasttoken"), ({"pooling_mode": "mean"}, ["Dense"], "Dense")],
)
def test_other_steps_are_refused(bert, tmp_path, pooling, more, message):
    with pytest.raises(td.CheckpointError, match=message):
        zoo.load("all_minilm_l6_v2", with_steps(amended(bert[1], tmp_path), pooling, *more))


@pytest.mark.parametrize(
    ("family", "field", "value"),
    [
        ("bert", "model_type", "roberta"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "relu2"),
        ("bert", "num_attention_heads", "many"),
        ("resnet", "downsample_in_first_stage", True),
        ("detr", "position_embedding_type", "learned"),
        ("detr", "backbone_config", {"backbone": "resnetblur50"}),
    ],
)
def test_what_no_option_expresses_is_refused_by_name(family, field, value, request, tmp_path):
    name = {"bert": "all_minilm_l6_v2", "resnet": "resnet18", "detr": "detr_resnet50"}[family]
    with pytest.raises(td.CheckpointError, match=field):
        zoo.load(name, amended(request.getfixturevalue(family)[1], tmp_path, **{field: value}))


@pytest.mark.parametrize(
    "content",
    [
        '{"lr": 0.1, "hidden_act": "tanh"} // no JSON',
        '{"model_type": "llama", "hidden_act": "silu", "hidden_size": 4096}',
        '{"model_type": "bert", "hidden_act": "silu", "hidden_size": 768}',
        '{"architecture": "resnet50", "pretrained_cfg": {}}',
        '["model_type"]',
    ],
)
def test_a_config_of_something_else_is_passed_over(bert, tmp_path, content):
    (amended(bert[1], tmp_path) / "config.json").write_text(content)
    assert factory.restore("all_minilm_l6_v2", td.read_checkpoint(tmp_path))[1] == {"vocab_size": 50, "depth": 1}


def test_a_damaged_config_is_not(bert, tmp_path):
    (amended(bert[1], tmp_path) / "config.json").write_text('{"model_type": "bert", "hidden_a')
    with pytest.raises(td.CheckpointError, match="can't read .*config.json"):
        zoo.load("all_minilm_l6_v2", tmp_path)


def timm_folder(folder, reference, **fields):
    save_file(reference.state_dict(), folder / "model.safetensors")
    write(folder / "config.json", {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}} | fields)
    return folder


def test_timm(tmp_path):
    arguments = {"act_layer": "mish", "output_stride": 8}
    reference = enliven(timm.create_model("resnet18", num_classes=2, **arguments), torch.tensor(X))
    settings = {"input_size": [3, 160, 160], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0.1, 0.2, 0.3]}
    folder = timm_folder(tmp_path, reference, model_args=arguments, label_names=["no", "yes"], pretrained_cfg=settings)
    for actual in verified("resnet18", folder, X), run(zoo.load("resnet18", reference), X):
        assert relative_error(actual, reference(torch.tensor(X))) < 1e-4
    model = zoo.load("resnet18", folder)
    assert model.names == ["no", "yes"]
    transform = timm.data.create_transform(**settings | {"input_size": (3, 160, 160)})
    np.testing.assert_allclose(as_prepared(model), transform(Image.open(PHOTOS[0]))[None], atol=1e-5)


@pytest.mark.parametrize(
    "fields", [{"architecture": "resnetblur18"}, {"global_pool": "max"}, {"model_args": {"aa_layer": "avg"}}], ids=str
)
def test_timms_variants_with_the_same_keys_are_refused(tmp_path, fields):
    with pytest.raises(td.CheckpointError, match=next(iter(fields))):
        zoo.load("resnet18", timm_folder(tmp_path, timm.create_model("resnet18", num_classes=2), **fields))


def test_timms_config_of_another_depth_is_passed_over(tmp_path):
    reference = timm.create_model("resnet18", num_classes=2)
    folder = timm_folder(tmp_path, reference, architecture="resnet50", label_names=["no", "yes"])
    assert not hasattr(zoo.load("resnet18", folder), "names")


def test_a_repositorys_configs_are_fetched():
    if (weights := real_weights("resnet18")).endswith(".safetensors"):
        pytest.skip("needs the config from Hugging Face")
    assert zoo.load("resnet18", weights).preprocessing == Preprocessing(235, 224, "bicubic")


def test_timms_whole_models():
    with pytest.raises(td.CheckpointError, match="BlurPool2d"):
        zoo.load("resnet18", timm.create_model("resnetblur18"))
    reference = enliven(timm.create_model("densenet121", num_classes=2), torch.tensor(X))
    assert relative_error(run(zoo.load("densenet121", reference), X), reference(torch.tensor(X))) < 1e-4


def as_prepared(model):
    task = task_for("resnet18", f"--size={model.preprocessing.size}")
    task.preprocessing = model.preprocessing
    return prepared(task, PHOTOS[0])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 96}, "crop_pct": 0.75}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        (
            "ViT",
            {
                "size": {"height": 80, "width": 80},
                "image_mean": [100, 110, 120],
                "image_std": [50, 60, 70],
                "do_rescale": False,
            },
        ),
        ("Bit", {"size": {"shortest_edge": 100}, "crop_size": {"height": 90, "width": 90}, "do_normalize": False}),
    ],
)
def test_transformers_preprocessing(resnet, tmp_path, kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(folder := amended(resnet[1], tmp_path))
    expected = processor(Image.open(PHOTOS[0]), return_tensors="pt").pixel_values
    np.testing.assert_allclose(as_prepared(zoo.load("resnet18", folder)), expected, atol=0.04)


def test_a_changed_config_outdates_a_plan(bert, tmp_path):
    weights = str(with_steps(amended(bert[1], tmp_path), {"pooling_mode": "mean"}) / "model.safetensors")
    before = stamps.of_weights(weights)
    with_steps(tmp_path, {"pooling_mode": "cls"})
    assert stamps.of_weights(weights) != before
    write(tmp_path / "config.json", {"lr": 1})
    before = stamps.of_weights(weights)
    write(tmp_path / "config.json", {"lr": 2})
    assert stamps.of_weights(weights) == before
