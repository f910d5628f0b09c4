"""torch's OpInfo and ModuleInfo samples, for every name that trtdsl has.

Importing them seeds torch and freezes its backends' flags, so they get a process of their own.
"""

import functools
import operator
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map

import trtdsl as td
from tests.ops.harness import randomized

DTYPES = torch.float32, torch.int64, torch.int32, torch.bool
_SPACES = {"": td, "linalg": td.linalg, "nn.functional": td.functional}
_NAMESAKES = {"trace"}  # td.trace isn't torch's
_METHODS_OF = {"nn.functional.relu": ["relu"]}


@dataclass
class Sample:
    """One call. `function(library)` is what to call, in torch or in trtdsl."""

    name: str
    function: Callable[[Any], Callable]
    args: tuple
    kwargs: dict


def _function(name):
    return lambda library: operator.attrgetter(name)(library)


def _method(name):
    def call(x, *args, **kwargs):
        member = getattr(x, name)
        return member(*args, **kwargs) if callable(member) else member

    return lambda library: call


def _spellings(op):
    """The functions, methods and in-place methods by which trtdsl has an operation."""
    for name in [op.name, *(alias.name for alias in op.aliases), *_METHODS_OF.get(op.name, [])]:
        space, _, last = name.rpartition(".")
        exported = space in _SPACES and last in _SPACES[space].__all__ and name not in _NAMESAKES
        if exported and callable(getattr(_SPACES[space], last)):
            yield name, _function(name)
        for method in name, f"{name}_":
            if method in vars(td.Tensor):
                yield f"Tensor.{method}", _method(method)


def _arguments(op, spelling, sample):
    """OpInfo puts a tensor first, even where the function doesn't."""
    args = (sample.input, *sample.args)
    swapped = op.name in ("einsum", "where", "nn.functional.embedding") and spelling != "Tensor.where"
    return (args[1], args[0], *args[2:]) if swapped else args


def _without_indices(op, kwargs):
    """Every sample of these asks for indices, which are refused, so none would test the pooling."""
    is_pool = op.name in ("nn.functional.max_pool2d", "nn.functional.max_pool3d")
    return kwargs | {"return_indices": False} if is_pool else kwargs


def _seed():
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(0)


def _of_operation(op, dtype):
    _seed()
    spellings = dict(_spellings(op))
    variant = f"[{op.variant_test_name}]" if op.variant_test_name else ""
    samples = list(op.reference_inputs("cpu", dtype))
    if op.error_inputs_func and dtype == torch.float32:
        samples += [error.sample_input for error in op.error_inputs("cpu")]
    for index, sample in enumerate(samples):
        for spelling, function in spellings.items():
            if spelling.startswith("Tensor.") and not isinstance(sample.input, torch.Tensor):
                continue
            name = f"{spelling}{variant} {str(dtype).removeprefix('torch.')} #{index}"
            yield Sample(name, function, _arguments(op, spelling, sample), _without_indices(op, sample.kwargs))


def _translated(value):
    """A constructor's argument in trtdsl's terms. The modules among them are an encoder's layer and activations."""
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        return td.nn.TransformerEncoderLayer(
            value.linear1.in_features,
            value.self_attn.num_heads,
            value.linear1.out_features,
            activation=_translated(value.activation),
            layer_norm_eps=value.norm1.eps,
            batch_first=value.self_attn.batch_first,
            norm_first=value.norm_first,
            bias=value.linear1.bias is not None,
        )
    return getattr(td.functional, value.__name__) if callable(value) else value


def _layer(kind, arguments):
    """Makes torch's layer with seeded weights, or trtdsl's with the same."""
    args = arguments.args
    kwargs = {name: value for name, value in arguments.kwargs.items() if name != "dtype"}  # it is float32

    def create(library):
        theirs = randomized(kind(*args, **kwargs))
        if library is torch:
            return theirs
        ours = getattr(td.nn, kind.__name__)(*tree_map(_translated, args), **tree_map(_translated, kwargs))
        return ours.load(theirs.state_dict()) if theirs.state_dict() else ours

    return create


def _of_layer(info):
    _seed()
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
    samples = list(samples)
    if info.module_error_inputs_func:
        samples += [error.module_error_input for error in info.module_error_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)]
    for index, sample in enumerate(samples):
        if call := sample.forward_input:
            create = _layer(info.module_cls, sample.constructor_input)
            yield Sample(f"{info.name} float32 #{index}", create, call.args, call.kwargs)


def groups():
    """For each operation and type, and for each layer, its name and a function that yields its samples."""
    found = [
        (op.name, functools.partial(_of_operation, op, dtype))
        for op in op_db
        if any(_spellings(op))
        for dtype in DTYPES
        if dtype in op.supported_dtypes("cpu")
    ]
    layers = [info for info in module_db if info.module_cls.__name__ in td.nn.__all__]
    return found + [(info.name, functools.partial(_of_layer, info)) for info in layers]
