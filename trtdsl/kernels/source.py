"""Writing one kernel's CUDA source: its settings, its operands' addresses and its formulas, around a template."""

import functools
import importlib.resources
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.datatypes import from_trt
from ..core.dtypes import DType
from .buffers import CHUNK, Buffer, Operand
from .formulas import Formula

_ALIGNMENT = 128
_REGISTERS, _THREADS = 65536, 1536  # on a processor, at least


@dataclass(frozen=True)
class Hardware:
    """What a GPU has that kernels depend on. `shared` is the most bytes of shared memory that a block can have."""

    capability: int
    processors: int
    shared: int

    @property
    def has_wgmma(self) -> bool:
        return self.capability == 90

    @property
    def has_clusters(self) -> bool:
        return self.capability >= 90

    def resident(self, threads: int, registers: int, shared: int) -> int:
        """How many blocks a processor holds, if a thread has so many registers."""
        by_registers = _REGISTERS // (threads * -(-registers // 8) * 8) * (registers < 256)
        return min((self.shared + 1024) // (shared + 1024), _THREADS // threads, by_registers)

    def room(self, blocks: int) -> int:
        """The shared memory for each of so many blocks on a processor. The driver takes a KiB from each."""
        return (self.shared + 1024) // blocks - 1024


@dataclass(frozen=True)
class Variant:
    """A kernel, written for one site and tiling. `grid` takes the size of the first axis, which may be dynamic."""

    source: str
    buffers: list[Buffer]
    constants: Callable[[], bytes]
    grid: Callable[[Any], Sequence[Any]]
    threads: int
    shared: int


@functools.cache
def template(name: str) -> str:
    return (importlib.resources.files(__package__) / "cuda" / f"{name}.cuh").read_text("utf-8")


class Source:
    """The outputs' channels are counted one after another, up to WIDTH."""

    def __init__(self, outputs: Sequence[Buffer]) -> None:
        self.dtype: DType = from_trt(outputs[0].raw.dtype)
        self._buffers, self._data = list(outputs), b""
        self._first: dict[str, Any] = {"BF16": int(self.dtype.name == "bfloat16"), "WGMMA": 0}
        self._settings: dict[str, Any] = {}
        starts = np.cumsum([0, *(buffer.width for buffer in outputs)]).tolist()
        places = [f"a.buffers[{i}] + (m * {each.width} + channel - {starts[i]})" for i, each in enumerate(outputs)]
        signature = "DEVICE T* output(const Arguments& a, int m, int channel)"
        self._code = [f"{signature} {{ return {_by('channel', starts, places)}; }}"]
        self.define(WIDTH=starts[-1])

    def define(self, **settings: Any) -> None:
        self._settings |= {name: int(value) if isinstance(value, bool) else value for name, value in settings.items()}

    def use_tensor_cores(self, columns: int, hardware: Hardware, from_registers: int = 8) -> None:
        """wgmma names each of its registers, so its forms are written for these widths of tiles."""
        self._first["WGMMA"] = int(hardware.has_wgmma)
        for form, width, left in ("SHARED", columns, 1), ("HELD", from_registers, 4):
            names = [f"%{number}" for number in range(width // 2 + left + 1)]
            sums, rows = ", ".join(names[: width // 2]), ", ".join(names[width // 2 : -1])
            self._first[f"{form}_N"] = f'"{width}"'
            rows = rows if left == 1 else f"{{{rows}}}"
            self._first[f"{form}_OPERANDS"] = f'" {{{sums}}}, {rows}, {names[-1]}"'
            self._first[f"{form}_SUMS"] = ", ".join(f'"+f"(c[{number}])' for number in range(width // 2))

    def constant(self, array: np.ndarray) -> int:
        """Adds an array to the kernel's constants, and returns its offset."""
        offset, self._data = len(self._data), self._data + array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
        return offset

    def pointer(self, buffer: Buffer) -> str:
        if buffer.values is not None:
            return f"constant<T>(a, {self.constant(buffer.values)})"
        if buffer not in self._buffers:
            self._buffers.append(buffer)
        return f"a.buffers[{self._buffers.index(buffer)}]"

    def _lookup(self, values: np.ndarray, name: str) -> str:
        """An expression for `values[name]`: a sum over the digits of the index where there is one, or else a table."""
        terms, divisor = ["0"], 1
        while len(values) > 1:
            step, digit = int(values[1]), f"quotient({name}, {divisor})" if divisor > 1 else name
            run = int(np.argmax(values != step * np.arange(len(values)))) or len(values)
            if len(values) % run or (values.reshape(-1, run) - values[::run, None] != values[:run]).any():
                terms.append(f"__ldg(constant<int>(a, {self.constant(values.astype(np.int32))}) + {digit})")
                break
            terms.append(f"{digit if run == len(values) else f'modulo({digit}, {run})'} * {step}")
            values, divisor = values[::run], divisor * run
        return " + ".join(terms)

    def operand(self, name: str, operand: Operand) -> None:
        maps: dict[tuple[bytes, bytes], str] = {}
        columns, starts = [], np.cumsum([0, *(run.chunks for run in operand.runs)]).tolist()
        for run, start in zip(operand.runs, starts):
            pitch = int(np.gcd(np.gcd.reduce(run.samples), np.gcd.reduce(run.rows))) or CHUNK
            samples, rows = run.samples // pitch, run.rows // pitch
            if (key := (samples.tobytes(), rows.tobytes())) not in maps:
                maps[key] = f"{self._lookup(samples, 'n')} + {self._lookup(rows, 'p')}"
            base = f"{self.pointer(run.buffer)} + (chunk * 8 + {run.start - start * CHUNK})"
            columns.append(f"Column{{{base}, {pitch}, {list(maps).index(key)}}}")
        self._code += [
            f"struct {name} {{",
            f"static DEVICE Column column(const Arguments& a, int chunk) {{ return {_by('chunk', starts, columns)}; }}",
            "static DEVICE int row(const Arguments& a, int map, int n, int p) {",
            f"return {_by('map', range(len(maps)), list(maps.values()))}; }} }};",
        ]

    def formula(self, name: str, formula: Formula, positions: np.ndarray, width: int) -> None:
        """Its vectors are laid out as a row of `width` numbers is, with the channels at these positions."""
        vectors = np.zeros((len(formula.vectors), width), np.float32)
        vectors[:, positions] = np.reshape(formula.vectors, (-1, len(positions)))
        for number, operand in enumerate(formula.operands):
            self.operand(f"{name}{number}", operand)
        places = [f"address<{name}{number}>(a, n, p, channel)" for number in range(len(formula.operands))]
        self._code += [
            f"struct {name} {{",
            f"static constexpr int ACTIVE = {len(formula.lines)}, VECTORS = {len(vectors)}, CHANNELS = {width};",
            f"static constexpr int OPERANDS = {len(places)}, AT = {self.constant(vectors)};",
            "static DEVICE const T* operand(const Arguments& a, int i, int n, int p, int channel) {",
            f"return {_by('i', range(len(places)), places or ['nullptr'])}; }}",
            "static DEVICE float of(float v0, const float* k, const float* o) {",
            *(f"const float v{number} = {line};" for number, line in enumerate(formula.lines, 1)),
            f"return {formula.last}; }} }};",
        ]

    def numbers(self, name: str, given: Buffer | np.ndarray | float, offsets: Sequence[np.ndarray]) -> None:
        """`name::at(a, n, i, j, k)` gives one number, from the sum of each coordinate's offset."""
        offset = " + ".join(self._lookup(values, letter) for values, letter in zip(offsets, "nijk"))
        if isinstance(given, Buffer):
            kind = {"FLOAT": "float", "UINT8": "unsigned char"}.get(given.raw.dtype.name, "T")
            value = f"reinterpret_cast<const {kind}*>({self.pointer(given)})[{offset}]"
            value = f"unpack({value}, 0)" if kind == "T" else value
        elif isinstance(given, np.ndarray):
            value = f"__ldg(constant<float>(a, {self.constant(given.astype(np.float32))}) + ({offset}))"
        else:
            value = f"{given}"
        signature = "static DEVICE float at(const Arguments& a, int n, int i, int j, int k)"
        self._code.append(f"struct {name} {{ {signature} {{ return {value}; }} }};")

    def finish(
        self,
        templates: Sequence[str],
        grid: Callable[[Any], Sequence[Any]],
        shared: int = 0,
        weights: Callable[[], np.ndarray] = lambda: np.empty(0),
    ) -> Variant:
        """The weights come last among the constants, and are packed only for a kernel that runs."""
        data, first = self._data, self._first | {"BUFFERS": len(self._buffers)}
        self.define(WEIGHTS=len(data))
        head, settings = (
            [f"#define {name} {value}" for name, value in each.items()] for each in (first, self._settings)
        )
        shared_parts = map(template, ("types", "primitives", "common"))
        text = "\n".join([*head, *shared_parts, *settings, *self._code, *map(template, templates)])
        return Variant(text, self._buffers, lambda: data + weights().tobytes(), grid, self._settings["THREADS"], shared)


def _by(name: str, starts: Sequence[int], choices: Sequence[str]) -> str:
    """An expression for the choice in whose range, from its start to the next, the variable lies."""
    if len(choices) == 1:
        return choices[0]
    half = len(choices) // 2
    return (
        f"({name} < {starts[half]} ? {_by(name, starts, choices[:half])} : {_by(name, starts[half:], choices[half:])})"
    )
