"""torch's OpInfo and ModuleInfo samples, for every name that trtdsl has.

Importing them seeds torch and freezes its backends' flags, so they get a process of their own.
"""

import contextlib
import functools
import itertools
import operator
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import FunctionInput, module_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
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
    scale: float | None = None  # for the absolute tolerance


@dataclass
class Group:
    """The samples of one operation in one type, or of one layer."""

    source: str
    name: str
    samples: Callable[[], Iterator[Sample]]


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


def _variants(op, kwargs):
    """Every sample of these pools asks for indices, so none would test the pooling layer."""
    is_pool = op.name in ("nn.functional.max_pool2d", "nn.functional.max_pool3d")
    return [kwargs, kwargs | {"return_indices": False}] if is_pool and kwargs.get("return_indices") else [kwargs]


def _seed():
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(0)


def _of_operation(op, dtype):
    """Every sample by the operation's first name, and every seventh by each other, which calls the same code."""
    _seed()
    spellings = dict(_spellings(op))
    variant = f"[{op.variant_test_name}]" if op.variant_test_name else ""
    scale = 0.5 if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) else None  # a huge neighbour excuses no error
    errors = op.error_inputs("cpu", set_seed=False) if op.error_inputs_func and dtype == torch.float32 else ()
    samples = itertools.chain(op.reference_inputs("cpu", dtype, set_seed=False), (e.sample_input for e in errors))
    for index, sample in enumerate(samples):
        for place, (spelling, function) in enumerate(spellings.items()):
            has_self = isinstance(sample.input, torch.Tensor) or not spelling.startswith("Tensor.")
            if has_self and (not place or (index + 1 - place) % 7 == 0):
                name = f"{spelling}{variant} {str(dtype).removeprefix('torch.')} #{index}"
                for kwargs in _variants(op, sample.kwargs):
                    yield Sample(name, function, _arguments(op, spelling, sample), kwargs, scale)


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
        if library is torch:
            return randomized(kind(*args, **kwargs))
        ours, state = getattr(td.nn, kind.__name__)(*tree_map(_translated, args), **tree_map(_translated, kwargs)), {}
        with contextlib.suppress(RuntimeError, TypeError, ValueError):  # some samples are of errors
            state = create(torch).state_dict()
        return ours.load(state) if state else ours

    return create


def _of_layer(info):
    _seed()
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": False}
    errors = info.module_error_inputs_func(info, **options) if info.module_error_inputs_func else ()
    samples = itertools.chain(info.module_inputs_func(info, **options), (e.module_error_input for e in errors))
    for index, sample in enumerate(samples):
        call = sample.forward_input or FunctionInput()
        create = _layer(info.module_cls, sample.constructor_input)
        yield Sample(f"{info.name} float32 #{index}", create, call.args, call.kwargs)


def groups():
    found = [
        Group("OpInfo", op.name, functools.partial(_of_operation, op, dtype))
        for op in op_db
        if any(_spellings(op))
        for dtype in DTYPES
        if dtype in op.supported_dtypes("cpu")
    ]
    layers = [info for info in module_db if info.module_cls.__name__ in td.nn.__all__]
    return found + [Group("ModuleInfo", info.name, functools.partial(_of_layer, info)) for info in layers]
