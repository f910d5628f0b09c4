"""The base of the blocks that a checkpoint names."""

import functools
import inspect
from types import NoneType, UnionType
from typing import Any, ClassVar, get_args, get_origin

from trtdsl import Tensor, nn


class Block(nn.Module):
    """A `forward`, whose annotations list all that it reads. They are filled from the checkpoint, with no `__init__`.

    A module is a child, a `Tensor` is a parameter or a buffer, and anything else is a plain attribute. One that has a
    default may be absent. A checkpoint's block that has any other child or tensor is refused.
    """

    switches_forward: ClassVar[bool] = False  # upstream may give an instance an equivalent method as its `forward`

    def fault(self) -> str | None:
        """What rules out this combination of parts, as in "has no anchors"."""
        return None


@functools.cache
def fields_of(cls: type[Block]) -> dict[str, set[str]]:
    """What each name that a block reads may be: a "child", a "tensor" or an "attribute"."""
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__[: cls.__mro__.index(Block)]):
        hints |= {
            name: hint for name, hint in inspect.get_annotations(base).items() if get_origin(hint) is not ClassVar
        }

    def roles(hint: Any) -> set[str]:
        kinds = set(get_args(hint)) - {NoneType} if isinstance(hint, UnionType) else {hint}
        modules = {kind for kind in kinds if type(kind) is type and issubclass(kind, nn.Module)}
        return {"child" if kind in modules else "tensor" if kind is Tensor else "attribute" for kind in kinds}

    return {name: roles(hint) for name, hint in hints.items()}
