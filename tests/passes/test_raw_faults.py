"""The fusions that RTX gets wrong, in raw TensorRT calls, with and without their remedies."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.passes.kernel_source import has_an_unused_pointer
from tests.support import noise, python, relative_error
from trtdsl.backend import messages, trt
from trtdsl.runtime.serialized import SerializedEngine
from trtdsl.runtime.trial import trial

X, KERNEL = noise(2, 16, 12, 12).astype(np.float16), (noise(32, 16, 3, 3) / 12).astype(np.float16)
SCALES, FIRST = noise(1, 32, 1, 1), np.zeros(1, np.int32)
MATRIX, BIAS, TWO = (array.astype(np.float16) for array in (noise(1, 12, 32), noise(1, 1, 32), np.full((1, 1, 1), 2)))
MIXER = (noise(1, 64, 64) / 16).astype(np.float16)
COLUMN = noise(12, 1).astype(np.float16)
PLAIN, TRANSPOSED = trt.MatrixOperation.NONE, trt.MatrixOperation.TRANSPOSE


def negated_twice(add, x):
    return add("unary", add("unary", x, trt.UnaryOperation.NEG), trt.UnaryOperation.NEG)


def gathered(add, x):
    whole = add("gather", add("shuffle", x, reshape_dims=(1, *x.shape)), add("constant", (1,), FIRST), 0)
    return add("shuffle", whole, reshape_dims=x.shape)


def double_cast(add, x, guard):
    wide = add("cast", add("convolution_nd", x, 32, (3, 3), KERNEL), trt.float32)
    scaled = add("elementwise", wide, add("constant", SCALES.shape, SCALES), trt.ElementWiseOperation.PROD)
    narrow = guard(negated_twice, add("cast", scaled, trt.float16))
    return add("pooling_nd", add("cast", narrow, trt.float32), trt.PoolingType.MAX, (1, 2))


def spatial_concatenation(add, x, guard):
    parts = [add("convolution_nd", y, 32, (3, 3), KERNEL) for y in (x, add("unary", x, trt.UnaryOperation.ABS))]
    return add("pooling_nd", guard(negated_twice, add("concatenation", parts, axis=2)), trt.PoolingType.MAX, (1, 2))


def slice_from_zero(add, x, guard):
    column = guard(gathered, add("slice", x, (0, 0, 0, 0), (2, 16, 12, 1), (1, 1, 1, 1)))
    difference = add("elementwise", x, column, trt.ElementWiseOperation.SUB)
    return add("reduce", difference, trt.ReduceOperation.MAX, 0b1100, False)


def strided_mean(add, x, guard):
    mean = add("reduce", add("convolution_nd", x, 32, (3, 3), KERNEL), trt.ReduceOperation.AVG, 0b10, True)
    some = add("slice", guard(gathered, mean), (0, 0, 0, 1), (2, 1, 5, 5), (1, 1, 2, 2))
    return add("pooling_nd", some, trt.PoolingType.MAX, (1, 2))


def one_key(add, x, guard):
    rows = add("shuffle", x, reshape_dims=(384, 1, 12))
    weights = add("softmax", add("matrix_multiply", rows, PLAIN, rows, TRANSPOSED), axes=0b100)
    return add("matrix_multiply", guard(gathered, weights), PLAIN, rows, PLAIN)


def scaled_relu(add, x, guard):
    matrix, bias, two = (add("constant", array.shape, array) for array in (MATRIX, BIAS, TWO))
    linear = add("elementwise", add("matrix_multiply", x, PLAIN, matrix, PLAIN), bias, trt.ElementWiseOperation.SUM)
    active = add("activation", guard(negated_twice, linear), trt.ActivationType.RELU)
    return add("elementwise", active, two, trt.ElementWiseOperation.PROD)


def dropped_bias(add, x, guard):
    return scaled_relu(add, add("shuffle", x, reshape_dims=(32, 12, 12)), guard)


def flipped_maximum(add, x, guard):
    largest = guard(gathered, add("reduce", x, trt.ReduceOperation.MAX, 0b1000, True))
    return add("slice", largest, (0, 0, 0, 0), (2, 16, 12, 1), (1, 1, 1, -1))


def flipped_product(add, x, guard):
    rows = add("shuffle", x, reshape_dims=(384, 12))
    product = add("matrix_multiply", rows, PLAIN, add("constant", COLUMN.shape, COLUMN), PLAIN)
    return add("slice", guard(gathered, product), (0, 0), (384, 1), (1, -1))


def four_results(add, x, guard):
    first = add("unary", x, trt.UnaryOperation.ABS)
    second = add("unary", first, trt.UnaryOperation.SIN)
    last = (add("unary", second, op) for op in (trt.UnaryOperation.COS, trt.UnaryOperation.EXP))
    results = guard(negated_twice, first), second, *last
    return add("concatenation", [add("convolution_nd", y, 32, (3, 3), KERNEL) for y in results], axis=1)


def column_and_row(add, x, guard):
    column = add("unary", add("shuffle", x, reshape_dims=(384, 12, 1)), trt.UnaryOperation.ABS)
    pairs = add("elementwise", column, add("shuffle", column, reshape_dims=(384, 1, 12)), trt.ElementWiseOperation.SUB)
    return add("reduce", guard(gathered, pairs), trt.ReduceOperation.MAX, 0b100, False)


def offset_by_sample(add, x, guard):
    result = guard(negated_twice, add("convolution_nd", x, 32, (3, 3), KERNEL))
    return add(
        "elementwise", result, add("reduce", x, trt.ReduceOperation.MAX, 0b1110, True), trt.ElementWiseOperation.SUM
    )


def clip_and_tanh(add, x, guard):
    clipped = add("activation", add("convolution_nd", x, 32, (3, 3), KERNEL), trt.ActivationType.CLIP, alpha=0, beta=6)
    return add("activation", guard(negated_twice, clipped), trt.ActivationType.TANH)


def dropped_bound(add, x, guard):
    clipped = add("activation", add("convolution_nd", x, 32, (3, 3), KERNEL), trt.ActivationType.CLIP, alpha=0, beta=1)
    return add(
        "pooling_nd", add("unary", guard(gathered, clipped), trt.UnaryOperation.NEG), trt.PoolingType.MAX, (1, 2)
    )


def shared_keys(add, x, guard):
    def attention(*operands, copy=0):
        *batch, rows, columns = range(len(operands[0].shape))
        operands = [*operands, add("shuffle", operands[1], first_transpose=(*batch, columns, rows))]
        for _ in range(copy):
            operands = [guard(negated_twice, operand) for operand in operands]
        queries, values, keys = operands
        weights = add("softmax", add("matrix_multiply", queries, PLAIN, keys, PLAIN), axes=1 << columns)
        return add("matrix_multiply", weights, PLAIN, values, PLAIN)

    small = add("activation", x, trt.ActivationType.TANH)
    heads = add("shuffle", small, reshape_dims=(2, 36, 4, 16), second_transpose=(0, 2, 1, 3))
    merged = add("shuffle", attention(heads, heads), first_transpose=(0, 2, 1, 3), reshape_dims=(2, 36, 64))
    memory = add("matrix_multiply", merged, PLAIN, add("constant", MIXER.shape, MIXER), PLAIN)
    return attention(attention(add("shuffle", small, reshape_dims=(2, 36, 64)), memory, copy=1), memory, copy=2)


def spatial_pad(add, x, guard):
    result = add("convolution_nd", x, 32, (3, 3), KERNEL)
    padded = add("slice", result, (0, 0, 0, -1), (2, 32, 10, 13), (1, 1, 1, 1), mode=trt.SampleMode.FILL)
    return add("pooling_nd", guard(negated_twice, padded), trt.PoolingType.MAX, (1, 2))


def rival_activations(add, x, guard):
    mean = guard(negated_twice, add("reduce", x, trt.ReduceOperation.AVG, 0b1100, False))
    both = (add("activation", mean, kind) for kind in (trt.ActivationType.RELU, trt.ActivationType.GELU_TANH))
    return add("elementwise", *both, trt.ElementWiseOperation.SUM)


def single_head(add, x, guard):
    rows, head = (add("shuffle", x, reshape_dims=shape) for shape in ((2, 48, 48), (2, 1, 48, 48)))
    product = guard(negated_twice, add("matrix_multiply", head, PLAIN, head, PLAIN))
    moved = add("shuffle", product, first_transpose=(0, 2, 1, 3))
    return add("elementwise", add("shuffle", moved, reshape_dims=(2, 48, 48)), rows, trt.ElementWiseOperation.SUM)


def plan(fault, remedied):
    def add(kind, *args, **settings):
        layer = getattr(network, f"add_{kind}")(*args)
        for name, value in settings.items():
            setattr(layer, name, value)
        return layer.get_output(0)

    builder, is_dynamic = trt.Builder(messages.logger()), fault is scaled_relu
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    x = network.add_input("x", trt.float16, (-1, 12, 12) if is_dynamic else X.shape)
    network.mark_output(fault(add, x, lambda remedy, tensor: remedy(add, tensor) if remedied else tensor))
    config = builder.create_builder_config()
    if is_dynamic:
        profile = builder.create_optimization_profile()
        profile.set_shape("x", *((batch, 12, 12) for batch in (1, 8, 32)))
        config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(network, config))


def floats(array):
    return torch.tensor(array).float()


def convolved(x):
    return torch.conv2d(x, floats(KERNEL))


def attended_twice(x):
    def attention(queries, values):
        return (queries @ values.mT).softmax(-1) @ values

    heads = x.tanh().reshape(2, 36, 4, 16).transpose(1, 2)
    memory = attention(heads, heads).transpose(1, 2).flatten(2) @ floats(MIXER)
    return attention(attention(x.tanh().reshape(2, 36, 64), memory), memory)


def four_convolved(x):
    second = x.abs().sin()
    return torch.cat([convolved(y) for y in (x.abs(), second, second.cos(), second.exp())], 1)


REFERENCES = {
    double_cast: lambda x: torch.max_pool2d(convolved(x) * floats(SCALES), (1, 2), 1),
    spatial_concatenation: lambda x: torch.max_pool2d(torch.cat([convolved(x), convolved(x.abs())], 2), (1, 2), 1),
    slice_from_zero: lambda x: (x - x[..., :1]).amax((2, 3)),
    strided_mean: lambda x: torch.max_pool2d(convolved(x).mean(1, True)[..., ::2, 1::2], (1, 2), 1),
    one_key: lambda x: x.reshape(384, 1, 12),
    scaled_relu: lambda x: (x @ floats(MATRIX) + floats(BIAS)).relu() * 2,
    dropped_bias: lambda x: REFERENCES[scaled_relu](x.reshape(32, 12, 12)),
    flipped_maximum: lambda x: x.amax(3, True),
    flipped_product: lambda x: x.reshape(384, 12) @ floats(COLUMN),
    four_results: four_convolved,
    column_and_row: lambda x: (x.abs().reshape(384, 12, 1) - x.abs().reshape(384, 1, 12)).amax(2),
    offset_by_sample: lambda x: convolved(x) + x.amax((1, 2, 3), True),
    clip_and_tanh: lambda x: convolved(x).clamp(0, 6).tanh(),
    dropped_bound: lambda x: torch.max_pool2d(-convolved(x).clamp(0, 1), (1, 2), 1),
    shared_keys: attended_twice,
    spatial_pad: lambda x: torch.max_pool2d(F.pad(convolved(x), (1, 2)), (1, 2), 1),
    rival_activations: lambda x: x.mean((2, 3)).relu() + F.gelu(x.mean((2, 3)), approximate="tanh"),
}

with_and_without_the_remedy = pytest.mark.parametrize(
    "remedied", [True, pytest.param(False, marks=pytest.mark.xfail(reason="RTX 1.6 gets it wrong"))]
)


@pytest.mark.gpu
@with_and_without_the_remedy
@pytest.mark.parametrize("fault", REFERENCES)
def test_results(fault, remedied):
    if fault is flipped_product and not remedied:
        pytest.xfail("it reads outside its memory, after which the process can't use the GPU")
    x = X[0] if fault is scaled_relu else X
    (result,) = trial(SerializedEngine([plan(fault, remedied)]), 0).call([x])
    assert relative_error(result, REFERENCES[fault](floats(x))) < 2e-3


@with_and_without_the_remedy
def test_a_kernel_stores_all_four_results(remedied):
    assert not has_an_unused_pointer(plan(four_results, remedied))


@with_and_without_the_remedy
def test_the_builders_crash(remedied):
    assert python("-c", f"from tests.passes.test_raw_faults import *; plan(single_head, {remedied})").returncode == 0
