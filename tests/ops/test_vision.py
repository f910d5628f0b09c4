"""`roi_align`, over a pyramid too, and `deform_conv2d`, against torchvision."""

import numpy as np
import pytest
import torch
import torchvision

import trtdsl as td
from tests.ops.harness import case, check, check_constants, constant_modes, floats, ints, traced_modes
from tests.support import noise

OPS = "import torchvision; ops = torchvision.ops if torch.__name__ == 'torch' else torch"
ROIS = f"{OPS}; rois = torch.cat([i.float(), b], 1)"
BOXES = {"x": floats("b", 3, "h", "w"), "b": floats("n", 4, low=-4, high=13), "i": ints("n", 1, low=0, high=2)}
MODES = "static dynamic constant fp16 bf16"
CASES = {
    "fixed_samples": case(
        """
        ops.roi_align(x, rois, (2, 3), sampling_ratio=2), ops.roi_align(x, rois, 2, 0.5, 1, True)
        ops.roi_align(x, [b[:2], b[2:]], 3, 1.0, 3, True), ops.roi_align(x, [b[:0], b], 1, 0.75, 2)
        ops.roi_align(x, torch.tensor([[1, 0.3, 0.4, 4.6, 5.1]]), 2, sampling_ratio=2)
        """,
        setup=ROIS, modes=MODES, **BOXES,
    ),
    "adaptive_samples": case(
        """
        ops.roi_align(x, rois, (2, 3)), ops.roi_align(x, [b.sort().values], 1, 0.5, aligned=True)
        b = b.float(); ops.roi_align(x, [torch.cat([b[:, :2] / 4, b[:, 2:] + 5], 1), b[:1]], 2, aligned=True)
        ops.roi_align(x, torch.tensor([[1, -30.0, -9, 41, 25], [0, 1, 1, 5, 7], [1, 2, 2, 2, 2]]), 2, aligned=True)
        """,
        setup=ROIS, modes=MODES, products=True, **BOXES,
    ),
    "deformable": case(
        """
        c = nn.Conv2d(4, 6, 3); ops.deform_conv2d(x, o[:, :18], c.weight, c.bias, padding=1)
        c = nn.Conv2d(4, 6, 3, groups=2); ops.deform_conv2d(x, o, c.weight, None, 1, (2, 2), 2, o[:, 9:27] / 4)
        w = nn.Conv2d(4, 4, (1, 3), groups=4).weight; ops.deform_conv2d(x, o[:, :12, ::2], w, None, (2, 1), (0, 1))
        ops.deform_conv2d(x, o[:, :8] * 4, x[:2, :, :1, :1].reshape(2, 4, 1, 1), x[0, :2, 0, 0], mask=o[:, :4] / 4)
        c = nn.Conv2d(4, 2, 1); nn.BatchNorm2d(2)(ops.deform_conv2d(x, o[:, :2].round(), c.weight))
        """,
        setup=OPS, modes=MODES, products=True, x=floats("b", 4, "h", "w"), o=floats("b", 36, "h", "w", low=-2, high=2),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("case", "mode"), traced_modes(CASES))
def test_matches_torchvision(case, mode, runner):
    check(case, mode, runner)


@pytest.mark.parametrize("case", constant_modes(CASES))
def test_constants_match_torchvision(case):
    check_constants(case)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_boxes_of_any_size(ratio, aligned):
    """Empty and reversed boxes, whole numbers of pixels for each bin, and boxes far larger than the image."""
    generator, x = np.random.default_rng(0), noise(2, 2, 19, 23)
    reverses = ratio > 0 or not aligned  # torchvision fails on a negative count of samples
    starts = generator.uniform(-30, 25, (600, 2))
    extents = generator.uniform(-0.1 * reverses, 1, (600, 2)) * generator.choice([0, 2, 8, 30, 300], (600, 1))
    boxes = np.hstack([generator.integers(0, 2, (600, 1)), starts, starts + extents]).astype(np.float32)
    boxes[::2] = boxes[::2].round()
    expected = torchvision.ops.roi_align(torch.tensor(x), torch.tensor(boxes), (3, 7), 1.0, ratio, aligned)
    actual = td.roi_align(x, boxes, (3, 7), 1.0, ratio, aligned)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_coordinates_keep_their_digits_in_sixteen_bits(precision, runner):
    def model(ops, x, boxes, offset):
        weight = torch.ones(1, 1, 1, 1)
        return [ops.roi_align(x, [boxes], 2, 1.0, ratio) for ratio in (-1, 2)] + [ops.deform_conv2d(x, offset, weight)]

    x = np.tile(np.float32([0, 1]), (1, 1, 2, 1500))
    arrays = x, np.float32([[2900.3, 0, 2901.9, 1]]), np.float32([0, 0.3]).repeat(x.size).reshape(1, 2, 2, -1)
    inputs = [td.Input(name, array.shape) for name, array in zip("xbo", arrays)]
    run = runner(td.trace(lambda *x: model(td, *x), *inputs, precision=precision))
    for actual, expected in zip(run(*arrays), model(torchvision.ops, *map(torch.tensor, arrays))):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-2)


def test_too_many_adaptive_boxes_are_refused():
    inputs = td.Input("x", (1, 256, 200, 304)), td.Input("boxes", (td.Dim("boxes", 1, 9, 5000), 5))
    with pytest.raises(td.UnsupportedError, match="give a positive sampling_ratio"):
        td.trace(lambda x, boxes: td.roi_align(x, boxes, 7), *inputs)


def pyramid(boxes, *maps):
    return td.multi_scale_roi_align(maps, boxes, (3, 2), (4, 8, 16), canonical_scale=32, canonical_level=3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 4e-3)])
def test_each_box_is_read_from_its_own_level(precision, tolerance, runner):
    """Boxes that are empty, that leave the image, and that lie exactly between two levels."""
    generator, maps = np.random.default_rng(0), [noise(2, 12, 24 >> n, 32 >> n, seed=n) for n in range(3)]
    starts = generator.uniform(-20, 100, (2, 40, 2)).round(1)
    extents = generator.uniform(0, 1, (2, 40, 2)) * generator.choice([0, 10, 50, 150], (2, 40, 1))
    starts[:, :2], extents[:, :2] = 8, [[32], [64]]
    boxes, batch = np.float32(np.concatenate([starts, starts + extents], 2)), td.Dim("batch", 1, 2, 3)
    sides = [(td.Dim(f"h{n}", 2, 24 >> n, 32), td.Dim(f"w{n}", 2, 32 >> n, 32)) for n in range(3)]
    inputs = [td.Input("boxes", (batch, 40, 4)), *(td.Input(f"x{n}", (batch, 12, *sides[n])) for n in range(3))]
    layer = torchvision.ops.MultiScaleRoIAlign([0, 1, 2], (3, 2), 2, canonical_scale=32, canonical_level=3)
    expected = layer(dict(enumerate(map(torch.tensor, maps))), list(torch.tensor(boxes)), [(96, 128)] * 2)
    actual = runner(td.trace(pyramid, *inputs, precision=precision))(boxes, *maps)
    np.testing.assert_allclose(actual, expected.unflatten(0, (2, 40)), atol=tolerance)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 3, 4), (1, 2, 8, 8), (1, 2, 4, 4)], "strides such as"),
        ([(3, 4), *[(1, 2, 8, 8)] * 3], r"boxes of shape \(1, n, 4\)"),
        ([(1, 3, 4), (1, 2, 8, 8), (1, 2, 4, 4), (1, 3, 2, 2)], "differ only in H and W"),
    ],
)
def test_a_pyramid_that_does_not_fit_is_refused(shapes, message):
    with pytest.raises(td.Error, match=message):
        td.trace(pyramid, *(td.Input(f"x{n}", shape) for n, shape in enumerate(shapes)))
