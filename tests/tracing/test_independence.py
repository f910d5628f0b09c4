"""Which networks are proved to treat each row of a batch alone. A wrong proof would give wrong results in silence."""

import dataclasses

import numpy as np
import pytest

import trtdsl as td
import zoo
from tests.checking.faulty import Twice
from tests.fuzz.generator import generate
from tests.support import noise
from trtdsl import functional as F
from trtdsl import nn
from trtdsl.graph import View
from trtdsl.graph.independence import has_independent_rows

BATCH, LENGTH = td.Dim("batch", 1, 4, 8), td.Dim("length", 2, 4, 6)
LAYERS = {
    "conv": nn.Conv1d(4, 4, 3),
    "norm": nn.GroupNorm(2, 4),
    "table": nn.Embedding(9, 4),
    "lstm": nn.LSTM(4, 4, batch_first=True),
    "lstm_along_rows": nn.LSTM(4, 4),
    "block": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "block_along_rows": nn.TransformerEncoderLayer(4, 2, 8),
}


class Reversed(td.CustomNode):
    """Its kernel is opaque."""

    def kernel(self, x, y):
        y.copy_(self.reference(x))

    def reference(self, x):
        return x.flip(-1)


class Declared(Reversed):
    independent_rows = True


def unless(condition):
    assert not condition
    return 1


INDEPENDENT = """
x.relu() * x.sigmoid() + 1
x.softmax(1).cumsum(2).topk(2).values.amax(1)
conv(norm(x))
table((x.abs() * 2).long().clamp(max=8))
block(x)
x @ x.mT
x.transpose(0, 1).softmax(0).transpose(0, 1)
x.view(-1, 2).flip(1).view(x.shape[0], -1)
x.view(-1, 4).view(x.view(-1, 4).shape[0] // 4, 16)
x.flatten(0, 1)
td.cat([td.ones(1, 1, 4).expand(x.shape[0], -1, -1), x], 1)[:, 1:-1]
x + td.arange(4.0).repeat(x.shape[0], 4, 1)
x + td.zeros_like(x)
x[:, :1].expand_as(x + 1)
x.gather(2, x.argmax(2, True))
x[:, td.tensor([2, 0])]
F.pad(x, (1, 1), "reflect").roll(1, 1)
F.interpolate(F.max_pool2d(x[:, None], 2), scale_factor=2)
x / x.shape[1] + td.arange(x.shape[1])[:, None]
x * unless(x.shape[0] > 100)
Twice()(x)
Declared()(x)
td.nms(x, x[..., 0], max_detections=2)[1]
""".strip().splitlines()
DEPENDENT = """
x - x.mean(0)
x.softmax(0)
x.cumsum(0)
x.flip(0)
x.roll(1, 0)
x + x[:1]
x + x[-1]
x[td.arange(x.shape[0]) // 2]
x[x[:, 0, 0].gt(99).long()]
x.gather(0, x.gt(99).long())
x / x.shape[0]
x * td.sym_min(x.shape[0], 2)
x + (x.shape[0] - 2) % 6
x.roll(x.shape[0], 1)
x + td.arange(x.shape[0])[:, None, None]
td.cat([x, x])
x.repeat(2, 1, 1)
x.transpose(0, 1).reshape(x.shape)
x.reshape(4, -1, 4).transpose(0, 1)
x.transpose(0, 1)
x.flatten(1) @ x.flatten(1).T
x.flatten(1) @ (x.flatten(1).T @ x.flatten(1))
F.pad(x, (0, 0, 0, 0, 1, -1))
F.avg_pool1d(x.permute(1, 2, 0), 3, 1, 1).permute(2, 0, 1)
conv(F.pad(x.permute(1, 2, 0), (1, 1))).permute(2, 0, 1)
lstm_along_rows(x)[0]
block_along_rows(x)
(x, x.sum(0))
(x, td.ones(2))
x * unless(x.shape[0] == 3)
Reversed()(x)
""".strip().splitlines()


def is_proved(network, batch=BATCH, others={}):  # noqa: B006
    return has_independent_rows(View(network._trace.graph), batch, others)


def traced(code, length=4):
    names = globals() | {name: layer.init_random() for name, layer in LAYERS.items()} | {"F": F, "Twice": Twice}
    return td.trace(lambda x: eval(code, names | {"x": x}), td.Input("x", (BATCH, length, 4)))


@pytest.mark.parametrize("code", INDEPENDENT)
def test_independent_rows_are_proved(runner, code):
    network, x = traced(code), noise(7, 4, 4)
    assert is_proved(network)
    alone = np.concatenate([network.simulate(x[start:stop]) for start, stop in ((0, 1), (1, 3), (3, 7))])
    np.testing.assert_allclose(runner(network, check=False)(x), alone, atol=2e-2 if runner.on_gpu else 1e-5)


@pytest.mark.parametrize("code", DEPENDENT)
def test_any_other_use_of_the_batch_is_found(code):
    assert not is_proved(traced(code))


def test_a_recurrent_layer_is_proved_unless_its_batch_may_be_one():
    lstm, pairs = LAYERS["lstm"].init_random(), td.Dim("batch", 2, 4, 8)
    assert is_proved(td.trace(lambda x: lstm(x)[0], td.Input("x", (pairs, 4, 4))), pairs)
    assert not is_proved(traced("lstm(x)[0]"))


def test_other_dims_may_be_used_freely():
    assert is_proved(traced("block(x / x.shape[1]).mean(1)", LENGTH), others={"length": 4})


def test_inputs_without_rows_and_with_the_batch_elsewhere():
    rows = td.Input("x", (BATCH, 4))
    assert is_proved(td.trace(lambda x, w: x @ w, rows, td.Input("w", (4, 4))))
    assert not is_proved(td.trace(lambda x, y: x + y.T, rows, td.Input("y", (4, BATCH))))


def test_random_networks_that_are_proved_give_the_same_rows_in_any_batch():
    proved = 0
    for seed in range(40):
        program = generate(seed, ("fp32",))
        program = dataclasses.replace(program, declared=((1, 2, 4), *program.shape[1:]), shape=(3, *program.shape[1:]))
        if np.prod(program.shape) < 2**15 and is_proved(network := program.trace(), td.Dim("n0", 1, 2, 4)):
            x, proved = program.sample(), proved + 1
            for whole, *parts in zip(*map(network.simulate, (x, x[:1], x[1:]))):
                np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-3 * (1 + abs(whole).max()))
    assert proved > 15


FAMILIES = [
    "alexnet", "all_minilm_l6_v2", "convnext_tiny", "densenet121", "detr_resnet50", "efficientnet_b0", "googlenet",
    "inception_v3", "mnasnet1_0", "mnist", "mobilenet_v2", "mobilenet_v3_large", "resnet18", "shufflenet_v2_x1_0",
    "squeezenet1_1", "swin_t", "unet", "vgg11", "vit_b_32", "yolo11n", "yolov8n", "regnet_y_400mf", "dinov2_small",
    "maskrcnn_resnet50_fpn", "deeplabv3_mobilenet_v3_large", "realesrgan_compact", "retinaface_mobilenet",
    "db_mobilenet_v3_large", "arcface_ir50",
]  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_the_zoos_families(name):
    shape = {"mnist": (1, 28, 28), "arcface_ir50": (3, 112, 112)}.get(name, (3, 224, 224))
    inputs = [td.Input("x", (BATCH, *shape))]
    if "minilm" in name:
        inputs = [td.Input(each, (BATCH, 8), "int64") for each in ("input_ids", "attention_mask")]
    assert is_proved(td.trace(zoo.create(name), *inputs, precision="fp16"))
