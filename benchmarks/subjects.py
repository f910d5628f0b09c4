"""The models that are timed: each as its reference implementation in torch, and as the zoo's, with the same weights."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch

import trtdsl as td
import zoo
from tests.zoo.seeded import images, seed
from trtdsl import backend
from trtdsl.runtime import timing

HEADLINE = ["resnet50", "resnet18", "mobilenet_v3_large", "efficientnet_b0", "vit_b_16", "yolov8n"]
OTHERS = [
    "alexnet", "vgg11", "googlenet", "inception_v3", "squeezenet1_1", "densenet121", "mobilenet_v2", "mnasnet1_0",
    "shufflenet_v2_x1_0", "convnext_tiny", "swin_t", "yolo11n", "detr_resnet50", "unet", "all_minilm_l6_v2",
]  # fmt: skip
_SIZES = {"yolo": 640, "detr": 512, "unet": 256, "ince": 299}


def inputs_for(name: str, batch: int) -> list[np.ndarray]:
    if name == "all_minilm_l6_v2":
        mask = np.arange(128) < np.linspace(128, 32, batch)[:, None]
        return [np.random.default_rng(0).integers(1000, 30000, (batch, 128)), mask.astype(np.int64)]
    size = _SIZES.get(name[:4], 224)
    return [images(batch, size, size)]


def declared(arrays: list[np.ndarray]) -> list[td.Input]:
    return [td.Input(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]


def _create(name: str) -> torch.nn.Module:
    if name.startswith("yolo"):
        from ultralytics.nn.tasks import DetectionModel

        return DetectionModel(f"{name}.yaml", verbose=False)
    if name == "unet":
        from tests.zoo.test_unet import Reference

        return Reference(2, bilinear=False, width=64)
    if name in ("detr_resnet50", "all_minilm_l6_v2"):
        import transformers

        from tests.zoo.test_transformers import MINILM, detr_config

        if name == "detr_resnet50":
            return transformers.DetrForObjectDetection(detr_config(num_labels=91))
        return transformers.BertModel(transformers.BertConfig(**MINILM, num_hidden_layers=6))
    import torchvision

    options = {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    return torchvision.models.get_model(name, **options)


def reference(name: str) -> torch.nn.Module:
    """The torch model, with seeded weights that keep every layer's values alive."""
    # EfficientNet's gates blow up on pictures brighter than those that it was scaled on.
    return seed(_create(name), *inputs_for(name, 32 if name.startswith("efficientnet") else 2))


def ours(name: str, model: torch.nn.Module, folder: str) -> td.nn.Module:
    if hasattr(model, "save_pretrained"):  # the keys of transformers' files differ from those of its modules
        model.save_pretrained(folder)
        return zoo.load(name, folder)
    return zoo.load(name, model, **({"nms": False} if name.startswith("yolo") else {}))


class Served(torch.nn.Module):
    """A torch model with an engine's interface: float32 in and out, whatever it computes in."""

    def __init__(self, name: str, model: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self.model, self.dtype = name, model.to(dtype), dtype
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(*(x.to(self.dtype) if x.is_floating_point() else x for x in inputs))
        if self.name == "all_minilm_l6_v2":
            total = (result.last_hidden_state.float() * inputs[1][..., None]).sum(1)
            result = torch.nn.functional.normalize(total / inputs[1].sum(1, keepdim=True))
        elif self.name == "detr_resnet50":
            return result.logits.float(), result.pred_boxes.float()
        return ((result[0] if isinstance(result, tuple) else result).float(),)


def exported(served: Served, arrays: list[np.ndarray]) -> bytes:
    """What `torch.onnx.export` makes of the model, at its defaults."""
    names = [spec.name for spec in declared(arrays)]
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(served, tuple(map(torch.from_numpy, arrays)), input_names=names, verbose=False)
    return program.model_proto.SerializeToString()


def torch_timer(function: Callable[[], Any]) -> Callable[[int], float]:
    """Times calls of a function on torch's stream, in the form that `timing.race` takes."""

    def time(runs: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        function()
        start.record()
        for _ in range(runs):
            function()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / runs

    return time


def unordered(engine: td.Engine, *inputs: Any) -> timing.Timer:
    """Replays with the early starts that TensorRT asks for, as another runtime would. The results may be wrong."""
    with mock.patch.object(backend, "starts_kernels_early", return_value=False):
        return engine.to().replayer(*inputs)
