"""The CUDA C++ around a user's kernel: types, attributes, and the loop of an element-wise one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import PluginError
from .kernel import Port

C_TYPES = {
    "float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16", "int64": "long long", "int32": "int",
    "int8": "signed char", "uint8": "unsigned char", "bool": "bool",
}  # fmt: skip
_HEADERS = {"float16": "#include <cuda_fp16.h>", "bfloat16": "#include <cuda_bf16.h>"}
LANES = 4  # elements for each thread of an element-wise kernel, loaded as one vector
THREADS = 256


def quoted(text: str) -> str:
    """A C string literal. Only plain characters stand as themselves, so the text can't become code."""
    return '"' + "".join(chr(b) if re.match(rb"[\w ./:<>-]", bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


def identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise PluginError(f"{name!r} can't be a name in CUDA C++; use ASCII letters, digits and underscores")
    return name


def _literal(value: Any) -> tuple[str, str]:
    if isinstance(value, bool):
        return "bool", str(value).lower()
    if isinstance(value, int):
        return ("int", str(value)) if abs(value) < 2**31 else ("long long", f"{value}LL")
    if math.isnan(value):
        return "float", '__builtin_nanf("")'
    return "float", f"{value!r}f" if abs(value) < 3.4028235e38 else f"{'-' * (value < 0)}__builtin_huge_valf()"


def _constant(name: str, value: Any) -> str:
    if isinstance(value, str):
        return f"__device__ constexpr char {identifier(name)}[] = {quoted(value)};"
    if isinstance(value, tuple | list):
        kinds, items = zip(*map(_literal, value)) if value else (["int"], ["0"])
        kind = next(kind for kind in ("float", "long long", "int", "bool") if kind in kinds)
        return f"__device__ constexpr {kind} {identifier(name)}[] = {{{', '.join(items)}}};"
    kind, literal = _literal(value)
    return f"constexpr {kind} {identifier(name)} = {literal};"


def _header(ports: Sequence[Port]) -> list[str]:
    """`T` is the type of the first float tensor, so that one source serves every precision."""
    names = [port.dtype for port in ports]
    main = next((name for name in names if "float" in name), names[0])
    return [*(header for name, header in _HEADERS.items() if name in names), f"using T = {C_TYPES[main]};"]


def _constants(attributes: Mapping[str, Any]) -> list[str]:
    return [_constant(name, value) for name, value in attributes.items() if value is not None]


def whole_kernel(code: str, ports: Sequence[Port], attributes: Mapping[str, Any]) -> str:
    # In a namespace, an attribute may share its name with a CUDA function. Includes have to stay outside it.
    includes = re.findall(r"^[ \t]*#[ \t]*include.*", code, flags=re.MULTILINE)
    body = re.sub(r"^[ \t]*#[ \t]*include.*", "", code, flags=re.MULTILINE)
    body = re.sub(r'(?:extern\s+"C"\s+)?__global__', 'extern "C" __global__', body)
    if not re.search(r"__global__[^{;]*\bkernel\s*\(", body):
        raise PluginError("the cuda source must define `__global__ void kernel(inputs..., sizes..., outputs...)`")
    return "\n".join([*_header(ports), *includes, "namespace node {", *_constants(attributes), body, "}"])


def elementwise_kernel(
    code: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port], attributes: Mapping[str, Any]
) -> str:
    """A kernel that runs `code` on each element, with floats as `float`.

    Its sizes are the element count, then the output's shape, then each input's, all of one rank.
    """
    ports = {**inputs, **outputs}
    rank = len(next(iter(outputs.values())).shape)
    c_type = {identifier(name): C_TYPES[port.dtype] for name, port in ports.items()}
    work = {name: "float" if "float" in port.dtype else c_type[name] for name, port in ports.items()}
    sizes = ["n_", *(f"{name}_{axis}_" for name in ("out_", *inputs) for axis in range(rank))]
    parameters = [f"const {c_type[name]}* __restrict__ {name}_p_" for name in inputs]
    parameters += [f"int {size}" for size in sizes] + [f"{c_type[name]}* __restrict__ {name}_p_" for name in outputs]
    lines = [
        *_header(list(ports.values())),
        "namespace node {",
        *_constants(attributes),
        f"template <class E> struct alignas(sizeof(E) * {LANES}) Pack_ {{ E at[{LANES}]; }};",
        f'extern "C" __global__ void kernel({", ".join(parameters)}) {{',
        f"const unsigned first_ = (blockIdx.x * blockDim.x + threadIdx.x) * {LANES};",
        "if (first_ >= n_) return;",
        f"const bool whole_ = first_ + {LANES} <= n_;",
        *(f"Pack_<{c_type[name]}> {name}_v_;" for name in ports),
    ]
    for name in inputs:
        count = " * ".join([f"{name}_{axis}_" for axis in range(rank)] or ["1"])
        lines += [
            f"if (whole_ && {count} == n_) {name}_v_ = *(const Pack_<{c_type[name]}>*)({name}_p_ + first_);",
            f"else for (int k_ = 0; k_ < {LANES}; ++k_) {{",
            "unsigned rest_ = min(first_ + k_, n_ - 1u), at_ = 0, step_ = 1;",
            *(
                f"at_ += rest_ % out__{a}_ % {name}_{a}_ * step_; step_ *= {name}_{a}_; rest_ /= out__{a}_;"
                for a in reversed(range(rank))
            ),
            f"{name}_v_.at[k_] = {name}_p_[at_]; }}",
        ]
    lines += [
        "#pragma unroll",
        f"for (int k_ = 0; k_ < {LANES}; ++k_) {{",
        *(f"const {work[name]} {name} = {name}_v_.at[k_];" for name in inputs),
        *(f"{work[name]} {name} = 0;" for name in outputs),
        f"{{\n{code}\n;}}",
        '#line 1 "trtdsl"',
        *(f"{name}_v_.at[k_] = {name};" for name in outputs),
        "}",
    ]
    for name in outputs:
        lines += [
            f"if (whole_) *(Pack_<{c_type[name]}>*)({name}_p_ + first_) = {name}_v_;",
            f"else for (int k_ = 0; k_ < {LANES}; ++k_) if (first_ + k_ < n_) {name}_p_[first_ + k_] = {name}_v_.at[k_];",
        ]
    return "\n".join([*lines, "}}"])
