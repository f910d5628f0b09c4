"""Giving a model the layers of one that was saved whole, or refusing where it has no place for them."""

import math
import re
from typing import Any, NoReturn

import trtdsl as td
from trtdsl import nn

from ..blocks import Inline, Permute
from . import layers, shapes

_SEQUENCES = ("Sequential", "Conv2dNormActivation", "ConvNormActivation", "MLP", "MLPBlock")
# Upstream's other names for layers without weights.
_ALIASES = {
    r"act\d": "relu", "scale_activation": "gate", r"global_pool\.pool": "avgpool", r"global_pool\.flatten": "flatten",
    r"Pool(\d)": r"maxpool\1",
}  # fmt: skip
# Upstream's modules that are always plain code here.
_FIXED = {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "permute": Permute(0, 3, 1, 2)}
# From an attribute of upstream's blocks to ours.
_ATTRIBUTES = {"use_res_connect": "skip", "stride": "stride", "shift_size": "shift"}
_SINES = {"temperature": 10000, "normalize": True, "scale": 2 * math.pi}


def options(saved: Any) -> dict[str, Any]:
    """The options that a whole model keeps as attributes, within whatever wraps it."""
    if {"transform_input", "aux_logits"} <= saved.attributes.keys():
        return {"transform_input": bool(saved.attributes["transform_input"])}
    return next(filter(None, map(options, saved.children.values())), {})


def conform(model: nn.Module, checkpoint: Any, name: str) -> tuple[list[str], list[str]]:
    """Makes an unloaded model what `checkpoint.module` describes.

    Returns the paths at which that changed it, and the classes whose `forward` is unknown.
    """
    walk = _Walk(model, checkpoint, name)
    walk.visit(checkpoint.module, "", "")
    for path in sorted(walk.doubts.keys() - walk.seen.keys()):
        walk.refuse(walk.doubts[path])
    for path, layer in model.named_modules():
        # Loading misses the layers that have weights, and a ReLU is often code upstream.
        needed = not (layer.state_dict() or list(layer.children()) or isinstance(layer, nn.Identity | nn.ReLU))
        if needed and path not in walk.seen:
            walk.refuse(f"has no {path}, where the zoo's {name} has {layer!r}")
    return list(dict.fromkeys(walk.changed)), list(walk.unknown)


class _Walk:
    def __init__(self, model: nn.Module, checkpoint: Any, name: str) -> None:
        self.model, self.checkpoint, self.name = model, checkpoint, name
        self.prefix = shapes.prefix_of(
            filter(None, (shapes.spelt(model, key) for key in checkpoint)), model.state_dict()
        )
        self.changed: list[str] = []
        self.seen: dict[str, nn.Module] = {}  # the layer that the checkpoint has at each of our paths
        self.doubts: dict[str, str] = {}  # blocks in the place of our layers, which may only be wrapping them
        self.unknown: dict[str, None] = {}

    def refuse(self, difference: str, advice: str = "") -> NoReturn:
        raise td.CheckpointError(
            f"{self.checkpoint.source} {difference}. To build it as it is, load it with torch and pass that model to "
            f"td.trace. {advice or 'If the difference has no effect, pass its state_dict() as the weights'}"
        )

    def visit(self, saved: Any, stored: str, inherited: str) -> None:
        """The paths end with a dot. `stored` is the checkpoint's own, and `inherited` has its parent's new name."""
        renamed = self._renamed(stored, inherited)
        key = None if renamed is None else shapes.spelt(self.model, f"{renamed}weight")
        if renamed is None or key is None or key.endswith("in_proj_weight"):  # dropped, or packed with others
            return
        if ("Loss" in saved.kind or saved.package.startswith("torchmetrics.")) and stored:
            return
        path, wraps = key.removesuffix("weight"), saved.children.keys() in ({"module"}, {"_orig_mod"})
        if (not layers.kind_of(saved) or "forward" in saved.attributes) and saved.children and not wraps:
            self.unknown[saved.kind] = None
        try:
            layer = layers.build(saved)
        except (TypeError, KeyError, td.Error) as error:
            self.refuse(f"has a {saved.kind} at {stored[:-1]} that can't be built ({error})")
        if not wraps and path.startswith(self.prefix):
            path = path.removeprefix(self.prefix)[:-1]
            if layer is not None or not saved.children:
                return self._layer(saved, layer, path, stored[:-1])
            self._block(saved, path, stored[:-1])
        elif not saved.children:
            self._outside(saved, layer, stored[:-1])
        for name, child in saved.children.items():
            self.visit(child, f"{stored}{name}.", f"{renamed}{name}.")

    def _renamed(self, stored: str, inherited: str) -> str | None:
        """A module's path after the user's `rename`, as its keys tell. None if they were all dropped."""
        names = {
            key.removeprefix(stored): new for key, new in self.checkpoint.renames.items() if key.startswith(stored)
        }
        if names and not any(names.values()):
            return None
        moved = (new.removesuffix(rest) for rest, new in names.items() if f".{new}".endswith(f".{rest}"))
        return next(moved, inherited)

    def _ours(self, path: str) -> Any:
        found: Any = self.model
        for name in filter(None, path.split(".")):
            found = vars(found).get(name) if isinstance(found, nn.Module) else None
        return found if isinstance(found, nn.Module) else None

    def _outside(self, saved: Any, layer: nn.Module | None, stored: str) -> None:
        if not (isinstance(layer, nn.Identity) or "weight" in saved.shapes):  # loading names the weights
            entry = ".".join(filter(None, [self.checkpoint.entry, self.prefix[:-1]]))
            self.refuse(
                f"has a {saved.kind} at {stored}, outside of the {self.name}",
                f"For the {self.name} alone, pass entry={entry!r}",
            )

    def _block(self, saved: Any, path: str, stored: str) -> None:
        if (ours := self._ours(path)) is None:
            return  # its layers may have places under other names
        is_layer = not list(ours.children())
        if layers.kind_of(saved) in _SEQUENCES and (is_layer or isinstance(ours, nn.Sequential)):
            kept = {} if is_layer else {name: vars(ours)[name] for name in vars(ours) if self._ours(f"{path}.{name}")}
            names = [n for n, child in saved.children.items() if n in kept or not self._is_idle(child)]
            if is_layer or names != list(kept):
                self._place(path, nn.Sequential({name: kept.get(name, nn.Identity()) for name in saved.children}))
        elif is_layer:
            self.doubts[path] = f"has a {saved.kind} at {stored}, where the zoo's {self.name} has {self._shown(ours)}"
            if isinstance(ours, nn.Identity):
                self.refuse(self.doubts[path])
        for theirs, name in _ATTRIBUTES.items():
            if theirs in saved.attributes and name in vars(ours):
                value = saved.attributes[theirs]
                value, *others = set(value) if isinstance(value, list | tuple) else [value]
                if others:
                    self.refuse(f"has {theirs}={saved.attributes[theirs]} at {stored}, which differs between the axes")
                if value != vars(ours)[name]:
                    setattr(ours, name, value)
                    self.changed.append(path)

    def _layer(self, saved: Any, layer: nn.Module | None, path: str, stored: str) -> None:
        if self._ours(path) is None:
            for pattern, alias in _ALIASES.items():
                path = re.sub(rf"(?<![^.]){pattern}$", alias, path)
        parent, _, name = path.rpartition(".")
        inline = getattr(type(self._ours(parent)), name, None)
        ours = self._ours(path)
        if ours is None and isinstance(inline, Inline):
            ours = vars(self._ours(parent)).get(inline.like, inline.layer)
        if layers.kind_of(saved) == "LayerNorm2d" and isinstance(ours, nn.LayerNorm):
            self.changed += [path] * (ours.eps != saved.attributes["eps"])
            ours.eps = saved.attributes["eps"]
        elif layers.kind_of(saved) == "DetrSinePositionEmbedding":
            for field, value in _SINES.items():
                if saved.attributes.get(field, value) != value:
                    self.refuse(f"has {field}={saved.attributes[field]} at {stored}, where the zoo's has {value}")
        elif ours is not None and layer is not None:
            if not layers.same(self.seen.setdefault(path, layer), layer):
                self.refuse(
                    f"has {layer!r} at {stored} and {self.seen[path]!r} beside it, where the zoo's has one kind"
                )
            if not layers.same(ours, layer):
                self._place(path, layer)
        elif ours is not None or "weight" not in saved.shapes:  # loading names weights that have no place
            ours = _FIXED.get(name, nn.Identity()) if ours is None else ours
            if layer is None or not layers.same(ours, layer):
                theirs = f"a {saved.kind}" if layer is None else repr(layer)
                self.refuse(f"has {theirs} at {stored}, where the zoo's {self.name} has {self._shown(ours)}")

    def _place(self, path: str, layer: nn.Module) -> None:
        shapes.place(self.model, path, layer)
        if not any(path.startswith(f"{changed}.") for changed in self.changed):
            self.changed.append(path)

    @staticmethod
    def _is_idle(saved: Any) -> bool:
        return not saved.children and not saved.shapes and "Dropout" in layers.kind_of(saved)

    @staticmethod
    def _shown(layer: nn.Module) -> str:
        return "none" if isinstance(layer, nn.Identity) else repr(layer).partition("\n")[0].rstrip("(")
