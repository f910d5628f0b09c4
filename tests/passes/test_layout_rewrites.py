"""The rewrites that lay large tensors out otherwise, or resample them elsewhere, keep the function."""

import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtdsl as td
import zoo
from tests.passes.kernel_source import count_launches
from tests.pytorch.support import Forward
from tests.support import live, noise, relative_error, worst_error
from trtdsl.graph import View
from trtdsl.graph.independence import has_independent_rows
from trtdsl.passes import rewrites
from trtdsl.passes.rewrites import packing, reductions, resampling, tokens

BATCH, LENGTH = td.Dim("batch", 1, 2, 3), td.Dim("length", 1, 6, 9)


@pytest.fixture
def at_any_size(monkeypatch):
    """The sizes from which they gain would take long to simulate."""
    for module, limit in [
        (packing, "_FEWEST_PIXELS"),
        (reductions, "_LARGE_POOL"),
        (resampling, "_FEWEST"),
        (tokens, "_FEWEST_ROWS"),
    ]:
        monkeypatch.setattr(module, limit, 1)


def conv(inputs, outputs, size=3, stride=1, **options):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, **options)


def transformer(middle=False):
    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        hidden = F.gelu(self.up(self.second(x)))
        return (x + self.down(hidden), hidden, x.mean(1)) if middle else x + self.down(hidden)

    norms = {"first": nn.LayerNorm(32), "second": nn.LayerNorm(32, eps=0.5)}
    sizes = {"qkv": (32, 96), "out": (32, 32), "up": (32, 64), "down": (64, 32)}
    return Forward(forward, **norms, **{name: nn.Linear(*pair) for name, pair in sizes.items()})


def gated():
    def forward(self, x):
        y = x * (x.float().square().mean(-1, True) + 1e-5).rsqrt().to(x.dtype)
        return x + self.down(F.leaky_relu(self.gate(y), 0.3) * self.up(y))

    return Forward(forward, gate=nn.Linear(32, 48, False), up=nn.Linear(32, 48), down=nn.Linear(48, 32))


def across_tokens():
    """What is broadcast over the batch or the tokens, or mixes tokens, stays on three axes."""

    def forward(self, x):
        y = self.b(self.a(x).tanh())
        return x + (y * x[:1] + y.mean(1, True)).softmax(1) + y

    return Forward(forward, a=nn.Linear(32, 32), b=nn.Linear(32, 32))


def stages(channels=3, stride=2, exposed=False):
    def forward(self, x):
        x = F.silu(self.split(F.silu(self.down(F.silu(self.stem(x))))))
        half = x.chunk(2, 1)[1]
        inner = half + F.silu(self.b(F.silu(self.a(half)) * 2))
        y = F.silu(self.last(F.silu(self.join(torch.cat([x, inner], 1)))))
        return (y, x, F.max_pool2d(inner, 2)) if exposed else y

    early = {"stem": conv(channels, 16, 3, stride), "down": conv(16, 32, 3, 2), "split": conv(32, 32, 1)}
    late = {"a": conv(16, 16, bias=False), "b": conv(16, 16), "join": conv(48, 32, 1), "last": conv(32, 64, 3, 2)}
    return Forward(forward, **early, **late)


def narrow_chain():
    return nn.Sequential(conv(3, 16, 3, 2), nn.ReLU6(), conv(16, 16), nn.Hardswish(), conv(16, 32, 3, 2), nn.ELU(0.7))


def uneven_parts():
    def forward(self, x):
        y = self.b(self.a(x).relu())
        joined = torch.cat([y[:, 9:], y[:, 2:7]], 1) * y[:, 1:13]
        return self.c(joined), joined

    return Forward(forward, a=conv(5, 8), b=conv(8, 16), c=conv(12, 7))


def tower(width=80, act=F.silu, exposed=False, size=3, groups=1):
    def forward(self, x):
        y = act(self.a(x))
        z = act(self.b(y)) + y
        return (self.c(z), y) if exposed else self.c(z)

    return Forward(forward, a=conv(16, width, size), b=conv(width, width, size, groups=groups), c=conv(width, 80, 1))


def pool(*arguments, **options):
    return lambda: Forward(lambda self, x: F.max_pool2d(-x.abs() - 1, 3, *arguments, **options))


def transition(*window, size=1, exposed=False):
    def forward(self, x):
        y = self.a(x)
        return (F.avg_pool2d(y, *window), y) if exposed else F.avg_pool2d(y, *window)

    return Forward(forward, a=conv(16, 8, size))


def neck(order, outputs=8, mode="nearest", size=1):
    def forward(self, x):
        parts = {"u": F.interpolate(x[:, :, ::2, ::3].sin(), scale_factor=(2, 3), mode=mode), "x": x, "y": x.cos()}
        return F.silu(self.a(torch.cat([parts[name] for name in order], 1) if len(order) > 1 else parts["u"]))

    return Forward(forward, a=conv(16 * len(order), outputs, size))


CASES = {
    "block": ("flat_tokens", transformer, (3, 7, 32)),
    "dynamic batch": ("flat_tokens", transformer, (BATCH, 7, 32)),
    "dynamic tokens": ("flat_tokens", lambda: transformer(middle=True), (BATCH, LENGTH, 32)),
    "gated": ("flat_tokens", gated, (2, LENGTH, 32)),
    "across tokens": ("flat_tokens", across_tokens, (BATCH, LENGTH, 32)),
    "stages": ("packed_pixels", stages, (2, 3, 21, 32)),
    "exposed stages": ("packed_pixels", lambda: stages(8, 1, exposed=True), (BATCH, 8, 12, 24)),
    "narrow chain": ("packed_pixels", narrow_chain, (2, 3, 9, 16)),
    "uneven parts": ("packed_pixels", uneven_parts, (BATCH, 5, 5, 12)),
    "tower": ("padded_channels", tower, (BATCH, 16, LENGTH, 5)),
    "logarithms": ("padded_channels", lambda: tower(72, lambda x: (x * x + 1).log()), (1, 16, 6, 5)),
    "pool": ("pool_3x3_by_slices", pool(2), (BATCH, 8, 9, 10)),
    "padded pool": ("pool_3x3_by_slices", pool(2, (1, 0)), (2, 8, 9, 10)),
    "ceil mode": ("pool_3x3_by_slices", pool(2, ceil_mode=True), (BATCH, 8, 9, 10)),
    "padded ceil mode": ("pool_3x3_by_slices", pool(2, 1, ceil_mode=True), (2, 8, 9, 10)),
    "transition": ("conv_across_resampling", lambda: transition(2), (BATCH, 16, 7, td.Dim("w", 2, 6, 9))),
    "overlapping windows": ("conv_across_resampling", lambda: transition(3, 2), (2, 16, 7, 8)),
    "upsampling": ("conv_across_resampling", lambda: neck("u"), (BATCH, 16, 4, 6)),
    "first part": ("conv_across_resampling", lambda: neck("ux"), (BATCH, 16, 4, 6)),
    "middle part": ("conv_across_resampling", lambda: neck("xuy"), (2, 16, 4, 6)),
}
MISSES = {
    "one sentence": ("flat_tokens", transformer, (1, 7, 32)),
    "one token": ("flat_tokens", transformer, (7, 1, 32)),
    "one layer": ("flat_tokens", lambda: nn.Linear(32, 32), (2, 7, 32)),
    "odd width": ("packed_pixels", uneven_parts, (2, 5, 5, 14)),
    "dynamic width": ("packed_pixels", uneven_parts, (2, 5, 5, td.Dim("w", 4, 8, 12))),
    "two layers": ("packed_pixels", lambda: nn.Sequential(conv(8, 16), conv(16, 16)), (2, 8, 8, 8)),
    "wider layers": ("packed_pixels", lambda: nn.Sequential(*(conv(32, 32) for _ in range(3))), (2, 32, 8, 8)),
    "good width": ("padded_channels", lambda: tower(64), (1, 16, 6, 5)),
    "only 1x1": ("padded_channels", lambda: tower(size=1), (1, 16, 6, 5)),
    "groups": ("padded_channels", lambda: tower(groups=2), (1, 16, 6, 5)),
    "exposed channels": ("padded_channels", lambda: tower(exposed=True), (1, 16, 6, 5)),
    "mixed channels": ("padded_channels", lambda: tower(act=lambda x: x.softmax(1)), (1, 16, 6, 5)),
    "stride 1": ("pool_3x3_by_slices", pool(1, 1), (2, 8, 9, 10)),
    "dynamic height": ("pool_3x3_by_slices", pool(2), (2, 8, td.Dim("h", 3, 6, 9), 10)),
    "padded average": ("conv_across_resampling", lambda: transition(3, 2, 1), (2, 16, 7, 8)),
    "overhanging average": ("conv_across_resampling", lambda: transition(2, 2, 0, True), (2, 16, 7, 8)),
    "3x3 before": ("conv_across_resampling", lambda: transition(2, size=3), (2, 16, 7, 8)),
    "second reader": ("conv_across_resampling", lambda: transition(2, exposed=True), (2, 16, 7, 8)),
    "3x3 after": ("conv_across_resampling", lambda: neck("ux", size=3), (2, 16, 4, 6)),
    "bilinear": ("conv_across_resampling", lambda: neck("ux", mode="bilinear"), (2, 16, 4, 6)),
    "widening": ("conv_across_resampling", lambda: neck("ux", 32), (2, 16, 4, 6)),
    "joined twice": ("conv_across_resampling", lambda: neck("uxu"), (2, 16, 4, 6)),
}


def traced(make, shape, names, precision="fp16"):
    torch.manual_seed(0)
    model = make().eval().requires_grad_(False)
    for tensor in model.parameters():
        if tensor.ndim == 1:
            tensor.uniform_(-1, 1)
    return model, td.trace(model, td.Input("x", shape), precision=precision, rewrites=names)


def sample(shape, which="opt"):
    return torch.from_numpy(noise(*(getattr(size, which, size) for size in shape)))


def applied(network):
    return [site.rewrite for site, is_applied in network.sites.items() if is_applied]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-3), ("bf16", 1.5e-2)])
@pytest.mark.parametrize(("name", "make", "shape"), CASES.values(), ids=CASES)
def test_it_keeps_the_function(at_any_size, runner, name, make, shape, precision, tolerance):
    model, network = traced(make, shape, [name], precision)
    assert applied(network) == [name]
    run = runner(network)
    for which in ("min", "opt", "max"):
        x = sample(shape, which)
        assert worst_error(run(x), model(x)) < tolerance


@pytest.mark.parametrize(("name", "make", "shape"), CASES.values(), ids=CASES)
def test_what_it_replaces_is_dead(at_any_size, name, make, shape):
    plain, rewritten = (traced(make, shape, names)[1] for names in (False, [name]))
    kinds = {kind for function, kind in rewrites.REWRITES if function.__name__ == name}
    replaced = {node.layer.name for node in live(plain) if node.kind in kinds}
    replaced -= {node.layer.name for node in live(plain, "MATRIX_MULTIPLY") if len(node.outputs[0].shape) == 4}
    assert replaced and replaced.isdisjoint(node.layer.name for node in live(rewritten))


@pytest.mark.parametrize(("name", "make", "shape"), MISSES.values(), ids=MISSES)
def test_a_near_miss_is_left(at_any_size, name, make, shape):
    assert not applied(traced(make, shape, [name])[1])


@pytest.mark.parametrize("case", ["block", "stages", "pool", "transition", "first part"])
def test_small_tensors_are_left(case):
    name, make, shape = CASES[case]
    assert not applied(traced(make, shape, [name])[1])


@pytest.mark.parametrize("case", ["dynamic batch", "exposed stages", "ceil mode", "first part"])
def test_a_batch_can_still_be_padded(at_any_size, case):
    name, make, shape = CASES[case]
    assert has_independent_rows(View(traced(make, shape, [name])[1]._trace.graph), BATCH, {})


@pytest.mark.parametrize(("case", "path"), [("block", "up"), ("stages", "a"), ("logarithms", "b")])
def test_a_result_inside_a_region_can_be_fetched(at_any_size, case, path):
    name, make, shape = CASES[case]
    plain, rewritten = (traced(make, shape, names)[1].fetch(path, sample(shape)) for names in (False, [name]))
    assert relative_error(rewritten, plain) < 2e-3


@pytest.mark.parametrize(("case", "path"), [("block", "up"), ("stages", "join"), ("logarithms", "b")])
def test_a_module_in_fp32_stays_as_it_is(at_any_size, case, path):
    _, make, shape = CASES[case]
    model, x = traced(make, shape, False)[0], sample(shape)
    options = {"precision": "fp16", "module_precision": {path: "fp32"}}
    networks = [td.trace(model, td.Input("x", shape), rewrites=on, **options) for on in (False, rewrites.NAMES)]
    plain, rewritten = ([node.layer.name for node in live(each) if node.path == path] for each in networks)
    assert plain and set(plain) <= set(rewritten)
    assert worst_error(networks[1].simulate(x), model(x)) < 2e-3


@pytest.mark.parametrize(
    "case", ["block", "narrow chain", "logarithms", "padded pool", "overlapping windows", "middle part"]
)
def test_an_onnx_network_is_rewritten_on_request(at_any_size, runner, case):
    name, make, shape = CASES[case]
    model, x, file = traced(make, shape, False)[0], sample(shape), io.BytesIO()
    expected = model(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.half(), (x.half(),), file, output_names=["y"], opset_version=20, dynamo=False)
    network = td.from_onnx(file.getvalue(), rewrites=[name])
    assert set(applied(network)) == {name}
    assert relative_error(runner(network)(x), expected) < 3e-3


def test_the_further_channels_stay_finite(runner):
    def make():
        model = Forward(lambda self, x: self.b(1 / self.a(x)), a=conv(16, 80), b=conv(80, 8))
        model.a.weight.data.abs_()
        return model

    model, network = traced(make, (1, 16, 6, 5), ["padded_channels"])
    x = sample((1, 16, 6, 5)).abs() + 2
    assert applied(network) == ["padded_channels"]
    assert relative_error(runner(network)(x), model(x)) < 2e-3


def test_a_linear_layer_takes_in_its_gelu():
    def make():
        blocks = ([nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)] for _ in range(4))
        return nn.Sequential(*(layer for block in blocks for layer in block))

    networks = (traced(make, (8, 197, 256), ["gelu_by_tanh", *more])[1] for more in (["flat_tokens"], []))
    rewritten, plain = (count_launches(network.build(check=False).serialized.plans[0]) for network in networks)
    assert 0 < rewritten < plain


NAMES = sorted({name for name, _, _ in CASES.values()})
MODELS = [
    ("yolov8n", 32, 640, {"packed_pixels": 1, "padded_channels": 3, "conv_across_resampling": 2}),
    ("yolov8n", 1, 640, {"padded_channels": 3}),
    ("densenet121", 32, 224, {"conv_across_resampling": 3}),
    ("googlenet", 32, 224, {"pool_3x3_by_slices": 1}),
]


def from_the_zoo(name, batch, size, names):
    model = zoo.create(name, **({"nms": False} if "yolo" in name else {})).init_random()
    return td.trace(model, td.Input("x", (batch, 3, size, size)), precision="fp16", rewrites=names)


@pytest.mark.parametrize(("name", "batch", "size", "counts"), MODELS)
def test_where_they_fit_in_the_zoo(name, batch, size, counts):
    names = applied(from_the_zoo(name, batch, size, rewrites.NAMES))
    assert {name: names.count(name) for name in NAMES if name in names} == counts


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "batch", "size"), [*(model[:3] for model in MODELS), ("vit_b_16", 8, 224)])
def test_engines_of_full_size_agree(name, batch, size):
    x, network = noise(batch, 3, size, size), from_the_zoo(name, batch, size, rewrites.NAMES)
    plain = network.retrace(rewrites=[name for name in rewrites.NAMES if name not in NAMES])
    assert relative_error(network.build(cache=False)(x), plain.build(cache=False)(x)) < 1e-2
