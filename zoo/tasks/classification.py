"""ImageNet-style classifiers."""

import importlib.util
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

import trtdsl as td
from trtdsl import nn

from .base import Sample, span
from .images import ImageTask, known_names, softmax


class Task(ImageTask):
    def options(self) -> dict[str, Any]:
        if not self.spec.size_option:
            return {}
        if not isinstance(self.height, int) or self.height != self.width:
            raise td.ArgumentError(f"{self.name} is made for one square size, so --size is a single number")
        return {self.spec.size_option: self.height}

    def fit(self, image: Image.Image) -> Image.Image:
        """torchvision's resize and centre crop. At another --size, the crop keeps its share of the picture."""
        width, height = span(self.width)[1], span(self.height)[1]
        resize, crop = self.preprocessing.resize, int(self.preprocessing.size)
        if not resize:
            return self.resized(image, width, height)
        least_width, least_height = (size * resize // crop for size in (width, height))
        wide = max(least_width, image.width * least_height // image.height)
        high = max(least_height, image.height * least_width // image.width)
        left, top = round((wide - width) / 2), round((high - height) / 2)
        if wide * high > 16 * least_width * least_height:  # of a long strip, only what is kept is enlarged
            box = np.array([left, top, left + width, top + height]) * (image.size * 2) / ((wide, high) * 2)
            return self.resized(image, width, height, tuple(box))
        return self.resized(image, wide, high).crop((left, top, left + width, top + height))

    def reference(self, model: nn.Module) -> Callable[[], Any] | None:
        if not self.args.verify or self.args.uint8 or not importlib.util.find_spec("torchvision"):
            return None
        import torchvision

        return (lambda: self.in_torchvision(model)) if self.name in torchvision.models.list_models() else None

    def in_torchvision(self, model: nn.Module) -> Any:
        import torch
        import torchvision

        state = {key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()}
        options = self.options() | {"num_classes": len([v for k, v in state.items() if k.endswith(".bias")][-1])}
        reference = torchvision.models.get_model(self.name, **options, **self.spec.torchvision_options(model)).eval()
        reference.load_state_dict(state)
        return reference

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        imagenet = known_names("imagenet")
        for sample, logits in results:
            names, chances = self.class_names(len(logits), imagenet), softmax(logits)
            print(sample.name)
            for label in (-chances).argsort(kind="stable")[:5]:
                print(f"  {chances[label]:6.1%}  {names[label]}")
