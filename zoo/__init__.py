"""Models that load upstream checkpoints as they are."""

import importlib
from typing import Any

from trtdsl import nn

_FAMILIES = {
    "resnet": "resnet18 resnet34 resnet50 resnet101 resnet152",
    "mobilenet": "mobilenet_v2 mobilenet_v3_small mobilenet_v3_large",
    "efficientnet": " ".join(f"efficientnet_b{n}" for n in range(8)),
    "vit": "vit_b_16 vit_b_32 vit_l_16 vit_l_32",
    "yolo": " ".join(f"yolo{v}{s}" for v in ("v8", "11") for s in "nsmlx"),
}
_FILES = {name: family for family, names in _FAMILIES.items() for name in names.split()}


def names() -> list[str]:
    return list(_FILES)


def create(name: str, **options: Any) -> nn.Module:
    return getattr(importlib.import_module(f"zoo.{_FILES[name]}"), name)(**options)
