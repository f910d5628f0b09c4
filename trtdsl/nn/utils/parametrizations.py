"""torch's newer reparametrisations, which keep their parts under `parametrizations`."""

from typing import TYPE_CHECKING

from ...errors import missing_from
from ..containers import ModuleDict
from ..module import Module
from .computed import M, reparametrise, spectral_norm_parts, weight_norm_parts

__all__ = ["spectral_norm", "weight_norm"]


def _holder(module: Module, name: str) -> Module:
    if "parametrizations" not in vars(module):
        module.add_module("parametrizations", ModuleDict())
    vars(module)["parametrizations"][name] = holder = Module()
    return holder


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """As `nn.utils.weight_norm`, with the keys `parametrizations.weight.original0` and `original1`."""
    formula, parts = weight_norm_parts(module, name, dim)
    holder = _holder(module, name)
    return reparametrise(module, name, formula, parts, [(holder, "original0"), (holder, "original1")])


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """As `nn.utils.spectral_norm`, with the keys `parametrizations.weight.original`, `0._u` and `0._v`."""
    formula, parts = spectral_norm_parts(module, name, dim)
    holder, vectors = _holder(module, name), Module()
    holder.add_module("0", vectors)
    return reparametrise(module, name, formula, parts, [(holder, "original"), (vectors, "_u"), (vectors, "_v")])


if not TYPE_CHECKING:
    __getattr__ = missing_from(__name__)
