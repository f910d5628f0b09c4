"""Models that are part torch's and part ours."""

import copy
import pickle
import runpy

import numpy as np
import pytest
import torch

import trtdsl as td
from tests.ops.harness import randomized
from tests.pytorch.support import BATCH, Forward, assert_same, data
from tests.support import ROOT, live, python, relative_error
from trtdsl import nn
from trtdsl.backend import trt

X = td.Input("x", (BATCH, 8))


class Cube(td.CustomNode):
    elementwise = "y = x * x * x;"

    def reference(self, x):
        return x**3


def sandwich(outer, inner):
    return outer.Sequential(
        outer.Linear(8, 6), inner.Sequential(inner.Linear(6, 4), inner.BatchNorm1d(4)), inner.Tanh()
    )


def test_our_model_holds_and_loads_torch_modules(runner):
    reference = randomized(sandwich(torch.nn, torch.nn))
    model = sandwich(nn, torch.nn).load(reference.state_dict()).eval()
    assert list(model.state_dict()) == list(reference.state_dict())
    assert dict(model.named_modules()).keys() == dict(reference.named_modules()).keys()
    network = td.trace(model, X, module_precision={"1.0": "fp16"})
    assert_same(runner(network), reference, data(3, 8), limit=3e-3)
    assert td.compare(network, reference, data(3, 8)).unmatched == []
    assert relative_error(model(data(3, 8).numpy()), reference(data(3, 8))) < 1e-6


def test_a_torch_module_is_loaded_whole_or_said_to_keep_its_weights():
    state, model = randomized(sandwich(torch.nn, torch.nn)).state_dict(), sandwich(nn, torch.nn)
    with pytest.raises(td.CheckpointError, match=r"1 missing from the checkpoint:\s+1.0.bias"):
        model.load({key: value for key, value in state.items() if key != "1.0.bias"})
    assert not torch.equal(model[1][0].weight, state["1.0.weight"])
    with pytest.warns(UserWarning, match="no weights for torch's '1', which keeps its own"):
        model.load({key: value for key, value in state.items() if key.startswith("0.")})


def test_a_torch_parameter_in_our_module_is_loaded():
    class Scaled(nn.Module):
        def __init__(self):
            self.gain = torch.nn.Parameter(torch.ones(8))

        def forward(self, x):
            return self.gain * x

    model = Scaled().load({"gain": data(8, seed=1)})
    assert_same(td.trace(model, X).simulate, lambda x: data(8, seed=1) * x, data(3, 8))


def test_our_layer_takes_the_place_of_torchs(runner):
    reference = randomized(sandwich(torch.nn, torch.nn))
    model = sandwich(torch.nn, torch.nn).eval()
    model[1][0] = nn.Linear(6, 4).as_torch()
    with pytest.raises(td.CheckpointError, match="never loaded: 1.0.weight, 1.0.bias"):
        td.build(model, X)
    with pytest.raises(RuntimeError, match="Missing key.*1.0.bias"):
        model.load_state_dict({key: value for key, value in reference.state_dict().items() if key != "1.0.bias"})
    model.load_state_dict(reference.state_dict())
    model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    assert torch.equal(model.state_dict()["1.0.weight"], reference[1][0].weight) and model[1][0].in_features == 6
    network = td.trace(model, X)
    assert_same(runner(network), reference, data(3, 8))
    assert "1.0" in [row.path for row in td.compare(network, model, data(3, 8)).rows if row.ok]


def test_a_torch_forward_calls_our_nodes_functions_and_raw_layers(runner):
    def forward(self, x):
        layer = x.network.raw.add_unary(self.linear(x).raw, trt.UnaryOperation.NEG)
        y = td.functional.gelu(self.cube(x)[:, :2] + x.network.wrap(layer))
        assert isinstance(y, torch.Tensor)
        return torch.tanh(y)

    model = Forward(forward, linear=torch.nn.Linear(8, 2), cube=Cube())
    network = td.trace(model, X)
    assert "cube" in [node.path for node in live(network)]
    reference = lambda x: torch.nn.functional.gelu(x[:, :2] ** 3 - model.linear(x)).tanh()  # noqa: E731
    assert_same(runner(network), reference, data(3, 8))


def test_our_state_dict_loads_into_torch():
    ours, theirs = sandwich(nn, nn).init_random(), sandwich(torch.nn, torch.nn).eval()
    theirs.load_state_dict(ours.state_dict())
    assert_same(td.trace(ours, X).simulate, theirs, data(3, 8))
    with pytest.raises(RuntimeError, match="never loaded"):
        theirs.load_state_dict(sandwich(nn, nn).state_dict())


def test_a_layer_on_data_gives_its_result():
    x = data(3, 8)
    assert relative_error(result := Cube()(x.numpy()), x**3) < 1e-6 and isinstance(result, np.ndarray)
    layer = nn.GRU(8, 2).init_random()
    (theirs := torch.nn.GRU(8, 2)).load_state_dict(layer.state_dict())
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(layer(x), theirs(x), strict=True))
    with pytest.raises(td.CheckpointError, match="init_random"):
        nn.Linear(8, 2)(x.numpy())


MODEL_FILE = """
import torch

def Net():
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Dropout(), torch.nn.BatchNorm1d(4))
"""


def test_the_command_builds_a_torch_model_with_its_weights(tmp_path):
    (tmp_path / "net.py").write_text(MODEL_FILE)
    state = {"0.weight": torch.ones(4, 8), "0.bias": torch.full((4,), torch.nan)}
    torch.save(state | {f"2.{key}": x for key, x in torch.nn.BatchNorm1d(4).state_dict().items()}, tmp_path / "net.pth")
    command = "-m", "trtdsl", "build", "net.py:Net", "--input", "x=batch,8", "--batch", "1:2:4", "--build", "--verify"
    result = python(*command, cwd=tmp_path)
    assert result.returncode == 0 and "With no --weights" in result.stderr and "the output agree" in result.stdout
    assert [spec.name for spec in td.load(tmp_path / "Net.plan").inputs] == ["x"]
    assert "hold NaN or infinity: 0.bias" in python(*command, "--weights", "net.pth", cwd=tmp_path).stderr


def test_the_example_with_a_custom_block(runner):
    timm = pytest.importorskip("timm")
    path = ROOT / "examples" / "timm_custom_block.py"
    example, original = runpy.run_path(str(path)), timm.create_model("vit_tiny_patch16_224", init_values=0.5).eval()
    original.load_state_dict(example["model"].state_dict())
    assert [node.path for node in live(example["net"], "CUSTOM")] == ["blocks.0.ls1"]
    assert_same(runner(example["net"], cache=True), original, data(2, 3, 224, 224), limit=5e-3)
    assert len([line for line in path.read_text().splitlines() if line]) < 15
