"""Emitting some nodes again, into another network. TensorRT can't take a layer or an input out of one."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backend import layers, messages, trt
from ..errors import UnsupportedError
from .graph import located
from .view import Node

# The arguments of each kind's `add_*`: a number stands for an input, "*" for all of them, and a word for an attribute.
_CALLS = {
    "ACTIVATION": "activation 0 type", "ASSERTION": "assertion 0 message", "CAST": "cast 0 to_type",
    "ATTENTION_OUTPUT": "attention 0 1 2 norm_op causal", "CONCATENATION": "concatenation *",
    "CONDITIONAL_INPUT": "input 0", "CONDITIONAL_OUTPUT": "output 0 1", "CONSTANT": "constant shape weights",
    "CONVOLUTION": "convolution_nd 0 num_output_maps kernel_size_nd kernel bias",
    "DECONVOLUTION": "deconvolution_nd 0 num_output_maps kernel_size_nd kernel bias",
    "CUMULATIVE": "cumulative 0 1 op exclusive reverse", "DEQUANTIZE": "dequantize 0 1 to_type",
    "DYNAMIC_QUANTIZE": "dynamic_quantize 0 axis block_size to_type scale_type", "EINSUM": "einsum * equation",
    "ELEMENTWISE": "elementwise 0 1 op", "FILL": "fill shape operation to_type", "GATHER": "gather_v2 0 1 mode",
    "GRID_SAMPLE": "grid_sample 0 1", "ITERATOR": "iterator 0 axis reverse", "LOOP_OUTPUT": "loop_output 0 kind axis",
    "KV_CACHE_UPDATE": "kv_cache_update 0 1 2 cache_mode", "LRN": "lrn 0 window_size alpha beta k",
    "MATRIX_MULTIPLY": "matrix_multiply 0 op0 1 op1", "MOE": "moe 0 1 2", "NMS": "nms 0 1 2",
    "NORMALIZATION": "normalization 0 1 2 axes", "ONE_HOT": "one_hot 0 1 2 axis",
    "PADDING": "padding_nd 0 pre_padding_nd post_padding_nd", "PARAMETRIC_RELU": "parametric_relu 0 1",
    "PLUGIN_V2": "plugin_v2 * plugin", "PLUGIN_V3": "plugin_v3 * shape_inputs plugin",
    "POOLING": "pooling_nd 0 type window_size_nd", "QUANTIZE": "quantize 0 1 to_type",
    "RAGGED_SOFTMAX": "ragged_softmax 0 1", "REDUCE": "reduce 0 op axes keep_dims",
    "REVERSE_SEQUENCE": "reverse_sequence 0 1", "SCALE": "scale_nd 0 mode shift scale power channel_axis",
    "ROTARY_EMBEDDING": "rotary_embedding 0 1 2 interleaved rotary_embedding_dim", "SCATTER": "scatter 0 1 2 mode",
    "SELECT": "select 0 1 2", "SLICE": "slice 0 start shape stride", "SQUEEZE": "squeeze 0 1",
    "TOPK": "topk 0 op k axes", "TRIP_LIMIT": "trip_limit 0 kind", "UNARY": "unary 0 op", "UNSQUEEZE": "unsqueeze 0 1",
}  # fmt: skip


def copy_nodes(nodes: Sequence[Node], target: Any, copies: dict[Any, Any]) -> None:
    """`copies` maps the tensors that the nodes take from outside to the target's, and gains those that they make."""
    recurrences = []
    for node in nodes:
        layer = copy_layer(node, target, copies, settings_of(node))
        recurrences += [(layer, node.inputs[1])] if node.kind == "RECURRENCE" else []
        for old, new in zip(node.outputs, layers.outputs(layer)):
            copies[old], new.name = new, old.name
    for layer, tensor in recurrences:
        layer.set_input(1, copies[tensor])


def settings_of(node: Node, named: bool = True) -> dict[str, Any]:
    """The attributes to copy. One that is None is unset, or an input replaces it."""
    skipped = ("num_inputs",) if named else ("num_inputs", "name", "metadata")
    found = layers.settings(getattr(node.layer, "attention", node.layer))
    return {name: value for name, value in found.items() if value is not None and name not in skipped}


def copy_layer(node: Node, target: Any, copies: dict[Any, Any], settings: dict[str, Any]) -> Any:
    """The new layer, but for a loop's way back, which doesn't exist yet. `copies` gains a new loop or conditional."""
    if node.owner and node.owner not in copies:
        copies[node.owner] = target.add_loop() if hasattr(node.layer, "loop") else target.add_if_conditional()
    inputs = [copies.get(tensor) for tensor in node.inputs[: 1 if node.kind == "RECURRENCE" else None]]
    layer = None
    with contextlib.suppress(AttributeError, TypeError):  # a kind of layer that the table lacks
        method, args, others = call_of(node, settings, inputs)
        messages.take_errors()
        method = "set_condition" if node.kind == "CONDITION" else f"add_{method}"
        layer = getattr(copies.get(node.owner, target), method)(*args)
    if not layer:
        raise _refusal(node, messages.take_errors() or "its arguments can't be read back")
    for index, tensor in others.items() if node.kind != "ATTENTION_OUTPUT" else ():  # an attention's are attributes
        layer.set_input(index, tensor)
    take_settings(node, settings, layer, copies)
    return layer


def call_of(node: Node, settings: dict[str, Any], inputs: Sequence[Any]) -> tuple[str, list[Any], dict[int, Any]]:
    """The `add_*` method for a layer like this one on other inputs, its arguments, and the inputs to set afterwards."""

    def argument(word: str) -> Any:
        if word == "*" or word.isdigit():
            return list(inputs) if word == "*" else [*inputs, None][int(word)]
        if word == "plugin":
            return node.layer.plugin
        if word in ("weights", "kernel", "bias", "shift", "scale", "power"):  # the copy points at the same memory
            return settings[word] if word in settings and settings[word].size else trt.Weights(node.outputs[0].dtype)
        return max(settings[word], 1) if (node.kind, word) == ("TOPK", "k") else settings.get(word, ())

    method, *words = _CALLS.get(node.kind, f"{node.kind.lower()} 0").split()
    others = {i: raw for i, raw in enumerate(inputs) if raw is not None and not {"*", str(i)}.intersection(words)}
    return method + "_v2" * settings.get("is_v2", False), list(map(argument, words)), others


def take_settings(node: Node, settings: dict[str, Any], layer: Any, copies: Mapping[Any, Any] = {}) -> None:
    """Gives a new layer the attributes in which it differs."""
    for name, value in _differences(settings, layer, copies).items():
        if getattr(layer.__class__, name).fset and name != "padding_nd":  # it would overwrite uneven padding
            setattr(layer, name, value)
    if faults := _differences(settings, layer, copies):
        raise _refusal(node, f"its {min(faults)} can't be set")
    messages.take_errors()  # of attributes that were asked for, but don't apply


def _differences(settings: dict[str, Any], layer: Any, copies: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes, other than weights, that the copy lacks."""
    own = layers.settings(layer)
    wanted = {name: value for name, value in settings.items() if not isinstance(value, np.ndarray | trt.Weights)}
    wanted = {name: value if isinstance(value, list) else copies.get(value, value) for name, value in wanted.items()}
    return {name: value for name, value in wanted.items() if repr(own.get(name)) != repr(value)}


def _refusal(node: Node, reason: str) -> Exception:
    text = f"the layer {node.layer.name} can't be copied, as it must be to split a network or to convert one: {reason}"
    return located(UnsupportedError(text), node.origin)
