"""Each rewrite is taken where it should be, and keeps the function."""

import io
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtdsl as td
from tests.passes.test_attention_rewrites import FORMS
from tests.passes.test_layout_rewrites import CASES as LAYOUTS
from tests.support import live, noise, relative_error, worst_error
from trtdsl import backend
from trtdsl.backend import trt
from trtdsl.ops.loops import scan
from trtdsl.passes import rewrites
from trtdsl.runtime import timing


def stem(nn, kernel, stride, padding, channels=3, pool=(), width=8):
    tail = [nn.ReLU(), nn.MaxPool2d(*pool)] if pool else []
    return nn.Sequential(nn.Conv2d(channels, width, kernel, stride, padding), nn.BatchNorm2d(width), *tail)


def deep(nn, stride=1, dilation=1, channels=256, width=256):
    return nn.Sequential(nn.Conv2d(channels, width, 3, stride, dilation, dilation, bias=False), nn.BatchNorm2d(width))


def block(nn, stride):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.reduce = nn.Conv2d(16, 8, 3, stride, 1)
            self.main = nn.Sequential(nn.Conv2d(8, 32, 1), nn.BatchNorm2d(32))
            self.shortcut = nn.Conv2d(16, 32, 1, stride, bias=False)

        def forward(self, x):
            return (self.main(self.reduce(x)) + self.shortcut(x)).relu()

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
    "odd channels": ("even_channels", lambda nn: stem(nn, 3, 2, 1), (BATCH, 3, 160, 161)),
    "gray": ("even_channels", lambda nn: stem(nn, 3, 1, 1, channels=1), (2, 1, 256, 256)),
    "large pool": ("pool_by_slices", lambda nn: nn.MaxPool2d(2), (td.Dim("batch", 1, 2, 2), 128, 257, 256)),
    "taps": ("split_kernel", lambda nn: deep(nn, 1), (1, 256, 7, 6)),
    "rows": ("split_kernel", lambda nn: deep(nn, 1), (2, 256, 9, 8)),
    "strided rows": ("split_kernel", lambda nn: deep(nn, 2), (1, 256, 14, 13)),
    "many rows": ("split_rows", lambda nn: deep(nn, 1, 1, 128, 24), (2, 128, 19, 18)),
    "dilated rows": ("split_rows", lambda nn: deep(nn, 1, 4, 128, 24), (1, 128, 9, 4)),
    "pyramid": ("split_dilated", lambda nn: deep(nn, 1, 3, 1024, 16), (1, 1024, 9, 8)),
    "low pyramid": ("split_dilated", lambda nn: deep(nn, 1, 6, 1024, 16), (BATCH, 1024, 6, 7)),
    "pyramid in the padding": ("split_dilated", lambda nn: deep(nn, 1, 9, 1024, 16), (BATCH, 1024, 6, 7)),
    "expansion": ("expansion_as_matmul", lambda nn: stem(nn, 1, 1, 0, channels=24, width=100), (1, 24, 47, 50)),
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
    assert {(site.rewrite, applied) for site, applied in network.sites.items()} == {(n, True) for n in names.split()}
    run = runner(network)
    for which in ("opt", "max"):
        x = noise(*(getattr(size, which, size) for size in shape))
        assert relative_error(run(x), reference(torch.from_numpy(x))) < 1e-3


@pytest.mark.parametrize(("names", "make", "shape"), CASES.values(), ids=CASES)
def test_what_a_rewrite_replaces_is_dead(names, make, shape):
    model, _ = pair(make)
    plain, rewritten = (
        td.trace(model, td.Input("x", shape), precision="fp16", rewrites=on) for on in (False, rewrites.NAMES)
    )
    kinds = {kind for function, kind in rewrites.REWRITES if function.__name__ in names.split()}
    absorbed = {"merge_shortcut": {"main.0", "shortcut"}, "pool_in_depth space_to_depth": {"2"}}.get(names, set())
    replaced = [node for node in live(plain) if node.kind in kinds or node.path in absorbed]
    assert replaced and {node.layer.name for node in replaced}.isdisjoint(node.layer.name for node in live(rewritten))


def reused(nn, what):
    class Reused(nn.Module):
        """Something that a rewrite or a fold would absorb has a second reader."""

        def __init__(self):
            super().__init__()
            self.stem, self.pool, self.bn = nn.Conv2d(3, 8, 7, 2, 3), nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(32)
            self.a, self.b, self.c = (nn.Conv2d(8, 32, 1) for _ in range(3))

        def forward(self, x):
            stem = self.stem(x)
            relu = stem.relu()
            x = self.pool(relu)
            a, c = self.a(x), self.c(x)
            early = c * 2 if what == "before the norm" else None
            result = (a + self.b(x)) * self.bn(c)
            others = {"stem": stem, "relu": relu, "operand": a, "before the norm": early, "after the norm": c}
            return result if what is None else (result, others[what])

    return Reused()


@pytest.mark.parametrize(
    ("what", "lost"),
    [
        (None, None),
        ("stem", "pool_in_depth"),
        ("relu", "pool_in_depth"),
        ("operand", "merge_shortcut"),
        ("before the norm", "folded"),
        ("after the norm", "folded"),
    ],
)
def test_no_work_is_done_twice_for_a_second_reader(runner, what, lost):
    model, reference = pair(lambda nn: reused(nn, what))
    x = noise(2, 3, 16, 16)
    network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=rewrites.NAMES)
    done = {site.rewrite for site in network.sites} | {row.note for row in network.summary().rows if row.note}
    assert done == {"space_to_depth", "pool_in_depth", "merge_shortcut", "folded"} - {lost}
    assert len(live(network, "CONVOLUTION")) == (4 if lost == "merge_shortcut" else 3)
    assert len(live(network, "ACTIVATION")) == 1
    assert network.summary().flops == network.retrace(rewrites=["space_to_depth"]).summary().flops
    results, expected = runner(network)(x), reference(torch.from_numpy(x))
    assert worst_error(results, expected) < 2e-3


def test_each_site_can_be_on_or_off(runner):
    def make(nn):
        gelu = nn.GELU()
        return nn.Sequential(gelu, nn.Linear(8, 8), gelu, nn.GELU())

    (model, reference), x = pair(make), noise(2, 8)
    every = [td.Site("gelu_by_tanh", *place) for place in [("0", 0), ("0", 1), ("3", 0)]]
    for off in every:
        network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=off.__ne__)
        assert network.sites == network.retrace().sites == {site: site != off for site in every}
        forms = [node.layer.type.name for node in live(network, "ACTIVATION")]
        assert forms == ["GELU_ERF" if site == off else "TANH" for site in every]
    assert relative_error(runner(network)(x), reference(torch.from_numpy(x))) < 1e-3


def test_a_rewrite_sees_what_earlier_ones_emitted(runner):
    def make(nn):
        class Branches(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b, self.c = (nn.Sequential(nn.Conv2d(8, 32, 1), nn.BatchNorm2d(32)) for _ in range(3))
                self.patch = nn.Conv2d(1, 8, 4, 4)

            def forward(self, x):
                return self.a(x) + self.b(x * 2) + self.c(x.relu()), self.patch(x[:, :1])

        return Branches()

    (model, reference), x = pair(make), noise(2, 8, 4, 4)
    network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=rewrites.NAMES)
    assert [site.rewrite for site in network.sites] == ["space_to_depth", "conv_as_matmul", *["merge_shortcut"] * 2]
    assert len(live(network, "CONVOLUTION")) == 1
    assert worst_error(runner(network)(x), reference(torch.from_numpy(x))) < 1e-3


def test_a_raw_layer_stays_as_it_was_written():
    def model(x):
        return x.network.wrap(x.network.raw.add_activation(x.raw, trt.ActivationType.GELU_ERF)), td.functional.gelu(x)

    network = td.trace(model, td.Input("x", (4,)), precision="fp16", rewrites=rewrites.NAMES)
    assert [node.layer.type.name for node in live(network, "ACTIVATION")] == ["GELU_ERF", "TANH"]


def test_a_replacement_reaches_loops_and_attention(runner):
    def model(x):
        y = td.functional.gelu(x)
        layer = x.network.raw.add_attention(y.raw, y.raw, y.raw, trt.AttentionNormalizationOp.SOFTMAX, False)
        layer.mask, layer.decomposable = td.functional.gelu(x * 2).raw, True
        return x.network.wrap(layer), scan(lambda row, state: [td.functional.gelu(row + state)], y, [y[0]])[0]

    if not backend.has_layer("attention"):
        pytest.skip("this TensorRT has no attention layer")
    x = torch.from_numpy(noise(2, 2, 8, 8))
    network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=rewrites.NAMES)
    assert {node.layer.type.name for node in live(network, "ACTIVATION")} == {"TANH"}
    y = F.gelu(x)
    first = F.gelu(y[0] * 2)
    expected = (y @ y.mT + F.gelu(x * 2)).softmax(-1) @ y, torch.stack([first, F.gelu(y[1] + first)])
    assert worst_error(runner(network)(x), expected) < 3e-3


@pytest.mark.parametrize(
    "case", ["resnet stem", "columns", "taps", "strided shortcut", "one pixel", "odd mean", "gelu"]
)
def test_an_onnx_network_is_rewritten_on_request(runner, case):
    names, make, shape = CASES[case]
    reference, file = pair(make)[1], io.BytesIO()
    x = torch.from_numpy(noise(*(getattr(size, "opt", size) for size in shape)))
    expected = reference(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(reference.half(), (x.half(),), file, output_names=["y"], opset_version=20, dynamo=False)
    plain, network = (td.from_onnx(file.getvalue(), **options) for options in ({}, {"rewrites": rewrites.NAMES}))
    assert plain.sites and not any(plain.sites.values())
    assert {site.rewrite for site, applied in network.sites.items() if applied} == set(names.split())
    assert network.outputs == plain.outputs
    assert relative_error(runner(network)(x), expected) < 1e-3


def test_every_rewrite_has_a_case():
    cases = [*CASES.values(), *LAYOUTS.values()]
    assert {name for names, _, _ in cases for name in names.split()} | set(FORMS) == set(rewrites.NAMES)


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
        kinds = [node.kind for node in live(network)]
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
    """A patch embedding is several times faster as a matrix product, far more than a busy GPU's noise."""
    model, reference = pair(lambda nn: nn.Sequential(nn.Conv2d(3, 768, 16, 16), nn.BatchNorm2d(768)))
    x = noise(32, 3, 224, 224)
    network = td.trace(model, td.Input("x", x.shape), precision="fp16", rewrites=False)
    network.fetch("0", x)
    engine = network.build(tune=True)
    assert engine.serialized.rewrites == ["space_to_depth"]
    assert relative_error(engine(x), reference(torch.from_numpy(x))) < 2e-3
    with mock.patch.object(timing, "race", side_effect=AssertionError("it timed them again")):
        again = network.build(tune=True)
    assert again.from_cache and again.serialized.rewrites == ["space_to_depth"]


@pytest.mark.gpu
def test_tuning_refuses_a_network_that_was_changed_by_hand():
    network = td.trace(td.nn.GELU(), td.Input("x", (4,)), precision="fp16")
    network.raw.mark_output(network.raw.add_identity(network.raw.get_input(0)).get_output(0))
    with pytest.raises(td.ArgumentError, match="has changed since"):
        network.build(tune=True)
