"""`Module`: a tree of parameters with a `forward`."""

import inspect
import numbers
import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
from typing_extensions import Self

from .. import checkpoints, display
from ..core.signature import leaves
from ..errors import ArgumentError, TraceError, UnsupportedError
from ..graph import Tensor
from ..ops.base import network_of
from .init import random_values
from .parameter import Buffer, Parameter
from .state import current

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Forward(Protocol[P, R]):
    """As the type of `self`, it gives calling a module the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class _Children(dict[str, "Module"]):
    """A module's `_modules`, to which some models assign."""

    def __init__(self, owner: "Module") -> None:
        super().__init__({name: value for name, value in vars(owner).items() if isinstance(value, Module)})
        self._owner = owner

    def __setitem__(self, name: str, module: "Module") -> None:
        self._owner.add_module(name, module)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


class Module:
    """As `torch.nn.Module`, always in eval mode. Attributes that are modules, parameters or buffers make the tree."""

    training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. A subclass defines it, and it runs once, when the model is traced."""
        raise TraceError(f"{type(self).__name__} has no forward method")

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        values = leaves([args, kwargs])
        if network := network_of(*values):
            return network.call(self, args, kwargs)
        if any(hasattr(v, "shape") for v in values) and not any(isinstance(v, Tensor) for v in values):
            raise TraceError(
                f"{type(self).__name__} describes a network, and can't be called on data; "
                "use td.build(model, td.Input(name, shape))(x), or td.trace(...).simulate(x)"
            )
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        if type(old) is Buffer and isinstance(value, Tensor) and not isinstance(value, Buffer):
            value = Buffer(value, persistent=old.persistent)
        if watch := current.get():
            watch.assign(self, name, value)
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # or a checker would accept any name

        def __getattribute__(self, name: str) -> Any:
            if watch := current.get():
                watch.read(self, name)
            return object.__getattribute__(self, name)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a child under `name`."""
        if not isinstance(module, Module | None):
            raise ArgumentError(
                f"{name!r} must be a trtdsl Module, but is a {type(module).__module__}.{type(module).__name__}"
            )
        if not name or "." in name:
            raise ArgumentError(f"a module's name can't be empty or hold a dot, but got {name!r}")
        self.__dict__[name] = module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter under `name`."""
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Adds a constant under `name`. If `persistent`, it is in the state dict, and a checkpoint replaces it."""
        setattr(self, name, None if tensor is None else Buffer(tensor, persistent=persistent))

    @property
    def _modules(self) -> dict[str, "Module"]:
        return _Children(self)

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Each direct child once, with its name."""
        first: dict[int, tuple[str, Module]] = {}
        for name, child in self._modules.items():
            first.setdefault(id(child), (name, child))
        return iter(first.values())

    def children(self) -> Iterator["Module"]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[int] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """This module and all those under it, with their dotted paths."""
        memo = set() if memo is None else memo
        if id(self) not in memo:
            if remove_duplicate:
                memo.add(id(self))
            yield prefix, self
            for name, child in self._modules.items():
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator["Module"]:
        """This module and all those under it, each once."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path, such as "layer1.0.conv1"."""
        modules = dict(self.named_modules(remove_duplicate=False))
        if target not in modules:
            raise ArgumentError(f"{type(self).__name__} has no module {target!r}")
        return modules[target]

    def _tensors(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Buffer]]:
        for path, module in self.named_modules(prefix=prefix, remove_duplicate=False) if recurse else [(prefix, self)]:
            own = [(_join(path, name), value) for name, value in vars(module).items() if isinstance(value, Buffer)]
            yield from sorted(own, key=lambda item: not isinstance(item[1], Parameter))

    def _unique(self, parameters: bool, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        first: dict[int, tuple[str, Buffer]] = {}
        for name, tensor in self._tensors(prefix, recurse):
            if isinstance(tensor, Parameter) == parameters:
                first.setdefault(id(tensor), (name, tensor))
        return iter(first.values())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted path."""
        return self._unique(True, prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Buffer]]:
        """Each buffer once, with its dotted path."""
        return self._unique(False, prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """Each buffer once."""
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def state_dict(self) -> dict[str, Buffer]:
        """The parameters and persistent buffers under torch's keys. `.numpy()` gives each one's values."""
        return {name: tensor for name, tensor in self._tensors() if tensor.persistent}

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        """Fills every parameter from a file, folder, Hugging Face id or state dict, or raises and changes nothing."""
        self._fill(checkpoints.read_checkpoint(source, entry=entry), rename, strict=True)
        return self

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> IncompatibleKeys:
        """Fills the parameters and buffers from a state dict. Returns the missing and the unexpected keys."""
        return self._fill(checkpoints.read_checkpoint(state_dict), None, strict)

    def _fill(self, checkpoint: checkpoints.Checkpoint, rename: Any, strict: bool) -> IncompatibleKeys:
        state = self.state_dict()
        names: dict[int, list[str]] = {}
        for name, tensor in state.items():
            names.setdefault(id(tensor), []).append(name)
        found = checkpoints.match(
            {name: tuple(tensor.shape) for name, tensor in state.items()},
            checkpoint,
            rename=rename,
            tied=[group for group in names.values() if len(group) > 1],
            optional={name for name in state if name.endswith("num_batches_tracked")},
            strict=strict,
        )
        for name, array in found.arrays.items():
            state[name].assign(array)
        return IncompatibleKeys(found.missing, found.unexpected)

    def init_random(self, seed: int = 0) -> Self:
        """Gives seeded values to whatever was never loaded, so that a model can be built and timed without weights."""
        generator = np.random.default_rng(seed)
        for name, tensor in self._tensors():
            if not tensor.loaded:
                tensor.assign(random_values(name, tensor.value.array, generator))
        return self

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Calls `fn` on every module under this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def eval(self) -> Self:
        """Changes nothing: a module is always in eval mode."""
        return self

    def train(self, mode: bool = True) -> Self:
        """Refused unless `mode` is false: a module is always in eval mode."""
        if mode:
            raise UnsupportedError("trtdsl models only infer; train in PyTorch and load the checkpoint")
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A device or float32 changes nothing. A 16-bit type is refused, since precision is chosen when tracing."""
        if any("16" in str(value) for value in (*args, *kwargs.values())):
            self.half()
        return self

    def half(self) -> Self:
        """Refused: pass `precision=` to `td.trace` or `td.build` instead."""
        raise UnsupportedError(
            'a model has no type of its own; pass precision="fp16" or "bf16" to td.trace or td.build'
        )

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Changes nothing: there are no gradients."""
        return self

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> Any:
        """Refused: modules have no hooks. `network.add_output(path)` gives a module's result."""
        raise UnsupportedError("modules have no hooks; to get a module's result, use network.add_output(path)")

    register_forward_pre_hook = register_forward_hook
    register_module = add_module
    cuda = cpu = float = to
    bfloat16 = half

    def extra_repr(self) -> str:
        """The constructor's arguments that are kept as attributes and differ from their defaults."""
        parts = []
        for name, parameter in inspect.signature(type(self).__init__).parameters.items():
            if name in vars(self):
                value = vars(self)[name]
                value = (
                    value is not None if isinstance(parameter.default, bool) and not isinstance(value, bool) else value
                )
                plain = isinstance(value, numbers.Real | str | tuple)
                if plain and set(leaves(value)) != {parameter.default} and value != parameter.default:
                    parts.append(repr(value) if parameter.default is parameter.empty else f"{name}={value!r}")
        return ", ".join(parts)

    def _repr_html_(self) -> str:
        def tree(module: Module) -> display.ModuleTree:
            count = sum(int(parameter.numel()) for parameter in module.parameters())
            children = {name: tree(child) for name, child in module._modules.items()}
            return display.ModuleTree(type(module).__name__, module.extra_repr(), count, children)

        return display.model_html(tree(self), sum(not tensor.loaded for tensor in self.state_dict().values()))

    def __repr__(self) -> str:
        lines = [self.extra_repr(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        body = "\n" + textwrap.indent("\n".join(filter(None, lines)), "  ") + "\n" if lines[1:] else lines[0]
        return f"{type(self).__name__}({body})"
