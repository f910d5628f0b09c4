"""Each family of classifiers against torchvision, with seeded weights."""

import re

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.references import PHOTOS, prepared, task_for
from tests.zoo.seeded import check, images, seed, skeleton
from zoo import registry

INCEPTION = {"transform_input": True}
# The smallest of each family, an image size, the limit on the GPU's error, and options.
FAMILIES = {
    "resnet18": (64, 1.2e-3, {}),
    "alexnet": (96, 1.5e-3, {}),
    "vgg11_bn": (64, 1.7e-3, {}),
    "googlenet": (70, 2.5e-3, INCEPTION),
    "inception_v3": (107, 2.5e-3, INCEPTION),
    "squeezenet1_1": (70, 2.5e-3, {}),
    "densenet121": (64, 1.2e-3, {}),
    "mobilenet_v2": (64, 2.5e-3, {}),
    "mobilenet_v3_small": (64, 4.5e-3, {}),
    "mnasnet0_5": (64, 4.5e-3, {}),
    "shufflenet_v2_x0_5": (64, 2.5e-3, {}),
    "efficientnet_b0": (64, 4.5e-3, {}),
    "efficientnet_v2_s": (64, 2.5e-3, {}),
    "regnet_y_400mf": (64, 2.5e-3, {}),
    "convnext_tiny": (64, 2e-3, {}),
    "swin_t": (72, 1.2e-3, {}),  # its windows need padding and shifts, and its maps have odd sizes
    "vit_b_32": (64, 1.7e-3, {"image_size": 64}),
}
GATED = "mobilenet_v3_small", "efficientnet_b0", "efficientnet_v2_s", "regnet_y_400mf"
CLASSIFIERS = [name for name in zoo.names() if registry.find(name).task == "classification"]


@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_torchvision(name, runner, record_property):
    size, gpu_limit, options = FAMILIES[name]
    x = images(2, size, size)
    reference = skeleton(name, num_classes=37, **options).to_empty(device="cpu")
    for module in reference.modules():
        if hasattr(module, "define_relative_position_index"):  # Swin's one buffer that isn't learnt
            module.define_relative_position_index()
    model = zoo.load(name, seed(reference, x, gated=name in GATED), **options)
    network = td.trace(model, td.Input("image", (td.Dim("batch", 1, 2, 4), 3, size, size)))
    run, expected = runner(network), reference(torch.tensor(x))
    check(run(x), expected, runner, record_property, gpu_limit)
    if runner.on_gpu:  # sizes other than `opt` have kernels of their own
        assert relative_error(run(x[[1, 0, 1]]), expected[[1, 0, 1]]) < gpu_limit


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_variant_has_torchvisions_shapes_and_eps(name):
    model, reference = zoo.create(name), skeleton(name)
    shapes = {key: tuple(value.shape) for key, value in reference.state_dict().items() if "aux" not in key.lower()}
    assert {key: tuple(value.shape) for key, value in model.state_dict().items()} == shapes
    for path, module in model.named_modules():
        for setting in {"eps", "groups"} & set(vars(module)):
            assert getattr(module, setting) == getattr(reference.get_submodule(path), setting)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_preprocessing_is_torchvisions(name):
    expected = torchvision.models.get_model_weights(name).DEFAULT.transforms()(Image.open(PHOTOS[3]))[None]
    if name in ("googlenet", "inception_v3"):  # torchvision's trained models convert their input first
        expected = skeleton(name, **INCEPTION)._transform_input(expected)
    np.testing.assert_allclose(prepared(task_for(name), PHOTOS[3]), expected, atol=1e-5)


def test_densenet_loads_the_published_spelling():
    state = {key: value.numpy() for key, value in zoo.create("densenet121").init_random().state_dict().items()}
    old = {re.sub(r"(denselayer\d+\.[a-z]+)(\d)", r"\1.\2", key): value for key, value in state.items()}
    assert "features.denseblock1.denselayer1.norm.1.weight" in old
    model, key = zoo.create("densenet121"), "features.denseblock4.denselayer9.conv2.weight"
    model.load_state_dict(old)
    assert np.array_equal(model.state_dict()[key].numpy(), state[key])


def test_uint8_input_is_normalised_in_the_engine(runner):
    task = task_for("squeezenet1_1", "--size=64", "--batch=1:2:2", "--uint8")
    pixels, x = prepared(task, *PHOTOS[:2]), prepared(task_for("squeezenet1_1", "--size=64", "--batch=2"), *PHOTOS[:2])
    assert (pixels.dtype, pixels.shape) == (np.uint8, (2, 64, 64, 3))
    reference = seed(torchvision.models.squeezenet1_1(), x)
    network = td.trace(task.wrap(zoo.load("squeezenet1_1", reference)), *task.inputs(), precision="fp16")
    expected = reference(torch.tensor(x))
    assert relative_error(runner(network)(pixels), expected) < 2.5e-3 < 0.1 < relative_error(*expected)
