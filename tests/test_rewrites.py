"""Each rewrite is taken where it should be, and keeps the function."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.support import noise, relative_error
from trtdsl import rewrites
from trtdsl.backend import layers


def stem(nn, kernel, stride, padding, channels=3, pool=(), width=8):
    tail = [nn.ReLU(), nn.MaxPool2d(*pool)] if pool else []
    return nn.Sequential(nn.Conv2d(channels, width, kernel, stride, padding), nn.BatchNorm2d(width), *tail)


def deep(nn, stride):
    return nn.Sequential(nn.Conv2d(256, 256, 3, stride, 1, bias=False), nn.BatchNorm2d(256))


def block(nn, stride):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.reduce = nn.Conv2d(16, 8, 3, stride, 1)
            self.main = nn.Sequential(nn.Conv2d(8, 32, 1), nn.BatchNorm2d(32))
            self.shortcut = nn.Conv2d(16, 32, 1, stride, bias=False)

        def forward(self, x):
            y = self.main(self.reduce(x))
            return (y + self.shortcut(x)).relu() + y

    return Block()


BATCH = td.Dim("batch", 1, 2, 4)
CASES = {
    "resnet stem": ("pool_in_depth space_to_depth", lambda nn: stem(nn, 7, 2, 3, pool=(3, 2, 1)), (BATCH, 3, 20, 24)),
    "other pool": ("space_to_depth", lambda nn: stem(nn, 6, 2, 2, pool=(2,)), (2, 3, 20, 24)),
    "odd sizes": ("space_to_depth", lambda nn: stem(nn, 4, 2, 1, channels=1, pool=(3, 2, 1)), (2, 1, 19, 22)),
    "dynamic sizes": ("space_to_depth", lambda nn: stem(nn, 11, 4, 2), (1, 3, td.Dim("h", 16, 23, 40), 21)),
    "patches": ("space_to_depth", lambda nn: stem(nn, 16, 16, 0), (BATCH, 3, 32, 50)),
    "wide 3x3": ("space_to_depth", lambda nn: stem(nn, 3, 2, 0, width=64), (BATCH, 3, 20, 23)),
    "columns": ("columns_to_depth", lambda nn: stem(nn, 3, 1, 1, width=64), (BATCH, 3, 9, td.Dim("w", 4, 8, 13))),
    "uneven padding": ("columns_to_depth", lambda nn: stem(nn, 3, 1, (2, 0), width=64), (2, 3, 9, 8)),
    "large pool": ("pool_by_slices", lambda nn: nn.MaxPool2d(2), (td.Dim("batch", 1, 2, 2), 128, 257, 256)),
    "taps": ("split_kernel", lambda nn: deep(nn, 1), (1, 256, 7, 6)),
    "rows": ("split_kernel", lambda nn: deep(nn, 1), (2, 256, 9, 8)),
    "strided rows": ("split_kernel", lambda nn: deep(nn, 2), (1, 256, 14, 13)),
    "shortcut": ("merge_shortcut", lambda nn: block(nn, 1), (BATCH, 16, 5, 6)),
    "strided shortcut": ("merge_shortcut", lambda nn: block(nn, 2), (2, 16, 7, 6)),
    "one pixel": ("conv_as_matmul", lambda nn: stem(nn, 1, 1, 0, channels=20), (BATCH, 20, 1, 1)),
    "large mean": ("staged_mean", lambda nn: nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1)), (BATCH, 128, 64, 64)),
    "odd mean": ("staged_mean", lambda nn: nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1)), (12, 2048, 7, 7)),
    "gelu": ("gelu_by_tanh", lambda nn: nn.GELU(), (BATCH, 64)),
}


def pair(make):
    torch.manual_seed(0)
    reference = make(torch.nn).eval().requires_grad_(False)
    for tensor in reference.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    state = reference.state_dict()
    return make(td.nn).load(state) if state else make(td.nn), reference


@pytest.mark.parametrize(("names", "make", "shape"), CASES.values(), ids=CASES)
def test_a_rewrite_keeps_the_function(runner, names, make, shape):
    model, reference = pair(make)
    network = td.trace(model, td.Input("x", shape), precision="fp16", rewrites=names.split())
    assert network.fitting == set(names.split())
    run = runner(network)
    for which in ("opt", "max"):
        x = noise(*(getattr(size, which, size) for size in shape))
        assert relative_error(run(x), reference(torch.from_numpy(x))) < 1e-3


def test_every_rewrite_has_a_case():
    assert {name for names, _, _ in CASES.values() for name in names.split()} == set(rewrites.NAMES)


def test_gelu_stays_within_rounding_for_every_fp16_number(runner):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    network = td.trace(td.nn.GELU(), td.Input("x", x.shape, "float16"), precision="fp16", rewrites=["gelu_by_tanh"])
    exact = torch.nn.functional.gelu(torch.from_numpy(x).double()).numpy()
    np.testing.assert_allclose(runner(network)(x), exact, rtol=1e-3, atol=5e-5)


def test_switched_off_or_in_fp32_the_layers_are_as_written():
    model, _ = pair(CASES["resnet stem"][1])
    for options in ({"precision": "fp16", "rewrites": False}, {"precision": "fp32"}):
        network = td.trace(model, td.Input("x", (1, 3, 20, 24)), **options)
        kinds = [layers.kind(layer) for layer in layers.walk(network.raw)]
        assert [kind for kind in kinds if kind not in ("CAST", "IDENTITY")] == ["CONVOLUTION", "ACTIVATION", "POOLING"]
    with pytest.raises(td.ArgumentError, match="no rewrite 'stem'.*space_to_depth"):
        td.trace(model, td.Input("x", (1, 3, 20, 24)), rewrites=["stem"])


def test_what_a_rewrite_bypasses_can_still_be_fetched():
    model, reference = pair(CASES["resnet stem"][1])
    x = noise(1, 3, 20, 24)
    network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=rewrites.NAMES)
    for index in range(3):
        assert relative_error(network.fetch(str(index), x), reference[: index + 1](torch.from_numpy(x))) < 1e-3


@pytest.mark.gpu
def test_tuning_finds_a_winner_and_remembers_it():
    model = td.nn.Conv2d(3, 256, 16, 16).init_random()
    spec, x = td.Input("x", (4, 3, 224, 224)), noise(4, 3, 224, 224)
    engine = td.build(model, spec, precision="fp16", rewrites=False, tune=True)
    assert relative_error(engine(x), td.trace(model, spec).simulate(x)) < 2e-3
    again = td.build(model, spec, precision="fp16", rewrites=False, tune=True)
    assert again.from_cache and again.serialized.rewrites == engine.serialized.rewrites
