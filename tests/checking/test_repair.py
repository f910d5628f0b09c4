"""The safer forms that a check tries."""

import pytest

import trtdsl as td
from tests.support import live
from trtdsl import nn
from trtdsl.checking.repair import Repair, safer_forms


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(2))

    def forward(self, x):
        return self.second(self.first(x)).sin()


@pytest.fixture
def network():
    return td.trace(Model().init_random(), td.Input("x", (2, 8)), precision="fp16", rewrites=["gelu_by_tanh"])


def types(network, kind):
    return {node.path: node.outputs[0].dtype.name for node in live(network, kind)}


def test_the_smallest_change_comes_first(network):
    suspects = [node for node in live(network) if node.path.startswith("second")]
    assert list(map(str, safer_forms(Repair(), network._trace, suspects))) == [
        "without the rewrite gelu_by_tanh in second.1",
        "with second.0, second.1 in fp32",
        "without the rewrite gelu_by_tanh in first.1, gelu_by_tanh in second.1",
        "without the rewrite gelu_by_tanh in second.1, and with second.0, second.1 in fp32",
    ]


def test_a_repair_changes_its_sites_alone(network):
    repaired = network._repaired(Repair((("gelu_by_tanh", "second.1"),), ("second.0",)))
    assert {site.path: applied for site, applied in repaired.sites.items()} == {"first.1": True, "second.1": False}
    assert types(repaired, "MATRIX_MULTIPLY") == {"first.0": "HALF", "second.0": "FLOAT"}
    assert types(network, "MATRIX_MULTIPLY") == {"first.0": "HALF", "second.0": "HALF"}


def test_the_models_own_forward_can_be_in_fp32_without_its_modules(network):
    repaired = network._repaired(Repair(in_fp32=("",)))
    assert types(repaired, "MATRIX_MULTIPLY") == {"first.0": "HALF", "second.0": "HALF"}
    assert types(repaired, "UNARY")[""] == "FLOAT"


def test_an_fp32_network_with_no_rewrites_has_no_safer_form(network):
    plain = network.retrace(precision="fp32")
    assert safer_forms(Repair(), plain._trace, live(plain)) == []


def test_a_repair_never_brings_in_other_weights(network):
    network.model.load(Model().init_random(seed=1).state_dict())
    with pytest.raises(td.ArgumentError, match="has changed since"):
        network._repaired(Repair(in_fp32=("first.0",)))


def test_leaving_out_the_only_rewrite_comes_before_fp32(network):
    network = network.retrace(rewrites=lambda site: site.path == "second.1")
    assert (
        str(safer_forms(Repair(), network._trace, live(network))[0]) == "without the rewrite gelu_by_tanh in second.1"
    )
