"""Running a network or a torch model once, and keeping what went into and came out of each module."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import layers
from ..core import dtypes, nesting
from ..core.signature import assemble, leaves
from ..errors import ArgumentError, Error
from ..frontends.arguments import Arguments
from ..frontends.outputs import mark
from ..graph import Tensor, Value
from ..network import Network

Run = Callable[[Network], Callable[..., Any]]  # gives a network's simulator or its engine


class Seen(NamedTuple):
    """One call of a module. Calls are listed in the order of returning."""

    path: str
    kind: str
    depth: int
    inputs: list[np.ndarray]  # the first tensor only: the others are often masks, in a form of the port's choosing
    outputs: list[np.ndarray]


class Recording(NamedTuple):
    calls: list[Seen]
    result: Any


def labels(paths: Iterable[str]) -> list[str]:
    """The names that `Network.fetch` takes: `path#2` is the second call of a module that runs several times."""
    paths = list(paths)
    times, so_far = Counter(paths), Counter[str]()
    names = []
    for path in paths:
        so_far[path] += 1
        names.append(f"{path}#{so_far[path]}" if times[path] > 1 else path)
    return names


def _by_name(network: Network, result: Any) -> dict[str, Any]:
    names = assemble(network._trace.output_form(), {raw.name: raw.name for raw in layers.outputs(network.raw)})
    return dict(zip(leaves(names), leaves(result)))


def record_network(network: Network, arrays: Sequence[np.ndarray], run: Run) -> Recording:
    """The modules' values come from a twin that has them all as outputs, and the result from the network itself."""
    result = assemble(network._trace.form, _by_name(network, run(network)(*arrays)))
    if not any(call.path for call in network._trace.calls):
        return Recording([], result)
    twin = network.retrace(output_dtype="float32")
    trace = twin._trace
    calls = [call for call in trace.calls if call.path]
    values = dict.fromkeys(value for call in calls for value in (*call.inputs[:1], *call.outputs))
    # A convolution without its BatchNorm is never quantized, and so says nothing about the one that runs.
    kept = [value for value in values if not (twin.calibration and value.unconverted in trace.folds)]
    names = {v: mark(trace.graph, Tensor(v), dtypes.float32, f"seen{i}") for i, v in enumerate(kept) if v.network}
    outputs = _by_name(twin, run(twin)(*arrays))
    known = {value: outputs[names[value]] if value.network else value.array for value in kept}

    def read(values: list[Value]) -> list[np.ndarray]:
        return [known[value] for value in values if value in known]

    return Recording([Seen(c.path, c.kind, c.depth, read(c.inputs[:1]), read(c.outputs)) for c in calls], result)


def record_torch(model: Any, call: Arguments, arrays: Mapping[str, np.ndarray]) -> Recording:
    """Runs a torch module in eval mode, or a function of torch tensors, and leaves it as it was."""
    import torch

    def copy(x: Any) -> Any:  # at once, since a later in-place module would overwrite it
        return np.array(dtypes.to_numpy(x)) if isinstance(x, torch.Tensor | np.ndarray) else None

    def tensors(structure: Any) -> list[Any]:
        return [leaf for _, leaf in nesting.walk(structure) if isinstance(leaf, torch.Tensor)]

    owner = getattr(model, "__self__", model)
    modules = dict(owner.named_modules()) if isinstance(owner, torch.nn.Module) else {}
    paths = {id(module): path for path, module in modules.items()}
    calls: list[Seen] = []
    entered: list[list[np.ndarray]] = []

    def before(module: Any, args: Any, kwargs: Any) -> None:
        entered.append([copy(x) for x in tensors([args, kwargs])[:1]])

    def after(module: Any, args: Any, result: Any) -> None:
        given = entered.pop()
        calls.append(Seen(paths[id(module)], type(module).__name__, len(entered), given, [*map(copy, tensors(result))]))

    inputs = [dtypes.to_torch(array).clone() for array in arrays.values()]
    weight = next((p for p in owner.parameters() if p.is_floating_point()), None) if modules else None
    if weight is not None:
        inputs = [x.to(weight.device, weight.dtype if x.is_floating_point() else x.dtype) for x in inputs]
    args, kwargs = tuple(inputs), dict[str, Any]()
    with contextlib.suppress(ArgumentError):  # a wrong count fails below
        args, kwargs = call.filled(model, dict(zip(arrays, inputs)))
    with contextlib.ExitStack() as undo:
        for path, module in modules.items():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if path and not isinstance(module, torch.jit.ScriptModule):  # those take no hooks
                undo.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                undo.enter_context(module.register_forward_hook(after))
        if any(x.is_cuda for x in inputs):
            from ..simulator.simulator import without_tf32

            undo.enter_context(without_tf32())
        try:
            with torch.no_grad():
                result = model(*args, **kwargs)
        except Error:
            raise
        except Exception as error:
            raise ArgumentError(f"the reference fails on these inputs: {type(error).__name__}: {error}") from error
    return Recording(calls, nesting.mapped(copy, result))
