"""Which precision each module runs in."""

import fnmatch
import itertools
from collections.abc import Iterable, Mapping

from ..core import dtypes
from ..core.wording import suggest
from ..errors import ArgumentError
from ..graph import Scope

FLOATS = {"fp32": dtypes.float32, "fp16": dtypes.float16, "bf16": dtypes.bfloat16}
QUANTIZED = ("int8", "fp8")


class Precisions:
    """A network's precision, and exceptions by module path. The last pattern to match a module or a parent wins."""

    def __init__(self, precision: str, modules: Mapping[str, str]) -> None:
        self.precision, self.modules = precision, dict(modules)
        for name in (precision, *modules.values()):
            if name not in (*FLOATS, *QUANTIZED):
                raise ArgumentError(f"precision must be one of {', '.join([*FLOATS, *QUANTIZED])}, but got {name!r}")
        self.names = frozenset([precision, *modules.values()])
        self._matched: set[str] = set()

    def scope(self, path: str | None, label: str = "", node: str = "") -> Scope:
        """That of a module, or of an ONNX node of this name in it. None stands for the code outside every module."""
        name = self.precision
        if self.modules and path is not None:
            parents = list(itertools.accumulate(path.split("."), "{}.{}".format)) + [node] * bool(node)
            for pattern, precision in self.modules.items():
                if pattern in parents or any(fnmatch.fnmatchcase(parent, pattern) for parent in parents):
                    name = precision
                    self._matched.add(pattern)
        # What lies between quantized layers is fp16, unless the network as a whole has a float precision.
        return Scope(path or "", label, name, FLOATS.get(name, FLOATS.get(self.precision, dtypes.float16)))

    def check_matched(self, paths: Iterable[str]) -> None:
        for pattern in self.modules:
            if pattern not in self._matched:
                raise ArgumentError(
                    f"module_precision's {pattern!r} matches no module that ran{suggest(pattern, paths)}"
                )
