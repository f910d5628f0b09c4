"""`Kernel`: all that is needed to run one call of a custom node, as plain data."""

import importlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from ..core.expr import evaluate
from ..errors import PluginError, ShapeError

Shapes = Sequence[Sequence[int]]
_SCRIPTS = {"__main__", "__mp_main__"}
node_classes: dict[str, dict[str, Any]] = {}  # by name, then by module; a re-run notebook cell replaces its class


class Port(NamedTuple):
    """An input or output. Its sizes are trees from `expr.as_tree`, whose leaves count the node's inputs."""

    dtype: str
    shape: list[Any]


@dataclass(frozen=True)
class Kernel:
    name: str
    module: str
    attributes: dict[str, Any]
    inputs: list[Port]
    outputs: list[Port]
    workspace: Any = 0
    source: str | None = None  # CUDA C++ that defines `kernel`; None for a Python callable
    grid: list[Any] = field(default_factory=list)
    block: list[Any] = field(default_factory=list)
    shared: Any = 0
    sizes: list[Any] = field(default_factory=list)  # the ints between the input and the output pointers
    broadcasts: bool = False  # whether each input is broadcast to the outputs' shape
    aot: bool = False  # whether standard TensorRT embeds the compiled kernel in the plan
    wide: list[int] = field(default_factory=list)  # the indices of the sizes that it takes in 64 bits
    cooperative: bool = False  # whether it synchronizes its whole grid
    node: Any = field(default=None, compare=False, repr=False)  # the object whose `kernel` method runs

    def to_json(self) -> dict[str, Any]:
        data = asdict(replace(self, node=None))
        # A refittable engine has a checksum of this, so later keys appear only where they say something.
        return {key: value for key, value in data.items() if value or key not in ("node", "wide", "cooperative")}

    def encode(self) -> bytes:
        return json.dumps(self.to_json()).encode()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Kernel":
        ports = {side: [Port(*port) for port in data[side]] for side in ("inputs", "outputs")}
        return cls(**{**data, **ports})

    def bound(self, allow_import: bool = False) -> "Kernel":
        """This kernel, ready to run. A Python callable's class must be defined in this process."""
        if self.source is not None or self.node is not None:
            return self
        if allow_import and self.module not in node_classes.get(self.name, ()) and self.module not in _SCRIPTS:
            try:
                importlib.import_module(self.module)
            except ImportError as error:
                raise PluginError(f"can't import {self.module} for the custom node {self.name}: {error}") from None
        known = node_classes.get(self.name, {})
        # A script's classes are in `__main__` as it runs, and under its own name when it is imported.
        moved = [cls for module, cls in known.items() if {module, self.module} & _SCRIPTS]
        cls = known.get(self.module) or (moved[0] if len(moved) == 1 else None)
        if cls is None or not hasattr(cls, "kernel"):
            trust = "" if allow_import or self.module in _SCRIPTS else ", or pass allow_code=True if you trust the file"
            raise PluginError(
                f"this engine needs the custom node {self.name}, from the module {self.module}; "
                f"define or import that class before loading{trust}"
            )
        node = cls.__new__(cls)
        vars(node).update({k: tuple(v) if isinstance(v, list) else v for k, v in self.attributes.items()})
        return replace(self, node=node)

    def is_channels_last(self, port: int) -> bool:
        """Whether it takes this one of its inputs and outputs, which is NCHW, with the channels last in memory."""
        return False

    def output_shapes(self, shapes: Shapes) -> list[tuple[int, ...]]:
        results = [tuple(size_at(size, shapes) for size in port.shape) for port in self.outputs]
        if any(size < 0 for shape in results for size in shape):
            raise PluginError(f"{self.name} declares the output shapes {results} for inputs of the shapes {shapes}")
        if self.broadcasts and any(size not in (1, full) for shape in shapes for size, full in zip(shape, results[0])):
            raise ShapeError(f"{self.name} can't broadcast the shapes {' and '.join(str(tuple(s)) for s in shapes)}")
        return results


def size_at(tree: Any, shapes: Shapes) -> int:
    """A size for inputs of these shapes."""
    return int(evaluate(tree, lambda index, axis: shapes[index][axis]))
