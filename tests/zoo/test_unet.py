"""U-Net against a torch model written here, with Pytorch-UNet's keys."""

from collections import OrderedDict
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import trtdsl as td
import zoo
from tests.zoo.references import PHOTOS
from tests.zoo.seeded import check, images, seed
from zoo.command import main


def under(name, *layers):
    return nn.Sequential(OrderedDict({name: nn.Sequential(*layers)}))


def double(*widths, bias):
    steps = [(nn.Conv2d(a, b, 3, 1, 1, bias=bias), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairwise(widths)]
    return under("double_conv", *steps[0], *steps[1])


class Reference(nn.Module):
    def __init__(self, classes, bilinear, width=8):
        super().__init__()
        convs = partial(double, bias=bilinear)  # so that both kinds of checkpoint are met
        self.inc, self.outc = convs(3, width, width), nn.ModuleDict({"conv": nn.Conv2d(width, classes, 1)})
        widths = [width << level for level in range(5)]
        for n, (a, b) in enumerate(pairwise([*widths[:4], widths[3 if bilinear else 4]]), 1):
            self.add_module(f"down{n}", under("maxpool_conv", nn.MaxPool2d(2), convs(a, b, b)))
        for n, a in enumerate(widths[:0:-1], 1):
            b = max(a // 4, width) if bilinear else a // 2
            up = nn.UpsamplingBilinear2d(scale_factor=2) if bilinear else nn.ConvTranspose2d(a, a // 2, 2, 2)
            self.add_module(f"up{n}", nn.ModuleDict({"up": up, "conv": convs(a, a // 2, b)}))

    def forward(self, x):
        levels = [x := self.inc(x)] + [x := getattr(self, f"down{n}")(x) for n in range(1, 5)]
        for n in range(1, 5):
            stage, skip = getattr(self, f"up{n}"), levels[4 - n]
            x = stage["up"](x)
            x = nn.functional.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]))
            x = stage["conv"](torch.cat([skip, x], 1))
        return self.outc["conv"](x)


@pytest.mark.parametrize("bilinear", [False, True])
def test_matches_torch_at_odd_sizes(bilinear, runner, record_property):
    x = images(2, 45, 70)
    reference = seed(Reference(3, bilinear), x)
    shape = td.Dim("batch", 1, 2, 4), 3, td.Dim("height", 16, 48, 96), td.Dim("width", 16, 64, 96)
    run = runner(td.trace(zoo.load("unet", reference), td.Input("image", shape)))
    check(run(x), reference(torch.tensor(x)), runner, record_property, gpu_limit=4.5e-3)


@pytest.mark.parametrize("classes", [1, 3])
def test_command_tints_the_classes_pixels(classes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    photo = Image.open(PHOTOS[1])
    reference = seed(Reference(classes, False), images(2, 32, 32))
    x = torch.tensor(np.float32(photo.resize((96, 64))) / 255).permute(2, 0, 1)[None]
    reference.outc["conv"].bias -= reference(x)[0].flatten(1).median(1).values  # so that every class wins somewhere
    torch.save(reference.state_dict() | {"mask_values": [0, 1]}, "unet.pth")
    assert main(["unet", "--weights=unet.pth", "--size=64x96", "--save-to=out", "--run", PHOTOS[1]]) == 0
    assert "class 1" in capsys.readouterr().out

    logits = nn.functional.interpolate(reference(x), photo.size[::-1], mode="bilinear")[0]
    foreground = (logits[0] > 0 if classes == 1 else logits.argmax(0) > 0).numpy()
    change = np.abs(np.float32(Image.open("out/coffee.unet.jpg")) - photo).mean(2)
    assert change[foreground].mean() > 4 * change[~foreground].mean()
