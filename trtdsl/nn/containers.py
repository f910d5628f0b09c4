"""Modules that hold other modules or parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from typing_extensions import Self

from ..errors import ArgumentError
from .module import Module
from .parameter import Parameter
from .tree import is_module


class _Ordered(Module):
    """What the list-like containers share. Items are attributes named "0", "1" and so on."""

    def _items(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if is_module(v) or name.isdigit()}

    def _store(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _like(self, items: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _name(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= index < len(names):
            raise ArgumentError(f"index {index} is out of range for a {type(self).__name__} of {len(names)}")
        return names[index]

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(dict(list(self._items().items())[index]))
        return vars(self)[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._store(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def append(self, module: Any) -> Self:
        """Adds an item at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> Self:
        """Adds items at the end."""
        if not isinstance(modules, Iterable):
            raise ArgumentError(f"{type(self).__name__} takes a list of items, but got {type(modules).__name__}")
        for index, item in enumerate(list(modules), len(self)):
            self._store(str(index), item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Adds an item before `index`, and renumbers them all."""
        items = list(self)
        items.insert(index, module)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Removes and returns an item or a slice, and renumbers the rest."""
        item = self[key]
        del self[key]
        return item

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def __add__(self, modules: Iterable[Any]) -> Any:
        return self._like({str(index): item for index, item in enumerate([*self, *modules])})


class Sequential(_Ordered):
    """Modules that run one after another. It takes them as arguments, or as one dict by name."""

    def __init__(self, *args: Any) -> None:
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _like(self, items: dict[str, Any]) -> "Sequential":
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        """Passes `input` to the first module, and each result to the next."""
        for name, module in self._items().items():
            if module is None:
                raise ArgumentError(f"item {name} of a Sequential is None; use nn.Identity() in its place")
            input = module(input)
        return input


class ModuleList(_Ordered):
    """A list of modules, whose keys in the state dict start with their indices."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())

    def _like(self, items: dict[str, Any]) -> "ModuleList":
        return ModuleList(items.values())


class ParameterList(_Ordered):
    """A list of parameters. Any other tensor or array that it is given becomes one."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(values or ())

    def _store(self, name: str, item: Any) -> None:
        setattr(self, name, item if isinstance(item, Parameter) else Parameter(item))

    def _like(self, items: dict[str, Any]) -> "ParameterList":
        return ParameterList(items.values())


class _Keyed(Module):
    """What the dict-like containers share. Items are attributes named by their keys."""

    def _items(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_module(value) or isinstance(value, Parameter)}

    def __setitem__(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def update(self, modules: Any) -> None:
        """Adds or replaces items, from a mapping or from pairs."""
        try:
            items = dict(modules)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{type(self).__name__} takes a dict, or (name, item) pairs: {error}") from error
        for name, item in items.items():
            self[name] = item

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __delitem__(self, key: str) -> None:
        delattr(self, key)

    def __contains__(self, key: str) -> bool:
        return key in self._items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def keys(self) -> Iterable[str]:
        """The names of the items."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items, without their names."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The items, each with its name."""
        return self._items().items()


class ModuleDict(_Keyed):
    """A dict of modules, whose keys in the state dict start with their names."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


class ParameterDict(_Keyed):
    """A dict of parameters. Any other tensor or array that it is given becomes one."""

    def __init__(self, parameters: Any = None) -> None:
        self.update(parameters or {})

    def __setitem__(self, key: str, item: Any) -> None:
        setattr(self, key, item if isinstance(item, Parameter) else Parameter(item))
