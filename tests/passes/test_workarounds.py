"""The fusions that RTX gets wrong: each in raw TensorRT calls, and as trtdsl emits it."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.fuzz.judging import judge
from tests.fuzz.program import Program, Step
from tests.support import live, noise, python, relative_error
from trtdsl import backend, nn
from trtdsl.backend import messages, trt
from trtdsl.runtime.expected import trial
from trtdsl.runtime.serialized import SerializedEngine

X, KERNEL = noise(2, 16, 12, 12).astype(np.float16), (noise(32, 16, 3, 3) / 12).astype(np.float16)
SCALES = noise(1, 32, 1, 1)


def double_cast(add, x, guard):
    wide = add("cast", add("convolution_nd", x, 32, (3, 3), KERNEL), trt.float32)
    scaled = add("elementwise", wide, add("constant", SCALES.shape, SCALES), trt.ElementWiseOperation.PROD)
    return add(
        "pooling_nd", add("cast", guard(add("cast", scaled, trt.float16)), trt.float32), trt.PoolingType.MAX, (1, 2)
    )


def spatial_concatenation(add, x, guard):
    parts = [add("convolution_nd", y, 32, (3, 3), KERNEL) for y in (x, add("unary", x, trt.UnaryOperation.ABS))]
    return add("pooling_nd", guard(add("concatenation", parts, axis=2)), trt.PoolingType.MAX, (1, 2))


def single_head(add, x, guard):
    rows, head = (add("shuffle", x, reshape_dims=shape) for shape in ((2, 48, 48), (2, 1, 48, 48)))
    product = add("matrix_multiply", head, trt.MatrixOperation.NONE, head, trt.MatrixOperation.NONE)
    moved = add("shuffle", guard(product), first_transpose=(0, 2, 1, 3))
    return add("elementwise", add("shuffle", moved, reshape_dims=(2, 48, 48)), rows, trt.ElementWiseOperation.SUM)


def plan(fault, negations):
    def add(kind, *args, **settings):
        layer = getattr(network, f"add_{kind}")(*args)
        for name, value in settings.items():
            setattr(layer, name, value)
        return layer.get_output(0)

    def guard(tensor):
        for _ in range(negations):
            tensor = add("unary", tensor, trt.UnaryOperation.NEG)
        return tensor

    builder = trt.Builder(messages.logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    network.mark_output(fault(add, network.add_input("x", trt.float16, X.shape), guard))
    return bytes(builder.build_serialized_network(network, builder.create_builder_config()))


with_and_without_the_remedy = pytest.mark.parametrize(
    "negations", [2, pytest.param(0, marks=pytest.mark.xfail(reason="RTX 1.6 gets it wrong"))]
)


@pytest.mark.gpu
@with_and_without_the_remedy
@pytest.mark.parametrize("fault", [double_cast, spatial_concatenation])
def test_results_in_raw_calls(fault, negations):
    first, second = (torch.conv2d(torch.tensor(x).float(), torch.tensor(KERNEL).float()) for x in (X, abs(X)))
    expected = first * torch.tensor(SCALES) if fault is double_cast else torch.cat([first, second], 2)
    (result,) = trial(SerializedEngine([plan(fault, negations)]), 0).call([X])
    assert relative_error(result, torch.max_pool2d(expected, (1, 2), 1)) < 2e-3


@with_and_without_the_remedy
def test_the_builders_crash_in_raw_calls(negations):
    assert python("-c", f"from tests.passes.test_workarounds import *; plan(single_head, {negations})").returncode == 0


def chain(precision, shape, *steps, outputs=None, batch=None):
    """A step is its code, then its layer if it has one, then what it reads if that isn't the step before."""
    steps = tuple(Step(code, tuple(reads or [n]), layer, n) for n, (code, layer, *reads) in enumerate(steps))
    return Program(steps, outputs or (len(steps),), (batch or shape[0], *shape[1:]), shape, precision)


def layer(text, *reads):
    return "m(a)", text, *reads


def code(text, *reads):
    return text, "", *reads


NORM, PICTURE = layer("BatchNorm2d(c)"), (2, 16, 14, 14)
POINTWISE, WIDE = layer("Conv2d(c, 32, 1)"), layer("Conv2d(c, 32, 3)")
PROGRAMS = {
    "a norm before a max pool": chain(
        "bf16",
        (2, 3, 32, 32),
        layer("Conv2d(c, 64, 3, 2, 1)"),
        code("a.relu()"),
        NORM,
        code("F.max_pool2d(a, 2, 2, 1)"),
    ),
    "a norm before an average pool": chain(
        "bf16",
        (1, 6, 16, 16),
        layer("Conv2d(c, 6, 3, 2, 0, 2)"),
        code("F.silu(a)"),
        NORM,
        code("F.avg_pool2d(a, 2, 1, 1)"),
    ),
    "a GELU and its norm, both returned": chain(
        "fp16",
        (1, 4, 12, 12),
        layer("Conv2d(c, 64, 3, 2, 1, bias=False)"),
        code("F.gelu(a)"),
        NORM,
        outputs=(2, 3),
        batch=(1, 2, 3),
    ),
    "the mean of a sum and one of its terms": chain(
        "fp16",
        (3, 16, 47, 43),
        POINTWISE,
        layer("Conv2d(c, 32, 1, bias=False)", 0),
        code("lib.cat([a + b, a], 2).mean((2, 3), True)", 1, 2),
        batch=(1, 1024, 1024),
    ),
    "an error function": chain("fp16", PICTURE, WIDE, code("a.erf()")),
    "a power before a mean": chain("bf16", PICTURE, WIDE, code("(a.abs() + 0.5) ** 1.5"), code("a.mean(1)")),
    "a linear layer and float32 arithmetic": chain(
        "fp16", (4, 49, 64), layer("Linear(d, 64)"), code("(a.float() * 1.5 - 0.25).type_as(a)")
    ),
    "integers from a convolution": chain("fp16", PICTURE, WIDE, code("(a.float().tanh() * 0.4 + 2.5).int().float()")),
    "rows of two convolutions": chain("fp32", PICTURE, WIDE, (*WIDE, 0), code("lib.cat([a, b], 2)", 1, 2), WIDE),
    "columns of two convolutions": chain("fp16", PICTURE, WIDE, (*WIDE, 0), code("lib.cat([a, b], 3)", 1, 2), WIDE),
    "rows of two pools": chain(
        "fp16", PICTURE, WIDE, code("lib.cat([F.max_pool2d(a, 2), F.avg_pool2d(a, 2)], 2)"), WIDE
    ),
    "one head with a residual": chain(
        "fp16", (2, 16, 32), code("a + F.scaled_dot_product_attention(*[a[:, None]] * 3).transpose(1, 2).flatten(2)")
    ),
}


@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_emitted(name, on_engine):
    assert judge(PROGRAMS[name], on_engine) == ("right", "", "")


def negations(network):
    return sum(node.layer.op.name == "NEG" for node in live(network, "UNARY"))


@pytest.mark.skipif(backend.fuses_soundly(), reason="this back end has no known fault")
def test_the_remedy_is_only_where_a_fault_can_be():
    assert [name for name in PROGRAMS if "pools" not in name and not negations(PROGRAMS[name].trace())] == []
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2)).init_random()
    network = td.trace(lambda x: td.cat([model(x), model(-x)], 1), td.Input("x", (1, 3, 8, 8)), precision="fp16")
    assert negations(network) == 1


@pytest.mark.skipif(backend.fuses_soundly(), reason="this back end has no known fault")
def test_an_added_output_gets_the_remedy_too():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1)).init_random()
    network = td.trace(model, td.Input("x", (1, 3, 8, 8)), precision="fp16")
    assert negations(network) == 0
    assert negations(network.add_output("2")) == 2
    assert negations(network.add_output("0")) == 2
