"""The C++ that is particular to one node, for the markers in `project/`."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.expr import evaluate
from ...plugins import source
from ...plugins.description import SCALES, as_list
from .records import COUNT, FIELD, WHOLE, Export, Field, Form

_OPERATIONS = {
    "SUM": "({} + {})", "SUB": "({} - {})", "PROD": "({} * {})",
    "FLOOR_DIV": "floorDiv({}, {})", "MIN": "smaller({}, {})", "MAX": "larger({}, {})",
}  # fmt: skip
_ELEMENTS = {"Float32": "float", "Int32": "int", "Int64": "long long", "Char": "char"}
# Enough of the project's headers for NVRTC to compile kernel.cuh.
_STAND_INS = """
template <class E, int N> struct Array { E at[N]; __device__ const E& operator[](int i) const { return at[i]; } };
"""


def _indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def size(tree: Any) -> str:
    def leaf(index: Any, axis: Any) -> str:
        if index == FIELD:
            return f"int64_t(fields.{axis})"
        return f"in[{index}]" + {COUNT: ".count()", WHOLE: ""}.get(axis, f"[{axis}]")

    text = str(evaluate(tree, leaf, {op: form.format for op, form in _OPERATIONS.items()}, str))
    return text[1:-1] if text.startswith("(") else text


def field_type(field: Field) -> str:
    """A name of the C++ enum `Type`. A bool is an int."""
    items = as_list(field.value)
    if isinstance(field.value, str):
        return "Char"
    if any(isinstance(item, float) for item in items):
        return "Float32"
    return "Int32" if all(abs(item) < 2**31 for item in items) else "Int64"


def _length(field: Field) -> int:
    return len(field.value.encode()) + 1 if isinstance(field.value, str) else len(as_list(field.value))


def _declaration(field: Field) -> str:
    element = _ELEMENTS[field_type(field)]
    is_array = isinstance(field.value, list | str)
    return f"Array<{element}, {max(_length(field), 1)}> {field.name}" if is_array else f"{element} {field.name}"


def default(field: Field) -> str:
    def number(value: Any) -> str:
        if field_type(field) != "Float32":
            return str(int(value))
        with np.errstate(over="ignore"):
            single = np.float32(value)
        return f"{single!s}f" if math.isfinite(single) else str(single).upper().replace("INF", "INFINITY")

    if isinstance(field.value, str):
        return f"{{{source.quoted(field.value)}}}"
    return f"{{{', '.join(map(number, field.value))}}}" if isinstance(field.value, list) else number(field.value)


def _work_types(export: Export) -> list[str]:
    form = export.forms[0]
    return source.work_types([*form.kernel.inputs, *form.kernel.outputs], form.quantized)


def _code(export: Export) -> str:
    """The user's own, with the attributes: as constants, or as the kernel's last parameters."""
    constants = [source.constant(field.name, field.value) for field in export.fields if field.fixed]
    extra = "".join(f", const {_declaration(field)}" for field in export.free)
    code = textwrap.dedent(source.without_includes(export.code)[1]).strip("\n").rstrip()
    if export.is_elementwise:
        types, count = _work_types(export), len(export.inputs)
        ports = [f"const {kind} {name}" for kind, name in zip(types, export.inputs)]
        ports += [f"{kind}& {name}" for kind, name in zip(types[count:], export.outputs)]
        body = code if code.endswith((";", "}")) else f"{code}\n;"
        code = f"__device__ __forceinline__ void element({', '.join(ports)}{extra}) {{\n{_indented([body])}\n}}"
    else:
        # Each form has its own `kernel`, so none can have a C name.
        code = re.sub(r'extern\s+"C"\s+(?=__global__)|#pragma once', "", source.plain_kernel(code))
        code = re.sub(r'extern\s+"C"', 'extern "C++"', code)
        for found in reversed(list(source.KERNEL.finditer(code))):
            end = _closing(code, found.end())
            code = code[:end] + extra + code[end:]
    return "\n".join([*constants, *[""] * bool(constants), code])


def _closing(code: str, start: int) -> int:
    """Where the parenthesis that is open at `start` closes."""
    depth = 1
    for found in re.compile(r"//.*|/\*[\s\S]*?\*/|[()]").finditer(code, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.start()
    return len(code)


def kernel_text(export: Export) -> str:
    head = "// node.cu includes this once for each form, in a namespace that defines its types. `T` is the float type."
    if not export.is_elementwise:
        return f"{head}\n\n{_code(export)}\n"
    types, count = _work_types(export), len(export.inputs)
    values = [f"values{index}.at[lane]" for index in range(len(types))]
    body = [
        "const int64_t first = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) * kLanes;",
        "if (first >= count) return;",
        *(f"auto values{i} = load<{types[i]}, Port{i}>(ports[{i}], shape, first, count);" for i in range(count)),
        *(f"Lanes<{types[i]}> values{i} = {{}};" for i in range(count, len(types))),
        "#pragma unroll",
        "for (int lane = 0; lane < kLanes; ++lane)",
        f"    element({', '.join([*values, *(f'fields.{field.name}' for field in export.free)])});",
        *(f"store<Port{i}>(ports[{i}], values{i}, first, count);" for i in range(count, len(types))),
    ]
    parameters = f"const Array<Place, {len(types)}> ports, const Shape shape, int64_t count, const Fields fields"
    return f"{head}\n\n{_code(export)}\n\n__global__ void kernel({parameters}) {{\n{_indented(body)}\n}}\n"


def _namespace(export: Export, form: Form, body: str) -> str:
    ports = enumerate([*form.kernel.inputs, *form.kernel.outputs] if export.is_elementwise else ())
    types = {"T": form.main} | {f"Port{index}": port.dtype for index, port in ports}
    aliases = "".join(f"using {name} = {source.C_TYPES[dtype]};\n" for name, dtype in types.items())
    return f"namespace {form.name} {{\n{aliases}{body}\n}}"


def _includes(export: Export) -> list[str]:
    return [line.strip() for line in source.without_includes(export.code)[0]]


def device_text(export: Export) -> str:
    """The user's part of the project, for NVRTC to say whether it compiles."""
    head = ["#include <cuda_fp16.h>", "#include <cuda_bf16.h>", *_includes(export), _STAND_INS]
    return "\n".join([*head, *(_namespace(export, form, _code(export)) for form in export.forms)])


def _by_form(export: Export, lines: Callable[[Form], Sequence[str]]) -> list[str]:
    """Statements that end in a return. They are written once where every form has the same."""
    each = [list(lines(form)) for form in export.forms]
    if all(own == each[0] for own in each):
        return each[0]
    earlier = [
        f"if (form == {i}) {{  // {export.forms[i].name}\n{_indented(own)}\n}}" for i, own in enumerate(each[:-1])
    ]
    return [*earlier, *each[-1]]


def rank(export: Export, shape: Sequence[Any]) -> int:
    """-1 for any."""
    return (
        -1
        if export.is_elementwise or [tree[2:] for tree in shape if isinstance(tree, list)] == [[WHOLE]]
        else len(shape)
    )


def _output_shapes(export: Export) -> list[str]:
    if export.is_elementwise:
        return ["out.fill(broadcast(in, kInputs));"]
    shapes = [port.shape for port in export.forms[0].kernel.outputs]
    return [
        f"out[{i}] = "
        + (size(shape[0]) if rank(export, shape) < 0 else f"{{{len(shape)}, {{{', '.join(map(size, shape))}}}}}")
        + ";"
        for i, shape in enumerate(shapes)
    ]


def _scale(export: Export, port: int) -> str:
    is_output = port >= len(export.inputs)
    return f"fields.{SCALES[is_output]}[{port - len(export.inputs) * is_output}]"


def _refusals(export: Export) -> list[str]:
    lines = [
        'if (!canBroadcast(in, kInputs)) return "the shapes of the inputs don\'t broadcast";'
    ] * export.is_elementwise
    for i, port in enumerate(export.forms[0].kernel.inputs):
        if rank(export, port.shape) >= 0:
            faults = [f"in[{i}].rank != {len(port.shape)}"]
            faults += [f"in[{i}][{axis}] != {n}" for axis, n in enumerate(port.shape) if isinstance(n, int)]
            lines.append(f'if ({" || ".join(faults)}) return "input {i} must have the shape {shown(port.shape)}";')
    for (i, axis), *others in [] if export.is_elementwise else export.shared_axes:
        for j, other in others:
            fault = f"axis {other} of input {j} must be as long as axis {axis} of input {i}"
            lines.append(f'if (in[{j}][{other}] != in[{i}][{axis}]) return "{fault}";')
    for index, form in enumerate(export.forms):
        if scales := " && ".join(f"{_scale(export, port)} > 0" for port in form.quantized):
            lines.append(
                f'if (form == {index} && !({scales}))\n    return "INT8 tensors need their scales, as fields";'
            )
    return lines


def shown(shape: Sequence[Any]) -> str:
    return f"({', '.join(str(n) if isinstance(n, int) else 'any' for n in shape)})"


def _elementwise_run(export: Export) -> list[str]:
    quantized, count = export.forms[0].quantized, len(export.inputs)
    places = [f"call.inputs[{i}], in[{i}]" for i in range(count)]
    places += [f"call.outputs[{i}], shape" for i in range(len(export.outputs))]
    listed = [
        f"place({text}, shape{f', {_scale(export, i)}' if i in quantized else ''})," for i, text in enumerate(places)
    ]
    blocks = f"(count - 1) / ({source.THREADS} * kLanes) + 1"
    return [
        "Shape shape = broadcast(in, kInputs);",
        "int64_t count = shape.count();",
        f"Place ports[] = {{\n{_indented(listed)}\n}};",
        "void* arguments[] = {ports, &shape, &count, const_cast<Fields*>(&fields)};",
        f"const Launch launch = {{{{{blocks}, 1, 1}}, {{{source.THREADS}, 1, 1}}, 0, false}};",
        "return start(kernels[form], launch, arguments, call.stream);",
    ]


def _run(export: Export, form: Form) -> list[str]:
    kernel, lines = form.kernel, []
    if kernel.sizes:
        lines.append(f"const int64_t sizes[] = {{{', '.join(map(size, kernel.sizes))}}};  // an int is the low half")
    if narrow := [f"sizes[{i}]" for i in range(len(kernel.sizes)) if i not in kernel.wide]:
        lines.append(f'if (!fitInts({{{", ".join(narrow)}}})) return "a size is too large for an int";')
    counts = {"call.inputs": len(kernel.inputs), "sizes": len(kernel.sizes), "call.outputs": len(kernel.outputs)}
    arguments = [f"&{name}[{i}]" for name, count in counts.items() for i in range(count)]
    arguments += ["&call.workspace"] * bool(kernel.workspace) + [f"&fields.{field.name}" for field in export.free]
    grid, block = (", ".join(map(size, [*side, 1, 1][:3])) for side in (kernel.grid, kernel.block))
    return [
        *lines,
        f"const void* arguments[] = {{{', '.join(arguments)}}};",
        f"const Launch launch = {{{{{grid}}}, {{{block}}}, {size(kernel.shared)}, {str(kernel.cooperative).lower()}}};",
        "return start(kernels[form], launch, const_cast<void**>(arguments), call.stream);",
    ]


def _field_row(field: Field) -> str:
    cells = f'"{field.name}"', f"Type::{field_type(field)}", _length(field), f"offsetof(Fields, {field.name})"
    return f"{{{', '.join(map(str, cells))}, {str(field.fixed).lower()}}},"


def parts(export: Export) -> dict[str, str]:
    forms, kernel = export.forms, export.forms[0].kernel
    types = [[f"Type::{port.dtype.capitalize()}" for port in (*f.kernel.inputs, *f.kernel.outputs)] for f in forms]
    run = _elementwise_run(export) if export.is_elementwise else _by_form(export, lambda form: _run(export, form))
    return {
        "architectures": "75-real;" * export.has_turing + "80-real;90",
        "shapes_header": "broadcast.h" if export.is_elementwise else "types.h",
        "input_count": str(len(kernel.inputs)),
        "output_count": str(len(kernel.outputs)),
        "forms": _indented([f"{{{', '.join(own)}}},  // {form.name}" for form, own in zip(forms, types)]),
        "ranks": ", ".join(str(rank(export, port.shape)) for port in kernel.inputs),
        "members": _indented([f"{_declaration(field)} = {default(field)};" for field in export.fields]),
        "field_count": str(len(export.fields)),
        "field_table": _indented(list(map(_field_row, export.fields))),
        "output_shapes": _indented(_output_shapes(export)),
        "includes": "\n".join([*_includes(export), "", *['#include "elementwise.cuh"'] * export.is_elementwise]),
        "namespaces": "\n\n".join(_namespace(export, form, '#include "kernel.cuh"') for form in forms),
        "refusals": _indented(_refusals(export)),
        "workspace": _indented(_by_form(export, lambda form: [f"return {size(form.kernel.workspace)};"])),
        "kernels": ", ".join(f"(const void*){form.name}::kernel" for form in forms),
        "run": _indented(run),
    }
