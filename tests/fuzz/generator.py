"""Random programs. A step is kept if torch can run it at every size that the input may have."""

import math
import random

import torch

from .program import Program, Step, evaluate, seeded

PRECISIONS = ("fp32", "fp16", "bf16", "fp8", "int8")
NARROW_TYPES = {"fp16": "float16", "bf16": "bfloat16"}
WIDTHS = (1, 3, 4, 6, 8, 12, 16, 16, 24, 32, 32, 40, 64, 64, 96, 128, 256)
MOST, MOST_DECLARED = 2**20, 2**27  # elements of a tensor: in the call, and at the largest declared sizes

ACTIVATIONS = (
    "a.relu()", "a.relu()", "F.silu(a)", "F.silu(a)", "F.gelu(a)", "F.gelu(a)", "F.gelu(a, approximate='tanh')",
    "a.sigmoid()", "a.tanh()", "F.leaky_relu(a, 0.1)", "F.relu6(a)", "F.hardswish(a)", "F.hardsigmoid(a)", "F.mish(a)",
    "F.elu(a)", "F.softplus(a)", "a.clamp(-1, 2)", "a.abs()", "a * 0.5 + 1", "1 - a", "a * a", "a.sin()",
    "(a.abs() + 1).sqrt()", "(a.float() * 1.5 - 0.25).type_as(a)", "lib.where(a > 0, a, a * 0.2)",
    "a.erf()", "(a.abs() + 0.5) ** 1.5", "a.clamp(0, 1)", "F.hardtanh(a, 0, 0.5)",  # few values reach ReLU6's bound
)  # fmt: skip
PAIRS = (
    "a + b", "a + b", "a + b", "a - b", "a * b", "a * b.sigmoid()", "lib.maximum(a, b)", "a / (b.abs() + 1)",
    "lib.cat([a, b], 1)", "lib.cat([a, b], 1)", "lib.cat([a, b], -1)", "lib.cat([a + b, a], -2)",
    "lib.cat([a, b], -2)", "lib.stack([a, b], 2).flatten(1, 2)", "lib.stack([a, b]).mean(0)",
    "a + b.mean(1, True)", "a * b.mean(-1, True).sigmoid()", "a - b[..., :1]", "a * b[:, :1].sigmoid()",
)  # fmt: skip
VIEWS = (
    "a.transpose(-1, -2)", "a.flip(-1)", "a.roll(1, -1)", "a[..., 1:]", "a[..., ::2]", "a[:, 1:]",
    "a.chunk(2, 1)[-2]", "a.chunk(2, 1)[1]", "a.chunk(2, -1)[1]", "F.pad(a, (1, 2))",
    "a.flatten(1)", "lib.cat([a, a], 0)",
)  # fmt: skip
REDUCTIONS = (
    "a.softmax(1)", "a.softmax(-1)", "a.log_softmax(-1)", "a.mean(1, True)", "a.amax(-1, True)", "a.sum(-1, True)",
    "a - a.mean(-1, True)", "a.mean(0, True)",
    "F.normalize(a, dim=1, eps=0.1)",  # with a tiny eps it jumps at 0, and rounding decides the side
)  # fmt: skip
PICTURE_VIEWS = (
    "a.flatten(2).transpose(1, 2)", "a.flatten(2)", "a.permute(0, 2, 3, 1)", "a.permute(0, 3, 1, 2)",
    "F.pixel_shuffle(a, 2)", "F.pixel_unshuffle(a, 2)", "a[:, :, ::2, 1::2]", "F.pad(a, (1, 1, 1, 1), 'reflect')",
    "a.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)", "F.interpolate(a, scale_factor=2)",
    "F.interpolate(a, scale_factor=2, mode='bilinear')", "F.interpolate(a, size=(9, 7), mode='bilinear')",
)  # fmt: skip
GLOBAL_POOLS = (
    "a.mean((2, 3), True)", "a.mean((2, 3))", "a.amax((2, 3), True)", "a * a.mean((2, 3), True).sigmoid()",
    "F.adaptive_avg_pool2d(a, 2)", "F.adaptive_avg_pool2d(a, 1)",
)  # fmt: skip
LINEAR_ATTENTION = (
    "(lambda y: y[..., :-1] / (y[..., -1:] + 1))"
    "(a.float().relu() @ (a.float().relu().mT @ F.pad(b.float(), (0, 1), value=1.0))).type_as(a)"
)


def convolution(rng, rank=2):
    k, width = rng.choice((1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7)), rng.choice(WIDTHS)
    stride, padding, bias = rng.choice((1, 1, 1, 2, 2, 3)), rng.choice((0, k // 2, k // 2)), rng.random() < 0.6
    width, groups = rng.choice([(width, 1)] * 6 + [("c", 1)] * 3 + [("c", "c")] * 2 + [(width, 2), ("2 * c", "c")])
    kind = "ConvTranspose" if rng.random() < 0.07 else "Conv"
    dilation = rng.choice((1, 1, 1, 1, 1, 2))
    return (
        "m(a)",
        f"{kind}{rank}d(c, {width}, {k}, {stride}, {padding}, dilation={dilation}, groups={groups}, bias={bias})",
    )


def picture_norm(rng):
    others = "GroupNorm(2, c)", "GroupNorm(1, c)", "InstanceNorm2d(c, affine=True)", "LayerNorm(d)", "PReLU(c)"
    return "m(a)", rng.choice(("BatchNorm2d(c)",) * 7 + others)


def pool(rng):
    k = rng.choice((2, 2, 3, 3, 5))
    window = f"a, {k}, {rng.choice((1, 2, 2))}, {rng.choice((0, k // 2))}, ceil_mode={rng.random() < 0.15}"
    return rng.choice(
        (f"F.max_pool2d({window})", f"F.avg_pool2d({window}, count_include_pad={rng.random() < 0.7})")
    ), ""


def linear(rng):
    return "m(a)", f"Linear(d, {rng.choice((*WIDTHS, 'd', 'd', 'd', 'd', '2 * d'))}, bias={rng.random() < 0.7})"


def token_norm(rng):
    return "m(a)", rng.choice(("LayerNorm(d)", "LayerNorm(d)", "LayerNorm(d)", "RMSNorm(d)", "BatchNorm1d(c)"))


def attention(rng):
    heads = rng.choice((1, 2, 4))
    split = f"(x.unflatten(-1, ({heads}, -1)).transpose(1, 2) for x in (a, b, b))"
    mask = rng.choice(("", "", ", is_causal=True", ", attn_mask=b[:, None, None, :, 0].tanh()"))
    return rng.choice((
        (f"F.scaled_dot_product_attention(*{split}{mask}).transpose(1, 2).flatten(2)", ""),
        ("(a @ b.transpose(-1, -2) * 0.125).softmax(-1) @ b", ""),
        ("(b.mT @ (a @ b.mT * 0.125).softmax(-1).mT).mT", ""),
        (LINEAR_ATTENTION, ""),
        ("m(a, b, b, need_weights=False)[0]", f"MultiheadAttention(d, {heads}, batch_first=True)"),
        ("m(a)", f"TransformerEncoderLayer(d, {heads}, 2 * d, batch_first=True, norm_first={rng.random() < 0.5})"),
    ))  # fmt: skip


def one_of(codes):
    return lambda rng: (rng.choice(codes), "")


# How often each family of steps is drawn, by the rank of the tensor that it reads.
COMMON = {one_of(ACTIVATIONS): 22, one_of(PAIRS): 14, one_of(VIEWS): 5, one_of(REDUCTIONS): 4}
FAMILIES = {
    2: COMMON | {linear: 30, token_norm: 12},
    3: COMMON | {linear: 26, token_norm: 14, attention: 14, lambda rng: convolution(rng, 1): 4},
    4: COMMON
    | {convolution: 30, picture_norm: 18, pool: 10, one_of(PICTURE_VIEWS): 7, one_of(GLOBAL_POOLS): 5, linear: 2},
}


def shapes(rng):
    """The input's declared shape, and that of a call."""
    batch = rng.choice((1, 1, 2, 3, 8))
    if rng.random() < 0.75:
        side = rng.choice((4, 7, 8, 12, 14, 16, 16, 17, 28, 32, 32, 47, 56))
        shape = [batch, rng.choice((1, 3, 3, 3, 4, *WIDTHS)), side, rng.choice((side, side, side + 2, side + 5))]
    else:
        shape = [batch, rng.choice((1, 5, 16, 49, 64, 130)), rng.choice((8, 12, 16, 32, 64, 128, 256))]
    declared = list(shape)
    for axis in rng.choice(((), (), (0,), (0,), (0, 2, 3) if len(shape) == 4 else (0, 1))):
        size = shape[axis]
        opt = rng.choice((size, size + 1, size + 1, 2 * size, 512 if axis == 0 else size + 4))
        declared[axis] = (1 if axis == 0 else max(size // 2, 1), opt, rng.choice((opt, opt + 8)) + (opt == 1))
    return tuple(declared), tuple(shape)


def generate(seed, precisions=PRECISIONS, kernels=False):
    """The same program for the same arguments. With other precisions, only its types differ."""
    rng = random.Random(seed)
    declared, shape = shapes(rng)
    while math.prod(shape) > MOST // 4 or math.prod(corner(declared, 2)) > MOST_DECLARED // 4:
        declared, shape = shapes(rng)
    declared = (declared[0], *shape[1:]) if kernels else declared  # they take no other dynamic size
    # Meta tensors have shapes and no data.
    sizes = dict.fromkeys([shape, *(corner(declared, which) for which in range(3))])
    runs = [[torch.empty(size, device="meta")] for size in sizes]
    steps, length = [], rng.randint(3, 14)
    while len(steps) < length:
        first = len(steps) if rng.random() < 0.8 else rng.randint(max(len(steps) - 3, 0), len(steps))
        families = FAMILIES[runs[0][first].ndim]
        family = rng.choices(list(families), list(families.values()))[0]
        if family is attention and any(len(run[first]) * run[first].shape[1] ** 2 > MOST_DECLARED for run in runs):
            continue  # its scores might not fit in memory
        code, layer = family(rng)
        alike = [i for i in range(len(steps) + 1) if all(run[i].shape == run[first].shape for run in runs)]
        second = rng.choice([i for i in alike if i != first] or alike)
        reads = (first, second) if "b" in compile(code, "", "eval").co_names else (first,)
        step = Step(code, reads, layer, rng.getrandbits(16))
        if results := attempt(step, runs):
            steps.append(step)
            runs = [[*run, result] for run, result in zip(runs, results)]
    unread = set(range(1, length + 1)) - {read for step in steps for read in step.reads}
    outputs = unread | {number for number in range(1, length) if rng.random() < 0.08}
    in_fp32 = tuple(number for number, step in enumerate(steps, 1) if step.layer and rng.random() < 0.04)
    rewrites, is_narrow, precision = rng.random() < 0.8, rng.random() < 0.25, rng.choice(precisions)
    output_dtype = NARROW_TYPES.get(precision, "float32") if is_narrow else "float32"
    settings = precision, rewrites, in_fp32, output_dtype, seed if kernels else None
    return Program(tuple(steps), tuple(sorted(outputs)), declared, shape, *settings)


def corner(declared, which):
    return tuple(size[which] if isinstance(size, tuple) else size for size in declared)


def attempt(step, runs):
    """The step's result at each size. None if it fails at one, or its layer would depend on the size."""
    likes = [run[step.reads[0]] for run in runs]
    needed = [axis for name, axis in (("c", 1), ("d", -1)) if name in compile(step.layer or "0", "", "eval").co_names]
    if any(like.shape[axis] != likes[0].shape[axis] for like in likes for axis in needed):
        return None
    if any(likes[0].shape[axis] > 512 for axis in needed):
        return None
    try:
        layer = seeded(step, likes[0])
        results = [evaluate(step, torch, layer and layer.to("meta"), run) for run in runs]
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None
    fits = results[0].numel() <= MOST and all(0 < result.numel() <= MOST_DECLARED for result in results)
    return results if fits and results[0].ndim in FAMILIES else None
