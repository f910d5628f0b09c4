"""DeepLabV3 for semantic segmentation, with torchvision's keys."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import trtdsl as td
from trtdsl import Tensor, nn
from trtdsl import functional as F

from .blocks import conv_bn_act, dilate
from .mobilenet import mobilenet_v3_large
from .resnet import ResNet, resnet50, resnet101
from .spec import ModelSpec, Preprocessing
from .spelling import Respelling, stored

WIDTH = 256
VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


class ASPP(nn.Module):
    """Looks at each pixel, at three distances around it, and at the whole image."""

    def __init__(self, inputs: int) -> None:
        around = [dilate(conv_bn_act(inputs, WIDTH, 3), rate) for rate in (12, 24, 36)]
        whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), *conv_bn_act(inputs, WIDTH))
        self.convs = nn.ModuleList([conv_bn_act(inputs, WIDTH), *around, whole])
        self.project = conv_bn_act(5 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        *maps, whole = (branch(x) for branch in self.convs)
        return self.project(td.cat([*maps, whole.expand(-1, -1, *x.shape[2:])], dim=1))


class DeepLabV3(Respelling):
    """Returns logits (batch, classes, height, width). `backbone` gives a dilated one, and the channels of its map."""

    spellings = {r"\baux_classifier\.": None}  # only training uses it

    def __init__(self, backbone: Callable[[], tuple[nn.Module, int]], num_classes: int = 21) -> None:
        self.backbone, channels = backbone()
        self.classifier = nn.Sequential(ASPP(channels), *conv_bn_act(WIDTH, WIDTH, 3), nn.Conv2d(WIDTH, num_classes, 1))
        self.names = VOC.split() if num_classes == 21 else None

    def forward(self, x: Tensor) -> Tensor:
        features = self.backbone.features(x) if isinstance(self.backbone, ResNet) else self.backbone(x)
        return F.interpolate(self.classifier(features), x.shape[2:], mode="bilinear")


def _resnet(constructor: Callable[..., ResNet]) -> tuple[nn.Module, int]:
    model = constructor(output_stride=8)
    del model.fc
    return model, 2048


def _mobilenet() -> tuple[nn.Module, int]:
    features = mobilenet_v3_large().features
    dilate(features[13:], 2)
    return features, 960


def options_in(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {} if (head := stored(state, "classifier.4.bias")) is None else {"num_classes": head.size}


deeplabv3_resnet50 = partial(DeepLabV3, partial(_resnet, resnet50))
deeplabv3_resnet101 = partial(DeepLabV3, partial(_resnet, resnet101))
deeplabv3_mobilenet_v3_large = partial(DeepLabV3, _mobilenet)

spec = partial(
    ModelSpec, preprocessing=Preprocessing(520, "32:520:1560"), task="scaled_segmentation", infer_options=options_in
)
MODELS = {
    "deeplabv3_resnet50": spec(deeplabv3_resnet50),
    "deeplabv3_resnet101": spec(deeplabv3_resnet101),
    "deeplabv3_mobilenet_v3_large": spec(deeplabv3_mobilenet_v3_large),
}
