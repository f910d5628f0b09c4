"""Running a program's own CUDA source on the CPU, with emulator.hpp in place of the GPU's instructions."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from trtdsl.core import dtypes, storage
from trtdsl.kernels.source import template
from trtdsl.plugins.kernel import size_at

_HEADER = Path(__file__).with_name("emulator.hpp")
_ENTRY = "\nvoid enter(const void* arguments) { kernel(*(const Arguments*)arguments); }"
_folder = tempfile.TemporaryDirectory()
_MARGIN = 256  # bytes on each side of an array, which must stay as they are


def _compiled(text, *options):
    """Symbols are bound within each library, since all have the same names."""
    path = Path(_folder.name) / storage.digest(text)
    command = "g++", "-std=c++17", "-w", "-fno-strict-aliasing", "-fno-gnu-unique", "-fPIC", "-Wl,-Bsymbolic", *options
    done = subprocess.run([*command, "-xc++", "-", "-o", path], input=text, text=True, capture_output=True)
    assert not done.returncode, done.stderr[:3000]
    return path


@functools.cache
def _runtime(type_line):
    parts = type_line, "#define BUFFERS 1", template("types"), _HEADER.read_text()
    return _compiled("\n".join([*parts, _HEADER.with_suffix(".cpp").read_text()]), "-O2", "-c")


@functools.cache
def _library(source):
    text = source.replace(template("primitives"), _HEADER.read_text()) + _ENTRY
    return ctypes.CDLL(str(_compiled(text, "-Og", "-shared", _runtime(re.search("#define BF16 .", source)[0]))))


def _shuffled(steps, generator):
    """The steps in some order that their lanes and waits allow."""
    done = []
    while len(done) < len(steps):
        heads = {steps[i].lane: i for i in reversed(range(len(steps))) if i not in done}
        done.append(generator.choice([i for i in heads.values() if set(steps[i].after) <= set(done)]))
    return [steps[index] for index in done]


def run(program, *tensors):
    """The outputs for torch tensors. Memory starts as NaN."""
    tensors = [x.permute(0, 2, 3, 1) if program.is_channels_last(port) else x for port, x in enumerate(tensors)]
    arrays, blocks = [np.ascontiguousarray(dtypes.to_numpy(x)) for x in tensors], []
    shapes = [array.shape for array in arrays]

    def allocated(size, content=None):
        blocks.append(np.full(size + 2 * _MARGIN, 255, np.uint8))
        inner = blocks[-1][_MARGIN:-_MARGIN]
        inner[:] = 255 if content is None else np.frombuffer(content, np.uint8)
        return inner

    results = [
        allocated(np.prod(shape) * 2).view(dtypes.as_dtype(port.dtype)).reshape(shape)
        for shape, port in zip(program.output_shapes(shapes), program.outputs)
    ]
    ports = [x.ctypes.data for x in (*(allocated(x.nbytes, x.tobytes()) for x in arrays), *results)]
    workspace = allocated(size_at(program.workspace, shapes)).ctypes.data
    constants = allocated(len(program.constants), program.constants).ctypes.data
    for step in _shuffled(program.steps, np.random.default_rng(0)):
        places = [ports[at] if kind == "port" else workspace + size_at(at, shapes) for kind, at in step.buffers]
        values, source = (
            [constants + step.constants, *places, size_at(step.count, shapes)],
            program.sources[step.source],
        )
        grid, ranks = [*(size_at(size, shapes) for size in step.grid), 1][:2], re.search(r"#define RANKS (\d+)", source)
        arguments = (ctypes.c_uint64 * len(values))(*values)
        assert not _library(source).launch(arguments, *grid, int(ranks[1]) if ranks else 1, step.threads, step.shared)
    assert all((block[:_MARGIN] == 255).all() and (block[-_MARGIN:] == 255).all() for block in blocks)
    for port, result in enumerate(results):
        if program.is_channels_last(len(arrays) + port):
            results[port] = result.reshape(len(result), *result.shape[2:], -1).transpose(0, 3, 1, 2)
    return [dtypes.to_torch(result.copy()) for result in results]
