"""Layer options that the ONNX cases don't reach. Every run also checks its shapes against TensorRT's own."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from trtdsl import errors
from trtdsl.backend import trt


def configure(layer, **attributes):
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def needs(raw, method):
    if not hasattr(raw.network, method):
        pytest.skip(f"this TensorRT has no {method}")
    return getattr(raw, method)


@pytest.mark.parametrize("mode", ["EXPLICIT_ROUND_DOWN", "EXPLICIT_ROUND_UP", "SAME_UPPER", "SAME_LOWER"])
def test_windows_give_the_shapes_that_tensorrt_infers(raw, mode):
    x = raw.input(torch.randn(1, 1, 7, 8))
    for size, stride, before, after in itertools.product((2, 3), (1, 2, 4), (0, 1), (0, 1)):
        window, kernel = (size, size), np.ones(size * size, np.float32)
        for layer in (
            configure(raw.add_convolution_nd(x, 1, window, kernel), dilation_nd=(1, 2)),
            configure(raw.add_deconvolution_nd(x, 1, window, kernel), dilation_nd=(1, 2)),
            raw.add_pooling_nd(x, trt.PoolingType.MAX, window),
        ):
            configure(layer, stride_nd=(stride,) * 2, pre_padding=(before,) * 2, post_padding=(after,) * 2)
            layer.padding_mode = getattr(trt.PaddingMode, mode)
            assert raw.run(layer).shape == tuple(layer.get_output(0).shape)


def test_resize_scales_give_the_shapes_that_tensorrt_infers(raw):
    for size, scale in itertools.product((3, 10, 30, 49, 100), (1 / 3, 0.7, 0.9, 1.1, 2.3, 64 / 49)):
        layer = configure(raw.add_resize(raw.input(torch.ones(1, size))), scales=[1, scale])
        assert raw.run(layer).shape == tuple(layer.get_output(0).shape)


@pytest.mark.parametrize(("operation", "expected"), [("DIV", [3, -3, -3, 3]), ("FLOOR_DIV", [3, -4, -4, 3])])
def test_integer_division_rounds_as_tensorrt_does(raw, operation, expected):
    quotients = raw.binary(operation, raw.constant([7, -7, 7, -7]), raw.constant([2, 2, -2, -2]))
    assert raw.run(quotients).tolist() == expected
    # Used as a shape, the quotients are worked out by TensorRT itself.
    sized = raw.add_slice(raw.input(torch.ones(9, 9, 9, 9)), (0,) * 4, (1,) * 4, (1,) * 4)
    sized.set_input(2, raw.binary("SUM", quotients, raw.constant([5])))
    assert [size - 5 for size in sized.get_output(0).shape] == expected


@pytest.mark.parametrize("excludes", [False, True])
def test_average_pooling_never_counts_the_overhang(raw, excludes):
    x = torch.randn(1, 2, 6, 6)
    layer = raw.add_pooling_nd(raw.input(x), trt.PoolingType.AVERAGE, (3, 3))
    configure(layer, stride_nd=(2, 2), padding_nd=(1, 1), padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP)
    layer.average_count_excludes_padding = excludes
    assert_close(raw.run(layer), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=not excludes))


def test_average_pooling_in_three_dimensions_with_a_window_larger_than_the_input(raw):
    x = torch.randn(1, 2, 1, 4, 4)
    layer = configure(raw.add_pooling_nd(raw.input(x), trt.PoolingType.AVERAGE, (3, 3, 3)), padding_nd=(1, 1, 1))
    assert_close(raw.run(layer)[:, :, 0], F.avg_pool2d(x[:, :, 0], 3, 1, 1, count_include_pad=False))


def test_blended_pooling(raw):
    x = torch.randn(1, 2, 4, 4)
    layer = configure(raw.add_pooling_nd(raw.input(x), trt.PoolingType.MAX_AVERAGE_BLEND, (2, 2)), blend_factor=0.25)
    assert_close(raw.run(layer), 0.75 * F.max_pool2d(x, 2, 1) + 0.25 * F.avg_pool2d(x, 2, 1))


def test_grouped_deconvolution_with_a_bias(raw):
    x, kernel, bias = torch.randn(2, 4, 3, 3), torch.randn(4, 3, 2, 2), torch.randn(6)
    layer = raw.add_deconvolution_nd(raw.input(x), 6, (2, 2), kernel.numpy(), bias.numpy())
    configure(layer, num_groups=2, stride_nd=(2, 2), padding_nd=(1, 0))
    assert_close(raw.run(layer), F.conv_transpose2d(x, kernel, bias, 2, (1, 0), groups=2))


def test_padding_pads_and_crops(raw):
    x = torch.randn(1, 1, 3, 4)
    assert_close(raw.run(raw.add_padding_nd(raw.input(x), (1, -1), (0, 2))), F.pad(x, (-1, 2, 1, 0)))


@pytest.mark.parametrize(("mode", "shape"), [("UNIFORM", (1,)), ("CHANNEL", (3, 1, 1)), ("ELEMENTWISE", (3, 4, 5))])
def test_scale(raw, mode, shape):
    x, (shift, scale, power) = torch.rand(2, 3, 4, 5), torch.rand(3, *shape)
    layer = raw.add_scale(raw.input(x), getattr(trt.ScaleMode, mode), shift.numpy(), scale.numpy(), power.numpy())
    assert_close(raw.run(layer), (x * scale + shift) ** power)


@pytest.mark.parametrize(("method", "count"), [("add_normalization", 2), ("add_normalization_v2", 6)])
def test_group_normalization_scales_by_group_or_by_channel(raw, method, count):
    x, affine = torch.randn(2, 6, 3, 3), torch.randn(2, 1, count, 1, 1)
    layer = configure(needs(raw, method)(raw.input(x), *map(raw.constant, affine), 0b1100), num_groups=2)
    assert_close(raw.run(layer), F.group_norm(x, 2, *affine.flatten(1).repeat_interleave(6 // count, 1)))


@pytest.mark.parametrize(
    ("mode", "name"), [("WRAP", "wrap"), ("CLAMP", "edge"), ("REFLECT", "reflect"), ("FILL", "constant")]
)
def test_a_backward_slice_far_out_of_bounds(raw, mode, name):
    x = torch.arange(1.0, 5.0)
    layer = configure(raw.add_slice(raw.input(x), (12,), (8,), (-3,)), mode=getattr(trt.SampleMode, mode))
    assert raw.run(layer).tolist() == np.pad(x.numpy(), 9, name)[::-3].tolist()


def test_a_slice_of_some_axes(raw):
    x = torch.randn(2, 5)
    assert_close(raw.run(configure(raw.add_slice(raw.input(x), (1,), (2,), (2,)), axes=(1,))), x[:, 1::2])


def test_gather_with_a_shared_first_axis(raw):
    x, indices = torch.randn(2, 5), torch.tensor([[0, 4, 1], [3, 3, 2]])
    layer = configure(raw.add_gather(raw.input(x), raw.input(indices), 1), num_elementwise_dims=1)
    assert_close(raw.run(layer), x.gather(1, indices))


def test_a_shuffle_transposes_reshapes_and_transposes(raw):
    x = torch.randn(2, 3, 4)
    layer = raw.add_shuffle(raw.input(x))
    configure(layer, first_transpose=(2, 0, 1), reshape_dims=(0, -1), second_transpose=(1, 0))
    assert_close(raw.run(layer), x.permute(2, 0, 1).reshape(4, 6).T)


def test_an_integer_range_is_exact(raw):
    layer = configure(raw.add_fill((2,), trt.FillOperation.LINSPACE, trt.int32), alpha=2.0**24, beta=1.0)
    assert raw.run(layer).tolist() == [2**24, 2**24 + 1]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_does_not_scale(raw, causal):
    q, k, v = torch.randn(3, 1, 2, 4, 8)
    attention = needs(raw, "add_attention")(*map(raw.input, (q, k, v)), trt.AttentionNormalizationOp.SOFTMAX, causal)
    assert_close(raw.run(attention.get_output(0)), F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=1))


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("int8", [0.5, 1.5, 2.5, -2.5, 1000, -1000], [0, 2, 2, -2, 127, -128]),
        ("fp8", [17, 19, 0.3, 1000, -torch.inf], [16, 20, 0.3125, 448, -448]),
    ],
)
def test_quantization_rounds_to_even_and_saturates(raw, dtype, values, expected):
    layer = raw.add_quantize(raw.input(torch.tensor(values) * 2), raw.constant(2.0), getattr(trt, dtype))
    assert raw.run(layer).float().tolist() == expected


def test_convolution_with_a_kernel_quantized_by_channel(raw):
    x, kernel, scales = torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3), torch.tensor([0.5, 0.125, 0.0078125])
    quantize = configure(raw.add_quantize(raw.constant(kernel), raw.constant(scales), trt.int8), axis=0)
    dequantize = configure(raw.add_dequantize(quantize.get_output(0), raw.constant(scales), trt.float32), axis=0)
    layer = raw.add_convolution_nd(raw.input(x), 3, (3, 3), trt.Weights())
    layer.set_input(1, dequantize.get_output(0))
    rounded = torch.fake_quantize_per_channel_affine(kernel, scales, torch.zeros(3, dtype=torch.int32), 0, -128, 127)
    assert_close(raw.run(layer), F.conv2d(x, rounded))


def test_channel_scales_need_an_axis(raw):
    with pytest.raises(errors.ShapeError):
        raw.run(raw.add_quantize(raw.input(torch.ones(2, 2)), raw.constant([1.0, 2.0]), trt.int8))
