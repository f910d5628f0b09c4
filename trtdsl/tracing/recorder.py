"""`Recorder`: a graph that follows the calls of modules, and marks what the model returns."""

from collections import Counter
from typing import Any

from ..backend import layers
from ..backend.datatypes import to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..core.signature import leaves, map_structure
from ..errors import CheckpointError, Error, TraceError
from ..graph import Graph, ModuleCall, SymInt, Tensor, Value
from ..nn import Module
from ..ops.base import as_operand
from ..ops.casts import BYTES, convert, raw_as
from ..rewrites import RULES
from .precision import Precisions


def _values(structure: Any) -> list[Value]:
    return [leaf._value for leaf in leaves(structure) if isinstance(leaf, Tensor)]


def recast(structure: Any, old: DType, new: DType) -> Any:
    """Carries the tensors that are in one precision over to another."""

    def carry(x: Any) -> Any:
        moves = isinstance(x, Tensor) and not x.is_constant and x.dtype == old
        return convert(x, new).view_of(x) if moves else x

    return structure if old == new else map_structure(carry, structure)


class Recorder(Graph):
    def __init__(self, precisions: Precisions, rewrites: frozenset[str], output_dtype: DType) -> None:
        super().__init__(rewrites=rewrites)
        self.rules, self.precisions, self.output_dtype = RULES, precisions, output_dtype
        self.dtype, self.quantizer = precisions.of(None)
        self.form: Any = None  # see signature.assemble
        self._paths: dict[int, str] = {}
        self._roots: dict[str, Module] = {}
        self._root_names: Counter[str] = Counter()
        self._weight_names: dict[Value, str] = {}
        self._depth = 0

    def adopt(self, module: Module, path: str) -> None:
        """Names a tree of modules, and their weights."""
        self._roots[path] = module
        for name, child in module.named_modules(prefix=path):
            self._paths.setdefault(id(child), name)
        for name, tensor in [*module.named_parameters(path), *module.named_buffers(path)]:
            self._weight_names.setdefault(tensor._value, name)

    def _path_of(self, module: Module) -> str:
        """A module outside the traced tree is named after its class. A function's first model keeps its own paths."""
        if id(module) not in self._paths:
            name = ".".join(filter(None, [self.path, type(module).__name__]))
            self._root_names[name] += 1
            name += f"_{self._root_names[name]}" if self._root_names[name] > 1 else ""
            self.adopt(module, "" if "" not in self._roots and not self._depth and module._modules else name)
        return self._paths[id(module)]

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path, outer, given = self._path_of(module), self.dtype, _values([args, kwargs])
        label = f"{path} ({type(module).__name__})" if path else type(module).__name__
        dtype, quantizer = self.precisions.of(path)
        self._depth += 1
        try:
            with self.inside(path, label, dtype, quantizer):
                result = recast(
                    module.forward(*recast(args, outer, dtype), **recast(kwargs, outer, dtype)), dtype, outer
                )
        except Error as error:
            error.locate(label)
            raise
        finally:
            self._depth -= 1
        self.module_calls.append(ModuleCall(path, module, self._depth, given, _values(result)))
        return result

    def mark(self, result: Any, name: str = "output") -> Any:
        """Marks a tensor, or tuples, lists and dicts of them, as outputs, and returns their form."""
        if result is None:
            return None
        if isinstance(result, dict | tuple | list):
            keys = list(result) if isinstance(result, dict) else list(getattr(result, "_fields", ()))
            if not all(isinstance(key, str | int) for key in keys):
                raise TraceError(f"the keys of returned dicts must be strings or ints, but got {keys}")
            prefix = "" if name == "output" else f"{name}."
            names = [f"{prefix}{key}" for key in keys] or [f"{prefix or name}{index}" for index in range(len(result))]
            items = result.values() if isinstance(result, dict) else result
            kind = "dict" if isinstance(result, dict) else "list" if isinstance(result, list) else "tuple"
            return [kind, keys, [self.mark(item, name) for item, name in zip(items, names)]]
        if not isinstance(result, Tensor | SymInt | int | float) and not hasattr(result, "shape"):
            raise TraceError(
                f"forward must return tensors, or tuples, lists and dicts of them, not {type(result).__name__}"
            )
        x = as_operand(result)
        self.own(x)
        dtype = self.output_dtype if x.is_floating_point() else x.dtype
        # A layer of its own, since the tensor may be an input or another output, and its name has to stay.
        if dtype in BYTES:  # TensorRT allows no layer but the last to make bytes
            raw = self.emit("cast", raw_as(self, x, dtypes.float16), to_trt(dtype)).raw
        else:
            raw = self.emit("identity", raw_as(self, x, dtype)).raw
        taken = {spec.name for spec in self.inputs} | {output.name for output in self.raw_outputs()}
        while name in taken or not name:
            name += "_out"
        raw.name = name
        self.raw.mark_output(raw)
        return name

    def raw_outputs(self) -> list[Any]:
        return layers.outputs(self.raw)

    def require_weights(self) -> None:
        """Refuses a network that uses a parameter that was never loaded."""
        if not self.unloaded:
            return
        names = [name for value, name in self._weight_names.items() if value in self.unloaded]
        names += [
            f"a random or unnamed tensor of shape {v.shape}" for v in self.unloaded if v not in self._weight_names
        ]
        listed = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
        raise CheckpointError(
            f"these weights were never loaded: {listed}; "
            "before tracing, call model.load(path), or model.init_random() to try it with random weights"
        )
