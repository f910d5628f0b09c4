"""`nodes=`: what computes an ONNX operator in the parser's place."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...core.wording import suggest
from ...errors import ArgumentError, TraceError
from ...graph import Tensor
from ...nn import tree
from ...nn.custom import CustomNode
from ...nn.plugin import Plugin
from ...plugins.description import as_list

Operators = Mapping[str, Callable[..., Any]]
_PLUGIN = {"plugin_version": "version", "plugin_namespace": "namespace"}  # how TensorRT's parser finds a plugin


def check(operators: Any) -> None:
    if not isinstance(operators, Mapping) or not all(isinstance(k, str) and callable(v) for k, v in operators.items()):
        raise ArgumentError(
            f'nodes maps names of operators to what computes them, as in {{"MyOp": MyNode}}, not {operators!r}'
        )


def key_of(operators: Operators, node: Any) -> str | None:
    return next((key for key in (f"{node.domain}::{node.op_type}", node.op_type) if key in operators), None)


def check_used(operators: Operators, nodes: Iterable[Any]) -> None:
    names = {name for node in nodes for name in (node.op_type, f"{node.domain}::{node.op_type}")}
    if unused := [key for key in operators if key not in names]:
        raise ArgumentError(f"nodes names {unused[0]!r}, but the model has no such operator{suggest(unused[0], names)}")


def call(operators: Operators, node: Any, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """A class is created with the node's attributes, a layer gets them, and a function takes them as keywords."""
    given, attributes = operators[key_of(operators, node) or ""], _attributes(node)
    plugin = {new: attributes.pop(old) for old, new in _PLUGIN.items() if old in attributes}
    if given is Plugin:
        given = Plugin(node.op_type, **plugin)
    if isinstance(given, type):
        _check_signature(given, (), attributes)
        result = given(**attributes)(*inputs)
    elif tree.is_module(given):
        result = _with_attributes(given, attributes)(*inputs)
    else:
        _check_signature(given, inputs, attributes)
        result = given(*inputs, **attributes)
    results = as_list(result)
    if not all(isinstance(x, Tensor) for x in results) or len(results) < len(node.output):
        kinds = ", ".join(type(x).__name__ for x in results)
        raise TraceError(f"it has {len(node.output)} outputs, but what nodes= gives for it returned ({kinds})")
    return results


def _attributes(node: Any) -> dict[str, Any]:
    import onnx

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        if isinstance(value, bytes):
            text = value.decode(errors="replace")
            return text if text.encode() == value else value  # a plugin's field may hold any bytes
        return tuple(map(plain, value)) if isinstance(value, list) else value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _check_signature(function: Any, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        taken = f"{len(inputs)} inputs and " * bool(inputs) + f"the attributes {list(attributes)}"
        raise ArgumentError(f"{getattr(function, '__name__', function)} can't take its {taken}: {error}") from None


def _with_attributes(layer: Any, attributes: Mapping[str, Any]) -> Any:
    """A copy of the layer. An attribute that it has no place for would be ignored, and so is refused."""
    if not attributes:
        return layer
    twin = copy.copy(layer)
    if isinstance(layer, Plugin):
        twin.fields = {**layer.fields, **attributes}
        return twin
    # What a constructor of the user's has derived from an attribute would keep its old value.
    is_plain = isinstance(layer, CustomNode) and type(layer).__init__ is CustomNode.__init__
    if unknown := [name for name in attributes if not is_plain or name not in layer._declared()]:
        raise ArgumentError(
            f"it has the attribute {unknown[0]}, which can't be set on this {type(layer).__name__}; "
            "give nodes= a class or a function that takes it"
        )
    vars(twin).update(attributes)
    return twin
