"""What is known of a node that is exported."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...plugins.kernel import Kernel

# A size's leaf is ["size", an input, an axis]. These stand for the axis where any rank will do, or for the input.
COUNT, WHOLE, FIELD = -1, -2, "field"


class Form(NamedTuple):
    """The kernel for one set of types."""

    name: str
    kernel: Kernel
    main: str  # the type `T`
    quantized: list[int]  # the ports that have a scale


class Field(NamedTuple):
    name: str
    value: Any
    fixed: bool  # whether it is compiled in


@dataclass(frozen=True)
class Export:
    code: str
    is_elementwise: bool
    inputs: list[str]  # with the weights last
    outputs: list[str]
    weights: int
    forms: list[Form]
    fields: list[Field]
    shared_axes: list[list[tuple[int, int]]]  # for each Dim, the inputs and axes that have it
    has_turing: bool = False  # whether it compiles for sm75

    @property
    def free(self) -> list[Field]:
        """Those that the kernel takes as parameters."""
        return [field for field in self.fields if not field.fixed]
