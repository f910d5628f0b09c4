"""What a notebook shows for a model, a network and an engine."""

from collections.abc import Sequence
from typing import Any

from ..core.signature import dims_of, show
from .summary import count_parameters, summary
from .table import Table, framed, paragraphs
from .text import escape, visible


def model_html(module: Any) -> str:
    """The tree of modules, which folds at each one that has children."""
    waiting = sum(not tensor.loaded for tensor in module.state_dict().values())
    state = f'<div class="soft">{waiting} tensors wait for weights: call .load(...)</div>' if waiting else ""
    return framed(_branch("", module, opened=True), state)


def _branch(name: str, module: Any, opened: bool = False) -> str:
    number, arguments = count_parameters([module]), module.extra_repr()
    line = (
        f"<b>{escape(name)}</b> {escape(type(module).__name__)}" if name else f"<b>{escape(type(module).__name__)}</b>"
    )
    line += f"({escape(arguments)})" if arguments else ""
    line += f' <span class="soft">&nbsp;{number:,} parameters</span>' if number else ""
    if not module._modules:
        return f"<div>{line}</div>"
    children = "".join(_branch(*child) for child in module._modules.items())
    return f"<details{' open' * opened}><summary>{line}</summary><div>{children}</div></details>"


def _ports(inputs: Sequence[Any], outputs: Sequence[Any]) -> str:
    def sizes(spec: Any) -> str:
        return ", ".join(f"{dim} in {dim.min}..{dim.max}, best at {dim.opt}" for dim in dims_of([spec]))

    sides = [("input", spec) for spec in inputs] + [("output", spec) for spec in outputs]
    rows = [(side, spec.name, spec.dtype.name, show(spec.shape), sizes(spec)) for side, spec in sides]
    columns = ("", "Name", "Type", "Shape", "Range")
    return Table(columns if dims_of(inputs) else columns[:-1], rows).html()


def network_html(network: Any) -> str:
    found = summary(network)
    table = f"<details{' open' * (len(found.rows) <= 20)}><summary>Modules</summary>{found.table().html()}</details>"
    return framed(paragraphs([found.headline]), _ports(network.inputs, network.outputs), table)


def engine_html(engine: Any) -> str:
    """It reads only the metadata, so it needs no GPU."""
    serialized = engine.serialized
    facts = {
        "Custom nodes": dict.fromkeys(kernel.name for kernel in serialized.kernels),
        "Plugins": [plugin["name"] for plugin in serialized.plugins],
        "Rewrites": serialized.rewrites,
        "Notes": serialized.notes,
    }
    lines = [f"{label}: {', '.join(map(str, items))}" for label, items in facts.items() if items]
    ports = "" if serialized.inputs is None else _ports(serialized.inputs, serialized.outputs)
    return framed(paragraphs([repr(engine).partition("\n")[0], *lines]), ports)


def speed(inputs: Sequence[Any], arrays: Sequence[Any], milliseconds: float) -> str:
    """A benchmark's result, with the shapes that it holds for."""
    shapes = ", ".join(f"{spec.name} {show(array.shape)}" for spec, array in zip(inputs, arrays))
    return visible(f"{milliseconds:.3f} ms a call, without copies, on {shapes}")
