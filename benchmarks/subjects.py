"""The models that are timed: each as its reference implementation in torch, and as the zoo's, with the same weights."""

import copy
import functools
import importlib
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import trtdsl as td
import zoo
from tests.support import worst_error
from tests.zoo.seeded import images, seed
from trtdsl.core.signature import leaves

TOLERANCE = 0.05  # against torch in fp32. Seeded weights amplify fp16's rounding more than trained ones do.
HEADLINE = ["resnet50", "resnet18", "mobilenet_v3_large", "efficientnet_b0", "vit_b_16", "yolov8n"]
OTHERS = [
    "alexnet", "vgg11", "googlenet", "inception_v3", "squeezenet1_1", "densenet121", "mobilenet_v2", "mnasnet1_0",
    "shufflenet_v2_x1_0", "convnext_tiny", "swin_t", "yolo11n", "detr_resnet50", "unet", "all_minilm_l6_v2",
]  # fmt: skip
# The last four need the `references` extra.
MORE = [
    "regnet_y_800mf", "efficientnet_v2_s", "dinov2_small", "deeplabv3_resnet50", "realesrgan", "retinaface_resnet50",
    "arcface_ir_se50", "db_resnet50", "crnn_vgg16_bn",
]  # fmt: skip
_SIZES = {
    "yolo": 640, "detr": 512, "unet": 256, "inception": 299, "efficientnet_v2": 384, "deeplab": 512, "realesrgan": 64,
    "retinaface": 640, "arcface": 112, "db_": 512,
}  # fmt: skip


def inputs_for(name: str, batch: int) -> list[np.ndarray]:
    if name == "all_minilm_l6_v2":
        mask = np.arange(128) < np.linspace(128, 32, batch)[:, None]
        return [np.random.default_rng(0).integers(1000, 30000, (batch, 128)), mask.astype(np.int64)]
    size = next((size for start, size in _SIZES.items() if name.startswith(start)), 224)
    return [images(batch, 32, 128) if name.startswith("crnn") else images(batch, size, size)]


def declared(arrays: list[np.ndarray]) -> list[td.Input]:
    return [td.Input(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]


def _tests(topic: str) -> Any:
    return importlib.import_module(f"tests.zoo.test_{topic}")


class _Faces(torch.nn.Module):
    """facexlib's RetinaFace with its decoding, which the zoo's has within it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model, side = _tests("faces").reference(name), _SIZES["retinaface"]
        from facexlib.detection import retinaface_utils as utils

        self.decoders, priors = (utils.batched_decode, utils.batched_decode_landm), utils.PriorBox
        pixels = (priors(self.model.cfg, (side, side)).forward() * side).round().int()  # or fp16 would round them
        self.register_buffer("priors", pixels[None], persistent=False)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        offsets, scores, points = self.model(x.flip(1))
        boxes, points = (
            f(y.float(), self.priors.float(), [0.1, 0.2]) for f, y in zip(self.decoders, (offsets, points))
        )
        return [boxes, scores[..., 1].float(), points.unflatten(2, (5, 2))]


def _create(name: str) -> torch.nn.Module:
    if name.startswith("retinaface"):
        return _Faces(name)
    if name.startswith("arcface"):
        model = _tests("faces").reference(name)
        model.output_layer[2] = torch.nn.Flatten()  # facexlib's own fails on channels-last tensors
        return model
    if name.startswith(("db_", "crnn")):
        return _tests("text").reference(name)
    if name == "realesrgan":
        return _tests("esrgan").reference(name, depth=23, width=64)
    if name.startswith("yolo"):
        from ultralytics.nn.tasks import DetectionModel

        return DetectionModel(f"{name}.yaml", verbose=False)
    if name == "unet":
        from tests.zoo.test_unet import Reference

        return Reference(2, bilinear=False, width=64)
    if name in ("detr_resnet50", "all_minilm_l6_v2", "dinov2_small"):
        import transformers

        from tests.zoo.test_transformers import MINILM, detr_config

        if name == "detr_resnet50":
            return transformers.DetrForObjectDetection(detr_config(num_labels=91))
        if name == "dinov2_small":
            sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
            return transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
        return transformers.BertModel(transformers.BertConfig(**MINILM, num_hidden_layers=6))
    import torchvision

    options = {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    options = {"weights_backbone": None} if name.startswith("deeplab") else options
    return torchvision.models.get_model(name, **options)


def reference(name: str) -> torch.nn.Module:
    """The torch model, with seeded weights that keep every layer's values alive."""
    # EfficientNet's gates blow up on pictures brighter than those that it was scaled on.
    return seed(_create(name), *inputs_for(name, 32 if name.startswith(("efficientnet", "regnet")) else 2))


def ours(name: str, model: torch.nn.Module) -> td.nn.Module:
    if hasattr(model, "save_pretrained"):  # the keys of transformers' files differ from those of its modules
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            return zoo.load(name, folder)
    options = {"nms": False} if name.startswith(("yolo", "retinaface")) else {}
    return zoo.load(name, model if name.startswith("yolo") else model.state_dict(), **options)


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
        elif self.name.startswith("retinaface"):
            return tuple(result)
        elif self.name.startswith(("dinov2", "deeplab")):
            result = result["out" if "out" in result else "pooler_output"]
        return ((result[0] if isinstance(result, tuple) else result).float(),)


def on_device(arrays: Sequence[np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(array).cuda() for array in arrays]


def expected(name: str, model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The results in fp32."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        results = Served(name, copy.deepcopy(model), torch.float32).cuda()(*inputs)
    torch.cuda.empty_cache()
    return results


def error(result: Any, expected: Sequence[Any], limit: float = TOLERANCE) -> float:
    """The largest relative error of the outputs. A wrong route isn't timed."""
    found = worst_error(leaves(result), expected)
    if not found < limit:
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
