"""Ultralytics' models with seeded weights, as references."""

import copy
import functools
import importlib
import importlib.util
from unittest import mock

import pytest
import torch

from tests.support import noise

SPREAD = 3  # before an activation. Near 1, SiLU's curve would amplify rounding from layer to layer
MODELS = {"Segment": "SegmentationModel", "Pose": "PoseModel", "OBB": "OBBModel", "Classify": "ClassificationModel"}


def ultralytics(module):
    """It skips without Ultralytics, but fails if one of its modules has moved or can't be imported."""
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("needs Ultralytics")
    return importlib.import_module(f"ultralytics.{module}")


def run_predictor(model, source, **options):
    """Runs Ultralytics' predictor, which would otherwise take eight threads in every worker."""
    with mock.patch("torch.set_num_threads"):
        return model.predict(source, verbose=False, **options)


def pictures(count=2, height=64, width=96, channels=3):
    """Noise from 0 to 1, each picture with a contrast and colours of its own."""
    contrast, colour = 0.5 + abs(noise(count, channels, 1, 1, seed=1)), noise(count, channels, 1, 1, seed=2)
    return torch.tensor(noise(count, channels, height, width) * contrast + colour).sigmoid().numpy()


def make_lively(model, x):
    """Seeds a YOLO's weights, so that each layer's output on `x` keeps its spread and depends on the picture.

    Scores lie around 0.5 without saturating. Both branches of a head are scaled, and differ from each other.
    """
    torch.manual_seed(0)
    blocks = [m for m in model.modules() if not isinstance(getattr(m, "act", torch.nn.Identity()), torch.nn.Identity)]
    activated = {getattr(block, "conv", None) for block in blocks}
    activated |= {getattr(getattr(block, name, None), "conv", None) for block in blocks for name in ("conv1", "conv2")}

    def rescale(layer, inputs, output):
        if not output.std() > 0:
            return output
        scale = output.std() / (SPREAD if layer in activated else 1)
        layer.weight /= scale
        if layer.bias is not None:
            layer.bias /= scale
        return output / scale

    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not tensor.is_floating_point() or ".dfl." in name or "anchor" in name:
                continue
            if name.endswith("running_var"):
                tensor.uniform_(0.7, 1.3)
            elif name.endswith(("weight", "gamma")) and tensor.ndim == 1:
                tensor.uniform_(0.5, 0.9)
            else:
                tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.05)
        kinds = torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear
        layers = [m for name, m in model.named_modules() if isinstance(m, kinds) and ".dfl." not in name]
        hooks = [layer.register_forward_hook(rescale) for layer in layers]
        model.eval()(torch.as_tensor(x))
    for hook in hooks:
        hook.remove()
    return model.requires_grad_(False)


def untrained(config, classes=3, channels=3, **changes):
    """The model of a config, or of a config's name such as "yolo11n-seg". `changes` replace the config's entries."""
    tasks = ultralytics("nn.tasks")
    config = copy.deepcopy(tasks.yaml_model_load(f"{config}.yaml") if isinstance(config, str) else config) | changes
    kind = MODELS.get(config["head"][-1][2].removesuffix("26"), "DetectionModel")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks.Conv, "default_act", tasks.Conv.default_act)  # some releases keep a config's activation
        return getattr(tasks, kind)(config, ch=channels, nc=classes, verbose=False)


@functools.lru_cache(maxsize=8)
def _reference(name, classes):
    return make_lively(untrained(name, classes), pictures(2, 64, 128))


def reference(name, classes=3):
    """A lively model in eval mode for a config's name, such as "yolo11n-seg". It is the caller's own copy."""
    return copy.deepcopy(_reference(name, classes))


def small(*layers, head="Detect", arguments=(), channels=3, **changes):
    """A lively model of a stem, `layers` at the stride 8, and a head on two levels."""
    stem = [[-1, 1, "Conv", [16, 3, 2]], [-1, 1, "Conv", [16, 3, 2]], [-1, 1, "Conv", [32, 3, 2]], *layers]
    top = [[-1, 1, "Conv", [32, 3, 2]], [[len(stem) - 1, len(stem)], 1, head, ["nc", *arguments]]]
    config = {"nc": 3, "backbone": stem, "head": [[-1, 1, head, ["nc"]]] if head == "Classify" else top}
    config |= {"kpt_shape": list(arguments[0])} if head.startswith("Pose") else {}
    return make_lively(untrained(config, channels=channels, **changes), pictures(2, 64, 128, channels))
