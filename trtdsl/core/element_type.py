"""The dtypes that users hold: numpy's, with the attributes that torch's have too."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from .dtypes import DType, is_float

# numpy's dtypes take no subclass and no attribute, so only a type checker sees one as the base.
if TYPE_CHECKING:
    _Base = np.dtype[Any]
else:
    _Base = object


class ElementType(_Base):  # type: ignore[misc]
    """Stands for a numpy dtype wherever one is taken, compared or hashed. `element_type` gives the one for each."""

    is_floating_point: bool
    is_signed: bool
    is_complex = False

    def __init__(self, dtype: DType) -> None:
        self.dtype = self.__numpy_dtype__ = dtype  # what numpy looks for, before and from 2.4
        self.is_floating_point, self.is_signed = is_float(dtype), dtype.kind not in "bu"
        vars(self).update(name=dtype.name, kind=dtype.kind, itemsize=dtype.itemsize)  # faster than __getattr__

    if not TYPE_CHECKING:

        @property
        def __class__(self):  # for isinstance(it, np.dtype)
            return type(self.dtype)

        def __getattr__(self, name):
            return getattr(self.dtype, name)

        def __dir__(self):
            return {*object.__dir__(self), *vars(self), "is_complex"}

        def __eq__(self, other):
            return self.dtype == (other.dtype if type(other) is ElementType else other)

        def __lt__(self, other):
            return self.dtype < other

        def __le__(self, other):
            return self.dtype <= other

        def __gt__(self, other):
            return self.dtype > other

        def __ge__(self, other):
            return self.dtype >= other

        def __hash__(self):
            return hash(self.dtype)

        def __reduce__(self):
            return element_type, (self.dtype,)

        def __str__(self):
            return str(self.dtype)

        def __repr__(self):
            return repr(self.dtype)


@functools.cache
def _interned(dtype: DType) -> ElementType:
    return ElementType(dtype)


def element_type(dtype: DType) -> ElementType:
    return dtype if type(dtype) is ElementType else _interned(dtype)
