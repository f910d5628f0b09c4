"""What `td.trace` is given for a model's arguments: Inputs, example arrays and plain values, perhaps nested."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..core import nesting
from ..core.signature import Input, bind_inputs, dims_of, is_example
from ..errors import ArgumentError
from ..nn import tree


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


# For type checkers. With no str among them, they still see that `precison="fp16"` is a mistake.
Argument = _Shaped | list[Any] | tuple[Any, ...] | Mapping[Any, Any] | float | None


def forward_of(model: Any) -> Callable[..., Any]:
    """The function whose parameters are the model's, past the wrappers that only pass them on."""
    while tree.is_module(model) and (inner := wrapped(model)) is not None:
        model = inner
    return model.forward if tree.is_module(model) else model


def wrapped(module: Any) -> Any:
    """The module within `torch.compile`'s, `DataParallel`'s or our own wrapper. None for any other."""
    if (layer := tree.own_layer(module)) is not module:
        return layer
    name = {"OptimizedModule": "_orig_mod", "DataParallel": "module", "DistributedDataParallel": "module"}
    return tree.children(module).get(name.get(type(module).__name__, ""))


def check_inputs(inputs: Sequence[Any]) -> None:
    for spec in inputs:
        if not isinstance(spec, Input):
            raise ArgumentError(f"declare each input as td.Input(name, shape), not as a {type(spec).__name__}")
    for kind, names in ("inputs", [s.name for s in inputs]), ("different Dims", [d.name for d in dims_of(inputs)]):
        if twice := {name for name in names if names.count(name) > 1}:
            raise ArgumentError(f"two {kind} are named {twice.pop()!r}")


def _declared(name: str, argument: Any) -> Any:
    """The argument with an Input for each array, named after the parameter and the keys that lead to it."""
    paths = (path for path, _ in nesting.walk(argument))

    def declare(leaf: Any) -> Any:
        full = ".".join([name, *map(str, next(paths))])
        if not is_example(leaf):
            return leaf
        return Input(full, tuple(leaf.shape), "float32" if str(leaf.dtype).endswith("float64") else leaf.dtype)

    return nesting.mapped(declare, argument)


def _inputs_in(value: Any) -> list[Input]:
    return [leaf for _, leaf in nesting.walk(value) if isinstance(leaf, Input)]


@dataclass(frozen=True)
class Arguments:
    """A call of the model, with an Input in the place of each tensor."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @classmethod
    def declare(
        cls, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Collection[str] = ()
    ) -> "Arguments":
        """`options` are the caller's own keywords, so that a misspelt one isn't passed on to the model."""
        parameters = [inspect.Parameter("input", inspect.Parameter.VAR_POSITIONAL)]
        with contextlib.suppress(TypeError, ValueError):  # a built-in function has no signature
            parameters = list(inspect.signature(forward_of(model)).parameters.values())
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        names += [f"input{index}" for index in range(len(names), len(args))]
        for key in set(kwargs).difference(p.name for p in parameters):
            near = difflib.get_close_matches(key, options, 1, 0.8)
            if near or all(p.kind != p.VAR_KEYWORD for p in parameters):
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise ArgumentError(f"there is no option {key!r}, and the model has no such parameter{hint}")
        found = cls(tuple(map(_declared, names, args)), {key: _declared(key, value) for key, value in kwargs.items()})
        check_inputs(found.inputs or args)
        return found

    @property
    def inputs(self) -> list[Input]:
        return _inputs_in([self.args, self.kwargs])

    def filled(self, model: Any, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments for one call, with these tensors for the Inputs of their names."""
        args, kwargs = nesting.mapped(
            lambda x: tensors[x.name] if isinstance(x, Input) else x, (self.args, self.kwargs)
        )
        if not all(isinstance(arg, Input) for arg in self.args):
            return args, dict(kwargs)
        try:
            function = functools.partial(forward_of(model), **kwargs)
            call = bind_inputs(function, {spec.name: tensors[spec.name] for spec in self.args})
        except ArgumentError:
            raise
        except ValueError:  # it has no signature
            return args, dict(kwargs)
        return call.args, {**call.kwargs, **kwargs}
