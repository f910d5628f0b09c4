"""ONNX files with operators that the parser doesn't know."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import trtdsl as td
from tests.onnx_files.models import BATCH, exported, inputs_like, node, written
from tests.plugins.nodes import TOLERANCE, Add, HardSwish, QuantizedHardSwish, Sample, SumAndProduct, residual
from tests.support import live, noise, relative_error
from trtdsl import backend
from trtdsl.frontends.onnx import operators

X, SPEC = noise(3, 4), td.Input("x", (BATCH, 4))


class Symbolic(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.nn.functional.hardswish(x)

    @staticmethod
    def symbolic(graph, x):
        return graph.op("mine::MyHardSwish", x).setType(x.type())


def network_of(steps, nodes, outputs=("y",), precision=None, **weights):
    content = written(steps, ("n", 4), outputs, **weights).SerializeToString()
    return td.from_onnx(content, SPEC, nodes=nodes, precision=precision)


@pytest.fixture(scope="module")
def hard_swish():
    torch.manual_seed(0)
    model, x = residual(torch.nn, Symbolic.apply).requires_grad_(False), noise(4, 3, 9, 7) * 3
    return exported(model, x), x, model(torch.from_numpy(x))


@pytest.mark.parametrize("precision", [None, *TOLERANCE])
def test_a_custom_hard_swish_matches_torch(runner, hard_swish, precision):
    content, x, expected = hard_swish
    network = td.from_onnx(content, *inputs_like(x), precision=precision, nodes={"MyHardSwish": HardSwish})
    (call,) = network._trace.graph.node_calls
    assert call.kernel.inputs[0].dtype == {"fp16": "float16", "bf16": "bfloat16"}.get(precision, "float32")
    run = runner(network)
    for batch in 1, 4:
        assert relative_error(run(x[:batch]), expected[:batch]) < TOLERANCE[precision or "fp32"]


def test_an_int8_node_in_a_quantized_file(hard_swish):
    content, x, expected = hard_swish
    nodes = {"mine::MyHardSwish": QuantizedHardSwish}
    network = td.from_onnx(content, *inputs_like(x), precision="int8", calibration=[x], nodes=nodes)
    assert network._trace.graph.node_calls[0].kernel.outputs[0].dtype == "int8"
    assert 1e-3 < relative_error(network.simulate(x), expected) < 0.03


@pytest.mark.parametrize("given", [Add, Add(9.0), lambda x, value: x + value], ids=["class", "layer", "function"])
def test_each_node_has_its_own_attributes(runner, given):
    steps = [node("Offset x > a", value=1.5, plugin_version="1"), node("Neg a > b"), node("Offset b > y", value=2.0)]
    np.testing.assert_allclose(runner(network_of(steps, {"Offset": given}))(X), 0.5 - X, atol=1e-6)
    assert getattr(given, "value", 9.0) == 9.0


def test_attributes_and_absent_inputs_arrive_as_python_values():
    seen = []
    tensor = helper.make_tensor("t", TensorProto.FLOAT, (2,), [1, 2])
    attributes = {"a": 1, "b": 0.5, "c": "é", "d": [1, 2], "e": ["p", "q"], "f": tensor, "g": b"\xff"}
    step = helper.make_node("Mine", ["x", "", "w", ""], ["y"], **attributes)
    network_of([step], {"Mine": lambda *xs, **given: seen.extend([xs, given]) or xs[0]}, w=noise(4))
    (_, absent, weight), given = seen
    assert absent is None and weight.is_constant and given.pop("f").tolist() == [1, 2]
    assert given == {"a": 1, "b": 0.5, "c": "é", "d": (1, 2), "e": ("p", "q"), "g": b"\xff"}


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_weights_sizes_and_skips_pass_the_nodes_in_any_order_of_the_file(runner, precision):
    steps = [
        node("Shape x > shape"), node("Relu x > skip"), node("Reshape flat shape > back"), node("Add back skip > y"),
        node("Unknown x > unused"), node("Reshape product minus > flat"), node("Both skip w > total product"),
    ]  # fmt: skip
    w = noise(4, seed=1)
    run = runner(network_of(steps, {"Both": SumAndProduct}, ("total", "y"), precision, w=w, minus=np.int64([-1])))
    total, y = run(X)
    assert relative_error(total, X.clip(0) + w) < 1e-3 and relative_error(y, X.clip(0) * (w + 1)) < 2e-3


def test_declared_input_types_hold(runner):
    places = np.float32([1500.3, 1999.7])
    content = written([node("Sample x at > y")], (2, 2048), at=places).SerializeToString()
    x = noise(2, 2048)
    result = runner(td.from_onnx(content, precision="fp16", nodes={"Sample": Sample}))(x)
    assert relative_error(result, [np.interp(places, np.arange(2048), row) for row in x]) < 1e-3


def test_a_standard_operator_and_one_within_a_function_are_replaced_too():
    model = written([node("mine::Outer x > a"), node("Sigmoid a > y")], ("n", 4))
    body = [node("Neg i > t"), node("mine::Swish t > o")]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    model.functions.append(helper.make_function("mine", "Outer", ["i"], ["o"], body, opsets))
    model.opset_import.append(opsets[1])
    network = td.from_onnx(model.SerializeToString(), SPEC, nodes={"Swish": HardSwish, "Sigmoid": td.tanh})
    assert relative_error(network.simulate(X), torch.nn.functional.hardswish(-torch.from_numpy(X)).tanh()) < 1e-6


def test_a_conditional_reads_a_nodes_result():
    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
        return helper.make_graph([node(f"{operator} a > {operator}")], operator, [], [result])

    steps = [node("Twice x > a"), node("ReduceSum x > sum", keepdims=0), node("Greater sum zero > up")]
    steps.append(node("If up > y", then_branch=branch("Relu"), else_branch=branch("Neg")))
    network = network_of(steps, {"Twice": lambda x: 2 * x}, precision="fp16", zero=np.float32(0))
    assert live(network, "CONDITION")
    assert relative_error(network.simulate(X + 9), 2 * X + 18) < 1e-3
    assert relative_error(network.simulate(X - 9), 18 - 2 * X) < 1e-3
    with pytest.raises(td.UnsupportedError, match="Relu lies within an If"):
        network_of(steps, {"Twice": td.relu, "Relu": td.relu}, zero=np.float32(0))


def test_a_plugin_gets_the_attributes_as_fields(monkeypatch):
    step = node("Mine x > y", alpha=0.5, plugin_version="2", plugin_namespace="ours")
    if not backend.has_plugins():
        with pytest.raises(td.UnsupportedError, match=r"\(Mine\).*can't put the plugin Mine in a network"):
            network_of([step], {"Mine": td.Plugin})
    monkeypatch.setattr(td.Plugin, "forward", lambda self, x: seen.append(self) or x)
    seen, x = [], td.zeros(1)
    for given in td.Plugin, td.Plugin("Other", alpha=9, beta=1):
        operators.call({"Mine": given}, step, [x])
    assert [(p.name, p.version, p.namespace, p.fields) for p in seen] == [
        ("Mine", "2", "ours", {"alpha": 0.5}), ("Other", "1", "", {"alpha": 0.5, "beta": 1}),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (None, r"doesn't know the operator Mine.*nodes=\{'Mine': MyNode\}"),
        ({"Mien": Add}, "no such operator; did you mean 'Mine'"),
        ({"Mine": "Add"}, "nodes maps names of operators"),
        ({"Mine": HardSwish}, r"node first \(Mine\).*takes the attributes \[\].*'value'"),
        ({"Mine": HardSwish()}, "attribute value, which can't be set"),
        ({"Mine": lambda x: x}, r"can't take its 1 inputs and the attributes \['value'\]"),
        ({"Mine": Add}, r"it has 2 outputs, but .* returned \(Tensor\)"),
    ],
)
def test_mistakes_are_named(nodes, message):
    with pytest.raises(td.Error, match=message):
        network_of([node("Mine x > y z", value=1.0, name="first")], nodes)
