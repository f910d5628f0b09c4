"""Each kernel against torch: its own source on the CPU, and on a GPU."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error
from trtdsl.core.signature import leaves
from trtdsl.plugins.program import compiled

from .cases import CASES
from .forcing import AMPERE, HOPPER, forced, local, on_the_gpu, steps

needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")
KINDS = {"gemm": "product", "patch": "product"}
# Between them, each branch of each template. The numbers are those of the fusions' own tilings.
TILINGS = [
    ("deep", ("gemm", 40, 1, 1, 1, 1, 2)), ("deep", ("gemm", 24, 2, 1, 1, 1, 4)), ("deep", ("gemm", 8, 1, 1, 4, 1, 3)),
    ("deep", ("gemm", 40, 1, 1, 2, 4, 5)), ("deep", ("gemm", 16, 2, 1, 1, 8, 4)),
    ("wide", ("gemm", 136, 2, 2, 1, 1, 3)), ("wide", ("gemm", 256, 1, 1, 1, 1, 4)),
    ("strided", ("gemm", 40, 1, 2, 1, 1, 3)), ("uneven", ("gemm", 72, 1, 1, 2, 1, 1)),
    ("narrow", ("patch", 16, 3, 4)), ("narrow", ("patch", 8, 1, 1)), ("strided", ("patch", 24, 2, 2)),
    ("uneven", ("patch", 72, 4, 1)), ("planes", ("patch", 16, 2, 1)), ("folded", ("patch", 24, 1, 2)),
    ("pointwise", ("patch", 56, 2, 1)), ("stem 7", ("patch", 24, 2, 4)),
    ("mlp", ("chain", 32, 2, 1)), ("bottleneck", ("chain", 48, 1, 2)), ("bottleneck", ("chain", 16, 3, 1)),
    ("inverted residual", ("expansion", 64, 256, 14, 14, 7, 2)),
    ("strided expansion", ("expansion", 24, 128, 4, 8, 2, 4)),
    ("depthwise 3", ("window", 4, 2, 4)), ("depthwise 5", ("window", 2, 2, 7)), ("mean", ("mean", 4, 64)),
    ("norm", ("norm", 32, 256)), ("attention", ("attention", 224, 2)), ("cross attention", ("attention", 64, 2)),
]  # fmt: skip


def traced(name, precision="fp16", batch=None):
    shape = CASES[name].shape
    return td.trace(CASES[name].model(), td.Input("x", (batch or shape[0], *shape[1:])), precision=precision)


def assert_equals_torch(run, name, precision="fp16", batch=None):
    """Each number on its own, since one wrong pixel at an edge would vanish in a norm."""
    x = noise(batch or CASES[name].shape[0], *CASES[name].shape[1:])
    with torch.no_grad():
        expected = leaves(CASES[name].model()(torch.from_numpy(x)))
    for actual, wanted in zip(leaves(run(x)), expected, strict=True):
        bound = (0.04 if precision == "bf16" else 0.005) * float(wanted.abs().max())
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=bound)


def only(tiling):
    """It picks this tiling wherever a site is of its kind."""
    return lambda fusion, found: tiling if fusion.kind == KINDS.get(tiling[0], tiling[0]) else found[0]


def engine(network):
    run = on_the_gpu(network)
    return lambda x: run([x])


@needs_a_compiler
@pytest.mark.parametrize("name", CASES)
def test_layers_become_the_kernels_that_compute_them(name):
    network = forced(traced(name), HOPPER if len(name) % 2 else AMPERE)
    (program,) = steps(network)
    assert " ".join(KINDS.get(step, step) for step in program) == CASES[name].kinds
    assert_equals_torch(network.simulate, name)
    assert network.build(cache=False, check=False).serialized.programs


@needs_a_compiler
@pytest.mark.parametrize(("name", "tiling"), TILINGS, ids=str)
def test_each_way_of_tiling(name, tiling):
    assert_equals_torch(forced(traced(name), HOPPER, only(tiling)).simulate, name)


@needs_a_compiler
@pytest.mark.parametrize("name", ["cross stage", "excited", "masked attention", "windows", "positions", "stem 7"])
def test_a_dynamic_batch_in_bf16(name):
    network = forced(traced(name, "bf16", td.Dim("batch", 1, 2, 5)), HOPPER)
    assert sum(map(len, steps(network))) == len(CASES[name].kinds.split())
    for batch in 1, 3:
        assert_equals_torch(network.simulate, name, "bf16", batch)
    assert network.build(cache=False, check=False).serialized.batch == "batch"


@needs_a_compiler
def test_a_stem_reads_a_uint8_picture_where_it_lies(runner):
    model, x = CASES["normalised picture"].model(), np.random.default_rng(0).integers(0, 256, (2, 9, 11, 3), np.uint8)
    network = td.trace(lambda x: model(x.float() / 255), td.Input("x", x.shape, "uint8"), precision="fp16")
    network = forced(network, local() if runner.on_gpu else HOPPER)
    (call,) = network._trace.graph.node_calls
    assert [raw.name for raw in call.inputs] == ["x"]
    assert relative_error(runner(network, check=False)(x), model(torch.from_numpy(x) / 255)) < 2e-3


@pytest.mark.parametrize("capability", [80, 90, 120])
@pytest.mark.parametrize("name", ["excited", "stem 3", "masked attention", "norm", "mlp", "strided expansion"])
def test_every_template_compiles_for_each_generation(name, capability):
    hardware = dataclasses.replace(AMPERE, capability=capability)
    (call,) = forced(traced(name), hardware)._trace.graph.node_calls
    assert all(compiled(source, capability) for source in call.kernel.sources)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_the_tilings_that_tuning_tries_on_a_gpu(name):
    for place, (precision, portable) in enumerate([("fp16", False), ("bf16", False), ("fp16", True)]):
        network = forced(traced(name, precision), local(portable), lambda _, found, n=place: found[n % len(found)])
        assert_equals_torch(engine(network), name, precision)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "tiling"), TILINGS, ids=str)
def test_each_way_of_tiling_on_a_gpu(name, tiling):
    if local().shared < HOPPER.shared or not local().has_clusters:
        pytest.skip("these tilings need Hopper's shared memory and clusters")
    assert_equals_torch(engine(forced(traced(name), local(), only(tiling))), name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cross stage", "excited", "masked attention", "siblings"])
def test_a_dynamic_batch_on_a_gpu(name):
    run = engine(forced(traced(name, batch=td.Dim("batch", 1, 2, 5)), local()))
    for batch in 1, 3, 5:
        assert_equals_torch(run, name, batch=batch)
