"""Emitting some nodes again, into another network. TensorRT can't take a layer or an input out of one."""

import contextlib
from collections.abc import Sequence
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
        if node.owner and node.owner not in copies:
            copies[node.owner] = target.add_loop() if hasattr(node.layer, "loop") else target.add_if_conditional()
        source = getattr(node.layer, "attention", node.layer)
        # An attribute that is None is unset, or an input replaces it.
        settings = {name: value for name, value in layers.settings(source).items() if value is not None}
        settings.pop("num_inputs")
        layer = _add(node, settings, copies.get(node.owner, target), copies)
        for name, value in _differences(settings, layer, copies).items():
            if getattr(layer.__class__, name).fset and name != "padding_nd":  # it would overwrite uneven padding
                setattr(layer, name, value)
        for index, tensor in enumerate(node.inputs if source is node.layer else ()):  # an attention's are attributes
            if node.kind == "RECURRENCE" and index:  # a loop's way back, which doesn't exist yet
                recurrences.append((layer, tensor))
            elif tensor is not None and (index >= layer.num_inputs or layer.get_input(index) is not copies[tensor]):
                layer.set_input(index, copies[tensor])
        if faults := _differences(settings, layer, copies):
            raise _refusal(node, f"its {min(faults)} can't be set")
        for old, new in zip(node.outputs, layers.outputs(layer)):
            copies[old], new.name = new, old.name
    for layer, tensor in recurrences:
        layer.set_input(1, copies[tensor])
    messages.take_errors()  # of attributes that were asked for, but don't apply


def _add(node: Node, settings: dict[str, Any], parent: Any, copies: dict[Any, Any]) -> Any:
    inputs = [copies.get(tensor) for tensor in node.inputs]

    def argument(word: str) -> Any:
        if word == "*" or word.isdigit():
            return inputs if word == "*" else [*inputs, None][int(word)]
        if word == "plugin":
            return node.layer.plugin
        if word in ("weights", "kernel", "bias", "shift", "scale", "power"):  # the copy points at the same memory
            return settings[word] if word in settings and settings[word].size else trt.Weights(node.outputs[0].dtype)
        return max(settings[word], 1) if (node.kind, word) == ("TOPK", "k") else settings.get(word, ())

    method, *words = _CALLS.get(node.kind, f"{node.kind.lower()} 0").split()
    method = "set_condition" if node.kind == "CONDITION" else f"add_{method}{'_v2' * settings.get('is_v2', False)}"
    messages.take_errors()
    with contextlib.suppress(AttributeError, TypeError):  # a kind of layer that the table lacks
        if layer := getattr(parent, method)(*map(argument, words)):
            return layer
    raise _refusal(node, messages.take_errors() or "its arguments can't be read back")


def _differences(settings: dict[str, Any], layer: Any, copies: dict[Any, Any]) -> dict[str, Any]:
    """The attributes, other than weights, that the copy lacks."""
    own = layers.settings(layer)
    wanted = {name: value for name, value in settings.items() if not isinstance(value, np.ndarray | trt.Weights)}
    wanted = {name: value if isinstance(value, list) else copies.get(value, value) for name, value in wanted.items()}
    return {name: value for name, value in wanted.items() if repr(own.get(name)) != repr(value)}


def _refusal(node: Node, reason: str) -> Exception:
    text = f"the layer {node.layer.name} can't be in a network that is split at custom nodes: {reason}"
    return located(UnsupportedError(text), node.origin)
