"""Layers that make tensors, or change only their shape."""

import torch

from ..errors import ShapeError, UnsupportedError
from .layer import Layer, Rule, along, torch_dtype


def constant(layer: Layer) -> torch.Tensor:
    weights = layer.read("weights")
    return (torch.empty(0, device=layer.device) if weights is None else weights).reshape(tuple(layer.shape))


def fill(
    layer: Layer,
    shape: torch.Tensor | None = None,
    start: torch.Tensor | None = None,
    steps: torch.Tensor | None = None,
) -> torch.Tensor:
    if layer.operation.name != "LINSPACE":
        raise UnsupportedError(f"only an engine knows the numbers of {layer.operation.name}")
    sizes = layer.integers("shape", shape) or []
    dtype = torch.float64 if torch_dtype(layer.get_output(0)).is_floating_point else torch.int64
    y = torch.full(sizes, layer.alpha if start is None else start.item(), dtype=dtype, device=layer.device)
    for axis, step in enumerate([layer.beta] if steps is None else steps.reshape(-1).tolist()):
        y = y + y.new_tensor(step) * along(torch.arange(sizes[axis], device=layer.device), axis, len(sizes))
    return y


def shuffle(layer: Layer, x: torch.Tensor, shape: torch.Tensor | None = None) -> torch.Tensor:
    x = x.permute([layer.first_transpose[axis] for axis in range(x.ndim)])
    if (sizes := layer.integers("reshape_dims", shape)) is not None:
        if layer.zero_is_placeholder:
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        x = x.reshape(sizes)
    return x.permute([layer.second_transpose[axis] for axis in range(x.ndim)])


def squeeze(layer: Layer, x: torch.Tensor, axes: torch.Tensor | None = None) -> torch.Tensor:
    if axes is None:
        return x.squeeze()
    dims = axes.reshape(-1).tolist()
    if any(x.shape[axis] != 1 for axis in dims):
        raise ValueError(f"axes {dims} must have length 1")
    return x.squeeze(dims)


def unsqueeze(layer: Layer, x: torch.Tensor, axes: torch.Tensor) -> torch.Tensor:
    for axis in sorted((axes.reshape(-1) % (x.ndim + axes.numel())).tolist()):
        x = x.unsqueeze(axis)
    return x


def assertion(layer: Layer, condition: torch.Tensor) -> tuple[()]:
    if not condition.all():
        raise ShapeError(layer.message)
    return ()


RULES: dict[str, Rule] = {
    "CONSTANT": constant,
    "FILL": fill,
    "SHAPE": lambda layer, x: torch.tensor(x.shape, dtype=torch.int64, device=layer.device),
    "SHUFFLE": shuffle,
    "SQUEEZE": squeeze,
    "UNSQUEEZE": unsqueeze,
    "CONCATENATION": lambda layer, *parts: torch.cat(parts, layer.axis),
    "ASSERTION": assertion,
}
