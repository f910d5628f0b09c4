"""Runs the same source against torch and trtdsl."""

import ast
import math
import types
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import trtdsl as td
from trtdsl.core import dtypes
from trtdsl.core.signature import leaves

# Each named axis has two sizes. A static network has the first, and a dynamic one runs at both.
SIZES = {"b": (2, 3), "d": (4, 5), "h": (7, 10), "w": (6, 9), "n": (5, 8), "m": (4, 3)}
TOLERANCE = {"fp32": 2e-5, "fp16": 1e-2, "bf16": 6e-2}


@dataclass
class Data:
    """Seeded values for an input. A string in `shape` names an axis of SIZES."""

    shape: tuple
    dtype: str = "float32"
    low: float | None = None
    high: float | None = None

    def make(self, sizes, seed):
        shape, generator = [sizes.get(size, size) for size in self.shape], np.random.default_rng(seed)
        if self.dtype == "bool":
            return np.asarray(generator.random(shape) < 0.5)
        if "int" in self.dtype:
            return np.asarray(generator.integers(self.low, self.high, shape, self.dtype))
        values = generator.standard_normal(shape) if self.low is None else generator.uniform(self.low, self.high, shape)
        # Every float type holds these exactly, so ties and roundings fall the same way in each precision.
        return np.asarray(values).astype(dtypes.bfloat16).astype(dtypes.as_dtype(self.dtype))


def floats(*shape, low=None, high=None, dtype="float32"):
    return Data(shape, dtype, low, high)


def ints(*shape, low=-9, high=10, dtype="int64"):
    return Data(shape, dtype, low, high)


def bools(*shape):
    return Data(shape, "bool")


@dataclass
class Case:
    """Lines of source that share inputs, and one network. A line is statements that end in an expression."""

    source: str
    inputs: dict
    products: bool = False  # it holds convolutions or matmuls, which a GPU computes with TF32's error
    tf32: float = 2e-3  # the tolerance for that
    modes: str = "static dynamic constant fp16"
    setup: str = ""  # statements that run before each line
    sizes: dict = field(default_factory=lambda: SIZES)

    @property
    def lines(self):
        return [line.strip() for line in self.source.strip().splitlines()]

    def arrays(self, setting):
        sizes = {name: values[setting] for name, values in self.sizes.items()}
        return [data.make(sizes, seed) for seed, data in enumerate(self.inputs.values())]

    def declared(self, dynamic):
        sizes = {n: td.Dim(n, min(v), v[0], max(v)) if dynamic else v[0] for n, v in self.sizes.items()}
        return [td.Input(n, [sizes.get(size, size) for size in d.shape], d.dtype) for n, d in self.inputs.items()]


def case(source, products=False, tf32=Case.tf32, modes=Case.modes, setup="", **inputs):
    return Case(source, inputs, products, tf32, modes, setup)


def traced_modes(cases):
    modes = [(name, mode) for name, case in cases.items() for mode in case.modes.split() if mode != "constant"]
    return [pytest.param(cases[name], mode, id=f"{name}-{mode}") for name, mode in modes]


def constant_modes(cases):
    return [pytest.param(case, id=name) for name, case in cases.items() if "constant" in case.modes]


def randomized(module, seed=0):
    """A torch module in eval mode, with no parameter or statistic left at 0 or 1."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and not name.endswith(("relative_coords_table", "mask")):
            noise = torch.randn(tensor.shape, generator=generator)
            if name.endswith("running_var") or (name.endswith("weight") and tensor.ndim == 1):
                tensor.copy_((0.2 * noise).exp())
            else:
                tensor.copy_(noise / math.sqrt(tensor[0].numel()) if tensor.ndim > 1 else 0.2 * noise)
    return module.eval()


class _Layers:
    """`nn` for one line. Each trtdsl module is loaded from the torch module that was made in its place."""

    def __init__(self, nn, prepare):
        self._nn, self._prepare = nn, prepare

    def __getattr__(self, name):
        def create(*args, **kwargs):
            return self._prepare(getattr(self._nn, name)(*args, **kwargs))

        create.__dict__.update({k: v for k, v in vars(getattr(self._nn, name)).items() if isinstance(v, staticmethod)})
        return create


def _evaluate(line, case, library, nn, tensors):
    *statements, last = ast.parse(f"{case.setup}\n{line}").body
    names = {"torch": library, "nn": nn, "F": library.nn.functional, "math": math, "np": np}
    names |= {name: tensor.clone() for name, tensor in tensors.items()}
    exec(compile(ast.Module(statements, []), line, "exec"), names)
    result = eval(compile(ast.Expression(last.value), line, "eval"), names)
    results = leaves(tuple(result) if isinstance(result, tuple) else result)
    return [x.clone() if isinstance(x, td.Tensor) else x for x in results if x is not None]


def _with_torch(line, case, arrays):
    states = []

    def record(module):
        states.append({name: value.clone() for name, value in randomized(module, len(states)).state_dict().items()})
        return module

    tensors = {name: dtypes.to_torch(array) for name, array in zip(case.inputs, arrays)}
    with torch.no_grad():
        results = _evaluate(line, case, torch, _Layers(torch.nn, record), tensors)
    return types.SimpleNamespace(arrays=[dtypes.to_numpy(torch.as_tensor(x)) for x in results], states=states)


def _with_trtdsl(line, case, tensors, states):
    waiting = iter(states)

    def load(module):
        state = next(waiting)
        assert list(module.state_dict()) == list(state)
        return module.load(state) if state else module

    return _evaluate(line, case, td, _Layers(td.nn, load), dict(zip(case.inputs, tensors)))


def difference(actual, expected, tolerance, scale=None):
    """What is wrong, if anything. The absolute tolerance is `tolerance * scale`, by default a typical value's."""
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, not {expected.shape}"
    if not dtypes.is_float(expected.dtype):
        same = actual.dtype == expected.dtype and np.array_equal(actual, expected)
        return None if same else f"is {actual.dtype} {actual.ravel()[:8]}, not {expected.dtype} {expected.ravel()[:8]}"
    own = {"float16": TOLERANCE["fp16"], "bfloat16": TOLERANCE["bf16"]}.get(expected.dtype.name, 0)
    actual, expected, tolerance = actual.astype(np.float64), expected.astype(np.float64), max(tolerance, own)
    finite = np.abs(expected[np.isfinite(expected)])
    scale = scale or (max(np.percentile(finite, 75, method="higher"), 0.1) if finite.size else 1)
    wrong = ~np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    if wrong.any():
        return f"has {actual[wrong][:4]} for {expected[wrong][:4]}, at {wrong.sum()} of {wrong.size} places"
    return None


def _compare(line, actual, expected, tolerance):
    if len(actual) != len(expected):
        return [f"{line}\n    gives {len(actual)} results, not {len(expected)}"]
    differences = (difference(np.asarray(a), b, tolerance) for a, b in zip(actual, expected))
    return [f"{line}\n    result {index} {text}" for index, text in enumerate(differences) if text]


def _wrong_types(line, results, expected):
    pairs = [(a.dtype, b.dtype) for a, b in zip(results, expected) if isinstance(a, td.Tensor)]
    return [f"{line}\n    is {have}, not {want}" for have, want in pairs if have != want]


def _check_lines(lines, case, mode, runner):
    precision = next((name for name in TOLERANCE if mode.endswith(name)), "fp32")
    dynamic = mode.startswith("dynamic")
    settings = [case.arrays(setting) for setting in range(1 + dynamic)]
    expected = [{line: _with_torch(line, case, arrays) for line in lines} for arrays in settings]
    failures, traced = [], []

    def model(*tensors):
        results = []
        for line, reference in expected[0].items():
            try:
                results.append(_with_trtdsl(line, case, tensors, reference.states))
            except Exception as error:
                failures.append(f"{line}\n    raises {type(error).__name__}: {error}")
                continue
            traced.append(line)
            failures.extend(_wrong_types(line, results[-1], reference.arrays) if precision == "fp32" else [])
        return results or [tensors[0]]

    try:
        run = runner(td.trace(model, *case.declared(dynamic), precision=precision))
        outputs = [run(*arrays) for arrays in settings]
    except td.Error as error:
        if len(lines) == 1:
            return [*failures, f"{lines[0]}\n    raises {type(error).__name__}: {error}"]
        halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
        named = [failure for half in halves for failure in _check_lines(half, case, mode, runner)]
        return named or [f"{lines} fail only together: {error}"]
    tolerance = case.tf32 if precision == "fp32" and case.products and runner.on_gpu else TOLERANCE[precision]
    for results, references in zip(outputs, expected):
        for line, actual in zip(traced, results):
            failures += _compare(line, actual, references[line].arrays, tolerance)
    return failures


def check(case, mode, runner):
    """Traces every line into one network, and fails with each line whose result isn't torch's."""
    if failures := _check_lines(case.lines, case, mode, runner):
        pytest.fail("\n".join(failures), pytrace=False)


def check_constants(case):
    """The same lines on constants, which are computed at once and need no engine."""
    arrays, failures = case.arrays(0), []
    for line in case.lines:
        reference = _with_torch(line, case, arrays)
        try:
            results = _with_trtdsl(line, case, [td.tensor(array) for array in arrays], reference.states)
        except Exception as error:
            failures.append(f"{line}\n    raises {type(error).__name__}: {error}")
            continue
        failures += _wrong_types(line, results, reference.arrays)
        failures += _compare(line, results, reference.arrays, TOLERANCE["fp32"])
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def accepted_by_torch(line, case):
    try:
        for setting in range(2):
            _with_torch(line, case, case.arrays(setting))
    except (RuntimeError, ValueError, TypeError, IndexError):
        return False
    return True
