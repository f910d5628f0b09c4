"""`Module`: a tree of parameters with a `forward`."""

import inspect
import numbers
import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
from typing_extensions import Self

from .. import checkpoints, display
from ..core.signature import is_example, leaves
from ..errors import ArgumentError, TraceError, UnsupportedError
from ..graph import Tensor
from ..graph.foreign import takes_stand_ins
from ..ops.base import network_of
from . import tree
from .parameter import Buffer, Parameter, random_values
from .state import current

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Forward(Protocol[P, R]):
    """As the type of `self`, it gives calling a module the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


@takes_stand_ins
def _call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = leaves([args, kwargs])
    if network := network_of(*values):
        return network.call(module, args, kwargs)
    if any(map(is_example, values)) and not any(isinstance(value, Tensor) for value in values):
        return Module._simulate(module, args, kwargs)
    return module.forward(*args, **kwargs)


class _Children(dict[str, "Module"]):
    """A module's `_modules`, to which some models assign."""

    def __init__(self, owner: "Module") -> None:
        super().__init__(tree.children(owner))
        self._owner = owner

    def __setitem__(self, name: str, module: "Module") -> None:
        self._owner.add_module(name, module)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


class Module(tree.Branch):
    """As `torch.nn.Module`, always in eval mode. Attributes that are modules, parameters or buffers make the tree.

    It may hold torch's modules too. Called on arrays, it gives its result at once, through the simulator.
    """

    training = False
    _simulate: ClassVar[Callable[..., Any]]  # `network` sets it, since it needs every stage

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. A subclass defines it, and it runs once, when the model is traced."""
        raise TraceError(f"{type(self).__name__} has no forward method")

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return _call(self, *args, **kwargs)

    def as_torch(self) -> Any:
        """This module as a `torch.nn.Module`, to take the place of one in a torch model. They share their weights."""
        from .torch_layer import TorchLayer

        return TorchLayer(self)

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
        if module is not None and not tree.is_module(module):
            raise ArgumentError(
                f"{name!r} must be a Module, but is a {type(module).__module__}.{type(module).__name__}"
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
        return tree.walk(self, prefix, (set() if memo is None else memo) if remove_duplicate else None)

    def modules(self) -> Iterator["Module"]:
        """This module and all those under it, each once."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path, such as "layer1.0.conv1"."""
        modules = dict(self.named_modules(remove_duplicate=False))
        if target not in modules:
            raise ArgumentError(f"{type(self).__name__} has no module {target!r}")
        return modules[target]

    def _unique(self, parameters: bool, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        first: dict[int, tuple[str, Buffer]] = {}
        for held in tree.tensors(self, prefix, recurse):
            if held.is_parameter == parameters:
                first.setdefault(id(held.tensor), (held.name, held.tensor))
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
        return tree.state(self)

    def load(self, source: Any, *, entry: str | None = None, rename: Callable[[str], str | None] | None = None) -> Self:
        """Fills every parameter from a file, folder, Hugging Face id or state dict, or raises and changes nothing."""
        self._fill(checkpoints.read_checkpoint(source, entry=entry), rename, strict=True)
        return self

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> IncompatibleKeys:
        """Fills the parameters and buffers from a state dict. Returns the missing and the unexpected keys."""
        return self._fill(checkpoints.read_checkpoint(state_dict), None, strict)

    def _fill(self, checkpoint: checkpoints.Checkpoint, rename: Any, strict: bool) -> IncompatibleKeys:
        found = tree.fill(self, checkpoint, rename, strict)
        return IncompatibleKeys(found.missing, found.unexpected)

    def init_random(self, seed: int = 0) -> Self:
        """Gives seeded values to whatever was never loaded, so that a model can be built and timed without weights."""
        generator = np.random.default_rng(seed)
        for name, tensor, *_ in tree.tensors(self):
            if isinstance(tensor, Buffer) and not tensor.loaded:
                tensor.assign(random_values(name, tensor.value.array, generator))
        return self

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Calls `fn` on every module under this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def eval(self) -> Self:
        """Puts the torch modules that it holds in eval mode. Ours are always in it."""
        for module in filter(tree.is_torch, self.modules()):
            module.eval()
        return self

    def train(self, mode: bool = True) -> Self:
        """Refused unless `mode` is false: a module is always in eval mode."""
        if mode:
            raise UnsupportedError("trtdsl models only infer; train in PyTorch and load the checkpoint")
        return self.eval()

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
        def shown(module: Module) -> display.ModuleTree:
            count = sum(int(parameter.numel()) for parameter in module.parameters())
            children = {name: shown(child) for name, child in tree.children(module).items()}
            return display.ModuleTree(type(module).__name__, module.extra_repr(), count, children)

        waiting = sum(isinstance(tensor, Buffer) and not tensor.loaded for tensor in self.state_dict().values())
        return display.model_html(shown(self), waiting)

    def __repr__(self) -> str:
        lines = [self.extra_repr(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        body = "\n" + textwrap.indent("\n".join(filter(None, lines)), "  ") + "\n" if lines[1:] else lines[0]
        return f"{type(self).__name__}({body})"
