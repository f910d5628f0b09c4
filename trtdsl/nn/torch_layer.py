"""`TorchLayer`: a module of ours in the form that torch accepts as a child."""

from typing import Any

import torch

from ..core import dtypes
from .parameter import Buffer


class TorchLayer(torch.nn.Module):
    """What `Module.as_torch` returns. It has the layer's attributes and state-dict keys, and calls it."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._trtdsl_layer, self.training = layer, False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._trtdsl_layer(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattr__(name)
        return getattr(self._trtdsl_layer, name)

    def extra_repr(self) -> str:
        return repr(self._trtdsl_layer)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._trtdsl_layer.state_dict().items():
            if not isinstance(tensor, Buffer):
                destination[prefix + name] = tensor.detach()
            elif tensor.loaded:
                destination[prefix + name] = dtypes.to_torch(tensor.numpy().copy())
            else:
                destination[prefix + name] = torch.empty(tuple(tensor.shape), device="meta")

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: Any,
    ) -> None:
        own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        keys = self._trtdsl_layer.load_state_dict(own, strict=False)
        missing += [prefix + key for key in keys.missing_keys]
        unexpected += [prefix + key for key in keys.unexpected_keys]
