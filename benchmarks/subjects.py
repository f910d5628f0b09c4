"""The models that are timed: each as its reference implementation in torch, and as the zoo's, with the same weights."""

import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.seeded import images, seed
from trtdsl.core.signature import leaves

TOLERANCE = 0.05  # against torch in fp32. Seeded weights amplify fp16's rounding more than trained ones do.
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


def ours(name: str, model: torch.nn.Module) -> td.nn.Module:
    if hasattr(model, "save_pretrained"):  # the keys of transformers' files differ from those of its modules
        with tempfile.TemporaryDirectory() as folder:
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


def on_device(arrays: Sequence[np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(array).cuda() for array in arrays]


def expected(name: str, model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The results in fp32."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        results = Served(name, copy.deepcopy(model), torch.float32).cuda()(*inputs)
    torch.cuda.empty_cache()
    return results


def error(result: Any, expected: Sequence[Any]) -> float:
    """The largest relative error of the outputs. A wrong route isn't timed."""
    found = float(np.max([relative_error(*pair) for pair in zip(leaves(result), expected, strict=True)]))
    if not found < TOLERANCE:
        raise td.Error(f"a route differs from fp32 by {found}")
    return found


def settled(engine: td.Engine, *inputs: torch.Tensor) -> Callable[[], Any]:
    """A call of the engine, after enough of them that it has graphs on these very arrays."""
    for _ in range(min(max(2**31 // sum(x.nbytes for x in inputs), 8), 140)):
        engine(*inputs)
    return functools.partial(engine, *inputs)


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
