"""torch's older reparametrisations, which keep their parts in the layer, under keys such as `weight_g`."""

from collections.abc import Sequence

from ...errors import ArgumentError
from .computed import Computed, M, freeze, reparametrise, spectral_norm_parts, weight_norm_parts

_WEIGHT, _SPECTRAL = ("_g", "_v"), ("_orig", "_u", "_v")


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replaces a parameter by its lengths `weight_g` and directions `weight_v`. It costs the engine nothing."""
    places = [(module, name + end) for end in _WEIGHT]
    return reparametrise(module, name, *weight_norm_parts(module, name, dim), places)


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Replaces a parameter by `weight_orig`, `weight_u` and `weight_v`. As in eval mode, there is no iteration."""
    places = [(module, name + end) for end in _SPECTRAL]
    return reparametrise(module, name, *spectral_norm_parts(module, name, dim), places)


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with the value that it has now."""
    return _remove(module, name, _WEIGHT, "weight_norm")


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with the value that it has now."""
    return _remove(module, name, _SPECTRAL, "spectral_norm")


def _remove(module: M, name: str, ends: Sequence[str], kind: str) -> M:
    is_computed = isinstance(getattr(module, name, None), Computed)
    if not is_computed or not hasattr(module, name + ends[0]):
        other = "; for one of nn.utils.parametrizations, call parametrize.remove_parametrizations" * is_computed
        raise ArgumentError(f"{type(module).__name__}'s {name} has no {kind} to remove{other}")
    freeze(module, name)
    for end in ends:
        delattr(module, name + end)
    return module
