"""Seeded random arguments. Each network holds many draws, and a failure prints the line that was drawn."""

import random

import pytest

from tests.ops.harness import Case, accepted_by_torch, check, check_constants, floats, ints


def convolution(r):
    rank, groups = r.choice([1, 2, 2, 3]), r.choice([1, 1, 2, 4])
    x = ["x[..., 0]", "x", "x.unflatten(1, (4, 1)).repeat(1, 1, 4, 1, 1)"][rank - 1]
    kernel, stride, padding, dilation = (axes(r, rank, *span) for span in ((1, 3), (1, 3), (0, 2), (1, 2)))
    shared = f"4, 4, {kernel}, dilation={dilation}, groups={groups}, bias={r.random() < 0.5}"
    if r.random() < 0.4:
        extra = tuple(r.randrange(step) for step in stride)
        return f"nn.ConvTranspose{rank}d({shared}, stride={stride}, padding={padding}, output_padding={extra})({x})"
    stride, padding = (1, "same") if r.random() < 0.2 else (stride, padding)
    mode = r.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    return f"nn.Conv{rank}d({shared}, stride={stride}, padding={padding!r}, padding_mode={mode!r})({x})"


def stem(r):
    """A strided convolution on few channels, and what may follow one."""
    channels, kernel, stride = r.randint(1, 4), axes(r, 2, 1, 7), r.choice([(2, 2), (2, 2), axes(r, 2, 2, 4)])
    padding = r.choice([tuple(k // 2 for k in kernel), axes(r, 2, 0, 3)])
    y = f"nn.Conv2d({channels}, 8, {kernel}, {stride}, {padding}, bias={r.random() < 0.5})(x[:, :{channels}])"
    uses = ["y", "norm(y).relu()", "y * 2, norm(y)", "norm(y), y * 2", "F.max_pool2d(norm(y).relu(), 3, 2, 1)"]
    return f"norm = nn.BatchNorm2d(8); y = {y}; {r.choice(uses)}"


def pooling(r):
    rank = r.choice([1, 2, 2, 3])
    x, kernel = ["x[..., 0]", "x", "x[:, None]"][rank - 1], axes(r, rank, 1, 4)
    window = f"{x}, {kernel}, {axes(r, rank, 1, 3)}, {tuple(r.randint(0, k // 2) for k in kernel)}"
    ceil = f"ceil_mode={r.random() < 0.5}"
    divisor = f", divisor_override={r.choice([None, None, 3])}" if rank > 1 else ""
    return r.choice(
        [
            f"F.max_pool{rank}d({window}, {r.choice([1, axes(r, rank, 1, 2)])}, {ceil})",
            f"F.avg_pool{rank}d({window}, {ceil}, count_include_pad={r.random() < 0.5}{divisor})",
            f"F.adaptive_{r.choice(['avg', 'max'])}_pool{rank}d({x}, {axes(r, rank, 1, 9)})",
        ]
    )


def resizing(r):
    mode = r.choice(["nearest", "nearest-exact", "bilinear", "bilinear", "bicubic", "area"])
    factors = tuple(r.choice([0.4, 0.5, 0.75, 1.3, 1.5, 2, 2.5, 3]) for _ in range(2))
    target = r.choice(
        [f"size={axes(r, 2, 2, 15)}", f"scale_factor={factors}, recompute_scale_factor={r.random() < 0.3}"]
    )
    smooth = f", align_corners={r.random() < 0.4}, antialias={r.random() < 0.3}" if mode.startswith("bi") else ""
    return f"F.interpolate(x, {target}, mode={mode!r}{smooth})"


def slicing(r):
    def item(size):
        start, stop = (r.choice(["", "", r.randint(-9, 9)]) for _ in range(2))
        return r.choice([f"{start}:{stop}", f"{start}:{stop}:{r.randint(1, 3)}", ":", str(r.randrange(-size, size))])

    items = [item(size) for size in (2, 4, 7, 6)]
    items = r.choice([items, items[:2], ["...", *items[2:]], [items[0], "[3, -4]", *items[2:]]])
    if r.random() < 0.3:
        items.insert(r.randint(0, len(items)), "None")
    part = f"x[{', '.join(items)}]"
    return r.choice([part, part, f"{part} = 7; x", f"{part} *= 2; x"])


def broadcasting(r):
    def operand():
        kept = ", ".join(r.choice([":", ":", ":1"]) for _ in range(4))
        return r.choice([f"{r.choice('xxi')}[{kept}]" + "[0]" * r.randint(0, 4)] * 5 + ["2", "0.5"])

    form = r.choice(["{} + {}", "{} - {}", "{} * {}", "{} < {}", "{} >= {}", "torch.where({} > 0, {}, {})"])
    return form.format(
        f"x[:1, :, :1].flip(1){'[0]' * r.randint(0, 4)}" if r.random() < 0.2 else operand(), operand(), operand()
    )


def axes(r, rank, low, high):
    return tuple(r.randint(low, high) for _ in range(rank))


def drawn(draw, seed, count, **sizes):
    """A case of lines that torch accepts at both settings of the sizes."""
    inputs = {"x": floats("b", 4, "h", "w"), "i": ints("b", 4, "h", "w", dtype="int32")}
    case, r, lines = Case("", inputs, products=draw in (convolution, stem)), random.Random(seed), []
    case.sizes = case.sizes | sizes
    while len(lines) < count:
        line = draw(r)
        lines += [line] if accepted_by_torch(line, case) else []
    case.source = "\n".join(lines)
    return case


DRAWS = [convolution, pooling, resizing, slicing, broadcasting]


@pytest.mark.parametrize(("mode", "seed"), [("static", 0), ("dynamic", 1), ("fp16", 2)])
@pytest.mark.parametrize("draw", DRAWS)
def test_random_arguments(draw, mode, seed, runner):
    check(drawn(draw, seed, 12 if mode == "dynamic" else 20), mode, runner)


@pytest.mark.parametrize("draw", DRAWS)
def test_random_arguments_on_constants(draw):
    check_constants(drawn(draw, 3, 100))


@pytest.mark.parametrize(
    ("mode", "height", "width"),
    [("fp16", (16, 16), (24, 24)), ("fp16", (15, 15), (18, 18)), ("dynamic-fp16", (16, 21), (13, 20))],
)
def test_strided_convolutions_on_few_channels(mode, height, width, runner):
    check(drawn(stem, width[0], 12, h=height, w=width), mode, runner)
