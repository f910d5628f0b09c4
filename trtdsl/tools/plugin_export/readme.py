"""The tables in an exported plugin's README."""

from collections.abc import Iterable, Sequence

from ...plugins.description import SCALES
from . import cpp
from .records import Export, Field


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))


def _note(field: Field) -> str:
    if field.name in SCALES and not field.fixed:
        return "One for each tensor. An INT8 tensor needs its own: a value is its integer times the scale"
    return "It is compiled in, so any other value is refused" if field.fixed else ""


def parts(export: Export) -> dict[str, str]:
    count, rows = len(export.inputs), []
    ports = [[*form.kernel.inputs, *form.kernel.outputs] for form in export.forms]
    for index, name in enumerate([*export.inputs, *export.outputs]):
        role = "output" if index >= count else "input, a weight" if index >= count - export.weights else "input"
        shape = ports[0][index].shape
        text = "any" if cpp.rank(export, shape) < 0 else cpp.shown(shape)
        if index >= count:
            text = "the inputs', broadcast" if export.is_elementwise else "see `outputShapes` in `node.h`"
        rows.append([f"`{name}`", role, text, *(own[index].dtype for own in ports)])
    fields = [[f"`{f.name}`", cpp.field_type(f).lower(), f"`{cpp.default(f)}`", _note(f)] for f in export.fields]
    return {
        "tensors": _table(["Tensor", "Role", "Shape", *(f"Form {form.name}" for form in export.forms)], rows),
        "fields": _table(["Field", "Type", "Default", "Note"], fields) if fields else "It has no fields.",
    }
