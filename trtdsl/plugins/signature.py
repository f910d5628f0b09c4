"""Comparing a compiled kernel's parameters with what it will be given, so that mistakes show on any machine."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from ..core import dtypes
from ..errors import PluginError
from . import nvrtc, source
from .kernel import Kernel, Port
from .limits import Limits


def _ptx(kernel: Kernel) -> str:
    try:
        return nvrtc.compile_source(f"{kernel.source}{source.pointee_probe()}", kernel.name, 80, ptx=True).decode()
    except PluginError:  # for the message about the user's code alone
        return nvrtc.compile_source(kernel.source, kernel.name, 80, ptx=True).decode()


def checked(kernel: Kernel) -> Kernel:
    """The kernel, with what its compiled form says about how to launch it."""
    ptx = _ptx(kernel)
    entry = re.search(r"\.entry kernel\((.*?)\)", ptx, flags=re.DOTALL)
    widths = [kind.lstrip("usb") for kind in re.findall(r"\.param\s+\.(\w+)", entry[1] if entry else "")]
    codes = re.search(r"trtdsl_pointees\[\d+\] = \{(.*?)\}", ptx)
    pointees = [[None, None, *source.POINTEES, "a size"][int(code)] for code in codes[1].split(",")] if codes else []
    counts = len(kernel.inputs), len(kernel.sizes), len(kernel.outputs)
    wanted = ["64"] * counts[0] + ["32"] * counts[1] + ["64"] * (counts[2] + bool(kernel.workspace))
    wide = [index - counts[0] for index, pointee in enumerate(pointees) if pointee == "a size"]
    for index in wide:
        wanted[counts[0] + index : counts[0] + index + 1] = ["64" if 0 <= index < counts[1] else "a pointer"]
    if widths != wanted:
        raise PluginError(
            f"the kernel of {kernel.name} must take {counts[0]} input pointers, {counts[1]} ints and "
            f"{counts[2]} output pointers{', then the workspace' if kernel.workspace else ''}, in that order"
        )
    _check_pointees(kernel, "input", kernel.inputs, pointees)
    _check_pointees(kernel, "output", kernel.outputs, pointees[counts[0] + counts[1] :])
    # Only a cooperative launch fills these registers, with the address of what a grid waits on.
    kernel = replace(kernel, wide=wide, cooperative="%envreg" in ptx and "trap;" in ptx)
    if kernel.aot and (wide or kernel.cooperative):
        lack = "64-bit sizes" if wide else "launch that lets a whole grid synchronize"
        raise PluginError(f"{kernel.name} sets aot, which has no {lack}; use td.export_plugin in its place")
    return kernel


def own_limits(kernel: Kernel) -> Limits:
    """As far as they are known without a GPU."""
    bounds = re.search(r"\.entry kernel\([^{]*?\.maxntid ([\d, ]+)", _ptx(kernel))
    return Limits(min(math.prod(map(int, bounds[1].split(","))), Limits().threads)) if bounds else Limits()


def _check_pointees(kernel: Kernel, side: str, ports: Sequence[Port], pointees: Sequence[str | None]) -> None:
    """Floats may be read as integers, for their bits, and anything as bytes or vectors."""
    for index, (port, pointee) in enumerate(zip(ports, pointees)):
        dtype = source.POINTEES.get(pointee or "", port.dtype)
        packs = "int" in dtype and ("float" in port.dtype or dtypes.as_dtype(port.dtype).itemsize == 1)
        if dtype != port.dtype and not packs:
            advice = f"declare it as `{source.C_TYPES[port.dtype]}*`"
            if "float" in port.dtype and "float" in dtype:
                advice += ", or as `T*`, the type of the first float tensor in any precision"
                advice += f', or ask for "{dtype}" in input_types' * (side == "input" and dtype != "float64")
            raise PluginError(
                f"the kernel of {kernel.name} takes {side} {index} as `{pointee}*`, but it is {port.dtype}; {advice}"
            )
