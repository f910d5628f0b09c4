"""Networks of many forms around their nodes. Each is run whole, and a piece at a time as the builder cuts it."""

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.plugins.nodes import BATCH, Add, HardSwish, Repeat, SumAndProduct
from tests.support import noise, relative_error
from trtdsl import backend, nn
from trtdsl.backend import layers, trt
from trtdsl.graph import Graph, View
from trtdsl.graph.fingerprint import fingerprint
from trtdsl.ops.loops import scan
from trtdsl.passes.splitting import split
from trtdsl.simulator import Simulator

splits = pytest.mark.skipif(backend.has_plugins(), reason="this TensorRT has plugins, so nothing is split")
SPEC = td.Input("x", (BATCH, 2, 8, 16))


def back_to_back(x):
    return Add(1)(Add(2)(HardSwish()(x)))


def skips_past_two_nodes(x):
    early = x.sin()
    middle = Add(1)(early).cos()
    return Add(2)(middle) * early + middle + x, early


def side_by_side(x):
    shared = x.sin()
    total, _ = SumAndProduct()(shared, shared)
    return total + Add(2)(shared), SumAndProduct()(x.cos(), 3.0)[1]


def unused(x):
    Repeat(2)(Add(1)(x.sin()))
    return Add(2)(x) * 2


def only_unused(x):
    Add(1)(x)
    return x * 2


def shapes_cross(x):
    flat = x.sin().flatten(0, 1)
    rows = flat.shape[0]
    return (Repeat(2)(flat).reshape(2, rows, -1) + td.arange(rows)[:, None]) * SumAndProduct()(x.mean(), rows)[0]


def masks_and_indices_cross(x):
    mask, index = x > 0, x.argmax(-1, keepdim=True)
    y = Add(1)(td.where(mask, x, index))
    return td.where(mask, y, -y).gather(-1, index)


def assertions_cross(x):
    flat = x.sin().flatten(0, 1)
    assert flat.shape[0] >= 2
    y = Repeat(2)(flat)
    assert y.shape[0] > flat.shape[0]
    return Add(1)(y * 2) * 3


def loops(x):
    def running(values):
        return scan(lambda item, state: [(item + state * decay).tanh()], values, [values[0]])

    decay = x[0].sigmoid()
    before, (last,) = running(x * 2)
    return running(Add(1)(before))[0] + last


def attention(x):
    def attend(*tensors):
        layer = x.network.raw.add_attention(*(t.raw for t in tensors), trt.AttentionNormalizationOp.SOFTMAX, False)
        layer.mask, layer.decomposable = (x[..., :8] * 2).raw, True
        return x.network.wrap(layer)

    first = attend(x / 4, x * 2, x.sin())
    return attend(Add(1)(first) / 4, first, x.cos())


def branches(x):
    choice = x.network.raw.add_if_conditional()
    choice.set_condition((x.sum() > 0).raw)
    inside = x.network.wrap(choice.add_input(Add(1)(x.sin()).raw))
    return Add(2)(x.network.wrap(choice.add_output(inside.cos().raw, (inside * 2).raw)))


def folded_and_rewritten(x):
    block = nn.Sequential(nn.Conv2d(2, 2, 3, 1, 1), nn.BatchNorm2d(2), nn.GELU()).init_random()
    return block(Add(1)(block[:2](Add(2)(block(x)))))


MODELS = [
    back_to_back, skips_past_two_nodes, side_by_side, unused, only_unused, shapes_cross, masks_and_indices_cross,
    assertions_cross, loops, attention, branches, folded_and_rewritten,
]  # fmt: skip


def traced(model):
    if model is attention and not backend.has_layer("attention"):
        pytest.skip("this TensorRT has no attention layer")
    return td.trace(model, SPEC, precision="fp16" if model in (attention, folded_and_rewritten) else "fp32")


def listed(results):
    return results if isinstance(results, tuple) else (results,)


def piece_by_piece(network, x):
    """The outputs, where each piece's own network sees only the inputs and what earlier ones gave."""
    values, graph = {"x": torch.from_numpy(x)}, network._trace.graph
    for piece in split(View(graph)):
        if piece.gives:
            part = Graph()
            part.raw, part.buffers = piece.network(graph), graph.buffers
            taken = {name: values[raw.name] for raw, name in piece.takes.items()}
            results = Simulator(View(part), layers.outputs(part.raw)).run({"x": x} | taken)
            values |= zip(piece.gives, results, strict=True)
        if call := piece.call:
            results = call.reference(*(values[tensor.name] for tensor in call.inputs))
            values |= zip((tensor.name for tensor in call.outputs), results, strict=True)
    return [values[output.name] for output in network.outputs]


@splits
@pytest.mark.parametrize("model", MODELS)
def test_the_pieces_compute_what_the_whole_network_does(model):
    network, x = traced(model), noise(3, 2, 8, 16)
    before, expected = fingerprint(network._trace.graph), listed(network.simulate(x))
    for result, wanted in zip(piece_by_piece(network, x), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    network.build(cache=False)
    assert fingerprint(network._trace.graph) == before


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
def test_the_engine_computes_what_the_whole_network_does(model):
    network = traced(model)
    # RTX runs a conditional only at exact sizes; see docs/tested.md.
    engine = network.build(profiles=[[td.Dim(BATCH.name, n, n, n)] for n in (1, 3) if model is branches])
    for x in noise(3, 2, 8, 16), noise(1, 2, 8, 16, seed=1), noise(3, 2, 8, 16, seed=2):
        for result, expected in zip(listed(engine(x)), listed(network.simulate(x)), strict=True):
            assert relative_error(result, expected) < 5e-3


def test_an_assertion_on_a_nodes_output_still_guards_the_engine(runner):
    def model(x):
        y = Repeat(2)(x * 2)
        assert y.shape[0] != 10  # true at the corners of the range
        return Add(1)(y * 2)

    run = runner(td.trace(model, td.Input("x", (BATCH, 3))))
    assert run(noise(4, 3)).shape == (8, 3)
    with pytest.raises(td.ShapeError, match="traced with"):
        run(noise(5, 3))


def test_bytes_on_either_side_of_a_node(runner):
    class Invert(td.CustomNode):
        elementwise = "y = 255 - x;"

        def reference(self, x):
            return 255 - x

    def model(x):
        halved = (x.float() / 2).to(td.uint8)
        return Add(1)(Invert()(halved).float()) + halved, Invert()(x)

    x = np.uint8([0, 7, 255])
    first, second = runner(td.trace(model, td.Input("x", (3,), "uint8")))(x)
    assert first.tolist() == [256] * 3 and second.tolist() == [255, 248, 0]


@splits
def test_no_layer_that_computes_data_is_built_twice():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), Add(1), nn.Conv2d(2, 2, 1), Add(1), nn.Conv2d(2, 2, 1)).init_random()
    graph = td.trace(lambda x: (y := model[0](x)) + model[1:](y), SPEC)._trace.graph
    networks = [piece.network(graph) for piece in split(View(graph))]
    assert [list(map(layers.kind, layers.walk(raw))).count("CONVOLUTION") for raw in networks] == [1, 1, 1]


@splits
def test_an_unused_node_is_not_run():
    steps = traced(unused).build().serialized.stages
    assert [step.kernel for step in steps] == [2, None]


@splits
def test_a_raw_assertion_before_a_node():
    def model(x):
        x.network.raw.add_assertion((x.shape[0].tensor() < 100).raw, "too many")
        return Add(1)(x * 2)

    assert len(td.build(model, SPEC).serialized.plans) == 2


@splits
def test_a_node_within_a_loop_is_refused():
    network = td.trace(lambda x: scan(lambda item, state: [Add(1)(item + state)], x, [x[0]])[0], SPEC)
    with pytest.raises(td.UnsupportedError, match="Add.*within a loop"):
        network.build()
