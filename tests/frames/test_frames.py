"""Frames on their way into an engine, against OpenCV, Pillow and torch."""

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
from tests.support import noise
from trtdsl.frames import FrameRunner, Placement, kernels, taps

# A frame's width and height, and its place in an input of 64 × 48.
PLACES = [
    ((192, 108), (64, 36), (0, 6)),
    ((37, 91), (20, 48), (22, 0)),
    ((5, 3), (64, 38), (0, 5)),
    ((1, 1), (48, 48), (8, 0)),
    ((64, 48), (64, 48), (0, 0)),
    ((1001, 707), (99, 70), (-17, -11)),
    ((90, 400), (70, 30), (-3, 9)),
]
METHODS = ["linear", "bilinear", "bicubic"]


def frame(width, height, channels=3):
    return np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("size", "scaled", "corner"), PLACES)
def test_the_host_resizes_as_opencv_and_pillow_do(size, scaled, corner, method):
    pixels, expected = frame(*size), Image.new("RGB", (64, 48), (114,) * 3)
    if method == "linear":
        resized = Image.fromarray(pytest.importorskip("cv2").resize(pixels, scaled))
    else:
        resized = Image.fromarray(pixels).resize(scaled, Image.Resampling[method.upper()])
    expected.paste(resized, corner)
    assert np.array_equal(Placement((64, 48), scaled, corner, method).apply(pixels), expected)


@pytest.mark.parametrize("method", taps.INTERPOLATIONS[1:])
@pytest.mark.parametrize(("length", "scaled"), [(1001, 99), (5, 64), (1, 9), (48, 48), (30, 1), (60, 40), (500, 224)])
def test_the_weights_are_pillows(length, scaled, method):
    pixels, (indices, weights) = frame(length, 9, 1)[..., 0], taps.taps(length, scaled, range(scaled), method)
    expected = Image.fromarray(pixels).resize((scaled, 9), Image.Resampling[method.upper()])
    assert np.array_equal(((pixels[:, indices] * weights).sum(2) + 2**21 >> 22).clip(0, 255), expected)


def test_only_every_third_row_of_1080_is_read():
    assert np.unique(taps.taps(1080, 360, range(360), "linear").indices).tolist() == list(range(1, 1080, 3))


def test_masks_are_torchs_interpolation():
    planes, coefficients = noise(5, 12, 16), noise(3, 5, seed=1)
    boxes = [(0, 0, 200, 125), (30, 7, 77, 120), (9, 9, 9, 20)]
    mixtures = torch.tensor(np.tensordot(coefficients, planes, 1))[None, :, 1:11]
    expected = torch.nn.functional.interpolate(mixtures, (125, 200), mode="bilinear")[0].numpy() > 0
    masks = Placement((64, 48), (64, 40), (0, 4)).masks(planes, coefficients, boxes, 200, 125)
    for mask, whole, (left, top, right, bottom) in zip(masks, expected, boxes, strict=True):
        assert np.array_equal(mask, whole[top:bottom, left:right])


def test_masks_lie_right_where_the_padding_splits_a_cell():
    planes, placement = noise(1, 12, 16), Placement((64, 48), (64, 37), (0, 5))
    centres = np.stack(np.meshgrid(np.arange(200), np.arange(115)), -1) + 0.5
    grid = torch.tensor((centres * [64 / 200, 37 / 115] + [0, 5]) / [32, 24] - 1, dtype=torch.float32)
    expected = torch.nn.functional.grid_sample(torch.tensor(planes)[None], grid[None], align_corners=False)[0, 0] > 0
    (mask,) = placement.masks(planes, np.ones((1, 1)), [(7, 7, 193, 108)], 200, 115)
    assert np.array_equal(mask, expected[7:108, 7:193])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_the_kernels_compile(dtype):
    assert all(kernels.compiled(source, dtype, 89) for source in (kernels.PLACE, kernels.MIX, kernels.THRESHOLD))


def test_refusals():
    with pytest.raises(td.ArgumentError, match="linear, bilinear, bicubic"):
        Placement((8, 8), (8, 8), interpolation="area")
    with pytest.raises(td.ArgumentError, match="shows nothing"):
        Placement((8, 8), (8, 8), (8, 0))
    with pytest.raises(td.ArgumentError, match="a batch of images"):
        FrameRunner(td.build(lambda x: x + 1, td.Input("x", (1, 8))))
    with pytest.raises(td.ArgumentError, match="1 or 3 numbers"):
        FrameRunner(td.build(lambda x: x + 1, td.Input("x", (1, 3, 8, 8))), (0, 0))


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_the_gpu_gives_the_hosts_pixels(dtype, channels):
    batch, mean, std = td.Dim("batch", 2, 4, 8), np.linspace(0.3, 0.5, channels), np.linspace(0.2, 0.3, channels)
    spec = td.Input("x", (batch, 48, 64, channels) if dtype == "uint8" else (batch, channels, 48, 64), dtype)
    run = FrameRunner(td.build(lambda x: x.float() * 2, spec), mean, std)
    frames = [frame(*size, max(channels, 3)) for size, _, _ in PLACES]
    frames[0], frames[1], frames[5] = frames[0][..., ::-1], np.asfortranarray(frames[1]), frames[5][::-1, ::-1, ::-1]
    for method in METHODS:
        places = [Placement((64, 48), scaled, corner, method) for _, scaled, corner in PLACES]
        expected = np.stack([place.apply(pixels, channels == 1) for pixels, place in zip(frames, places)])
        if dtype != "uint8":
            expected = ((expected / 255 - mean) / std).transpose(0, 3, 1, 2)
        tolerance = 2e-3 if dtype == "float16" else 1e-6
        np.testing.assert_allclose(run(frames, places) / 2, expected, atol=tolerance)
        np.testing.assert_allclose(run(frames[1:2], places[1:2]) / 2, expected[[1, 1]], atol=tolerance)
    with pytest.raises(td.ArgumentError, match=r"uint8 array .* but got float32 \(3, 5"):
        run([np.float32(frames[2])], places[2:3])


@pytest.mark.gpu
def test_the_gpu_gives_the_hosts_masks():
    def model(x):
        return {"planes": x[:, :, ::4, ::4] - 0.5, "copy": x[:, :, ::4, ::4] - 0.5}

    run = FrameRunner(td.build(model, td.Input("x", (2, 3, 48, 64))), planes="planes")
    places = [Placement((64, 48), scaled, corner) for _, scaled, corner in PLACES[:2]]
    outputs, coefficients = run([frame(1920, 1080), frame(37, 91)], places), noise(3, 3)
    assert outputs["planes"] is None and run.masks(0, coefficients[:0], []) == []
    for row, (width, height) in enumerate([(1920, 1080), (37, 91)]):
        boxes = [(3, 5, 30, 80), (9, 9, 9, 20), (0, 0, width, height)]
        expected = places[row].masks(outputs["copy"][row], coefficients, boxes, width, height)
        for mask, want in zip(run.masks(row, coefficients, boxes), expected, strict=True):
            assert mask.shape == want.shape and (mask != want).sum() <= 1e-4 * want.size
        assert 0.2 < expected[2].mean() < 0.8
