"""Real-ESRGAN against spandrel, with seeded weights."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
import zoo
from tests.zoo.references import PHOTOS, both_ways
from tests.zoo.seeded import check, images, seed
from zoo.command import main
from zoo.tasks.upscaling import MARGIN, stretches

spandrel = pytest.importorskip("spandrel")
X = images(2, 21, 30) / 4 + 0.5


def reference(name, scale=4, depth=2, width=16):
    from spandrel.architectures import ESRGAN, Compact

    if name == "realesrgan_compact":
        return Compact.Compact(num_feat=width, num_conv=depth, upscale=scale)
    fold = 4 // scale
    return ESRGAN.ESRGAN(
        in_nc=3 * fold**2, num_filters=width, num_blocks=depth, shuffle_factor=fold if fold > 1 else None
    )


def saved(path, scale=2):
    """A small generator whose pixels mostly lie between black and white, and which sees four pixels far."""
    model = seed(reference("realesrgan_compact", scale), X)
    model.body[-1].weight /= 10
    torch.save({"params": model.state_dict()}, path)
    return model


def pixels(model, picture):
    x = torch.tensor(np.float32(picture) / 255).permute(2, 0, 1)[None]
    return (model(x)[0].clamp(0, 1) * 255).round().permute(1, 2, 0).numpy()


@pytest.mark.parametrize(("name", "scale"), [("realesrgan", 4), ("realesrgan", 2), ("realesrgan_compact", 3)])
def test_matches_spandrel_at_odd_sizes(name, scale, runner, record_property):
    theirs = seed(reference(name, scale), X)
    shape = td.Dim("batch", 1, 2, 3), 3, td.Dim("height", 8, 32, 32), td.Dim("width", 8, 32, 32)
    run = runner(td.trace(zoo.load(name, theirs.state_dict()), td.Input("image", shape)))
    check(run(X), theirs(torch.tensor(X)), runner, record_property, gpu_limit=2e-3)


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_the_published_files_layout_is_read_as_spandrel_reads_it(scale, tmp_path):
    state = zoo.create("realesrgan", scale=scale, depth=2, width=16).init_random().state_dict()
    assert any(re.fullmatch(r"body\.1\.rdb3\.conv5\.weight", key) for key in state)
    torch.save({"params_ema": {key: torch.tensor(value.numpy()) for key, value in state.items()}}, tmp_path / "x.pth")
    theirs = spandrel.ModelLoader().load_from_file(tmp_path / "x.pth")
    ours = td.trace(zoo.load("realesrgan", tmp_path / "x.pth"), td.Input("image", X.shape)).simulate(X)
    assert theirs.scale == scale
    np.testing.assert_allclose(ours, theirs.model(torch.tensor(X)).detach(), atol=1e-4)


@pytest.mark.parametrize("most", [1, 5, 64, 100])
def test_tiles_cover_each_pixel_once_with_a_margin(most):
    margin = min(MARGIN, most // 4)
    for length in range(1, 4 * most + 2):
        tiles = stretches(length, 1, most)
        assert [pixel for tile in tiles for pixel in range(tile.keep_from, tile.keep_to)] == list(range(length))
        for start, size, first, last in tiles:
            assert size == min(length, most) and 0 <= start <= length - size
            assert (first == 0 or first - start >= margin) and (last == length or start + size - last >= margin)


@both_ways
def test_tiles_give_the_whole_pictures_pixels(simulate, tmp_path):
    model = saved(tmp_path / "x2.pth")
    options = {"size": "8:32:32", "batch": "1:3:3", "precision": "fp32", "simulate": simulate}
    predictor = zoo.build("realesrgan_compact", tmp_path / "x2.pth", **options)
    pictures = [np.asarray(Image.open(PHOTOS[0]).resize(size)) for size in [(75, 50), (20, 41), (9, 8), (1, 3)]]
    *results, tiny = predictor.map(pictures)
    for picture, result in zip(pictures, results):
        assert np.abs(result.upscaled - pixels(model, picture)).max() <= 1 and result.upscaled.std() > 20
    assert tiny.upscaled.shape == (6, 2, 3) and str(tiny).endswith("1 × 3 to 2 × 6")


def test_the_command_writes_a_png(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, picture = saved("x2.pth"), Image.open(PHOTOS[0]).resize((50, 40))
    picture.save("cat.png")
    options = "--weights=x2.pth --size=32 --uint8 --build --verify --format json --run ."
    for _ in range(2):  # the second run passes over what the first wrote
        assert main(["realesrgan_compact", *options.split()]) == 0
    assert main(["realesrgan_compact", "--weights=x2.pth", "--size=4", "--build"]) == 1  # that is no scale
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["cat.png", "cat.realesrgan_compact.png"]
    assert np.abs(np.asarray(Image.open("cat.realesrgan_compact.png")) - pixels(model, picture)).max() <= 1
