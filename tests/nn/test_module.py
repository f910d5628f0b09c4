"""The module tree, and loading it."""

import copy
import gc
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import trtdsl as td
from tests.support import noise, python
from trtdsl import functional as F
from trtdsl import nn


def tree(library):
    nn = library.nn

    class Tree(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 1), norm=nn.BatchNorm2d(4), act=nn.ReLU()))
            self.register_buffer("mean", library.zeros(3))
            self.register_buffer("grid", library.arange(3), persistent=False)
            self.scale = nn.Parameter(library.Tensor(2, 3))
            self.register_parameter("absent", None)
            self.blocks = nn.ModuleList(nn.Linear(2, 2) for _ in range(3))
            self.blocks.insert(1, nn.Sequential(nn.PReLU()).append(self.stem.act))
            self.blocks.pop(0)
            self.heads = nn.ModuleDict({"b": nn.LayerNorm(2), "a": self.blocks[1]})
            self.tokens = nn.ParameterList([nn.Parameter(library.randn(2))])
            self.gains = nn.ParameterDict({"first": nn.Parameter(library.ones(1))})
            self.add_module("extra", nn.Identity())
            self._modules["direct"] = nn.Embedding(2, 2)

    return Tree()


def test_the_tree_is_walked_as_torch_walks_it():
    ours, theirs = tree(td), tree(torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for walk in "named_modules", "named_children", "named_parameters", "named_buffers":
        assert [name for name, _ in getattr(ours, walk)()] == [name for name, _ in getattr(theirs, walk)()]
    assert ours.get_submodule("stem.norm") is ours.stem[1] is ours.stem[:2][-1]
    assert ours.eval().to("cuda").requires_grad_(False) is ours


def test_repr_shows_the_arguments_that_were_given():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2, bias=False), nn.LeakyReLU(0.1))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(3, 8, (3, 3), stride=(2, 2), bias=False)",
        "  (1): LeakyReLU(negative_slope=0.1)",
        ")",
    ]


class Affine(nn.Module):
    def __init__(self):
        self.weight, self.gain = nn.Parameter(td.zeros(2, 3)), nn.Parameter(td.ones(()))

    def forward(self, x):
        return x + self.weight * self.gain


@pytest.mark.parametrize(
    "disguise",
    [lambda a: a.T.copy().T, lambda a: a.astype(np.float64), lambda a: pickle.loads(pickle.dumps(a)), torch.tensor],
    ids=["transposed", "float64", "unpickled", "torch"],
)
def test_any_kind_of_array_loads(disguise, runner):
    weight, gain, x = noise(2, 3), np.array(2, np.float32), noise(2, 3, seed=1)
    model = Affine().load({"weight": disguise(weight), "gain": disguise(gain)})
    np.testing.assert_allclose(runner(td.trace(model, td.Input("x", (2, 3))))(x), x + weight * 2, atol=1e-6)


def test_the_network_holds_temporary_arrays(runner):
    def model(x):
        return F.conv2d(x, np.full((64, 1, 1, 1), 2, np.float32), np.full(64, 3.0)) + np.full((64, 8, 8), 4, np.float32)

    network = td.trace(model, td.Input("x", (1, 1, 8, 8)))
    gc.collect()
    litter = [np.full(size, np.nan, np.float32) for size in (64, 64 * 64) for _ in range(200)]  # takes freed memory
    np.testing.assert_array_equal(runner(network)(np.ones((1, 1, 8, 8), np.float32)), np.full((1, 64, 8, 8), 9))
    del litter


def test_a_failed_load_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 80)).init_random()
    before = {name: value.numpy().copy() for name, value in model.state_dict().items()}
    wrong = {"0.weight": noise(3, 2), "0.bais": noise(3), "1.weight": noise(2, 3), "1.bias": noise(2)}
    with pytest.raises(td.CheckpointError) as caught:
        model.load(wrong)
    assert all(part in str(caught.value) for part in ("0.bias", "0.bais", "1.weight", "(2, 3)", "(80, 3)"))
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(value.numpy(), before[name])


@pytest.mark.parametrize("stored", ["0.weight", "1.weight"])
def test_tied_weights_load_from_either_key(stored, tmp_path):
    model, table = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)), noise(5, 3)
    model[1].weight = model[0].weight
    save_file({stored: table}, tmp_path / "tied.safetensors")
    network = td.trace(model.load(tmp_path / "tied.safetensors"), td.Input("ids", (2,), "int64"))
    np.testing.assert_allclose(network.simulate(np.array([4, 1])), table[[4, 1]] @ table.T, atol=1e-6)


def test_a_partial_load_names_what_is_left():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    left = model.load_state_dict({"0.weight": noise(2, 2), "0.bias": noise(2), "other": noise(1)}, strict=False)
    assert (left.missing_keys, left.unexpected_keys) == (["1.weight", "1.bias"], ["other"])
    with pytest.raises(td.CheckpointError, match=r"never loaded: 1\.weight, 1\.bias;"):
        td.build(model, td.Input("x", (1, 2)))


class Positional(nn.Module):
    """Constants that are computed, and written in place, in `__init__`."""

    def __init__(self, library):
        table, position = library.zeros(6, 4), library.arange(6).unsqueeze(1)
        rates = library.exp(library.arange(0, 4, 2) * -0.5)
        table[:, 0::2] = library.sin(position * rates)
        table[:, 1::2] = library.cos(position * rates)
        table[0].add_(1)
        self.register_buffer("table", table.unsqueeze(0), persistent=False)
        self.first = table[0]
        self.activation = F.gelu

    def forward(self, x):
        return x + self.table[:, : x.size(1)] + self.first


@pytest.mark.parametrize("copied", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_constants_from_init(copied):
    model, reference, x = copied(Positional(td)), Positional(torch), noise(1, 5, 4)
    network = td.trace(model, td.Input("x", (1, td.Dim("n", 1, 3, 6), 4)))
    np.testing.assert_allclose(
        network.simulate(x), x + (reference.table.numpy()[:, :5] + reference.first.numpy()), atol=1e-6
    )


def test_copies_of_a_module_load_apart():
    first = nn.Linear(1, 1, bias=False)
    second = copy.deepcopy(first).load({"weight": np.ones((1, 1))})
    assert second.weight.loaded and not first.weight.loaded


def test_initialisation_code_runs_and_the_checkpoint_wins():
    layer = nn.Linear(3, 2)
    with td.no_grad():
        nn.init.kaiming_normal_(layer.weight, nn.init.calculate_gain("relu"))
        layer.weight.data.normal_(0, 0.02)
        layer.bias.data[:1].fill_(-2)
    assert nn.init._calculate_fan_in_and_fan_out(layer.weight) == (3, 2)
    assert not layer.weight.loaded
    assert layer.load({"weight": noise(2, 3), "bias": np.ones(2)}).bias.tolist() == [1, 1]


def test_an_embedding_from_a_table_needs_no_checkpoint():
    network = td.trace(nn.Embedding.from_pretrained(td.eye(3)), td.Input("ids", (1,), "int32"))
    assert network.simulate(np.array([2], np.int32)).tolist() == [[0, 0, 1]]


def test_safetensors_to_plan_never_imports_torch(tmp_path):
    source = """
import sys
import trtdsl as td
from trtdsl import nn, functional as F
model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(True), nn.AdaptiveAvgPool2d(3))
model.load(sys.argv[1])
gate = td.tanh(td.linspace(0, 1, 3)) + F.softmax(td.ones(3), 0) + F.gelu(td.ones(3)) + F.relu6(td.ones(3))
td.build(lambda x: F.interpolate(model(x) * gate, size=5), td.Input("x", (1, 3, 16, 16)), precision="fp16")
assert "torch" not in sys.modules
"""
    state = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).init_random().state_dict()
    save_file({name: np.array(value) for name, value in state.items()}, tmp_path / "model.safetensors")
    done = python("-c", source, tmp_path / "model.safetensors")
    assert done.returncode == 0, done.stderr
