"""torchvision's own source, with nothing changed but what `torch` means."""

import importlib

import pytest
import torch

import trtdsl as td
from tests.nn.swapping import swapped
from tests.ops.harness import randomized
from tests.support import noise, relative_error

LAYERS = "torchvision.ops.misc", "torchvision.ops.stochastic_depth"
MODELS = {
    "resnet": lambda m: m.ResNet(m.BasicBlock, [1, 1, 1, 1], num_classes=10),
    "resnet-next": lambda m: m.ResNet(m.Bottleneck, [1, 1, 1, 1], 10, True, groups=4, width_per_group=2),
    "squeezenet": lambda m: m.SqueezeNet("1_1", num_classes=10),
    "shufflenetv2": lambda m: m.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256], num_classes=10),
    "mnasnet": lambda m: m.MNASNet(0.5, num_classes=10),
    "alexnet": lambda m: m.AlexNet(num_classes=10),
    "mobilenetv3": lambda m: m.mobilenet_v3_small(num_classes=10),
    "regnet": lambda m: m.RegNet(m.BlockParams.from_init_params(4, 16, 12.0, 2.0, 8, se_ratio=0.25), 10),
    "convnext": lambda m: m.ConvNeXt([m.CNBlockConfig(8, 16, 1), m.CNBlockConfig(16, None, 1)], 0.1),
    "vision_transformer": lambda m: m.VisionTransformer(64, 16, 2, 2, 16, 32),
    "swin_transformer": lambda m: m.SwinTransformer([4, 4], 16, [2, 2], [2, 2], [3, 3]),
    "swin_transformer-v2": lambda m: m.SwinTransformer([4, 4], 16, [2], [2], [3, 3], block=m.SwinTransformerBlockV2),
}
DYNAMIC_SIZE = "resnet", "squeezenet", "shufflenetv2"


@pytest.mark.parametrize("name", MODELS)
def test_runs_with_only_its_imports_swapped(name, runner):
    source = f"torchvision.models.{name.partition('-')[0]}"
    reference = randomized(MODELS[name](importlib.import_module(source)))
    model = MODELS[name](swapped(source, LAYERS))
    assert isinstance(model, td.nn.Module)
    assert list(model.state_dict()) == list(reference.state_dict())

    height, width = (td.Dim(axis, 64, 64, 96) if name in DYNAMIC_SIZE else 64 for axis in ("height", "width"))
    image = td.Input("image", (td.Dim("batch", 1, 2, 4), 3, height, width))
    run = runner(td.trace(model.load(reference.state_dict()), image))
    for x in noise(1, 3, 64, 64), noise(3, 3, *((77, 90) if name in DYNAMIC_SIZE else (64, 64))):
        with torch.no_grad():
            assert relative_error(run(x), reference(torch.from_numpy(x))) < (3e-3 if runner.on_gpu else 1e-5)
