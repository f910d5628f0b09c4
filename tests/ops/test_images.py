"""Pooling, padding and resampling."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.ops.harness import case, check, check_constants, constant_modes, floats, traced_modes
from tests.passes.kernel_source import longest_kernel
from tests.support import noise

CASES = {
    "max_pooling": case(
        """
        F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, (3, 2), (1, 2), ceil_mode=True)
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.max_pool2d(x, 1, 2, ceil_mode=True), F.max_pool2d(x[0], 2)
        F.max_pool2d(x, 3, 1, 1, dilation=2), F.max_pool2d(x, 2, 3, 1, 2, True), F.max_pool2d(x, 5, 1, 2)
        F.max_pool1d(x[:, 0], 3, 2, 1), F.max_pool1d(x[0, 0], 2), F.max_pool3d(x[:, None], 2, ceil_mode=True)
        F.adaptive_max_pool2d(x, 1), F.adaptive_max_pool2d(x, (3, 4)), F.adaptive_max_pool1d(x[0], 3)
        F.adaptive_max_pool3d(x[:, None], (2, None, 2)), F.max_pool2d(x, x.shape[2:])
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "pooling_indices": case(
        """
        F.max_pool2d(x, 2, return_indices=True), F.max_pool2d(x.round(), 3, 2, 1, 1, True, True)
        F.max_pool2d(x.round()[0], (3, 2), (1, 3), 1, 2, True, True), F.max_pool2d(x, x.shape[2:], return_indices=True)
        F.max_pool1d(x.round()[:, 0], 3, 2, 1, return_indices=True), F.max_pool2d(x.long(), 2, return_indices=True)
        F.max_pool3d(x.round()[:, None], 2, 1, 1, return_indices=True), F.adaptive_max_pool1d(x[0, 0], 4, True)
        F.adaptive_max_pool2d(x.round(), (3, None), True), F.adaptive_max_pool3d(x.round(), (2, 1, 11), True)
        F.max_pool2d(x.masked_fill(x > 1, math.nan).masked_fill(x < 0.5, -math.inf), 3, 2, 1, return_indices=True)
        F.max_pool2d(x[:, :, :2], 2, 1, 1, 3, return_indices=True)
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "unpooling": case(
        """
        y, i = F.max_pool2d(x, 2, return_indices=True); F.max_unpool2d(y, i, 2, output_size=x.shape)
        y, i = F.max_pool2d(x[..., :6, :6], 2, return_indices=True); F.max_unpool2d(y[0] * 2, i[0], 2)
        y, i = F.max_pool2d(x, 3, 2, 1, return_indices=True); F.max_unpool2d(y, i, 3, 2, 1, x.shape[2:])
        y, i = F.max_pool1d(x[0], 5, 1, 2, return_indices=True); F.max_unpool1d(y, i, 5, 1, 2)
        y, i = F.max_pool2d(x, 2, 1, 1, return_indices=True); F.max_unpool2d(y, i, 2, 1, 1)
        y, i = F.max_pool3d(x[:1], 3, 1, 1, return_indices=True); F.max_unpool3d(y, i, 3, 1, 1)
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "folding": case(
        """
        F.fold(F.unfold(x, 3), x.shape[2:], 3), F.fold(F.unfold(x[0], 2, stride=2), x.shape[2:], 2, stride=2)
        y = F.unfold(x, (2, 3), 2, 1, (2, 1)); F.fold(y * y.flip(-1), x.shape[2:], (2, 3), 2, 1, (2, 1))
        F.fold(x[:, :, 0, :4], 5, 1, stride=3), F.fold(x[..., :4, :6].flatten(1, 2), (4, 7), 2, (1, 3), (0, 1), (2, 2))
        x[0, 0, 0, 0] = math.nan; F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1)
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "average_pooling": case(
        """
        F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 1, 1), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True, count_include_pad=False)
        F.avg_pool2d(x, 3, 2, 1, divisor_override=2), F.avg_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, x.size()[2:])
        F.avg_pool1d(x[:, 0], 3, 2, 1), F.avg_pool3d(x[:, None], (1, 2, 2)), F.avg_pool2d(x[0], 3)
        F.avg_pool2d(x, (x.size(2), 1)), F.avg_pool2d(x, (x.size(2), x.size(3)), stride=(x.size(2), x.size(3)))
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "adaptive_pooling": case(
        """
        F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, 3), F.adaptive_avg_pool2d(x, (None, 2))
        F.adaptive_avg_pool2d(x, (1, None)), F.adaptive_avg_pool2d(x, 11), F.adaptive_avg_pool1d(x[0], 4)
        F.adaptive_avg_pool3d(x[:, None], 2), F.interpolate(x, (3, 4), mode="area")
        F.adaptive_avg_pool2d(x, (x.shape[2] // 2, x.shape[3] // 2))
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "padding": case(
        """
        F.pad(x, (1, 2)), F.pad(x, (1, 0, 2, 1), value=2.0), F.pad(x, (0, 0, 0, 0, 1, 1)), F.pad(x, (-1, 2, 1, -2))
        F.pad(x, (2, 1, 3, 0), "reflect"), F.pad(x, (2, 1, 0, 3), "replicate"), F.pad(x, (2, 1, 1, 3), "circular")
        F.pad(x, (-1, 2, 1, -1), "reflect"), F.pad(x, (-1, 2, 1, -1), "replicate"), F.pad(x, (-1, 2, 1, -1), "circular")
        F.pad(x, (1, 1), value=-math.inf), F.pad(x > 0, (1, 1), value=True), F.pad(x.long(), (1, 1), value=3)
        F.pad(x[0], (2, 2), "reflect"), F.pad(x[:, None], (1,) * 6, "replicate"), F.pad(x, (0, 0))
        F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[..., :6, :6], 3), F.channel_shuffle(x, 2)
        F.unfold(x, 3), F.unfold(x, (2, 3), dilation=2, padding=1, stride=(2, 1)), F.unfold(x[0], 2, stride=2)
        x.unfold(2, 3, 2), x.unfold(-1, 2, 2)
        """,
        x=floats("b", 4, "h", "w"),
    ),
    "resizing": case(
        """
        F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=(1.5, 0.5)), F.interpolate(x, (5, 13))
        F.interpolate(x, (11, 4), mode="nearest-exact"), F.interpolate(x, scale_factor=3.0, mode="nearest-exact")
        F.interpolate(x, scale_factor=2, mode="bilinear")
        F.interpolate(x, (5, 13), mode="bilinear", align_corners=True)
        F.interpolate(x, scale_factor=0.6, mode="bilinear"), F.interpolate(x, 1, mode="bilinear")
        F.interpolate(x, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)
        F.interpolate(x, (1, 4), mode="bilinear", align_corners=True)
        F.interpolate(x[..., :1, :1], x.shape[2:], mode="bilinear")
        F.interpolate(x, (9, 4), mode="bicubic"), F.interpolate(x, scale_factor=2, mode="bicubic", align_corners=True)
        F.interpolate(x[..., ::2, ::2], size=x.shape[-2:]), F.interpolate(x[0], 8, mode="linear")
        F.interpolate(x, scale_factor=(16 / x.shape[2] + 0.01, 0.5), mode="bilinear")
        F.affine_grid(x[:, :2, :3, 0].view(x.shape[0], 2, 3), x.shape, False)
        F.affine_grid(torch.eye(2, 3)[None], (1, 1, 3, 2), True)
        F.interpolate(x[:, None], scale_factor=2, mode="trilinear"), F.interpolate(x[:, None], scale_factor=(1, 2, 2))
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "antialiasing": case(
        """
        F.interpolate(x, (3, 4), mode="bilinear", antialias=True)
        F.interpolate(x, (12, 2), mode="bicubic", antialias=True)
        F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True)
        F.interpolate(x, (3, 11), mode="bicubic", antialias=True, align_corners=True)
        """,
        x=floats("b", 3, "h", "w"),
    ),
    "grid_sampling": case(
        "\n".join(
            f"F.grid_sample(x, grid, {mode!r}, {border!r}, {corners})"
            for mode in ("bilinear", "nearest", "bicubic")
            for border in ("zeros", "border", "reflection")
            for corners in (False, True)
        ),
        x=floats("b", 3, "h", "w"), grid=floats("b", "n", 4, 2, low=-1.3, high=1.3),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torch(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torch(case):
    check_constants(case)


def test_unpooling_does_not_repeat_the_pool_for_each_neighbour():
    def pool(x):
        return td.functional.max_pool2d(x, 3, 2, 1, return_indices=True)

    models = pool, lambda x: td.functional.max_unpool2d(*pool(x), 3, 2, 1)
    engines = (td.build(model, td.Input("x", (2, 3, 7, 7)), precision="fp16", check=False) for model in models)
    alone, both = (longest_kernel(engine.serialized.plans[0]) for engine in engines)
    assert both < 2 * alone


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
def test_unpooling_keeps_the_last_of_equal_indices(window, runner):
    """torch does so on one thread. On several, its writes race."""
    x = torch.tensor(noise(2, 3, 9, 7))
    indices = torch.nn.functional.max_pool2d(x, *window, return_indices=True)[1].numpy()
    values, expected = noise(*indices.shape, seed=1), np.zeros(x.shape, np.float32)
    for place in np.ndindex(indices.shape):
        expected[place[:2]].flat[indices[place]] = values[place]
    shape = 2, 3, td.Dim("height", 2, 4, 9), td.Dim("width", 2, 4, 9)
    network = td.trace(td.nn.MaxUnpool2d(*window), td.Input("values", shape), td.Input("indices", shape, "int64"))
    run = runner(network, check=False)  # its made-up indices would be equal outside any one window
    np.testing.assert_array_equal(run(values, indices), expected)
