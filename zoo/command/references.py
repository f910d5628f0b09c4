"""Models from other libraries that --verify compares with. None is made from the zoo's code or a file's."""

import importlib.util
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import trtdsl as td
from trtdsl import nn

from .. import factory, registry
from ..models.records import finding, shapes, whole
from ..models.records.config import Config

_CLASSES = {
    "resnet": "ResNetForImageClassification",
    "vit": "ViTForImageClassification",
    "detr": "DetrForObjectDetection",
    "bert": "BertModel",
    "dinov2": "Dinov2Model",
}
# Fields that choose code to run or to fetch, rather than describe the model.
_NOT_ARCHITECTURE = ("_", "auto_map", "custom_", "quantization", "attn_implementation", "experts_", "transformers_")


def find(name: str, model: nn.Module, checkpoint: Any, options: Mapping[str, Any]) -> Callable[[], Any] | None:
    """A function that makes the torch model to compare with, or None if no installed library can make one.

    `checkpoint` is None for random weights. `options` are those that the model was created with.
    """
    spec = registry.find(name)
    if spec.restore:
        return None
    config = None if checkpoint is None else finding.find(name, spec, checkpoint)
    if checkpoint is not None and checkpoint.module and _is_altered(name, checkpoint):
        return None  # only the file's own code could say what it computes
    if config and config.library == "transformers":
        needs = ["transformers", *["timm"] * (config.get("model_type") == "detr")]
        if all(map(importlib.util.find_spec, needs)) and not _has_own_head(name, model):
            return partial(_in_transformers, name, config, model)
    if config and finding.options(name, spec, config):
        has_timm = config.library == "timm" and importlib.util.find_spec("timm")
        return partial(_in_timm, name, config, model) if has_timm and not _has_own_head(name, model) else None
    if options.keys() - {"num_classes", "in_channels", "transform_input", spec.size_option}:
        return None
    if spec.task != "classification" or not importlib.util.find_spec("torchvision"):
        return None
    import torchvision

    return partial(_in_torchvision, name, model, checkpoint) if name in torchvision.models.list_models() else None


def _is_altered(name: str, checkpoint: Any) -> bool:
    """Whether a whole model differs from its library's in more than its options, or has classes of its own."""
    config = finding.find(name, spec := registry.find(name), checkpoint)
    options = factory.options_in(name, checkpoint) | (finding.options(name, spec, config) if config else {})
    changed, unknown = whole.conform(factory.create(name, **options), checkpoint, name)
    return bool(changed or unknown)


def _has_own_head(name: str, model: nn.Module) -> bool:
    return registry.find(name).task == "classification" and set(model.state_dict()) != set(
        factory.create(name).state_dict()
    )


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    import torch

    return {
        key: torch.tensor(array if array.dtype.kind in "iub" else array.astype("float32"))
        for key, array in arrays.items()
    }


def _state(model: nn.Module, checkpoint: Any) -> dict[str, Any]:
    """The model's weights, but straight from the checkpoint wherever that has them under the same key."""
    arrays = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    return _tensors({key: (checkpoint or {}).get(key, array).reshape(array.shape) for key, array in arrays.items()})


def _in_torchvision(name: str, model: nn.Module, checkpoint: Any) -> Any:
    import torch
    import torchvision

    usual = factory.create(name)
    head = shapes.Head(usual, {key: tensor.numpy() for key, tensor in model.state_dict().items()})
    options = {"num_classes": head.classes(), **registry.find(name).torchvision_options(model)}
    reference = torchvision.models.get_model(name, **options)
    path, ours = shapes.stem(model)
    stem = reference.get_submodule(path)
    stem.weight = torch.nn.Parameter(torch.empty(stem.out_channels, ours.in_channels, *stem.kernel_size))
    if _has_own_head(name, model):
        root = head.path if f"{head.theirs[-1]}.".startswith(f"{head.path}.") else head.holder
        parent, _, child = root.rpartition(".")
        reference.get_submodule(parent).add_module(child, _mirrored(model.get_submodule(root)))
    (state := reference.state_dict()).clear()  # it keeps the modules' versions, which MNASNet needs
    state.update(_state(model, checkpoint))
    reference.load_state_dict(state)
    return reference.eval()


def _mirrored(head: nn.Module) -> Any:
    import torch

    if isinstance(head, nn.Sequential):
        return torch.nn.Sequential(*map(_mirrored, head))
    if isinstance(head, nn.Linear):
        return torch.nn.Linear(head.in_features, head.out_features, head.bias is not None)
    return getattr(torch.nn, type(head).__name__)()


def _in_timm(name: str, config: Config, model: nn.Module) -> Any:
    import timm

    state = _state(model, config.checkpoint)
    sizes = {"num_classes": len(state["fc.weight"]), "in_chans": shapes.stem(model)[1].in_channels}
    reference = timm.create_model(name, **{**config.within("model_args").fields, **sizes})
    reference.load_state_dict(state)
    return reference.eval()


def _in_transformers(name: str, config: Config, model: Any) -> Any:
    import torch
    import transformers

    kind = config.get("model_type")
    cls = getattr(transformers, _CLASSES[kind])
    settings = cls.config_class.from_dict(_architecture(config))
    if kind not in ("bert", "dinov2"):  # a config may leave out its labels
        settings.num_labels = factory.options_in(name, config.checkpoint)["num_classes"]
    loading = {"state_dict": _tensors(config.checkpoint), "attn_implementation": "eager", "output_loading_info": True}
    library, report = cls.from_pretrained(None, config=settings, dtype=torch.float32, **loading)
    if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):
        raise td.CheckpointError(
            f"transformers finds no {missing[0]} in {config.checkpoint.source}, so can't verify it"
        )

    class Reference(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.transformers = library

        def forward(self, *inputs: Any) -> Any:
            result = self.transformers(*inputs)
            if kind == "bert":
                return _pooled(result.last_hidden_state, inputs[1], model.pooling, model.normalize)
            if kind == "dinov2":
                return result.pooler_output
            return {"logits": result.logits, "boxes": result.pred_boxes} if kind == "detr" else result.logits

    return Reference().eval()


def _architecture(config: Config) -> dict[str, Any]:
    fields = {field: value for field, value in config.fields.items() if not field.startswith(_NOT_ARCHITECTURE)}
    if config.get("model_type") == "detr":
        fields["use_pretrained_backbone"] = False
        if (backbone := config.within("backbone_config")).fields:
            kind = "timm_backbone" if backbone.get("backbone") else "resnet"
            fields["backbone_config"] = _architecture(backbone) | {"model_type": kind, "use_pretrained_backbone": False}
    return fields


def _pooled(states: Any, mask: Any, pooling: str, normalize: bool) -> Any:
    import torch

    def one(tokens: Any) -> Any:
        if pooling in ("cls", "max"):
            return tokens[0] if pooling == "cls" else tokens.amax(0)
        return tokens.sum(0) / max(len(tokens), 1) ** (1 if pooling == "mean" else 0.5)

    pooled = torch.stack([one(row if pooling == "cls" else row[kept != 0]) for row, kept in zip(states, mask)])
    return torch.nn.functional.normalize(pooled) if normalize else pooled
