"""DeepLabV3 against torchvision, with seeded weights."""

import argparse

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import trtdsl as td
import zoo
from tests.zoo.references import PHOTOS, both_ways, prepared, task_for
from tests.zoo.seeded import check, images, seed, skeleton
from zoo.command import arguments
from zoo.models.spec import Preprocessing
from zoo.tasks import task_of
from zoo.tasks.info import ModelInfo


def seeded(name, x, **options):
    return seed(skeleton(name, aux_loss=True, **options).to_empty(device="cpu"), x, gated="mobilenet" in name)


@pytest.mark.parametrize(("name", "size"), [("deeplabv3_resnet50", 107), ("deeplabv3_mobilenet_v3_large", 211)])
def test_matches_torchvision(name, size, runner, record_property):
    """The map is wider than the smallest of the dilations."""
    x = images(2, 45, size)
    reference = seeded(name, x, num_classes=5)
    shape = td.Dim("batch", 1, 2, 3), 3, td.Dim("height", 32, 48, 64), td.Dim("width", 32, 64, 256)
    run = runner(td.trace(zoo.load(name, reference.state_dict()), td.Input("image", shape)))
    check(
        run(x), reference(torch.tensor(x))["out"], runner, record_property, gpu_limit=5e-3 if "mobile" in name else 2e-3
    )


@pytest.mark.parametrize("name", [name for name in zoo.names() if "deeplab" in name])
def test_variant_has_torchvisions_layers(name):
    model, reference = zoo.create(name), skeleton(name)
    for path, layer in reference.named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            ours = model.get_submodule(path)
            assert (ours.weight.shape, ours.stride, ours.dilation) == (layer.weight.shape, layer.stride, layer.dilation)


def test_preprocessing_and_names_are_torchvisions():
    weights = torchvision.models.get_model_weights("deeplabv3_resnet50").DEFAULT
    expected = weights.transforms()(Image.open(PHOTOS[3]))[None]
    np.testing.assert_allclose(prepared(task_for("deeplabv3_resnet50"), PHOTOS[3]), expected, atol=1e-5)
    assert zoo.create("deeplabv3_resnet50").names == [name.strip("_") for name in weights.meta["categories"]]


def test_a_single_logit_takes_two_names():
    info = ModelInfo(Preprocessing(), num_classes=1)
    args = arguments.parser("unet").parse_args([], argparse.Namespace(labels=["sky", "bird"]))
    assert task_of("deeplabv3_resnet50", args, info).class_names() == ["sky", "bird"]


@both_ways
def test_the_predictor_gives_each_pixels_class(simulate, tmp_path):
    name, photo = "deeplabv3_mobilenet_v3_large", Image.open(PHOTOS[1]).resize((96, 64))
    x = prepared(task_for(name, "--size=64x96"), photo)
    torch.save((reference := seeded(name, x)).state_dict(), tmp_path / "voc.pth")
    result = zoo.build(name, tmp_path / "voc.pth", size="32:64:128", precision="fp32", simulate=simulate)(photo)
    assert (result.task, result.names[15]) == ("semantic", "person") and len(np.unique(result.class_map)) > 1
    assert np.mean(result.class_map == reference(torch.tensor(x))["out"][0].argmax(0).numpy()) > (
        0.999 if simulate else 0.99
    )
