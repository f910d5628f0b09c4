"""Finding a node's forms, and which of its attributes can change after it is compiled."""

import contextlib
import copy
import inspect
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ...core import dtypes
from ...core.expr import as_tree
from ...core.signature import Input, dims_of
from ...errors import Error, PluginError, UnsupportedError
from ...frontends.precision import FLOATS
from ...nn.custom import CustomNode
from ...nn.parameter import Buffer
from ...nn.ports import declared_types
from ...plugins import description, nvrtc
from ...plugins.description import QINT8, SCALES, Dynamic, Spec, as_list
from . import cpp
from .records import COUNT, FIELD, WHOLE, Export, Field, Form


class _AnyRank(Spec):
    """Its shape can only be passed on whole."""

    def numel(self) -> Any:
        return Dynamic("size", self.shape.left, COUNT)  # type: ignore[attr-defined]


class _Node:
    def __init__(self, node: CustomNode, inputs: Sequence[Input]) -> None:
        self.node, self.name, self.attributes = node, type(node).__name__, node._attributes()
        self.code = node.cuda if node.elementwise is None else node.elementwise
        if not isinstance(self.code, str):
            raise UnsupportedError(f"only CUDA source can become a C++ plugin, but {self.name} has none")
        self.weights = [value for value in vars(node).values() if isinstance(value, Buffer)]
        parameters = inspect.signature(node.reference).parameters.values()
        if not inputs and any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
            raise self._needs_inputs("its reference doesn't say how many inputs it takes")
        count = len(inputs) or sum(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in parameters) - len(
            self.weights
        )
        self.given: list[Input | None] = list(inputs) or [None] * count
        self.types = declared_types(self.name, node.input_types, count + len(self.weights))

    def _needs_inputs(self, reason: str) -> PluginError:
        return PluginError(
            f"{self.name} can't be exported as it is, since {reason}; pass a td.Input (--input) for each input"
        )

    def _specs(self, floats: Any) -> list[Spec]:
        own = [dtypes.float32 if x is None else x.dtype for x in (*self.given, *self.weights)]
        types = [kind or (floats if dtypes.is_float(dtype) else dtype) for kind, dtype in zip(self.types, own)]
        shapes = [
            [-1] if x is None else [n if isinstance(n, int) else -1 for n in x.shape]
            for x in (*self.given, *self.weights)
        ]
        if self.node.elementwise is not None:  # the plugin broadcasts any shapes, so these only serve to find the types
            shapes = [[-1] * max(map(len, shapes[: len(self.given)]))] * len(shapes)
        specs = description.specs_of(list(zip(shapes, types)))
        for index, given in enumerate(self.given if self.node.elementwise is None else ()):
            if given is None:
                specs[index] = _AnyRank(Dynamic("size", index, WHOLE), types[index])  # type: ignore[arg-type]
        return specs

    def form(self, precision: str, in_int8: bool, free: Collection[str] = ()) -> Form:
        """The node's methods get a placeholder for each of the `free` attributes."""
        node, specs = copy.copy(self.node), self._specs(FLOATS[precision])
        vars(node).update({name: _placeholder(name, self.attributes[name]) for name in free}, aot=False)
        try:
            results = description.output_specs(node, specs)
            if not in_int8 and node.elementwise is not None:
                specs, results = (description.as_floats(side, FLOATS[precision]) for side in (specs, results))
            if None in self.given and node.elementwise is None and _holds_a_shape(node.launch(*specs).sizes):
                raise TypeError
            kernel = description.describe(node, self.attributes, specs, results)
        except (TypeError, AttributeError):
            if None not in self.given:
                raise
            raise self._needs_inputs("its methods look at the inputs' axes") from None
        ports = [*kernel.inputs, *kernel.outputs]
        if unfit := [port.dtype for port in ports if port.dtype in ("uint8", "bool")]:
            raise UnsupportedError(f"{self.name} has a tensor of {unfit[0]}, which no plugin takes; use int32")
        quantized = [index for index, spec in enumerate([*specs, *results]) if spec.dtype is QINT8]
        has_floats = any("float" in port.dtype for port in ports)
        name = "_".join(["int8"] * bool(quantized) + [precision] * has_floats) or "integers"
        return Form(name, kernel, description.main_type(node, ports), quantized)

    def forms(self) -> dict[tuple[str, bool], Form]:
        """Those that compile. They differ in the types of their inputs, and agree in the shapes of their outputs."""
        found: dict[tuple[str, bool], Form] = {}
        failures = []
        for in_int8, precision in itertools.product((True, False), FLOATS):
            try:
                form = self.form(precision, in_int8)
            except PluginError as error:
                failures.append(error)
                continue
            if all(_input_types(form) != _input_types(o) and _shapes(form) == _shapes(o) for o in found.values()):
                found[precision, in_int8] = form
        if not found:
            raise failures[0]
        return found

    def is_derived(self) -> bool:
        """Whether the constructor may have worked an attribute into the source, or into another attribute."""
        node, form = self.node, "cuda" if self.node.elementwise is None else "elementwise"
        if form in vars(node) or not isinstance(getattr(type(node), form), str):
            return True
        own = {name for name, value in vars(node).items() if not isinstance(value, Buffer)} - set(vars(CustomNode()))
        given = set(inspect.signature(type(node)).parameters) | {"input_types", "plugin_library", "aot"}
        return type(node).__init__ is not CustomNode.__init__ and not own <= given


def _holds_a_shape(sizes: Any) -> bool:
    return any(isinstance(size, Dynamic) and as_tree(size)[::2] == ["size", WHOLE] for size in as_list(sizes))


def _input_types(form: Form) -> list[str]:
    return [port.dtype for port in form.kernel.inputs]


def _shapes(form: Form) -> list[Any]:
    return [port.shape for port in form.kernel.outputs]


def _placeholder(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(Dynamic("size", FIELD, f"{name}[{index}]") for index in range(len(value)))
    return Dynamic("size", FIELD, name)


def _shared_axes(inputs: Sequence[Input]) -> list[list[tuple[int, int]]]:
    axes = [(size, index, axis) for index, spec in enumerate(inputs) for axis, size in enumerate(spec.shape)]
    return [[(index, axis) for size, index, axis in axes if size == dim] for dim in dims_of(inputs)]


def _compiles(export: Export, capability: int = 80) -> bool:
    try:
        return bool(nvrtc.compile_source(cpp.device_text(export), "plugin", capability, ptx=True))
    except PluginError:
        return False


def analyse(custom: CustomNode, inputs: Sequence[Input]) -> Export:
    node = _Node(custom, inputs)
    forms = node.forms()
    first, scales = next(iter(forms.values())), dict[str, Any]()
    counts = len(first.kernel.inputs), len(first.kernel.outputs)
    if first.quantized:  # with no default, since they come from a calibration
        scales = {name: [0.0] * count for name, count in zip(SCALES, counts)}
    names = description.argument_names(custom, counts[0])
    names = names if len(names) == counts[0] else [f"input{index}" for index in range(counts[0])]
    is_elementwise = custom.elementwise is not None
    results = as_list(custom.output_names) if is_elementwise else [f"output{index}" for index in range(counts[1])]
    values = {name: value for name, value in (node.attributes | scales).items() if value is not None}

    def with_free(free: Sequence[str]) -> Export:
        own = [name for name in free if name not in scales]
        fields = [Field(name, value, name not in free) for name, value in values.items()]
        found = [node.form(*key, own) for key in forms]
        return Export(node.code, is_elementwise, names, results, len(node.weights), found, fields, _shared_axes(inputs))

    export = with_free(list(scales))
    if scales and not _compiles(export):
        raise PluginError(
            f"a plugin gets its scales as it runs, so {node.name} may read {' and '.join(SCALES)} only within "
            "`kernel`, by index, and not as constexpr"
        )
    for name, value in node.attributes.items() if not node.is_derived() else ():
        if value is None or isinstance(value, str) or value == []:
            continue
        with contextlib.suppress(Error, TypeError, ValueError, LookupError):  # a method needs the value itself
            wider = with_free([*(field.name for field in export.free), name])
            shapes_it = any(a.kernel != b.kernel for a, b in zip(wider.forms, export.forms))
            if (shapes_it or re.search(rf"\b{name}\b", node.code)) and _compiles(wider):
                export = wider
    return replace(export, has_turing=_compiles(export, 75))
