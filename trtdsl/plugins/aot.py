"""A CUDA-source node in the ahead-of-time form of `tensorrt.plugin`, whose plan needs no Python."""

import functools
import importlib
import inspect
import json
from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Any

from .. import backend, cuda
from ..backend import trt
from ..backend.datatypes import to_trt
from ..core import dtypes, storage
from ..core.expr import INTEGER_OPS, evaluate
from ..errors import UnsupportedError
from . import nvrtc
from .kernel import Kernel, Port


def layer_arguments(kernel: Kernel, inputs: Sequence[Any]) -> tuple[Any, ...]:
    if not hasattr(trt, "IPluginV3QuickAOTBuild"):
        raise UnsupportedError(
            f"{kernel.name} sets aot, which needs TensorRT 10.9 or later, but this is {backend.release()}"
        )
    # Up to 10.14 this still points at the builder of the last node's shapes, which has been freed.
    importlib.import_module("tensorrt.plugin._tensor").SymIntExpr._exprBuilder = None
    return "plugin", _operation(kernel.encode())(*inputs), True


def output_ports(kernel: Kernel) -> list[Port]:
    """This form has no workspace, so that becomes one more output, which is where the kernel expects its pointer."""
    words = ["FLOOR_DIV", ["SUM", kernel.workspace, 3], 4]
    return [*kernel.outputs, *([Port("int32", [words])] if kernel.workspace else [])]


def compiled(kernel: Kernel, capability: int, driver: int) -> str | bytes:
    """PTX, which serves later GPUs too. A driver can't read PTX from a later NVRTC, so it gets this GPU's cubin."""
    if nvrtc.version() > driver:
        return nvrtc.compile_source(kernel.source, kernel.name, capability)
    return nvrtc.compile_source(kernel.source, kernel.name, min(80, capability), ptx=True).rstrip(b"\0").decode()


@functools.cache
def _operation(content: bytes) -> Any:
    """The registered operation. A name can be registered only once, so it is the kernel's checksum."""
    quick = importlib.import_module("tensorrt.plugin")
    kernel, name = Kernel.from_json(json.loads(content)), f"node_{storage.digest(content)}"
    ports, count = output_ports(kernel), len(kernel.inputs)
    code = compiled(kernel, cuda.device().capability, cuda.driver_version())

    def size(tree: Any, inputs: Sequence[Any]) -> Any:
        ops = INTEGER_OPS | {"MIN": quick.min, "MAX": quick.max}
        return evaluate(tree, lambda index, axis: inputs[index].shape_expr[axis], ops, quick.ShapeExpr)

    def describe(*inputs: Any) -> tuple[Any, ...]:
        return tuple(
            quick.from_shape_expr(tuple(size(tree, inputs) for tree in port.shape), to_trt(dtypes.as_dtype(port.dtype)))
            for port in ports
        )

    def implement(*arguments: Any) -> tuple[Any, ...]:
        launch, sizes = quick.KernelLaunchParams(), quick.SymIntExprs(len(kernel.sizes))
        for side in ("grid", "block"):
            for axis, tree in zip("xyz", getattr(kernel, side)):
                setattr(launch, f"{side}_{axis}", size(tree, arguments))
        launch.shared_mem = size(kernel.shared, arguments)
        for index, tree in enumerate(kernel.sizes):
            sizes[index] = quick.SymInt32(size(tree, arguments))
        return "kernel", code, launch, sizes

    tensors = {f"input{index}": quick.TensorDesc for index in range(count)}
    results = GenericAlias(tuple, (quick.TensorDesc,) * len(ports))
    returned = GenericAlias(tuple, (str, type(code), quick.KernelLaunchParams, quick.SymExprs))
    quick.register(f"trtdsl::{name}")(_signed(describe, tensors, results))
    quick.aot_impl(f"trtdsl::{name}")(_signed(implement, tensors | {"outputs": results, "tactic": int}, returned))
    return getattr(quick.op.trtdsl, name)


def _signed(function: Any, parameters: dict[str, Any], result: Any) -> Callable[..., Any]:
    """NVIDIA's decorators count tensors by reading annotations."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    listed = [inspect.Parameter(name, kind, annotation=annotation) for name, annotation in parameters.items()]
    function.__signature__ = inspect.Signature(listed, return_annotation=result)
    return function
