"""The CUDA C++ around a user's kernel: types, attributes, and the loop of an element-wise one."""

import ast
import linecache
import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import PluginError
from .kernel import Port

C_TYPES = {
    "float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16", "int64": "long long", "int32": "int",
    "int8": "signed char", "uint8": "unsigned char", "bool": "bool",
}  # fmt: skip
POINTEES = {
    "float": "float32", "__half": "float16", "__nv_bfloat16": "bfloat16", "double": "float64",
    "long long": "int64", "unsigned long long": "int64", "long": "int64", "unsigned long": "int64",
    "int": "int32", "unsigned": "int32", "short": "int16", "unsigned short": "int16",
}  # fmt: skip
HEADERS = {"float16": "#include <cuda_fp16.h>", "bfloat16": "#include <cuda_bf16.h>"}
_RESERVED = re.findall(
    r"\w+",
    "T auto blockDim blockIdx bool case char const default delete do double float gridDim inline int kernel long new "
    "operator private public register short signed sizeof static struct switch template this threadIdx union unsigned "
    "using void warpSize",
)
_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include.*", re.MULTILINE)
KERNEL = re.compile(
    r"(?:\btemplate[ \t]*<(?P<template>[^;{}]*)>)?(?P<head>\s*(?:static\s+)?)"
    r"(?P<rest>__global__[^{;]*?\bkernel\s*\()"
)
LANES = 4  # elements for each thread of an element-wise kernel, loaded as one vector
THREADS = 256


def quoted(text: str) -> str:
    """A C string literal. Only plain characters stand as themselves, so the text can't become code."""
    return '"' + "".join(chr(b) if re.match(rb"[\w ./:<>-]", bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


def located(code: str, file: str, class_line: int) -> str:
    """The code, marked with the line of the Python file on which its string starts, or else with that of its class."""
    return f"#line {_string_lines(file, class_line).get(code, class_line)} {quoted(file)}\n{code}"


def _string_lines(file: str, near: int) -> dict[str, int]:
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # a notebook cell with magics
        return {}
    strings = [(n.value, n.lineno) for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    return dict(sorted(strings, key=lambda item: -abs(item[1] - near)))


def identifier(name: str) -> str:
    if name in _RESERVED:
        raise PluginError(f"{name!r} already means something in a CUDA kernel; choose another name")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise PluginError(f"{name!r} can't be a name in CUDA C++; use ASCII letters, digits and underscores")
    return name


def _literal(value: Any) -> tuple[str, str]:
    if isinstance(value, bool):
        return "bool", str(value).lower()
    if isinstance(value, int):
        return ("int", str(value)) if abs(value) < 2**31 else ("long long", f"{value}LL")
    if math.isnan(value):
        return "float", "__builtin_bit_cast(float, 0x7fc00000)"
    with np.errstate(over="ignore"):
        single = float(np.float32(value))
    return "float", f"{single!r}f" if math.isfinite(
        single
    ) else f"{'-' * (value < 0)}__builtin_bit_cast(float, 0x7f800000)"


def float_literal(value: float) -> str:
    return _literal(float(value))[1]


def constant(name: str, value: Any) -> str:
    if isinstance(value, str):
        return f"__device__ constexpr char {identifier(name)}[] = {quoted(value)};"
    if isinstance(value, tuple | list):
        kinds, items = zip(*map(_literal, value)) if value else (["int"], ["0"])
        kind = next(kind for kind in ("float", "long long", "int", "bool") if kind in kinds)
        return f"__device__ constexpr {kind} {identifier(name)}[] = {{{', '.join(items)}}};"
    kind, literal = _literal(value)
    return f"constexpr {kind} {identifier(name)} = {literal};"


def _header(ports: Sequence[Port], main: str) -> list[str]:
    """`T` is the `main` type, so that one source serves every precision."""
    names = [port.dtype for port in ports]
    return [*(header for name, header in HEADERS.items() if name in names), f"using T = {C_TYPES[main]};"]


def _constants(attributes: Mapping[str, Any]) -> list[str]:
    return [constant(name, value) for name, value in attributes.items() if value is not None]


def without_includes(code: str) -> tuple[list[str], str]:
    """The code goes in a namespace, where an attribute may share its name with a CUDA function. Includes can't."""
    return _INCLUDE.findall(code), _INCLUDE.sub("", code)


def plain_kernel(code: str) -> str:
    """The code with a `kernel` that is neither static nor a template. A template's one type is `T`."""
    found = KERNEL.search(code)
    if not found:
        raise PluginError("the cuda source must define `__global__ void kernel(inputs..., sizes..., outputs...)`")
    head = re.sub(r"\bstatic\s", "", found["head"]) + found["rest"]
    if found["template"] is not None:
        parameter = re.fullmatch(r"\s*(?:typename|class)\s+(\w+)\s*", found["template"])
        if not parameter:
            raise PluginError(
                "`kernel` may be a template of one type, which is then T; "
                "make its other parameters attributes, or call a __device__ template from it"
            )
        head = f"using {parameter[1]} = T; " * (parameter[1] != "T") + head
    return code[: found.start()] + head + code[found.end() :]


def whole_kernel(code: str, ports: Sequence[Port], main: str, attributes: Mapping[str, Any]) -> str:
    includes, body = without_includes(plain_kernel(code))
    # Any other kernel that is static or a template stays as it is.
    pattern = r'(\btemplate\s*<[^;{}]*>\s*|\bstatic\s+)?(?:extern\s+"C"\s+)?__global__'
    body = re.sub(pattern, lambda found: found[0] if found[1] else 'extern "C" __global__', body)
    return "\n".join([*_header(ports, main), *includes, "namespace node {", *_constants(attributes), body, "}"])


def pointee_probe() -> str:
    """Code to follow a whole kernel. It defines `trtdsl_pointees`, with a code for each parameter's element type.

    A code is 2 more than the type's index in POINTEES, or 1 for any other, such as `void` or a vector. The next
    is that of a 64-bit integer, which is no pointer.
    """
    codes = (f"template <> constexpr char code<{name}*> = {code};" for code, name in enumerate(POINTEES, 2))
    sizes = (name for name, dtype in POINTEES.items() if dtype == "int64")
    wide = (
        f"template <> constexpr char code<{name}> = sizeof({name}) == 8 ? {len(POINTEES) + 2} : 1;" for name in sizes
    )
    lines = [
        "",
        "struct __half; struct __nv_bfloat16;",
        "namespace trtdsl {",
        "template <class A> constexpr char code = 1;",
        "template <class E> constexpr char code<const E*> = code<E*>;",
        *codes,
        *wide,
        "template <class F> struct Codes;",
        "template <class... A> struct Codes<void(A...)> { char at[sizeof...(A)] = {code<A>...}; };",
        "}",
        "__device__ auto trtdsl_pointees = trtdsl::Codes<decltype(node::kernel)>{};",
    ]
    return "\n".join(lines)


def work_types(ports: Sequence[Port], quantized: Container[int]) -> list[str]:
    """Those in which an element-wise kernel's code sees its tensors."""
    return ["float" if "float" in port.dtype or i in quantized else C_TYPES[port.dtype] for i, port in enumerate(ports)]


def elementwise_kernel(
    code: str,
    inputs: Mapping[str, Port],
    outputs: Mapping[str, Port],
    main: str,
    attributes: Mapping[str, Any],
    scales: Mapping[int, float],
) -> str:
    """A kernel that runs `code` on each element, with floats as `float`. So are the ports that have `scales`.

    Its sizes are the element count, then the output's shape, then each input's, all of one rank. The user's names
    exist only in the namespace, so they can't clash with the kernel's.
    """
    ports = [*inputs.values(), *outputs.values()]
    ins, outs, axes = range(len(inputs)), range(len(inputs), len(ports)), range(len(ports[-1].shape))
    stored = [C_TYPES[port.dtype] for port in ports]
    work = work_types(ports, scales)
    includes, code = without_includes(code)
    read = {i: f"v{i}.at[k] * {float_literal(scale)}" for i, scale in scales.items()}
    written = {i: f"fminf(fmaxf(rintf(e{i} / {float_literal(s)}), -128.f), 127.f)" for i, s in scales.items()}
    arguments = [f"const {work[i]} {identifier(name)}" for i, name in zip(ins, inputs)]
    arguments += [f"{work[i]}& {identifier(name)}" for i, name in zip(outs, outputs)]
    parameters = [f"const {stored[i]}* __restrict__ p{i}" for i in ins]
    parameters += ["int n", *(f"int size{i}_{axis}" for i in ("", *ins) for axis in axes)]
    parameters += [f"{stored[i]}* __restrict__ p{i}" for i in outs]
    lines = [
        *_header(ports, main),
        *includes,
        "namespace node {",
        *_constants(attributes),
        f"__device__ __forceinline__ void trtdsl_element({', '.join(arguments)}) {{\n{code}\n;}}}}",
        '#line 1 "trtdsl"',
        f"template <class E> struct alignas(sizeof(E) * {LANES}) Pack {{ E at[{LANES}]; }};",
        f'extern "C" __global__ void kernel({", ".join(parameters)}) {{',
        f"const unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * {LANES};",
        "if (first >= n) return;",
        f"const bool whole = first + {LANES} <= n;",
        *(f"Pack<{kind}> v{i};" for i, kind in enumerate(stored)),
    ]
    for i in ins:
        count = " * ".join([f"size{i}_{axis}" for axis in axes] or ["1"])
        lines += [
            f"if (whole && {count} == n) v{i} = *(const Pack<{stored[i]}>*)(p{i} + first);",
            f"else for (int k = 0; k < {LANES}; ++k) {{",
            "unsigned rest = min(first + k, n - 1u), at = 0, step = 1;",
            *(
                f"at += rest % size_{a} % size{i}_{a} * step; step *= size{i}_{a}; rest /= size_{a};"
                for a in axes[::-1]
            ),
            f"v{i}.at[k] = p{i}[at]; }}",
        ]
    lines += [
        "#pragma unroll",
        f"for (int k = 0; k < {LANES}; ++k) {{",
        *(f"{work[i]} e{i} = {read.get(i, f'v{i}.at[k]')};" for i in ins),
        *(f"{work[i]} e{i} = 0;" for i in outs),
        f"node::trtdsl_element({', '.join(f'e{i}' for i in range(len(ports)))});",
        *(f"v{i}.at[k] = {written.get(i, f'e{i}')};" for i in outs),
        "}",
    ]
    for i in outs:
        lines += [
            f"if (whole) *(Pack<{stored[i]}>*)(p{i} + first) = v{i};",
            f"else for (int k = 0; k < {LANES}; ++k) if (first + k < n) p{i}[first + k] = v{i}.at[k];",
        ]
    return "\n".join([*lines, "}"])
