"""From the description of one of torch's layers to ours."""

import inspect
from typing import Any

from trtdsl import Tensor, nn

from ..blocks import Permute, activation

_IDLE = ("Identity", "StochasticDepth", "DropPath", "DropBlock2d", "LinearActivation")  # in eval mode, as is dropout
_BATCH_NORMS = ("SyncBatchNorm", "FrozenBatchNorm2d", "DetrFrozenBatchNorm2d")
_ACTIVATIONS = {
    "GELUActivation": "gelu", "NewGELUActivation": "gelu_new", "FastGELUActivation": "gelu_new",
    "AccurateGELUActivation": "gelu_new", "GELUTanh": "gelu_new", "PytorchGELUTanh": "gelu_new",
    "QuickGELUActivation": "quick_gelu", "SiLUActivation": "silu", "MishActivation": "mish",
}  # fmt: skip
_NO_EFFECT = ("self", "device", "dtype", "momentum", "init", "inplace")
LIBRARIES = ("torch.", "torchvision.", "timm.", "transformers.")


class NormReLU(nn.BatchNorm2d):
    """timm's BatchNormAct2d."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu()


def kind_of(saved: Any) -> str:
    """Its class, if that is a library's, whose code is known."""
    return saved.kind.removeprefix("Parametrized") if saved.package.startswith(LIBRARIES) else ""


def build(saved: Any) -> nn.Module | None:
    """Our layer that computes the same, unloaded. None for a module that holds others, or that we lack."""
    kind, attributes = kind_of(saved), saved.attributes
    if kind in _IDLE or "Dropout" in kind or (kind == "Sequential" and not saved.children):
        return nn.Identity()
    if kind in _ACTIVATIONS:
        return activation(_ACTIVATIONS[kind])
    if kind == "Permute":
        return Permute(*attributes["dims"])
    if kind in _BATCH_NORMS and "running_mean" in saved.shapes:
        return nn.BatchNorm2d(saved.shapes["running_mean"][0], attributes.get("eps", 1e-5))
    if kind == "BatchNormAct2d" and [kind_of(child) for child in saved.children.values()] == ["Identity", "ReLU"]:
        return NormReLU(attributes["num_features"], attributes["eps"])
    cls = getattr(nn, kind, None) if saved.package.startswith("torch.nn.") else None
    if not isinstance(cls, type) or cls is nn.Module or saved.children.keys() - {"parametrizations", "out_proj"}:
        return None
    arguments = {name: attributes[name] for name in _settings(cls) if name in attributes}
    stored = [*saved.shapes, *(saved.children["parametrizations"].children if saved.kind != kind else ())]
    if "bias" in _settings(cls):
        arguments["bias"] = any(name.startswith(("bias", "in_proj_bias")) for name in stored)
    if "add_bias_kv" in _settings(cls):
        arguments["add_bias_kv"] = "bias_k" in stored
    return cls(**arguments)


def same(a: nn.Module, b: nn.Module) -> bool:
    """Whether two layers compute the same from the same weights."""
    if isinstance(a, nn.Identity) or isinstance(b, nn.Identity):
        return isinstance(a, nn.Identity) and isinstance(b, nn.Identity)
    related = type(a) is type(b) or (isinstance(a, nn.Upsample) and isinstance(b, nn.Upsample))
    return related and _essence(a) == _essence(b)


def _settings(cls: type) -> list[str]:
    return [name for name in inspect.signature(cls).parameters if name not in _NO_EFFECT]


def _essence(layer: nn.Module) -> dict[str, Any]:
    found = {key: tuple(tensor.shape) for key, tensor in layer.state_dict().items()}
    for name, value in vars(layer).items():
        if name not in (*_NO_EFFECT, "dropout", "padding_idx") and isinstance(value, int | float | str | tuple | list):
            values = tuple(value) if isinstance(value, tuple | list) else (value,)
            found[name] = values[:1] if len(set(values)) == 1 else values  # 3 is (3, 3)
    if "kernel_size" in found:
        found.setdefault("stride", found["kernel_size"])
    if found.get("stride") == (1,):
        found.pop("ceil_mode", None)
    return found
