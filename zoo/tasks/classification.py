"""ImageNet-style classifiers."""

import importlib.util
from collections.abc import Callable, Iterable
from typing import Any

from PIL import Image

import trtdsl as td
from trtdsl import nn

from .base import Sample, span
from .images import ImageTask, known_names, softmax


class Task(ImageTask):
    def options(self) -> dict[str, Any]:
        if self.entry.family != "vit":
            return {}
        if not isinstance(self.height, int) or self.height != self.width:
            raise td.ArgumentError(f"{self.name} has a learnt position for each patch, so --size is a single number")
        return {"image_size": self.height}

    def fit(self, image: Image.Image) -> Image.Image:
        """torchvision's resize and centre crop. At another --size, the crop keeps its share of the picture."""
        width, height = span(self.width)[1], span(self.height)[1]
        if not self.entry.resize:
            return self.resized(image, width, height)
        least_width, least_height = (size * self.entry.resize // int(self.entry.size) for size in (width, height))
        wide = max(least_width, image.width * least_height // image.height)
        high = max(least_height, image.height * least_width // image.width)
        left, top = round((wide - width) / 2), round((high - height) / 2)
        return self.resized(image, wide, high).crop((left, top, left + width, top + height))

    def reference(self, model: nn.Module) -> Callable[[], Any] | None:
        usable = not self.args.uint8 and importlib.util.find_spec("torchvision")
        return (lambda: self.in_torchvision(model)) if usable else None

    def in_torchvision(self, model: nn.Module) -> Any:
        import torch
        import torchvision

        state = {key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()}
        options = self.options() | {"num_classes": len([v for k, v in state.items() if k.endswith(".bias")][-1])}
        if self.entry.family in ("googlenet", "inception"):
            options |= {"aux_logits": False, "init_weights": False}
        reference = torchvision.models.get_model(self.name, **options).eval()
        reference.load_state_dict(state)
        if getattr(model, "from_transformers", False):
            for path, module in reference.named_modules():
                if isinstance(module, torch.nn.LayerNorm):
                    module.eps = model.get_submodule(path).eps  # type: ignore[attr-defined]
        return reference

    def report(self, results: Iterable[tuple[Sample, Any]]) -> None:
        imagenet = known_names("imagenet")
        for sample, logits in results:
            names, chances = self.class_names(len(logits), imagenet), softmax(logits)
            print(sample.name)
            for label in (-chances).argsort(kind="stable")[:5]:
                print(f"  {chances[label]:6.1%}  {names[label]}")
