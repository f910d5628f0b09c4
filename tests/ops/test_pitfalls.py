"""Results that hand-built networks often get wrong, each with the numbers that PyTorch gives."""

import math

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise
from trtdsl import functional as F
from trtdsl import nn


@pytest.fixture
def run(runner):
    def run(model, x, shape=None, **options):
        x = np.asarray(x, getattr(x, "dtype", np.float32))
        return runner(td.trace(model, td.Input("x", shape or x.shape, x.dtype), **options))(x)

    return run


def batch_norm(channels, variance, **options):
    ones, zeros = np.ones(channels), np.zeros(channels)
    return nn.BatchNorm2d(channels, **options).load(
        {"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones * variance}
    )


def test_ceil_mode_drops_a_window_that_starts_past_the_input(run):
    def model(x):
        return nn.MaxPool2d(3, 2, ceil_mode=True)(x), nn.MaxPool1d(1, 2, ceil_mode=True)(x[..., 0])

    square, line = run(model, np.arange(24, dtype=np.float32).reshape(1, 1, 4, 6))
    assert square.tolist() == [[[[14, 16, 17], [20, 22, 23]]]]
    assert line.tolist() == [[[0, 12]]]


def test_average_pooling_counts_the_padding_by_default(run):
    def model(x):
        return nn.AvgPool2d(3, 1, 1)(x), nn.AvgPool2d(3, 1, 1, count_include_pad=False)(x)

    counted, excluded = run(model, np.ones((1, 1, 3, 3), np.float32))
    assert (counted[0, 0, 0, 0], excluded[0, 0, 0, 0]) == pytest.approx((4 / 9, 1))


def test_adaptive_windows_overlap_and_repeat(run):
    x = noise(1, 1, 5, 6)
    shrunk, grown = run(lambda x: (nn.AdaptiveAvgPool2d(3)(x), nn.AdaptiveAvgPool2d(7)(x[..., :1, :1])), x)
    means = [[x[0, 0, a:b, c : c + 2].mean() for c in (0, 2, 4)] for a, b in ((0, 2), (1, 4), (3, 5))]
    np.testing.assert_allclose(shrunk[0, 0], means, atol=1e-6)
    np.testing.assert_allclose(grown, np.full((1, 1, 7, 7), x[0, 0, 0, 0]), atol=1e-6)


def test_padding_is_never_zeros(run):
    wanted = {"reflect": [3, 2, 1, 2, 3, 2, 1], "replicate": [1, 1, 1, 2, 3, 3, 3], "circular": [2, 3, 1, 2, 3, 1, 2]}

    def model(x):
        layers = {m: nn.Conv1d(1, 1, 1, padding=2, padding_mode=m, bias=False) for m in wanted}
        convolved = {mode: layer.load({"weight": np.ones((1, 1, 1))})(x) for mode, layer in layers.items()}
        return F.pad(x, (1, 1), value=2.0), {mode: F.pad(x, (2, 2), mode) for mode in wanted}, convolved

    constant, padded, convolved = run(model, [[[1, 2, 3]]])
    assert constant.ravel().tolist() == [2, 1, 2, 3, 2]
    for results in padded, convolved:
        assert {mode: result.ravel().tolist() for mode, result in results.items()} == wanted


def test_batch_norm_uses_its_own_eps(run):
    assert run(batch_norm(1, 1e-4, eps=1e-3), [[[[1]]]]).item() == pytest.approx(30.15, abs=0.01)


def test_tiny_variances_are_folded_before_the_cast_to_fp16(run):
    conv = nn.Conv2d(1, 1, 1, bias=False).load({"weight": np.ones((1, 1, 1, 1))})
    norm = batch_norm(1, 1e-45, eps=1e-8)  # both vanish in fp16
    folded, alone = run(lambda x: (norm(conv(x)), norm(x)), [[[[0.5]]]], precision="fp16")
    assert (folded.item(), alone.item()) == pytest.approx((5000, 5000), rel=1e-3)


def test_bilinear_resizing_uses_pixel_centres(run):
    result = run(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False), [[[[0, 1]]]])
    np.testing.assert_allclose(result[0, 0, 0], [0, 0.25, 0.75, 1], atol=1e-6)


def test_a_grouped_transposed_convolution_has_all_its_channels(run):
    assert run(nn.ConvTranspose2d(4, 6, 2, groups=2).init_random(), noise(1, 4, 2, 2)).shape == (1, 6, 3, 3)


def test_normalization_does_not_overflow_fp16(run):
    layer = nn.LayerNorm(4).load({"weight": np.ones(4), "bias": np.zeros(4)})

    def model(x):
        return (
            layer(x),
            layer(x[0]),
            F.group_norm(x, 1),
            F.rms_norm(x, [4]),
            F.normalize(x) * 2,
            x / x.std(unbiased=False),
        )

    for result in run(model, [[300, -300, 300, -300]], precision="fp16"):
        np.testing.assert_allclose(result.ravel(), [1, -1, 1, -1], atol=2e-3)


def test_a_large_mask_value_makes_no_nan_in_fp16(run):
    def model(x):
        return (x + (1 - (x > 0).to(x.dtype)) * -1e9).softmax(-1), x.masked_fill(x < 9, -1e9).softmax(-1)

    masked, all_masked = run(model, [[1, 1, -1, -1]], precision="fp16")
    assert masked.tolist() == [[0.5, 0.5, 0, 0]]
    assert all_masked.tolist() == [[0.25] * 4]


def test_integer_division(run):
    true, floored = run(lambda x: (x / 2, x // 2), np.array([7, -7], np.int32))
    assert (true.tolist(), true.dtype) == ([3.5, -3.5], np.float32)
    assert (floored.tolist(), floored.dtype) == ([3, -4], np.int32)


def test_negative_indices_on_a_dynamic_axis(runner):
    run = runner(td.trace(lambda x: (x[:, -3:-1], x[..., 0]), td.Input("x", (2, td.Dim("n", 1, 4, 6)))))
    for size in 1, 2, 3, 6:
        x = noise(2, size)
        for actual, expected in zip(run(x), (x[:, -3:-1], x[..., 0])):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_flatten_keeps_the_batch(runner):
    run = runner(td.trace(nn.Flatten(), td.Input("x", (td.Dim("batch", 1, 2, 4), 4, 1, 1))))
    assert [run(noise(batch, 4, 1, 1)).shape for batch in (1, 2, 3, 4)] == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_the_two_forms_of_gelu(run):
    x = np.linspace(-4, 4, 161, dtype=np.float32)
    exact, rough = run(lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")), x)
    np.testing.assert_allclose(exact, [v / 2 * (1 + math.erf(v / 2**0.5)) for v in x.tolist()], atol=1e-5, rtol=0)
    np.testing.assert_allclose(
        rough, x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))), atol=1e-5, rtol=0
    )
    assert np.abs(exact - rough).max() == pytest.approx(4.7e-4, rel=0.05)


def test_each_row_of_a_batch_equals_its_single_run(runner):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(32, 5), nn.Softmax(1)).init_random()
    run, x = runner(td.trace(model, td.Input("x", (td.Dim("batch", 1, 4, 4), 3, 8, 8)))), noise(4, 3, 8, 8)
    singles = np.concatenate([run(image[None]) for image in x])
    np.testing.assert_allclose(run(x), singles, atol=1e-3 if runner.on_gpu else 1e-6)
    assert np.ptp(singles, 0).max() > 0.05


@pytest.mark.parametrize("factor", [0.7, 0.29, 0.57, 1 / 3, 1.1, 2.3, 0.75, 2**-0.5, np.float32(0.7)])
def test_a_dynamic_scaled_size_is_rounded_as_torch_rounds_it(factor):
    def model(x):
        size = F.interpolate(x, scale_factor=factor).shape[2]
        for length in range(10, 700, 10):
            with x.network.fixed({"n": length}):
                assert size.now() == math.floor(length * float(factor)), length
        return x

    td.trace(model, td.Input("x", (1, 1, td.Dim("n", 4, 8, 700))))


def test_resizing_by_a_fraction_at_dynamic_sizes(runner):
    shape = 1, 1, td.Dim("h", 8, 64, 128), td.Dim("w", 8, 64, 128)
    run = runner(td.trace(lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear"), td.Input("x", shape)))
    for x in noise(1, 1, 90, 70), noise(1, 1, 10, 127):  # 90 * 0.7 is just below 63
        expected = torch.nn.functional.interpolate(torch.tensor(x), scale_factor=0.7, mode="bilinear")
        torch.testing.assert_close(torch.from_numpy(run(x)), expected, atol=1e-4, rtol=1e-7)


@pytest.mark.parametrize(
    ("shape", "source"),
    [
        ((1, 2, 317, 317), "F.max_pool2d(x, 317), F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x - 9, 320, 150, 20)"),
        ((1, 1, 700, 650), "F.avg_pool2d(x, 330, 200, 30, True, False), F.adaptive_avg_pool2d(x, 2)"),
        ((1, 2, 900, 9), "F.max_pool2d(x, (300, 3), (100, 2), 1, 1, True), F.avg_pool2d(x, (256, 2), None, 1, True)"),
        ((1, 2, 700, 600), "F.max_pool2d(x - 9, 300, 10, 20), F.avg_pool2d(x, (511, 256), (7, 1), 3, True, False)"),
        ((2, 3, 4000), "F.max_pool1d(x, 1024, 1, 512), F.avg_pool1d(x, 1021, 2)"),
        ((1, 1, 250_000), "F.max_pool1d(x - 9, 10**5, 60_000, 500, 1, True), F.avg_pool1d(x, 10**5, None, 30_000)"),
    ],
)
def test_pooling_windows_of_any_size(run, shape, source):
    x = noise(*shape) + 1
    expected = eval(source, {"F": torch.nn.functional, "x": torch.tensor(x).double()})
    for actual, wanted in zip(run(lambda x: eval(source, {"F": F, "x": x}), x), expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), wanted.float(), atol=0, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("key", [[[0, 3]], [[0, 3], [1, 2]], [slice(None), [4, 0]], [..., 1], [0, None], [[1]] * 32])
def test_a_list_as_the_whole_index(run, key):
    x = noise(5, 5, 5)
    torch.testing.assert_close(torch.from_numpy(run(lambda x: x[key], x)), torch.from_numpy(x)[key], rtol=0, atol=0)
